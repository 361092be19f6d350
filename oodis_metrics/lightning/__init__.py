"""Callbacks for a Trainer from `lightning` or from `pytorch_lightning`."""

from oodis_metrics.lightning.callback import OoDISCallback
from oodis_metrics.lightning.prediction_writer import OoDISPredictionWriter

__all__ = ["OoDISCallback", "OoDISPredictionWriter"]
