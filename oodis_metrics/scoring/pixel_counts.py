"""How many pixels of a table reach each threshold, and the pixel scores that follow from those counts."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Floats
from oodis_metrics.records.pixels import ScoreTable

RECALL_OF_FPR = 0.95
SCORE_NAMES = ["pixel_ap", "fpr95", "auroc", "pixel_f1"]

# Where tables are not exact anyway, a data set is scored at these quantiles of its anomaly pixels.
_SCORED_QUANTILES = np.concatenate(
    [
        np.linspace(0, 1, 24_000),
        1 - RECALL_OF_FPR + np.linspace(-1e-3, 1e-3, 4_000),
        1 - np.geomspace(1e-7, 1e-2, 2_000),
    ]
)


class Counts(NamedTuple):
    """Pixels of one class. The last axis goes by falling threshold, and any axes before it are resamples."""

    reaching: NDArray[Any]
    """With `score >= threshold`."""
    above: NDArray[Any]
    """With `score > threshold`."""
    total: NDArray[Any]
    """All of them; its last axis has length 1."""


def count(table: ScoreTable, thresholds: Floats) -> Counts:
    """The counts at distinct, falling thresholds. They are integers, so no order of frames changes them."""
    # Imported late, as the other metrics' evaluations do without Numba.
    from oodis_metrics.scoring.table_search import above_and_tied

    above, tied = above_and_tied(*table, np.ascontiguousarray(thresholds[::-1]))
    return Counts((above + tied)[::-1], above[::-1], np.array([table.pixels]))


def thresholds_of(table: ScoreTable, quantiles: Floats | None) -> Floats:
    """A table's distinct scores, falling. If it has more of them than `quantiles`, only the scores at those."""
    scores = np.unique(table.score)
    if quantiles is not None and len(scores) > len(quantiles):
        order = table.score.argsort()
        reached = (table.at + table.between)[order].cumsum(dtype=np.int64)
        scores = np.unique(table.score[order[reached.searchsorted(quantiles * reached[-1])]])
    return scores[::-1]


def scored_counts(anomalies: ScoreTable, inliers: ScoreTable) -> tuple[Floats, Counts, Counts]:
    """The thresholds that decide the scores, and both classes' counts. Only an anomaly's score changes the recall."""
    is_exact = not (anomalies.between.any() or inliers.between.any())
    thresholds = thresholds_of(anomalies, None if is_exact else _SCORED_QUANTILES)
    return thresholds, count(anomalies, thresholds), count(inliers, thresholds)


def best_threshold(anomalies: ScoreTable, inliers: ScoreTable) -> float:
    """The highest threshold with the best F1, for keeping `score >= threshold`. It is infinite without anomalies."""
    thresholds, hits, false_alarms = scored_counts(anomalies, inliers)
    return float(thresholds[_f1(hits, false_alarms).argmax()]) if len(thresholds) else math.inf


def summarise(hits: Counts, false_alarms: Counts) -> dict[str, Floats]:
    """The four scores, from counts at thresholds that include the highest and the lowest score of the anomalies."""
    anomalies, inliers = (np.where(each.total > 0, each.total, np.nan)[..., 0] for each in (hits, false_alarms))
    if not hits.reaching.shape[-1]:
        return dict.fromkeys(SCORE_NAMES, anomalies)
    # Each threshold adds the anomaly pixels on it, and those since the threshold before. Exact tables have none of
    # the latter. They count as if they lay halfway.
    earlier_hits, earlier_alarms = _before(hits.reaching), _before(false_alarms.reaching)
    on, since = hits.reaching - hits.above, hits.above - earlier_hits
    halfway_hits, halfway_alarms = earlier_hits + (since + 1) / 2, (earlier_alarms + false_alarms.above) / 2
    precisions = on * (hits.reaching / np.maximum(hits.reaching + false_alarms.reaching, 1))
    precisions += since * (halfway_hits / (halfway_hits + halfway_alarms))
    outranked = on * ((false_alarms.reaching + false_alarms.above) / 2) + since * halfway_alarms

    # FPR95 is read at the first threshold with that recall or, if the recall is reached since the last, on the way.
    first = (hits.reaching / anomalies[..., None] >= RECALL_OF_FPR).argmax(axis=-1)[..., None]

    def at_first(counts: NDArray[Any]) -> Floats:
        return np.take_along_axis(counts, first, axis=-1)[..., 0].astype(np.float64)

    share = (np.ceil(RECALL_OF_FPR * anomalies) - at_first(earlier_hits)) / (at_first(since) + 1)
    on_the_way = at_first(earlier_alarms) + share * at_first(false_alarms.above - earlier_alarms)
    is_on_the_way = at_first(hits.above) / anomalies >= RECALL_OF_FPR
    # The total of a class without pixels is NaN, which `0 * anomalies` hands on to the scores that do not divide by it.
    return {
        "pixel_ap": precisions.sum(axis=-1) / anomalies,
        "fpr95": np.where(is_on_the_way, on_the_way, at_first(false_alarms.reaching)) / (inliers + 0 * anomalies),
        "auroc": 1 - outranked.sum(axis=-1) / (anomalies * inliers),
        "pixel_f1": _f1(hits, false_alarms).max(axis=-1) + 0 * anomalies,
    }


def _f1(hits: Counts, false_alarms: Counts) -> Floats:
    f1: Floats = 2 * hits.reaching / np.maximum(hits.reaching + false_alarms.reaching + hits.total, 1)
    return f1


def _before(counts: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([np.zeros_like(counts[..., :1]), counts[..., :-1]], axis=-1)
