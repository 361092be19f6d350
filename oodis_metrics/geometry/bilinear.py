"""Bilinear resizing on the host, as torch's with `align_corners=False`, of a whole plane or of a window of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

from oodis_metrics.arrays import Bools, Ints, Size, blocks
from oodis_metrics.geometry.compiled import INTS, kernel

# Each band of rows has a window of its own, so that a few stray logits far from an object cost little.
_ROWS_OF_A_BAND = 128


class Taps(NamedTuple):
    """Along one axis, new value i is `(1 - weight[i]) * old[low[i]] + weight[i] * old[high[i]]`. No index falls."""

    low: Ints
    high: Ints
    weight: NDArray[Any]

    def window(self, new: slice) -> tuple[Taps, slice]:
        """The taps of these new values, which count from the first old value that they need, and those old values."""
        old = slice(int(self.low[new.start]), int(self.high[new.stop - 1]) + 1)
        return Taps(self.low[new] - old.start, self.high[new] - old.start, self.weight[new]), old


Step = tuple[Taps, Taps]
"""The taps of the rows and of the columns."""


def step(old: Size, new: Size, kept: Size | None = None, dtype: Any = np.float32) -> Step:
    """Resizing from one size to another, of which only the top-left `kept` is wanted."""
    rows, columns = (_taps(*lengths, dtype) for lengths in zip(old, new, kept or new, strict=True))
    return rows, columns


def _taps(old: int, new: int, kept: int, dtype: Any) -> Taps:
    # As in torch, the scale and the positions are rounded to the dtype of the values.
    position = (float(dtype(old) / dtype(new)) * (np.arange(kept) + 0.5) - 0.5).astype(dtype).clip(0, None)
    low = np.minimum(position.astype(np.int64), old - 1)
    return Taps(low, np.minimum(low + 1, old - 1), (position - low).astype(dtype))


def resized(plane: NDArray[Any], size: Size) -> NDArray[Any]:
    """A float32 or float64 plane at another size."""
    return _resampled(plane, *step((plane.shape[0], plane.shape[1]), size, dtype=plane.dtype.type))


def positive_after(logits: NDArray[Any], steps: Sequence[Step], mask: Bools) -> None:
    """In a mask that is all False, set the pixels where `(h, w)` logits are above 0 after these steps.

    A new value is a mean of old ones, and so can be positive only near a positive logit. Nothing else is computed.
    """
    is_positive = logits > 0
    row_reach, column_reach = (_reach([each[axis] for each in steps]) for axis in (0, 1))
    rows = _reached(row_reach, is_positive.any(axis=1))
    for band in blocks(rows.start, rows.stop, _ROWS_OF_A_BAND):
        near = is_positive[row_reach[0][band.start] : row_reach[1][band.stop - 1] + 1]
        columns = _reached(column_reach, near.any(axis=0))
        if columns.start < columns.stop:
            np.greater(_window(logits, steps, band, columns), 0, out=mask[band, columns])


def _reach(taps: Sequence[Taps]) -> tuple[Ints, Ints]:
    """For each final value along an axis, the first and the last logit that it depends on."""
    first, last, _ = taps[-1]
    for earlier in taps[-2::-1]:
        first, last = earlier.low[first], earlier.high[last]
    return first, last


def _reached(reach: tuple[Ints, Ints], is_positive: Any) -> slice:
    positive = is_positive.nonzero()[0]
    if not len(positive):
        return slice(0, 0)
    return slice(int(reach[1].searchsorted(positive[0])), int(reach[0].searchsorted(positive[-1], "right")))


def _window(logits: NDArray[Any], steps: Sequence[Step], rows: slice, columns: slice) -> NDArray[Any]:
    if not steps:
        return logits[rows, columns]
    (row_taps, old_rows), (column_taps, old_columns) = steps[-1][0].window(rows), steps[-1][1].window(columns)
    return _resampled(_window(logits, steps[:-1], old_rows, old_columns), row_taps, column_taps)


def _resampled(old: NDArray[Any], rows: Taps, columns: Taps) -> NDArray[Any]:
    resample = _resample_float32 if old.dtype == np.float32 else _resample_float64
    new: NDArray[Any] = resample(np.ascontiguousarray(old), *rows, *columns)
    return new


@register_jitable
def _resample(old: Any, top: Ints, bottom: Ints, down: Any, left: Ints, right: Ints, across: Any) -> Any:
    one = np.float32(1)
    widened, new = np.empty((len(old), len(left)), old.dtype), np.empty((len(top), len(left)), old.dtype)
    for row in range(len(old)):
        source, line = old[row], widened[row]
        for column in range(len(left)):
            weight = across[column]
            line[column] = (one - weight) * source[np.uint64(left[column])] + weight * source[np.uint64(right[column])]
    for row in range(len(top)):
        upper, lower, weight, line = widened[top[row]], widened[bottom[row]], down[row], new[row]
        for column in range(len(left)):
            line[column] = (one - weight) * upper[column] + weight * lower[column]
    return new


def _argument_types(value: Any) -> tuple[Any, ...]:
    taps = INTS, INTS, types.Array(value, 1, "C", readonly=True)
    return types.Array(value, 2, "C", readonly=True), *taps, *taps


@kernel(*_argument_types(types.float32))
def _resample_float32(old: Any, top: Ints, bottom: Ints, down: Any, left: Ints, right: Ints, across: Any) -> Any:
    return _resample(old, top, bottom, down, left, right, across)


@kernel(*_argument_types(types.float64))
def _resample_float64(old: Any, top: Ints, bottom: Ints, down: Any, left: Ints, right: Ints, across: Any) -> Any:
    return _resample(old, top, bottom, down, left, right, across)
