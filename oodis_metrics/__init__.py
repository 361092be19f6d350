"""The OoDIS benchmark's scores as a TorchMetrics metric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oodis_metrics import functional, report, synthetic, tables
    from oodis_metrics.evaluation import Evaluation, InstanceEvaluation, load
    from oodis_metrics.inputs import Prediction, Target
    from oodis_metrics.metrics.instance import OoDISInstanceAP

__all__ = [
    "Evaluation",
    "InstanceEvaluation",
    "OoDISInstanceAP",
    "Prediction",
    "Target",
    "functional",
    "load",
    "report",
    "synthetic",
    "tables",
]

_HOMES = {
    "Evaluation": "evaluation",
    "InstanceEvaluation": "evaluation",
    "OoDISInstanceAP": "metrics.instance",
    "Prediction": "inputs",
    "Target": "inputs",
    "load": "evaluation",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line starts without torch.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
