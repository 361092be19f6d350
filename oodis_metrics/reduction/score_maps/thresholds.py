"""The threshold that turns a score map into predicted components."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from oodis_metrics.inputs.score_maps import float_type
from oodis_metrics.records.pixels import PixelRecords
from oodis_metrics.reduction.score_maps import float16
from oodis_metrics.scoring.datasets import frames_by_dataset
from oodis_metrics.scoring.pixel_counts import best_threshold


class Threshold(NamedTuple):
    """A pixel is predicted if its score is above `value`, when both are rounded to float16."""

    value: float
    is_inclusive: bool = False
    """Whether a score on the value is predicted too."""

    def mask(self, scores: Any) -> Any:
        """The predicted pixels of checked scores, on their device."""
        if self.value == math.inf:
            return scores > math.inf
        level = float(float16.rounded(self.value))
        level = level if self.is_inclusive else math.nextafter(level, math.inf)
        return scores >= float(float16.least_reaching(level, float_type(scores)))

    def predicts_as(self, other: Threshold) -> bool:
        """Whether both give the same mask on every map."""
        ours, theirs = float16.rounded([self.value, other.value])
        return bool(ours == theirs and self.is_inclusive == other.is_inclusive)


def found_thresholds(records: PixelRecords) -> dict[str | None, Threshold]:
    """The threshold of each data set's best pixel F1, from tables of the protocol `"smiyc"`.

    It is infinite for a data set without anomalies.
    """
    found = {}
    for name, frames in frames_by_dataset(records.keys).items():
        anomalies, inliers = records.select(frames).tables
        value = best_threshold(anomalies, inliers)
        # No pixel lies above the top score, so a perfect map of 0 and 1 would predict nothing.
        top = max(np.max(table.score, initial=-np.inf) for table in (anomalies, inliers))
        found[name] = Threshold(value, bool(value == top))
    return found
