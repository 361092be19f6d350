"""AP and recall of an outcome, with each frame counted once or any number of times."""

from __future__ import annotations

import numpy as np

from oodis_metrics.records import Floats, Ints
from oodis_metrics.scoring.matching import Outcome
from oodis_metrics.scoring.ranking import Ranking

_COCO_RECALLS = np.linspace(0.0, 1.0, 101)


class Tally:
    """Counts in a ranking, with each frame counted once."""

    def __init__(self, ranking: Ranking) -> None:
        self.ranking = ranking

    def before(self, positions: Ints, cuts: Ints) -> Ints:
        """How many of the rising ``positions`` lie before each of ``cuts``."""
        return positions.searchsorted(cuts)

    def regions(self, regions: Ints) -> Ints:
        return np.array(len(regions))

    def predictions(self) -> Ints:
        return np.array(len(self.ranking))


class WeightedTally(Tally):
    """Counts for many resamples at once, along a leading axis. Frame f counts ``repeats[:, f]`` times."""

    def __init__(self, ranking: Ranking, repeats: Ints) -> None:
        super().__init__(ranking)
        self.repeats = repeats

    def before(self, positions: Ints, cuts: Ints) -> Ints:
        bounds, place = np.unique(np.append(positions.searchsorted(cuts), 0), return_inverse=True)
        running = np.zeros((len(self.repeats), len(bounds)), np.int64)
        if len(bounds) > 1:
            weights = self.repeats.take(self.ranking.frame[positions[: bounds[-1]]], axis=1)
            np.add.reduceat(weights, bounds[:-1], axis=1, dtype=weights.dtype).cumsum(
                axis=1, out=running[:, 1:]
            )
        return running.take(place[:-1], axis=1)

    def regions(self, regions: Ints) -> Ints:
        return self.repeats @ np.bincount(self.ranking.region_frame[regions], minlength=self.repeats.shape[1])

    def predictions(self) -> Ints:
        return self.repeats @ self.ranking.records.prediction_count.astype(np.int64)


def average_precision(tally: Tally, outcome: Outcome) -> Floats:
    """The area under the precision-recall curve, NaN without objects. Only a hit adds to it."""
    objects = tally.regions(outcome.objects)
    recall_unit = np.maximum(objects, 1)[..., None]
    if tally.ranking.rules.interpolated:
        hits = tally.before(outcome.hits, outcome.hits + 1)
        precision = hits / (hits + tally.before(outcome.false_alarms, outcome.hits) + np.spacing(1))
        envelope = np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]
        recalls_reached = _COCO_RECALLS.searchsorted(hits / recall_unit, "right")
        area = (envelope * _steps(recalls_reached)).sum(axis=-1) / len(_COCO_RECALLS)
    else:
        # Each hit's trapezoid runs from the point before its tied scores to the point after them.
        cuts = np.concatenate(tally.ranking.tie_bounds(outcome.hits))
        hits = tally.before(outcome.hits, cuts)
        kept = hits + tally.before(outcome.false_alarms, cuts)
        precision = np.where(kept > 0, hits / np.maximum(kept, 1), 1.0)
        count = len(outcome.hits)
        heights = (precision[..., :count] + precision[..., count:]) / 2
        area = (heights * _steps(hits[..., count:])).sum(axis=-1) / recall_unit[..., 0]
    return np.where(objects > 0, area, np.nan)


def recall(tally: Tally, outcome: Outcome, cutoff: Ints) -> Floats:
    """The share of objects found by a prediction before its frame's ``cutoff``, NaN without objects."""
    found = outcome.found[outcome.hits < cutoff[tally.ranking.region_frame[outcome.found]]]
    objects = tally.regions(outcome.objects)
    return np.where(objects > 0, tally.regions(found) / np.maximum(objects, 1), np.nan)


def _steps(running: Ints) -> Ints:
    steps = running.copy()
    steps[..., 1:] -= running[..., :-1]
    return steps
