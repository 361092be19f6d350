"""How much of each box lies on a region."""

from __future__ import annotations

import numpy as np

from oodis_metrics.arrays import Floats, Ints
from oodis_metrics.geometry.boxes import corners
from oodis_metrics.geometry.compiled import INT, INTS, WORDS, kernel, popcount
from oodis_metrics.geometry.regions import Regions, Words, row_of_words
from oodis_metrics.geometry.runs import in_order


def covered_area(region: Regions, boxes: Floats) -> Floats:
    """The exact area of each of the `(4, n)` boxes that lies on one region, parts of pixels included.

    Along each axis a box is a partial pixel, whole pixels and another partial pixel. The nine blocks are counted in
    integers, and only then are they weighted.
    """
    (height, width), (left, top, right, bottom) = region.size, corners(boxes)
    (x_cuts, x_weights), (y_cuts, y_weights) = _blocks(left, right, width), _blocks(top, bottom, height)
    row = np.append(row_of_words(in_order(region, by_columns=False), 0), np.uint64(0))
    blocks = _count_blocks(row, width, x_cuts.ravel(), y_cuts.ravel())
    covered: Floats = (blocks * y_weights[:, :, None] * x_weights[:, None, :]).sum(axis=(1, 2))
    return covered


def _blocks(low: Floats, high: Floats, limit: int) -> tuple[Ints, Floats]:
    """Four pixel edges that cut each interval into three blocks, and the share of each block that it covers."""
    low, high = low.clip(0, limit), np.maximum(low, high).clip(0, limit)
    inner_low = np.ceil(low)
    inner_high = np.maximum(np.floor(high), inner_low)
    cuts = np.stack([np.floor(low), inner_low, inner_high, np.ceil(high)], axis=1)
    shares = np.stack([np.minimum(inner_low, high) - low, np.ones_like(low), high - inner_high], axis=1)
    return cuts.astype(np.int64), shares.clip(0, None)


@kernel(WORDS, INT, INTS, INTS)
def _count_blocks(row: Words, width: int, x_cuts: Ints, y_cuts: Ints) -> Ints:
    before_word, one = np.zeros(len(row), np.int64), np.uint64(1)
    for word in range(1, len(row)):
        before_word[word] = before_word[word - 1] + popcount(row[word - 1])
    blocks = np.zeros((len(x_cuts) // 4, 3, 3), np.int64)
    for box in range(len(blocks)):
        for band in range(3):
            for y in range(y_cuts[4 * box + band], y_cuts[4 * box + band + 1]):
                before_last_cut = 0
                for cut in range(4):
                    pixel = y * width + x_cuts[4 * box + cut]
                    before = before_word[pixel >> 6] + popcount(
                        row[pixel >> 6] & ((one << np.uint64(pixel & 63)) - one)
                    )
                    if cut:
                        blocks[box, band, cut - 1] += before - before_last_cut
                    before_last_cut = before
    return blocks
