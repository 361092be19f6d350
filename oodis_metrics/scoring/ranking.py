"""Predictions in the one order that all curves share."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from oodis_metrics.arrays import Bools, Floats, Ints, blocks, starts
from oodis_metrics.options import InstanceOptions
from oodis_metrics.records.instances import InstanceRecords

_FRAMES_AT_ONCE = 1024
_INT32_MAX = (1 << 31) - 1


class Ranking:
    """The predictions of some frames by falling score. A *position* is a place in that order.

    Tied scores keep the order of the records.
    """

    def __init__(self, records: InstanceRecords, options: InstanceOptions) -> None:
        self.records = records
        self.options = options
        self.rules = options.rules
        self.positions = np.arange(len(records.score), dtype=np.int32)
        self.order = _by_falling_score(records.score, self.positions)
        """The prediction at each position."""
        self.position = np.empty(len(self), np.int32)
        self.position[self.order] = self.positions
        self.pair_position = self.position.take(records.pair_prediction)
        self.region_frame = np.arange(len(records)).repeat(records.region_count)
        self.objects = np.flatnonzero(~records.region_ignored)

    def __len__(self) -> int:
        return len(self.order)

    @cached_property
    def rising(self) -> Floats:
        """The negated score at each position."""
        scores = self.records.score.take(self.order)
        return np.subtract(0.0, scores, out=scores)

    @cached_property
    def pair_value(self) -> Floats:
        """Each pair's IoU or, where the region is one to ignore, the share of the prediction on it."""
        records = self.records
        whole = records.area.take(records.pair_prediction)
        is_object = (~records.region_ignored).take(records.pair_region)
        np.add(whole, records.region_area.take(records.pair_region), out=whole, where=is_object)
        np.subtract(whole, records.pair_overlap, out=whole, where=is_object)
        return np.divide(records.pair_overlap, whole, out=whole)

    @cached_property
    def frame(self) -> Ints:
        """The frame of the prediction at each position."""
        return np.arange(len(self.records), dtype=np.int32).repeat(self.records.prediction_count).take(self.order)

    @cached_property
    def cutoffs(self) -> Ints:
        """For each k and frame, the position before which its k best predictions lie, and no other of its own."""
        counts, limits = self.records.prediction_count, self.options.max_detection_thresholds
        cutoffs, firsts = np.full((len(limits), len(counts)), len(self)), starts(counts)
        # Frame and position share one int32, which sorts twice as fast as an int64.
        for block in blocks(0, len(counts), min(_FRAMES_AT_ONCE, _INT32_MAX // max(1, len(self)))):
            first = firsts[block.start]
            offsets = np.arange(len(counts[block]), dtype=np.int32) * len(self)
            by_frame = offsets.repeat(counts[block])
            by_frame += self.position[first : first + len(by_frame)]
            by_frame.sort()
            for cutoff, k in zip(cutoffs[:, block], (min(k, len(self)) for k in limits), strict=True):
                crowded = (counts[block] > k).nonzero()[0]
                cutoff[crowded] = by_frame[firsts[block][crowded] - first + k] - offsets[crowded]
        return cutoffs

    @cached_property
    def used(self) -> Bools:
        """Which positions take part in matching."""
        cap = max(self.options.max_detection_thresholds)
        if self.rules.capped and int(self.records.prediction_count.max(initial=0)) > cap:
            within: Bools = self.positions < self.cutoffs[-1].take(self.frame)
            return within
        return np.ones(len(self), bool)

    def tie_bounds(self, positions: Ints) -> tuple[Ints, Ints]:
        """Where the predictions that share each position's score begin and end."""
        values = self.rising[positions]
        return self.rising.searchsorted(values, "left"), self.rising.searchsorted(values, "right")


def _by_falling_score(scores: Floats, indices: Ints) -> Ints:
    """A stable argsort of the negated scores.

    NumPy sorts integers several times faster than it argsorts, so the index rides in the low bits of
    an integer that sorts as the float does. Scores that came as float32 have those bits to spare.
    """
    index_mask = (1 << len(scores).bit_length()) - 1
    keys = (0.0 - scores).view(np.int64)
    loses_bits = np.bitwise_or.reduce(keys) & index_mask
    np.bitwise_xor(keys, np.iinfo(np.int64).max, out=keys, where=keys < 0)
    keys &= ~index_mask
    keys |= indices
    keys.sort()
    keys &= index_mask
    if loses_bits and ((falling := scores.take(keys))[1:] > falling[:-1]).any():
        # Merge sort mends a nearly sorted array in one pass.
        return keys[(0.0 - falling).argsort(kind="stable")]
    return keys
