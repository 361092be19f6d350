"""Predictions in the one order that all curves share."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from oodis_metrics.options import Options
from oodis_metrics.records import Bools, Floats, Ints, Records, starts


class Ranking:
    """The predictions of some frames by falling score. A *position* is a place in that order.

    Tied scores keep the order of the records.
    """

    def __init__(self, records: Records, options: Options) -> None:
        self.records = records
        self.options = options
        self.rules = options.rules
        self.order, self.rising = _by_falling_score(records.score)
        """The prediction at each position, and its negated score."""
        self.position = np.empty(len(self), np.int32)
        self.position[self.order] = np.arange(len(self), dtype=np.int32)
        self.pair_position = self.position.take(records.pair_prediction)
        self.region_frame = np.arange(len(records)).repeat(records.region_count)
        self.objects = np.flatnonzero(~records.region_ignored)

    def __len__(self) -> int:
        return len(self.order)

    @cached_property
    def pair_value(self) -> Floats:
        """Each pair's IoU or, where the region is one to ignore, the share of the prediction on it."""
        records = self.records
        area = records.area.take(records.pair_prediction)
        union = area + records.region_area.take(records.pair_region) - records.pair_overlap
        return records.pair_overlap / np.where(records.region_ignored.take(records.pair_region), area, union)

    @cached_property
    def frame(self) -> Ints:
        """The frame of the prediction at each position."""
        return np.arange(len(self.records), dtype=np.int32).repeat(self.records.prediction_count).take(self.order)

    @cached_property
    def cutoffs(self) -> Ints:
        """For each k and frame, the position before which its k best predictions lie, and no other of its own."""
        counts, limits = self.records.prediction_count, self.options.max_detection_thresholds
        offsets = np.arange(len(counts)) * len(self)
        dtype: Any = np.int32 if len(counts) * len(self) < 1 << 31 else np.int64
        by_frame = offsets.astype(dtype).repeat(counts)
        by_frame += self.position
        by_frame.sort()
        cutoffs, firsts = np.full((len(limits), len(counts)), len(self)), starts(counts)
        for cutoff, k in zip(cutoffs, (min(k, len(self)) for k in limits), strict=True):
            crowded = (counts > k).nonzero()[0]
            cutoff[crowded] = by_frame[firsts[crowded] + k] - offsets[crowded]
        return cutoffs

    @cached_property
    def used(self) -> Bools:
        """Which positions take part in matching."""
        cap = max(self.options.max_detection_thresholds)
        if self.rules.capped and int(self.records.prediction_count.max(initial=0)) > cap:
            within: Bools = np.arange(len(self)) < self.cutoffs[-1].take(self.frame)
            return within
        return np.ones(len(self), bool)

    def tie_bounds(self, positions: Ints) -> tuple[Ints, Ints]:
        """Where the predictions that share each position's score begin and end."""
        values = self.rising[positions]
        return self.rising.searchsorted(values, "left"), self.rising.searchsorted(values, "right")


def _by_falling_score(scores: Floats) -> tuple[Ints, Floats]:
    """A stable argsort of the negated scores, and those in order.

    NumPy sorts integers several times faster than it argsorts, so the index rides in the low bits of
    an integer that sorts as the float does.
    """
    index_mask = (1 << len(scores).bit_length()) - 1
    keys = (0.0 - scores).view(np.int64)
    scratch = keys >> 63
    scratch &= np.iinfo(np.int64).max
    keys ^= scratch
    keys &= ~index_mask
    keys |= np.arange(len(scores), dtype=np.int32)
    keys.sort()
    keys &= index_mask
    rising = scores.take(keys, out=scratch.view(np.float64), mode="clip")
    np.subtract(0.0, rising, out=rising)
    order = keys.astype(np.int32)
    if (rising[1:] < rising[:-1]).any():
        # Some scores differ only in the bits given up. Merge sort mends a nearly sorted array in one pass.
        mended = rising.argsort(kind="stable")
        return order[mended], rising[mended]
    return order, rising
