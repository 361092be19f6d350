"""The encoder of maps that hold one number for each pixel. Its cost does not grow with the number of values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from oodis_metrics.arrays import Ints, Size
from oodis_metrics.geometry.regions import Regions
from oodis_metrics.geometry.runs import Runs, from_runs


class LabelMap(NamedTuple):
    """A map as runs of equal values, row by row."""

    size: Size
    edges: Ints
    """The pixel that each run begins with, and the end of the last."""
    values: list[int]
    """The different values of the map, sorted."""
    value_index: Ints
    """Which of them each run has."""


def as_label_map(numbers: Any) -> LabelMap:
    """From an `(H, W)` array or tensor."""
    if isinstance(numbers, np.ndarray):
        flat = numbers.ravel().view(np.uint8) != 0 if numbers.dtype == bool else numbers.ravel()
        places = np.append(0, (flat[1:] != flat[:-1]).nonzero()[0] + 1)
        run_values = flat.take(places)
    else:
        from oodis_metrics.geometry.accelerator import changes

        places, run_values = changes(numbers)
    (height, width), ordered = numbers.shape, np.sort(run_values)
    values = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    return LabelMap(
        (height, width), np.append(places, height * width), values.tolist(), values.searchsorted(run_values)
    )


def from_label_map(label_map: LabelMap, region_of_value: Mapping[int, int], count: int) -> Regions:
    """So many regions, each with the pixels of the values that lead to it. Other values belong to none."""
    region = np.array([region_of_value.get(value, -1) for value in label_map.values]).take(label_map.value_index)
    kept = (region >= 0).nonzero()[0]
    runs = Runs(label_map.edges.take(kept), label_map.edges.take(kept + 1), region.take(kept))
    return from_runs(runs, count, label_map.size)
