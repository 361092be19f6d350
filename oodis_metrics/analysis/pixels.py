"""The curve, the operating points and the frames of a run of `AnomalyPixelAP`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oodis_metrics.analysis.arguments import lowest_kept
from oodis_metrics.analysis.frames import frame_ids
from oodis_metrics.arrays import Floats
from oodis_metrics.records.pixels import PixelRecords, ScoreTable
from oodis_metrics.records.table import ImageId
from oodis_metrics.scoring.pixel_counts import best_threshold, count, scored_counts, summarise, thresholds_of

_CURVE_QUANTILES = np.concatenate([np.linspace(0, 1, 1500), 1 - np.geomspace(1e-8, 0.1, 500)])


@dataclass(frozen=True, eq=False)
class PixelCurve:
    """Points of the precision-recall curve and of the ROC curve. Point i keeps `score >= thresholds[i]`.

    Attributes:
        precision: `(points,)` the share of the kept pixels that are anomalies.
        recall: `(points,)` the share of the anomaly pixels that are kept, which is the true-positive rate.
        false_positive_rate: `(points,)` the share of the inlier pixels that are kept.
        thresholds: `(points,)` falling scores.
    """

    precision: Floats
    recall: Floats
    false_positive_rate: Floats
    thresholds: Floats


@dataclass(frozen=True)
class PixelOperatingPoint:
    """What keeping the pixels with `score >= threshold` gives.

    Attributes:
        threshold: The lowest score that is kept. It is infinite if there is no anomaly to find it from.
        precision: The share of the kept pixels that are anomalies; 1 if none is kept.
        recall: The share of the anomaly pixels that are kept.
        f1: The harmonic mean of precision and recall.
        false_positive_rate: The share of the inlier pixels that are kept.
        hits: The number of anomaly pixels that are kept.
        false_alarms: The number of inlier pixels that are kept.
        misses: The number of anomaly pixels that are not kept.
    """

    threshold: float
    precision: float
    recall: float
    f1: float
    false_positive_rate: float
    hits: int
    false_alarms: int
    misses: int


class PixelFrameResult(NamedTuple):
    """One frame's pixels at a threshold.

    Attributes:
        dataset: The frame's data set.
        image_id: Its id or, without one, its index in the data set.
        hits: The number of anomaly pixels that are kept.
        false_alarms: The number of inlier pixels that are kept.
        misses: The number of anomaly pixels that are not kept.
        pixel_ap: The AP of this frame alone, which needs no threshold; NaN if it has no anomaly.
    """

    dataset: str | None
    image_id: ImageId
    hits: int
    false_alarms: int
    misses: int
    pixel_ap: float


def curve(records: PixelRecords) -> PixelCurve:
    scores = [thresholds_of(table, _CURVE_QUANTILES) for table in records.tables]
    thresholds = np.unique(np.concatenate(scores))[::-1]
    hits, false_alarms = (count(table, thresholds) for table in records.tables)
    recall, rate = (each.reaching / (each.total[0] or math.nan) for each in (hits, false_alarms))
    return PixelCurve(hits.reaching / (hits.reaching + false_alarms.reaching), recall, rate, thresholds)


def operating_point(records: PixelRecords, threshold: float | None) -> PixelOperatingPoint:
    anomalies, inliers = records.tables
    lowest = _lowest_kept(records, threshold)
    hits, false_alarms, misses = _outcomes(anomalies, inliers, lowest)
    return PixelOperatingPoint(
        threshold=lowest if threshold is None else float(threshold),
        precision=hits / (hits + false_alarms) if hits + false_alarms else 1.0,
        recall=hits / (hits + misses or math.nan),
        f1=2 * hits / (2 * hits + false_alarms + misses) if hits + misses else math.nan,
        false_positive_rate=false_alarms / (inliers.pixels or math.nan),
        hits=hits,
        false_alarms=false_alarms,
        misses=misses,
    )


def frame_results(records: PixelRecords, threshold: float | None) -> list[PixelFrameResult]:
    """One result for each frame of one data set, in the order of the records."""
    lowest, results = _lowest_kept(records, threshold), []
    for (dataset, _), image_id, tables in zip(
        records.keys, frame_ids(records.keys), records.frame_tables(), strict=True
    ):
        ap = float(summarise(*scored_counts(*tables)[1:])["pixel_ap"])
        results.append(PixelFrameResult(dataset, image_id, *_outcomes(*tables, lowest), ap))
    return results


def _lowest_kept(records: PixelRecords, threshold: float | None) -> float:
    if threshold is None:
        return best_threshold(*records.tables)
    return lowest_kept("threshold", threshold, np.append(records.anomaly_score, records.inlier_score))


def _outcomes(anomalies: ScoreTable, inliers: ScoreTable, threshold: float) -> tuple[int, int, int]:
    hits, false_alarms = (int(count(table, np.array([threshold])).reaching[0]) for table in (anomalies, inliers))
    return hits, false_alarms, anomalies.pixels - hits
