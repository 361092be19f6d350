"""Regions from and to runs of neighbouring pixels, and the change from one order of pixels to the other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from oodis_metrics.arrays import Ints, Size, ranges
from oodis_metrics.geometry.compiled import INT, INTS, REGIONS, kernel, popcount, trailing_zeros
from oodis_metrics.geometry.regions import Regions, Words, concatenate

_ALL_BITS = np.uint64(0xFFFFFFFFFFFFFFFF)


class Runs(NamedTuple):
    """Run i holds the pixels from `start[i]` up to `end[i]` of `region[i]`. A region's runs rise and do not overlap."""

    start: Ints
    end: Ints
    region: Ints


def from_runs(runs: Runs, count: int, size: Size, by_columns: bool = False) -> Regions:
    """So many regions."""
    # NumPy sorts 16-bit numbers by radix, several times as fast as wider ones.
    order = runs.region.astype(np.min_scalar_type(count)).argsort(kind="stable")
    start, end, region = [np.asarray(column, np.int64).take(order) for column in runs]
    return Regions(size, by_columns, *_from_grouped_runs(start, end, region, count))


def to_runs(regions: Regions) -> Runs:
    """The runs, region by region, each within one row (or one column, if the pixels are numbered so)."""
    start, end, region = _runs_of_words(regions.starts, regions.index, regions.bits)
    length = regions.line_length
    first_line = start // length
    lines = (end - 1) // length - first_line + 1
    if lines.sum() == len(lines):
        return Runs(start, end, region)
    line_start = ranges(first_line, lines) * length
    start, end = np.maximum(start.repeat(lines), line_start), np.minimum(end.repeat(lines), line_start + length)
    return Runs(start, end, region.repeat(lines))


def in_order(regions: Regions, by_columns: bool) -> Regions:
    """The same regions with their pixels numbered in this order, at a cost that follows their outlines."""
    if regions.by_columns == by_columns:
        return regions
    start, end, region = to_runs(regions)
    length, lines = regions.line_length, regions.size[regions.by_columns]
    # A pixel that differs from its neighbour in the line before is where a run of the other order begins or ends.
    # Those pixels lie between pairs of the sorted edges of the runs and of their copies one line on.
    stride = (lines + 1) * length + 1
    edges = np.concatenate([start, end, start + length, end + length]) + np.tile(region * stride, 4)
    edges.sort()
    region, pixel = np.divmod(ranges(edges[::2], edges[1::2] - edges[::2]), stride)
    line, place = np.divmod(pixel, length)
    region, edges = np.divmod(np.sort(region * stride + place * lines + line), stride)
    return from_runs(Runs(edges[::2], edges[1::2], region[::2]), len(regions), regions.size, by_columns)


def joined(parts: Sequence[Regions]) -> Regions:
    """The regions of one or more parts of one size, with their pixels numbered as in the first."""
    if len(parts) == 1:
        return parts[0]
    order = parts[0].by_columns
    return concatenate([part if part.by_columns == order else in_order(part, order) for part in parts])


@kernel(INTS, INTS, INTS, INT)
def _from_grouped_runs(start: Ints, end: Ints, region: Ints, count: int) -> tuple[Any, Any, Any]:
    return words_of_runs(start, end, region, count)


@register_jitable
def words_of_runs(start: Ints, end: Ints, region: Ints, count: int) -> tuple[Any, Any, Any]:
    """For kernels: the three arrays of so many `Regions`, from runs that lie region by region."""
    room = 0
    for run in range(len(start)):
        room += ((end[run] - start[run]) >> 6) + 2
    starts, index, bits = np.empty(count + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.uint64)
    run = words = 0
    for number in range(count):
        starts[number], latest = words, -1
        while run < len(start) and region[run] == number:
            if start[run] < end[run]:
                first, last = start[run] >> 6, (end[run] - 1) >> 6
                # The run may begin in the word that the run before ended in.
                earlier = bits[words - 1] if first == latest else np.uint64(0)
                words -= first == latest
                for word in range(last - first + 1):
                    index[np.uint64(words + word)], bits[np.uint64(words + word)] = first + word, _ALL_BITS
                bits[words] = _ALL_BITS << np.uint64(start[run] & 63) | earlier
                words += last - first + 1
                bits[words - 1] &= _ALL_BITS >> np.uint64(-end[run] & 63)
                latest = last
            run += 1
    starts[count] = words
    return starts, index[:words], bits[:words]


@kernel(*REGIONS)
def _runs_of_words(starts: Ints, index: Ints, bits: Words) -> tuple[Any, Any, Any]:
    one, room = np.uint64(1), 0
    for word in range(len(bits)):
        room += popcount(bits[word] & ~(bits[word] << one))
    start, end, region = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    runs = 0
    for number in range(len(starts) - 1):
        latest_end = -1
        for word in range(starts[number], starts[number + 1]):
            firsts, lasts = bits[word] & ~(bits[word] << one), bits[word] & ~(bits[word] >> one)
            while firsts:
                first = 64 * index[word] + trailing_zeros(firsts)
                if first != latest_end:
                    start[runs], region[runs] = first, number
                    runs += 1
                end[runs - 1] = latest_end = 64 * index[word] + trailing_zeros(lasts) + 1
                firsts, lasts = firsts & (firsts - one), lasts & (lasts - one)
    return start[:runs], end[:runs], region[:runs]
