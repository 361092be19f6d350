"""From score maps and their labels to records. NumPy input needs no torch."""

from oodis_metrics.reduction.score_maps.components import component_records
from oodis_metrics.reduction.score_maps.tables import pixel_records
from oodis_metrics.reduction.score_maps.thresholds import Threshold, found_thresholds

__all__ = ["Threshold", "component_records", "found_thresholds", "pixel_records"]
