"""The only place that checks and converts what users pass. It computes no overlap, and imports no torch itself."""

from oodis_metrics.inputs.dicts import Prediction, Predictions, Target, Targets

__all__ = ["Prediction", "Predictions", "Target", "Targets"]
