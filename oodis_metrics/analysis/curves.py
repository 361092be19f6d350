"""Raw curves and operating points."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from oodis_metrics.analysis.arguments import lowest_kept
from oodis_metrics.arrays import Floats, Ints
from oodis_metrics.options import is_number
from oodis_metrics.scoring.matching import Outcome, match_at
from oodis_metrics.scoring.ranking import Ranking


@dataclass(frozen=True, eq=False)
class PRCurve:
    """A point for each distinct score of a hit or false alarm, without interpolation.

    Attributes:
        precision: `(P,)` The share of hits among the hits and false alarms that are kept.
        recall: `(P,)` The share of objects that are found; NaN without objects.
        thresholds: `(P,)` Falling scores. Point i keeps the predictions with `score >= thresholds[i]`.
        false_alarms_per_frame: `(P,)` The false alarms that are kept, over the number of frames.
    """

    precision: Floats
    recall: Floats
    thresholds: Floats
    false_alarms_per_frame: Floats


@dataclass(frozen=True)
class OperatingPoint:
    """What keeping the predictions with `score >= threshold` gives.

    Attributes:
        threshold: The one given or else the best, which is infinite if it is best to keep nothing.
        precision: The share of hits among hits and false alarms; 1 where there are neither.
        recall: The share of objects that are found; NaN without objects.
        f1: The harmonic mean of precision and recall; NaN without objects.
        false_alarms_per_frame: The false alarms over the number of frames.
        hits: The predictions that found an object.
        false_alarms: The predictions that found none and were not dropped.
        misses: The objects that no prediction found.
    """

    threshold: float
    precision: float
    recall: float
    f1: float
    false_alarms_per_frame: float
    hits: int
    false_alarms: int
    misses: int


def pr_curve(ranking: Ranking, iou: float) -> PRCurve:
    outcome = match_at(ranking, iou)
    thresholds, hits, false_alarms = _points(ranking, outcome)
    recall = hits / (len(outcome.objects) or np.nan)
    return PRCurve(hits / (hits + false_alarms), recall, thresholds, false_alarms / len(ranking.records))


def operating_point(
    ranking: Ranking, iou: float, budget: float | None = None, threshold: float | None = None
) -> OperatingPoint:
    if budget is not None and threshold is not None:
        raise ValueError("Give `threshold` to apply one, or `max_false_alarms_per_frame` to find one, but not both.")
    if budget is not None and not (
        (is_number(budget) and budget >= 0) or (isinstance(budget, float) and budget == math.inf)
    ):
        raise ValueError(f"`max_false_alarms_per_frame` must be None or a number, 0 or more, but is {budget!r}.")
    outcome = match_at(ranking, iou)
    objects, frames = len(outcome.objects), max(1, len(ranking.records))
    # Keeping nothing is a point too, and the only one within some budgets.
    thresholds, hits, false_alarms = (
        np.append(nothing, column) for nothing, column in zip((np.inf, 0, 0), _points(ranking, outcome), strict=True)
    )
    f1 = 2 * hits / np.maximum(hits + false_alarms + objects, 1)
    if threshold is None:
        best = int((f1 if budget is None else np.where(false_alarms / frames <= budget, hits, -1)).argmax())
    else:
        best = int(np.count_nonzero(thresholds[1:] >= lowest_kept("threshold", threshold, ranking.records.score)))
    found, wrong = int(hits[best]), int(false_alarms[best])
    return OperatingPoint(
        threshold=float(thresholds[best] if threshold is None else threshold),
        precision=found / (found + wrong) if best else 1.0,
        recall=found / objects if objects else math.nan,
        f1=float(f1[best]) if objects else math.nan,
        false_alarms_per_frame=wrong / frames,
        hits=found,
        false_alarms=wrong,
        misses=objects - found,
    )


def _points(ranking: Ranking, outcome: Outcome) -> tuple[Floats, Ints, Ints]:
    """Each distinct score, and the hits and false alarms with that score or more."""
    kind = np.zeros(len(ranking), np.int8)
    kind[outcome.false_alarms], kind[outcome.hits] = 1, 2
    kept = kind.nonzero()[0]
    scores = 0.0 - ranking.rising[kept]
    last = np.flatnonzero(np.diff(scores, append=-np.inf))
    hits = (kind[kept] == 2).cumsum()[last]
    return scores[last], hits, last + 1 - hits
