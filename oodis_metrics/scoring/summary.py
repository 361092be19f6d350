"""AP, AR and predictions per frame of one data set."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from oodis_metrics.options import InstanceOptions
from oodis_metrics.scoring.curves import Tally, average_precision, recalls
from oodis_metrics.scoring.datasets import Scores
from oodis_metrics.scoring.matching import Outcome, Scope, match
from oodis_metrics.scoring.ranking import Ranking


def score_names(options: InstanceOptions) -> list[str]:
    return ["ap", "ap50", "ap75", *(f"ar{k}" for k in options.max_detection_thresholds), "ppf"]


def _thresholds(options: InstanceOptions) -> list[float]:
    """The metric's thresholds, then those of AP50 and AP75 where it lacks them."""
    return list(dict.fromkeys([*options.iou_thresholds, *map(options.threshold_near, (0.5, 0.75))]))


def outcomes(ranking: Ranking, scope: Scope | None = None) -> Iterable[Outcome]:
    """The outcomes that :func:`summarise` needs."""
    return match(ranking, _thresholds(ranking.options), scope)


def summarise(tally: Tally, outcomes: Iterable[Outcome]) -> Scores:
    ranking, options = tally.ranking, tally.ranking.options
    cutoffs = ranking.cutoffs
    ap, ar = {}, []
    for threshold, outcome in zip(_thresholds(options), outcomes, strict=True):
        ap[threshold] = average_precision(tally, outcome)
        if threshold in options.iou_thresholds:
            ar.append(recalls(tally, outcome, cutoffs))
    values = [
        np.mean([ap[threshold] for threshold in options.iou_thresholds], axis=0),
        ap[options.threshold_near(0.5)],
        ap[options.threshold_near(0.75)],
        *np.mean(ar, axis=0),
        tally.predictions() / len(ranking.records),
    ]
    return dict(zip(score_names(options), values, strict=True))
