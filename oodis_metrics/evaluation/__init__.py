"""The results that users hold, and their files."""

from oodis_metrics.analysis.bootstrap import Difference, Interval
from oodis_metrics.analysis.curves import OperatingPoint, PRCurve
from oodis_metrics.analysis.errors import ErrorKind, Errors
from oodis_metrics.analysis.frames import FrameResult
from oodis_metrics.analysis.rows import ObjectRow, PredictionRow
from oodis_metrics.analysis.sizes import RecallBySize, SizeScores
from oodis_metrics.evaluation.base import Evaluation
from oodis_metrics.evaluation.component import (
    ComponentCurve,
    ComponentEvaluation,
    ComponentFrameResult,
    ComponentObject,
    ComponentPrediction,
)
from oodis_metrics.evaluation.instance import InstanceEvaluation
from oodis_metrics.evaluation.loading import load, load_all
from oodis_metrics.evaluation.pixel import PixelCurve, PixelEvaluation, PixelFrameResult, PixelOperatingPoint
from oodis_metrics.evaluation.writing import save_all

__all__ = [
    "ComponentCurve",
    "ComponentEvaluation",
    "ComponentFrameResult",
    "ComponentObject",
    "ComponentPrediction",
    "Difference",
    "ErrorKind",
    "Errors",
    "Evaluation",
    "FrameResult",
    "InstanceEvaluation",
    "Interval",
    "ObjectRow",
    "OperatingPoint",
    "PRCurve",
    "PixelCurve",
    "PixelEvaluation",
    "PixelFrameResult",
    "PixelOperatingPoint",
    "PredictionRow",
    "RecallBySize",
    "SizeScores",
    "load",
    "load_all",
    "save_all",
]
