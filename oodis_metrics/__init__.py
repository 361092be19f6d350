"""Instance, pixel and component scores for anomaly segmentation in driving scenes, as TorchMetrics metrics."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oodis_metrics import functional, predictions, report, synthetic, tables
    from oodis_metrics.evaluation import ComponentEvaluation, Evaluation, InstanceEvaluation, PixelEvaluation, load
    from oodis_metrics.inputs import Prediction, Target
    from oodis_metrics.metrics.base import FrameMetric
    from oodis_metrics.metrics.component import AnomalyComponentF1
    from oodis_metrics.metrics.instance import OoDISInstanceAP
    from oodis_metrics.metrics.keywords import MetricKeywords
    from oodis_metrics.metrics.pixel import AnomalyPixelAP

__all__ = [
    "AnomalyComponentF1",
    "AnomalyPixelAP",
    "ComponentEvaluation",
    "Evaluation",
    "FrameMetric",
    "InstanceEvaluation",
    "MetricKeywords",
    "OoDISInstanceAP",
    "PixelEvaluation",
    "Prediction",
    "Target",
    "functional",
    "load",
    "predictions",
    "report",
    "synthetic",
    "tables",
]

_HOMES = {
    "AnomalyComponentF1": "metrics.component",
    "AnomalyPixelAP": "metrics.pixel",
    "ComponentEvaluation": "evaluation",
    "Evaluation": "evaluation",
    "FrameMetric": "metrics.base",
    "InstanceEvaluation": "evaluation",
    "MetricKeywords": "metrics.keywords",
    "OoDISInstanceAP": "metrics.instance",
    "PixelEvaluation": "evaluation",
    "Prediction": "inputs",
    "Target": "inputs",
    "load": "evaluation",
}


def _load(name: str) -> Any:
    # Loaded on first use, so that the command line starts without torch.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# A type checker that saw it would take any misspelt name for one of ours.
if not TYPE_CHECKING:
    __getattr__ = _load
