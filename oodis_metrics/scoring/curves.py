"""AP and recall of an outcome, with each frame counted once or any number of times."""

from __future__ import annotations

import numpy as np

from oodis_metrics.arrays import Bools, Floats, Ints
from oodis_metrics.scoring.matching import Outcome
from oodis_metrics.scoring.ranking import Ranking

_COCO_RECALLS = np.linspace(0.0, 1.0, 101)
_EPSILON = np.spacing(1)


class Tally:
    """Counts in a ranking, with each frame counted once."""

    def __init__(self, ranking: Ranking) -> None:
        self.ranking = ranking

    def before(self, positions: Ints, cuts: Ints) -> Ints:
        """How many of the rising ``positions`` lie before each of ``cuts``."""
        return positions.searchsorted(cuts)

    def through(self, positions: Ints) -> Ints:
        """How many of the rising ``positions`` lie at or before each of them."""
        has_repeats = np.count_nonzero(positions[1:] == positions[:-1])
        return self.before(positions, positions + 1) if has_repeats else np.arange(1, len(positions) + 1)

    def suspects_before(self, suspects: Ints, cuts: Ints) -> Ints:
        return cuts if len(suspects) == len(self.ranking) else suspects.searchsorted(cuts)

    def false_alarms_before(self, outcome: Outcome, cuts: Ints) -> Ints:
        return self.suspects_before(outcome.suspects, cuts) - self.before(outcome.excused, cuts)

    def regions(self, regions: Ints) -> Ints:
        return np.array(len(regions))

    def chosen(self, frames: Ints, choices: Bools) -> Ints:
        """For each row of ``choices``, how many it picks of the items that lie in ``frames``."""
        counts: Ints = choices.sum(axis=1)
        return counts

    def predictions(self) -> Ints:
        return np.array(len(self.ranking))


class WeightedTally(Tally):
    """Counts for many resamples at once, along a leading axis. Frame f counts ``repeats[:, f]`` times."""

    def __init__(self, ranking: Ranking, repeats: Ints) -> None:
        super().__init__(ranking)
        self.repeats = repeats
        self._suspects: tuple[Ints, Ints] | None = None

    def before(self, positions: Ints, cuts: Ints) -> Ints:
        return self._running(positions).take(positions.searchsorted(cuts), axis=1)

    def through(self, positions: Ints) -> Ints:
        return self.before(positions, positions + 1)

    def suspects_before(self, suspects: Ints, cuts: Ints) -> Ints:
        if self._suspects is None or self._suspects[0] is not suspects:
            self._suspects = suspects, self._running(suspects)
        return self._suspects[1].take(suspects.searchsorted(cuts), axis=1)

    def _running(self, positions: Ints) -> Ints:
        running = np.zeros((len(self.repeats), len(positions) + 1), self.repeats.dtype)
        weights = self.repeats.take(self.ranking.frame[positions], axis=1)
        weights.cumsum(axis=1, dtype=weights.dtype, out=running[:, 1:])
        return running

    def regions(self, regions: Ints) -> Ints:
        return self.repeats @ np.bincount(self.ranking.region_frame[regions], minlength=self.repeats.shape[1])

    def chosen(self, frames: Ints, choices: Bools) -> Ints:
        return np.array([self.repeats @ np.bincount(frames[row], minlength=self.repeats.shape[1]) for row in choices])

    def predictions(self) -> Ints:
        return self.repeats @ self.ranking.records.prediction_count.astype(np.int64)


def average_precision(tally: Tally, outcome: Outcome) -> Floats:
    """The area under the precision-recall curve, NaN without objects. Only a hit adds to it."""
    objects = _or_nan(tally.regions(outcome.objects))
    if tally.ranking.rules.interpolated:
        hits = tally.through(outcome.hits)
        precision = hits / (hits + tally.false_alarms_before(outcome, outcome.hits) + _EPSILON)
        envelope = np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]
        recalls_reached = _COCO_RECALLS.searchsorted(hits / objects[..., None], "right")
        area = (envelope * _steps(recalls_reached)).sum(axis=-1) / len(_COCO_RECALLS)
    else:
        # Each hit's trapezoid runs from the point before its tied scores to the point after them.
        cuts = np.concatenate(tally.ranking.tie_bounds(outcome.hits))
        hits = tally.before(outcome.hits, cuts)
        kept = hits + tally.false_alarms_before(outcome, cuts)
        precision = np.where(kept > 0, hits / np.maximum(kept, 1), 1.0)
        count = len(outcome.hits)
        heights = (precision[..., :count] + precision[..., count:]) / 2
        area = (heights * _steps(hits[..., count:])).sum(axis=-1) / objects
    return np.where(objects > 0, area, np.nan)


def recalls(tally: Tally, outcome: Outcome, cutoffs: Ints) -> Floats:
    """For each row of ``cutoffs``, the share of objects found before their frame's cutoff; NaN without objects."""
    frames = tally.ranking.region_frame.take(outcome.found)
    found = tally.chosen(frames, outcome.hits < cutoffs.take(frames, axis=1))
    return found / _or_nan(tally.regions(outcome.objects))


def _or_nan(counts: Ints) -> Floats:
    return np.where(counts, counts, np.nan)


def _steps(running: Ints) -> Ints:
    steps = running.copy()
    steps[..., 1:] -= running[..., :-1]
    return steps
