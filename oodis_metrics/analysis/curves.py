"""Raw curves and operating points."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from oodis_metrics.arrays import Floats, Ints
from oodis_metrics.options import is_number
from oodis_metrics.scoring.matching import Outcome, match_at
from oodis_metrics.scoring.ranking import Ranking


@dataclass(frozen=True, eq=False)
class PRCurve:
    """One point per distinct score of a hit or false alarm, falling. Point i keeps ``score >= thresholds[i]``."""

    precision: Floats
    recall: Floats
    thresholds: Floats
    false_alarms_per_frame: Floats


@dataclass(frozen=True)
class OperatingPoint:
    """What keeping the predictions with ``score >= threshold`` gives. The threshold is infinite if none is kept."""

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


def operating_point(ranking: Ranking, iou: float, budget: float | None) -> OperatingPoint:
    if budget is not None and not ((is_number(budget) and budget >= 0) or budget == math.inf):
        raise ValueError(f"`max_false_alarms_per_frame` must be None or a number, 0 or more, but is {budget!r}.")
    outcome = match_at(ranking, iou)
    objects, frames = len(outcome.objects), max(1, len(ranking.records))
    # Keeping nothing is a point too, and the only one within some budgets.
    thresholds, hits, false_alarms = (
        np.append(nothing, column) for nothing, column in zip((np.inf, 0, 0), _points(ranking, outcome), strict=True)
    )
    f1 = 2 * hits / np.maximum(hits + false_alarms + objects, 1)
    best = (f1 if budget is None else np.where(false_alarms / frames <= budget, hits, -1)).argmax()
    found, wrong = int(hits[best]), int(false_alarms[best])
    return OperatingPoint(
        threshold=float(thresholds[best]),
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
