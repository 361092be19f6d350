"""The two sets of scoring rules, as data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oodis_metrics.arrays import Bools, Floats


@dataclass(frozen=True)
class Protocol:
    thresholds: tuple[float, ...]
    """The reference's own floats: 0.75 is 0.7500000000000002 under the Cityscapes rules."""
    inclusive: bool
    """Whether a value on a threshold, or on the upper edge of a size class, is inside."""
    capped: bool
    """Whether AP uses only the top ``max(k)`` predictions of a frame."""
    interpolated: bool
    """Whether AP is the precision envelope at 101 recalls, or else trapezoids with ties as one point."""
    pools_ignore: bool
    """Whether crowds count together with the ignore pixels, or else each as a region of its own."""
    keeps_empty_masks: bool
    min_area: int
    size_edges: tuple[float, float]

    def passes(self, values: Floats, threshold: float | Floats) -> Bools:
        if self.inclusive:
            # pycocotools lowers a threshold of 1, so that equal boxes match despite rounding.
            return values >= np.minimum(threshold, 1 - 1e-10)
        return values > threshold


PROTOCOLS = {
    "cityscapes": Protocol(
        thresholds=tuple(np.arange(0.5, 1.0, 0.05).tolist()),
        inclusive=False,
        capped=False,
        interpolated=False,
        pools_ignore=True,
        keeps_empty_masks=False,
        min_area=10,
        size_edges=(1_000, 10_000),
    ),
    "coco": Protocol(
        thresholds=tuple(np.linspace(0.5, 0.95, 10).tolist()),
        inclusive=True,
        capped=True,
        interpolated=True,
        pools_ignore=False,
        keeps_empty_masks=True,
        min_area=0,
        size_edges=(32**2, 96**2),
    ),
}
