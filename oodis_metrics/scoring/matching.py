"""The one matcher, for both protocols and all frames at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oodis_metrics.records import Bools, Ints
from oodis_metrics.scoring.ranking import Ranking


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
    objects = counted.nonzero()[0]
    suspects = np.arange(len(liable), dtype=np.int32) if liable.all() else liable.nonzero()[0]

    pairs = np.flatnonzero(rules.passes(ranking.pair_value, min(thresholds)))
    pairs = pairs[ranking.used[ranking.pair_position[pairs]]]
    position, region, value = _by_preference(ranking, pairs, counted)
    # Any number of predictions may lie on a region to ignore, so each such pair gets a slot of its own.
    slot = np.where(records.region_ignored[region], len(counted) + np.arange(len(region)), region)
    is_hit, is_suspect = counted[region], liable[position]

    for threshold in thresholds:
        matched = _greedy(position, slot, np.flatnonzero(rules.passes(value, threshold)), len(counted))
        hits, excused = matched[is_hit[matched]], matched[is_suspect[matched]]
        yield Outcome(position[hits], suspects, position[excused], region[hits], objects)


def match_at(ranking: Ranking, iou: float) -> Outcome:
    return next(match(ranking, [ranking.options.threshold_near(iou)]))


def _by_preference(ranking: Ranking, pairs: Ints, counted: Bools) -> tuple[Ints, Ints, np.ndarray]:
    """Position, region and value of the pairs, in the order in which they get to match."""
    pairs = pairs[ranking.pair_position[pairs].argsort()]
    position = ranking.pair_position[pairs].astype(np.int64)
    # Few predictions have a choice, and only their pairs need the slow sort.
    repeated = np.flatnonzero(position[1:] == position[:-1])
    choices = np.union1d(repeated, repeated + 1)
    region, value = ranking.records.pair_region[pairs[choices]], ranking.pair_value[pairs[choices]]
    pairs[choices] = pairs[choices][np.lexsort((-region, -value, ~counted[region], position[choices]))]
    return position, ranking.records.pair_region[pairs].astype(np.int64), ranking.pair_value[pairs]


def _greedy(position: Ints, slot: Ints, open_pairs: Ints, regions: int) -> Ints:
    """The pairs that match when each, in turn, does so if both its ends are free.

    A pair that comes first for both its ends is sure to match, so each round settles all of those.
    """
    matched = np.zeros(len(position), bool)
    first_of_slot = np.full(regions + len(position), len(position))
    while len(open_pairs):
        positions, slots = position[open_pairs], slot[open_pairs]
        np.minimum.at(first_of_slot, slots, open_pairs)
        leads = np.ones(len(open_pairs), bool)
        leads[1:] = positions[1:] != positions[:-1]
        wins = leads & (first_of_slot[slots] == open_pairs)
        matched[open_pairs[wins]] = True
        first_of_slot[slots] = len(position)
        first_of_slot[slots[wins]] = -1
        prediction_is_free = ~wins[leads][leads.cumsum() - 1]
        open_pairs = open_pairs[prediction_is_free & (first_of_slot[slots] >= 0)]
    return matched.nonzero()[0]
