"""Overlaps of boxes, which are float64 `(4, n)` with the rows x, y, w, h.

It is NumPy on many frames at once: the cost of boxes is the cost of Python, and loading Numba would take longer than
scoring a whole benchmark.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from oodis_metrics.arrays import Floats, Ints, starts

_PAIRS_AT_ONCE = 1 << 17


def box_overlaps(predictions: Floats, prediction_count: Ints, objects: Floats, object_count: Ints) -> list[np.ndarray]:
    """Prediction, object and shared area of the pairs that overlap, in frames with so many of each."""
    found = _in_blocks(predictions, prediction_count, objects, object_count)
    return [np.concatenate(column) for column in zip(*found, strict=True)]


def _in_blocks(ours: Floats, predictions: Ints, theirs: Floats, objects: Ints) -> Iterator[tuple[Ints, Ints, Floats]]:
    """The pairs of a bounded block of objects at a time."""
    rivals, first_rival = predictions.repeat(objects), starts(predictions).repeat(objects)
    left, y, w, h = np.ascontiguousarray(ours)
    right = left + w
    their_left, their_top, their_right, their_bottom = corners(theirs)
    # Each object is compared with a row of predictions that holds its frame's. Rows of like lengths go together.
    order, first = (-rivals).argsort(kind="stable"), 0
    while first < len(order) and (length := int(rivals[order[first]])):
        block = order[first : first + max(1, _PAIRS_AT_ONCE // length)]
        first += len(block)
        block = block[rivals.take(block) > 0]
        start = np.minimum(first_rival.take(block), len(left) - length)
        is_near = _rows(left, length)[start] < their_right[block, None]
        is_near &= _rows(right, length)[start] > their_left[block, None]
        cell = is_near.ravel().nonzero()[0]
        row = cell // length
        region, prediction = block.take(row), start.take(row) + (cell - row * length)
        top = y.take(prediction)
        height = np.minimum(top + h.take(prediction), their_bottom.take(region))
        height -= np.maximum(top, their_top.take(region))
        shared = np.minimum(right.take(prediction), their_right.take(region))
        shared -= np.maximum(left.take(prediction), their_left.take(region))
        shared *= height
        rival = prediction - first_rival.take(region)
        pairs = ((shared > 0) & (height > 0) & (rival >= 0) & (rival < rivals.take(region))).nonzero()[0]
        yield prediction.take(pairs), region.take(pairs), shared.take(pairs)
    yield order[:0], order[:0], np.empty(0)


def _rows(values: Floats, length: int) -> Floats:
    """A view of so many values from each on. ``sliding_window_view`` takes ten times as long."""
    return np.ndarray((len(values) - length + 1, length), values.dtype, values.data, strides=values.strides * 2)


def corners(boxes: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Left, top, right and bottom, by the arithmetic of pycocotools."""
    x, y, w, h = boxes
    return x, y, x + w, y + h
