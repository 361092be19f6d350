"""The scores of one data set, and their weighted mean over several."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from oodis_metrics.options import Options
from oodis_metrics.records import Floats
from oodis_metrics.scoring.curves import Tally, average_precision, recalls
from oodis_metrics.scoring.matching import Outcome, Scope, match
from oodis_metrics.scoring.ranking import Ranking

Scores = dict[str, Floats]


def score_names(options: Options) -> list[str]:
    return ["ap", "ap50", "ap75", *(f"ar{k}" for k in options.max_detection_thresholds), "ppf"]


def _thresholds(options: Options) -> list[float]:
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


def weighted_mean(values: Floats, weights: Iterable[float]) -> Floats:
    """The mean over data sets, which are the first axis, without those whose value is NaN."""
    is_defined = ~np.isnan(values.T)
    shares = is_defined * np.array(list(weights), dtype=np.float64)
    total = shares.sum(axis=-1, keepdims=True)
    shares /= np.where(total > 0, total, 1.0)
    return np.where(total[..., 0] > 0, (np.where(is_defined, values.T, 0.0) * shares).sum(axis=-1), np.nan).T


def flatten(overall: Scores, by_dataset: Mapping[str | None, Scores]) -> Scores:
    """One dict with the keys of ``compute()``."""
    named = {name: scores for name, scores in by_dataset.items() if name is not None}
    return overall | {f"{name}/{key}": value for name, scores in named.items() for key, value in scores.items()}
