"""The one compiled loop of the pixel scores: where the rows of a `ScoreTable` lie among thresholds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from oodis_metrics.arrays import Floats, Ints
from oodis_metrics.geometry.compiled import kernel


@kernel(*(types.Array(each, 1, "C", readonly=True) for each in (types.f8, types.u4, types.u2, types.f8)))
def above_and_tied(score: Floats, at: NDArray[Any], between: NDArray[Any], rising: Floats) -> tuple[Ints, Ints]:
    """For each of distinct, rising thresholds, the pixels of a table that lie above it, and those on it."""
    size = len(rising)
    # Pixels in `above_first[n]` lie above the first n thresholds.
    above_first, above, tied = np.zeros(size + 1, np.int64), np.zeros(size, np.int64), np.zeros(size, np.int64)
    lower = 0
    for row in range(len(score)):
        if row and score[row] < score[row - 1]:
            lower = 0
        # Scores rise within a frame, so the search for the thresholds below this one goes on from the last.
        step = 1
        while lower + step <= size and rising[lower + step - 1] < score[row]:
            lower += step
            step *= 2
        while step > 1:
            step //= 2
            if lower + step <= size and rising[lower + step - 1] < score[row]:
                lower += step
        above_first[lower] += at[row]
        inside = lower
        if inside < size and rising[inside] == score[row]:
            tied[inside] += at[row]
            inside += 1
        if between[row] and row + 1 < len(score):
            # Pixels between two rows are taken to be evenly spread. Halving keeps a huge span finite.
            above_first[inside] += between[row]
            scale = 1.0 if math.isfinite(score[row + 1] - score[row]) else 0.5
            low, high = scale * score[row], scale * score[row + 1]
            while inside < size and rising[inside] < score[row + 1]:
                above[inside] += int(between[row] * ((high - scale * rising[inside]) / (high - low)) + 0.5)
                inside += 1
    return above + above_first[:0:-1].cumsum()[::-1], tied
