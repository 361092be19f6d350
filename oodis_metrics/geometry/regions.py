"""The one representation of masks, and the operations on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Bools, Floats, Ints, Size, ranges
from oodis_metrics.geometry.compiled import (
    INDEX,
    INT,
    INTS,
    REGIONS,
    WORDS,
    bit_length,
    kernel,
    popcount,
    trailing_zeros,
)

Words = NDArray[np.uint64]


@dataclass(frozen=True, eq=False, slots=True)
class Regions:
    """Sets of pixels in one frame, as sparse bitsets.

    The frame's pixels are numbered row by row or, as COCO's RLE has them, column by column. Bit k of word w stands for
    pixel 64 w + k, and a region keeps only its words that are not zero. So its cost follows its area, and noise costs
    no more than a full frame.
    """

    size: Size
    by_columns: bool
    starts: Ints
    """Region r has the entries from `starts[r]` up to `starts[r + 1]` of the next two arrays."""
    index: NDArray[np.int32]
    """Each word's number in the frame, rising within a region."""
    bits: Words

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def line_length(self) -> int:
        """The pixels of a row or, if they are numbered by columns, of a column."""
        return self.size[not self.by_columns]


def words_in(size: Size) -> int:
    """How many words a whole frame has."""
    return (size[0] * size[1] + 63) >> 6


def empty_regions(count: int, size: Size, by_columns: bool = False) -> Regions:
    return Regions(size, by_columns, np.zeros(count + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.uint64))


def areas(regions: Regions) -> Ints:
    """The pixels of each region."""
    return _areas(regions.starts, regions.bits)


def tight_boxes(regions: Regions) -> Floats:
    """`(n, 4)`: the smallest box around each region as x, y, w, h; zeros for an empty one."""
    boxes = _tight_boxes(regions.starts, regions.index, regions.bits, regions.line_length)
    return boxes[:, [1, 0, 3, 2]] if regions.by_columns else boxes


def overlaps(a: Regions, b: Regions) -> Ints:
    """`(3, pairs)`: the region of `a`, the region of `b` and the pixels that they share, for each pair that shares any.

    Both must number their pixels alike. It is fastest with the fewer regions as `a`.
    """
    if a.by_columns != b.by_columns or a.size != b.size:
        raise ValueError("Regions can be overlapped only in one frame and one order of pixels.")
    arrays = a.starts, a.index, a.bits, b.starts, b.index, b.bits
    pairs, found = _overlaps(*arrays, 2 * (len(a.starts) + len(b.starts)))
    if found > pairs.shape[1]:
        pairs, _ = _overlaps(*arrays, found)
    return pairs


def select(regions: Regions, chosen: Sequence[int] | Ints) -> Regions:
    """These regions, in this order."""
    numbers = np.asarray(chosen, np.int64)
    firsts = regions.starts.take(numbers)
    counts = regions.starts.take(numbers + 1) - firsts
    words, starts = ranges(firsts, counts), np.append(0, counts.cumsum())
    return Regions(regions.size, regions.by_columns, starts, regions.index.take(words), regions.bits.take(words))


def concatenate(parts: Sequence[Regions]) -> Regions:
    """The regions of one or more parts, which have one size and one order of pixels."""
    if len(parts) == 1:
        return parts[0]
    starts, words = [parts[0].starts], len(parts[0].bits)
    for part in parts[1:]:
        starts.append(part.starts[1:] + words)
        words += len(part.bits)
    index, bits = np.concatenate([part.index for part in parts]), np.concatenate([part.bits for part in parts])
    return Regions(parts[0].size, parts[0].by_columns, np.concatenate(starts), index, bits)


def union(regions: Regions) -> Regions:
    """One region with the pixels of any of these."""
    if len(regions) == 1:
        return regions
    row = _row_of_words(regions.index, regions.bits, words_in(regions.size))
    index = (row != 0).nonzero()[0]
    return Regions(regions.size, regions.by_columns, np.array([0, len(index)]), index.astype(np.int32), row.take(index))


def without(regions: Regions, removed: Regions) -> Regions:
    """Each region less the pixels of the first of `removed`, which numbers its pixels alike."""
    bits = regions.bits & ~row_of_words(removed, 0).take(regions.index)
    kept = (bits != 0).nonzero()[0]
    return Regions(regions.size, regions.by_columns, kept.searchsorted(regions.starts), regions.index[kept], bits[kept])


def row_of_words(regions: Regions, number: int) -> Words:
    """One region as all words of the frame, the zeros too."""
    own = slice(regions.starts[number], regions.starts[number + 1])
    return _row_of_words(regions.index[own], regions.bits[own], words_in(regions.size))


def plane(regions: Regions, number: int) -> Bools:
    """One region as an `(H, W)` mask."""
    height, width = regions.size
    flags = np.unpackbits(row_of_words(regions, number).view(np.uint8), count=height * width, bitorder="little")
    return flags.view(bool).reshape(regions.size, order="F" if regions.by_columns else "C")


def checksum(regions: Regions) -> int:
    """32 bits that change with any pixel of any region."""
    return _checksum(regions.starts, regions.index, regions.bits)


@kernel(INTS, WORDS)
def _areas(starts: Ints, bits: Words) -> Ints:
    pixels = np.empty(len(starts) - 1, np.int64)
    for region in range(len(pixels)):
        own, total = bits[starts[region] : starts[region + 1]], 0
        for word in range(len(own)):
            total += popcount(own[word])
        pixels[region] = total
    return pixels


@kernel(*REGIONS, INT)
def _tight_boxes(starts: Ints, index: Ints, bits: Words, length: int) -> Floats:
    """As if the lines of this length were rows."""
    boxes = np.zeros((len(starts) - 1, 4))
    for region in range(len(boxes)):
        left, right, top, row = length, 0, -1, 0
        for word in range(starts[region], starts[region + 1]):
            # A word may reach into several rows.
            remaining = bits[word]
            while remaining:
                row = (64 * index[word] + trailing_zeros(remaining)) // length
                offset = 64 * index[word] - row * length
                beyond = np.uint64(min(length - offset, 64) - 1)
                in_row = remaining ^ (remaining >> beyond >> np.uint64(1) << np.uint64(1) << beyond)
                left, right = min(left, offset + trailing_zeros(in_row)), max(right, offset + bit_length(in_row))
                top, remaining = row if top < 0 else top, remaining ^ in_row
        if top >= 0:
            boxes[region, 0], boxes[region, 1], boxes[region, 2], boxes[region, 3] = (
                left,
                top,
                right - left,
                row + 1 - top,
            )
    return boxes


@kernel(*REGIONS, *REGIONS, INT)
def _overlaps(
    a_starts: Ints, a_index: Ints, a_bits: Words, b_starts: Ints, b_index: Ints, b_bits: Words, room: int
) -> tuple[Ints, int]:
    """As many pairs as there is room for, and the number of all. Each region of `a` is laid out in a row of words."""
    pairs, found, row = np.empty((3, room), np.int64), 0, np.empty(0, np.uint64)
    for a in range(len(a_starts) - 1):
        index, bits = a_index[a_starts[a] : a_starts[a + 1]], a_bits[a_starts[a] : a_starts[a + 1]]
        if len(index) == 0:
            continue
        low, high, is_laid_out = index[0], index[-1], False
        for b in range(len(b_starts) - 1):
            first, end = b_starts[b], b_starts[b + 1]
            if first == end or b_index[first] > high or b_index[end - 1] < low:
                continue
            if not is_laid_out:
                row = row if len(row) > high else np.empty(2 * high + 1, np.uint64)
                row[low : high + 1], is_laid_out = 0, True
                for word in range(len(index)):
                    row[np.uint32(index[word])] = bits[word]
            # A region has each word once at most, which tells how many of its entries cannot be near.
            first, end = max(first, end - 1 - (b_index[end - 1] - low)), min(end, first + 1 + high - b_index[first])
            their_index, their_bits, shared = b_index[first:end], b_bits[first:end], 0
            for word in range(len(their_index)):
                if low <= their_index[word] <= high:
                    shared += popcount(their_bits[word] & row[np.uint32(their_index[word])])
            if shared:
                if found < room:
                    pairs[0, found], pairs[1, found], pairs[2, found] = a, b, shared
                found += 1
    return pairs[:, :found], found


@kernel(INDEX, WORDS, INT)
def _row_of_words(index: Ints, bits: Words, words: int) -> Words:
    row = np.zeros(words, np.uint64)
    for word in range(len(index)):
        row[index[word]] |= bits[word]
    return row


@kernel(*REGIONS)
def _checksum(starts: Ints, index: Ints, bits: Words) -> int:
    total, odd, half = np.uint64(0), np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
    for region in range(len(starts) - 1):
        for word in range(starts[region], starts[region + 1]):
            mixed = (bits[word] + np.uint64(index[word]) * odd) * odd
            total += (mixed ^ (mixed >> half)) * odd
        total *= odd
    return int(total >> half)
