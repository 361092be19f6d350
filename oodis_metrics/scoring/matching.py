"""The one matcher, for both protocols and all frames at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from oodis_metrics.arrays import Bools, Ints, blocks
from oodis_metrics.scoring.ranking import Ranking

_PAIRS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class Outcome:
    """What became of a ranking's predictions at one threshold. All positions are rising."""

    hits: Ints
    """Positions of the true positives."""
    suspects: Ints
    """Positions that are false positives unless excused. Nearly all are, so all thresholds share this list."""
    excused: Ints
    """The suspects that are hits or were dropped."""
    found: Ints
    """The object of each hit."""
    objects: Ints
    """All objects that there were to find."""

    @property
    def false_alarms(self) -> Ints:
        return np.delete(self.suspects, self.suspects.searchsorted(self.excused))


@dataclass(frozen=True)
class Scope:
    """A part of the task, such as one size class. Objects and unmatched predictions outside it do not count."""

    regions: Bools
    positions: Bools


def match(ranking: Ranking, thresholds: Sequence[float], scope: Scope | None = None) -> Iterator[Outcome]:
    """The outcome at each threshold.

    By falling score, each prediction takes the free object with the highest IoU that passes, the later
    one on a tie. Failing that, a region to ignore that it passes on drops it.
    """
    records, rules = ranking.records, ranking.rules
    counted = ~records.region_ignored if scope is None else ~records.region_ignored & scope.regions
    liable = ranking.used if scope is None else ranking.used & scope.positions
    if records.area.min(initial=0) < 0:
        # A box that is inverted along one axis lies outside all size classes of pycocotools, which then drops it.
        liable = liable & (records.area.take(ranking.order) >= 0)
    objects = counted.nonzero()[0]
    suspects = ranking.positions if liable.all() else liable.nonzero()[0]

    pairs = np.flatnonzero(rules.passes(ranking.pair_value, min(thresholds)))
    pairs = pairs[ranking.used[ranking.pair_position[pairs]]]
    position, region, value = _by_preference(ranking, pairs, counted)
    # Any number of predictions may lie on a region to ignore, so each such pair gets a slot of its own.
    slot = np.where(records.region_ignored[region], len(counted) + np.arange(len(region)), region)
    is_hit, is_suspect = counted[region], liable[position]

    # Several thresholds are matched as one task, in which each has predictions and slots of its own.
    slots, step = len(counted) + len(slot), max(1, _PAIRS_AT_ONCE // max(1, len(slot)))
    for part in blocks(0, len(thresholds), step):
        block = np.array(thresholds[part])
        cell = rules.passes(value, block[:, None]).ravel().nonzero()[0]
        level = cell // max(1, len(slot))
        pair = cell - level * len(slot)
        won = _greedy(position.take(pair) + level * len(ranking), slot.take(pair) + level * slots, len(block) * slots)
        cuts = level.take(won).searchsorted(np.arange(len(block) + 1)).tolist()
        for matched in (pair.take(won[start:end]) for start, end in pairwise(cuts)):
            hits, excused = matched[is_hit.take(matched)], matched[is_suspect.take(matched)]
            yield Outcome(position.take(hits), suspects, position.take(excused), region.take(hits), objects)


def match_at(ranking: Ranking, iou: float) -> Outcome:
    return next(match(ranking, [ranking.options.threshold_near(iou)]))


def _by_preference(ranking: Ranking, pairs: Ints, counted: Bools) -> tuple[Ints, Ints, np.ndarray]:
    """Position, region and value of the pairs, in the order in which they get to match."""
    pairs = pairs[ranking.pair_position[pairs].argsort()]
    position = ranking.pair_position[pairs].astype(np.int64)
    # Few predictions have a choice, and only their pairs need the slow sort.
    repeats = np.zeros(len(pairs) + 1, bool)
    repeats[1:-1] = position[1:] == position[:-1]
    choices = (repeats[1:] | repeats[:-1]).nonzero()[0]
    region, value = ranking.records.pair_region[pairs[choices]], ranking.pair_value[pairs[choices]]
    pairs[choices] = pairs[choices][np.lexsort((-region, -value, ~counted[region], position[choices]))]
    return position, ranking.records.pair_region[pairs].astype(np.int64), ranking.pair_value[pairs]


def _greedy(position: Ints, slot: Ints, slots: int) -> Ints:
    """The pairs that match when each, in turn, does so if both its ends are free.

    A pair that comes first for both its ends is sure to match, so each round settles all of those.
    """
    pairs, none = np.arange(len(position)), len(position)
    matched, first_of_slot = np.zeros(len(pairs), bool), np.full(slots, none)
    while len(pairs):
        np.minimum.at(first_of_slot, slot, pairs)
        leads = np.ones(len(pairs), bool)
        leads[1:] = position[1:] != position[:-1]
        wins = leads & (first_of_slot.take(slot) == pairs)
        winners = wins.nonzero()[0]
        matched[pairs.take(winners)] = True
        first_of_slot[slot] = none
        first_of_slot[slot.take(winners)] = -1
        free = (first_of_slot.take(slot) >= 0).nonzero()[0]
        # A prediction can have won only with its first pair.
        free = free[~wins.take(position.searchsorted(position.take(free)))]
        pairs, position, slot = pairs.take(free), position.take(free), slot.take(free)
    return matched.nonzero()[0]
