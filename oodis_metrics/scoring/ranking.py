"""Predictions in the one order that all curves share."""

from __future__ import annotations

from functools import cached_property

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
        self.order, self.rising = _stable_sort(0.0 - records.score)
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
    def _positions_by_frame(self) -> Ints:
        keys = (np.arange(len(self.records), dtype=np.int64) << 32).repeat(self.records.prediction_count)
        keys |= self.position
        keys.sort()
        return keys.astype(np.int32)

    def cutoff(self, k: int) -> Ints:
        """For each frame, the position before which its ``k`` best predictions lie, and no other of its own."""
        cutoff = np.full(len(self.records), len(self))
        crowded = np.flatnonzero(self.records.prediction_count > min(k, len(self)))
        if len(crowded):
            cutoff[crowded] = self._positions_by_frame[starts(self.records.prediction_count)[crowded] + k]
        return cutoff

    @cached_property
    def used(self) -> Bools:
        """Which positions take part in matching."""
        cap = max(self.options.max_detection_thresholds)
        if self.rules.capped and int(self.records.prediction_count.max(initial=0)) > cap:
            return np.arange(len(self)) < self.cutoff(cap)[self.frame]
        return np.ones(len(self), bool)

    def tie_bounds(self, positions: Ints) -> tuple[Ints, Ints]:
        """Where the predictions that share each position's score begin and end."""
        values = self.rising[positions]
        return self.rising.searchsorted(values, "left"), self.rising.searchsorted(values, "right")


def _stable_sort(values: Floats) -> tuple[Ints, Floats]:
    """A stable argsort and the sorted values.

    NumPy sorts integers several times faster than it argsorts, so the index rides in the low bits of
    an integer that sorts as the float does.
    """
    index_mask = (1 << len(values).bit_length()) - 1
    bits = values.view(np.int64)
    keys = bits >> 63
    keys &= np.iinfo(np.int64).max
    keys ^= bits
    keys &= ~index_mask
    keys |= np.arange(len(values))
    keys.sort()
    keys &= index_mask
    result = values.take(keys)
    if (result[1:] < result[:-1]).any():
        # Some values differ only in the bits given up. Merge sort mends a nearly sorted array in one pass.
        mended = result.argsort(kind="stable")
        return keys[mended], result[mended]
    return keys, result
