"""The results that users hold."""

from oodis_metrics.evaluation.base import Evaluation
from oodis_metrics.evaluation.instance import InstanceEvaluation

__all__ = ["Evaluation", "InstanceEvaluation"]
