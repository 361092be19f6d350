"""The kind of each false alarm and of each miss, and the AP that each kind costs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oodis_metrics.arrays import Ints
from oodis_metrics.scoring.curves import Tally, average_precision
from oodis_metrics.scoring.datasets import weighted_mean
from oodis_metrics.scoring.instances import InstanceDataSets
from oodis_metrics.scoring.matching import Outcome, match_at
from oodis_metrics.scoring.ranking import Ranking

# Where several apply, the first one counts.
KINDS = ("duplicate", "merge", "fragment", "localisation", "background", "unseen")
_DUPLICATE, _MERGE, _FRAGMENT, _LOCALISATION, _BACKGROUND, _UNSEEN = range(len(KINDS))

_MOST_OF_OBJECT = 0.5
_WITHIN_OBJECT = 0.75
_NEAR_IOU = 0.1


@dataclass(frozen=True)
class ErrorKind:
    """The errors of one kind.

    Attributes:
        false_alarms: How many false alarms are of this kind.
        misses: How many misses are.
        ap_gain: What AP at this IoU would gain if this kind alone were fixed.
    """

    false_alarms: int
    misses: int
    ap_gain: float


@dataclass(frozen=True)
class Errors:
    """The errors at one IoU. The counts of the kinds add up to the totals.

    Attributes:
        iou: The IoU that a match needs.
        ap: The AP at that IoU, weighted over the data sets.
        hits: The predictions that found an object.
        false_alarms: The predictions that found none and were not dropped.
        misses: The objects that no prediction found.
        kinds: By name: `duplicate`, `merge`, `fragment`, `localisation`, `background` and `unseen`.
    """

    iou: float
    ap: float
    hits: int
    false_alarms: int
    misses: int
    kinds: dict[str, ErrorKind]


def errors(datasets: InstanceDataSets, iou: float) -> Errors:
    threshold = datasets.options.threshold_near(iou)
    hits, counts, aps = 0, np.zeros((2, len(KINDS)), np.int64), []
    for ranking in datasets.rankings.values():
        outcome = match_at(ranking, iou)
        blame = Blame(ranking, outcome, threshold)
        hits += len(outcome.hits)
        counts += [np.bincount(kinds, minlength=len(KINDS)) for kinds in (blame.alarm_kind, blame.miss_kind)]
        ap = average_precision(Tally(ranking), outcome)
        fixed = [average_precision(Tally(ranking), blame.fixed(kind)) for kind in range(len(KINDS))]
        # Forgiving unseen objects gains nothing where no object is left.
        aps.append([ap, *np.fmax(fixed, ap) - ap])
    ap, *gains = weighted_mean(np.reshape(aps, (-1, 1 + len(KINDS))), datasets.weights.values())
    kinds = {
        name: ErrorKind(int(alarms), int(misses), float(gain))
        for name, alarms, misses, gain in zip(KINDS, *counts, gains, strict=True)
    }
    return Errors(float(iou), float(ap), hits, int(counts[0].sum()), int(counts[1].sum()), kinds)


class Blame:
    """Each overlapping pair has a kind. A false alarm or a missed object takes the first kind among its pairs."""

    def __init__(self, ranking: Ranking, outcome: Outcome, threshold: float) -> None:
        self.outcome = outcome
        records = ranking.records
        pairs = np.flatnonzero(~records.region_ignored[records.pair_region] & ranking.used[ranking.pair_position])
        position, region = ranking.pair_position[pairs], records.pair_region[pairs].astype(np.int64)
        overlap, iou = records.pair_overlap[pairs], ranking.pair_value[pairs]
        covers = overlap > _MOST_OF_OBJECT * records.region_area[region]
        within = overlap >= _WITHIN_OBJECT * records.area[records.pair_prediction[pairs]]
        merges = covers & (np.bincount(position[covers], minlength=len(ranking))[position] > 1)
        kind = np.select(
            [ranking.rules.passes(iou, threshold), merges, within & ~covers, iou >= _NEAR_IOU],
            [_DUPLICATE, _MERGE, _FRAGMENT, _LOCALISATION],
            _UNSEEN,
        )
        by_position = np.full(len(ranking), _BACKGROUND, np.int8)
        np.minimum.at(by_position, position, kind.astype(np.int8))
        self.false_alarms = outcome.false_alarms
        self.alarm_kind = by_position[self.false_alarms]

        # The best-scoring prediction of the first kind is the one that would have found the object.
        by_region = np.full(len(records.region_area), _UNSEEN << 32)
        np.minimum.at(by_region, region, kind << 32 | position)
        self.missed: Ints = np.setdiff1d(outcome.objects, outcome.found, assume_unique=True)
        self.miss_kind, self.finder = np.divmod(by_region[self.missed], 1 << 32)

    def fixed(self, kind: int) -> Outcome:
        """The outcome without this kind: its false alarms are gone, and its misses found or, if unseen, forgiven."""
        outcome, chosen = self.outcome, self.miss_kind == kind
        false_alarms, nobody = self.false_alarms[self.alarm_kind != kind], outcome.excused[:0]
        if kind == _UNSEEN:
            objects = np.setdiff1d(outcome.objects, self.missed[chosen], assume_unique=True)
            return Outcome(outcome.hits, false_alarms, nobody, outcome.found, objects)
        hits, found = (
            np.append(outcome.hits, self.finder[chosen]),
            np.append(outcome.found, self.missed[chosen]),
        )
        order = hits.argsort(kind="stable")
        return Outcome(hits[order], false_alarms, nobody, found[order], outcome.objects)
