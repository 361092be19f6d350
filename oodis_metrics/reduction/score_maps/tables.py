"""A frame's millions of scores as two small tables, by the rules of each protocol."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Floats, Ints
from oodis_metrics.inputs import Predictions, Targets
from oodis_metrics.inputs.score_maps import float_type
from oodis_metrics.map_options import PixelOptions
from oodis_metrics.records.pixels import NO_SCORES, PixelRecords, ScoreTable, table_columns
from oodis_metrics.reduction.score_maps import float16
from oodis_metrics.reduction.score_maps.frames import MapFrame, reduce_frames
from oodis_metrics.reduction.score_maps.sorting import SortedScores, sorted_classes
from oodis_metrics.scoring.pixel_counts import RECALL_OF_FPR

# A class with no more distinct scores than this keeps them all.
_MOST_KEPT_WHOLE = 8192
# In a larger frame, the pixels between two rows might not fit the 16 bits of their column.
_MOST_PIXELS = 1 << 27
_SMIYC_QUANTILES = 384


def pixel_records(preds: Predictions, target: Targets, dataset: str | None, options: PixelOptions) -> PixelRecords:
    """Check a batch and reduce it to records."""

    def reduced(frame: MapFrame) -> PixelRecords:
        is_exact = options.protocol == "exact"
        tables = _exact_tables(frame) if is_exact else smiyc_tables(frame, ', or use protocol="exact"')
        return frame.as_records(PixelRecords, table_columns(*tables))

    return PixelRecords.join(reduce_frames(reduced, preds, target, dataset, options))


def _exact_tables(frame: MapFrame) -> tuple[ScoreTable, ScoreTable]:
    """At most 18,010 rows of 14 bytes. They are closest together where an error would move a score most."""
    height, width = frame.scores.shape
    if height * width > _MOST_PIXELS:
        raise ValueError(f"{frame.where} is {height} x {width}, which is over 2**27 pixels. Give it in tiles.")
    anomalies, inliers = sorted_classes(frame)
    # Both classes keep the scores around the frame's own point of 95% recall, so one frame's FPR95 is exact.
    anomaly_pins: Any = []
    inlier_pins: Any = []
    if len(anomalies):
        anomaly_pins = (int((1 - RECALL_OF_FPR) * len(anomalies)) + np.arange(-1, 2)).clip(0, len(anomalies) - 1)
        inlier_pins = (inliers.position(anomalies.at(anomaly_pins), "left") - [[0], [1]]).ravel()
    return (
        _table(anomalies, np.append(_anomaly_ranks(len(anomalies)), anomaly_pins)),
        _table(inliers, np.append(_inlier_ranks(len(inliers)), inlier_pins)),
    )


def _anomaly_ranks(count: int) -> Floats:
    """FPR95 hangs on the lowest tenth of the anomaly's scores, and precision changes fastest among the highest."""
    tenth = count / 10
    highest = count - np.geomspace(1, 1 + count / 100, 300)
    return np.concatenate([np.linspace(0, tenth, 3000), np.linspace(tenth, count, 5400), highest])


def _inlier_ranks(count: int) -> Floats:
    """Precision hangs on the relative error of the false alarms, so the steps grow from the highest score down."""
    tenth = max(count / 10, 500)
    return count - np.concatenate([np.arange(1, 501), np.geomspace(500, tenth, 3400), np.linspace(tenth, count, 5400)])


def _table(scores: SortedScores, ranks: Floats) -> ScoreTable:
    if not len(scores):
        return NO_SCORES
    kept = scores.distinct(_MOST_KEPT_WHOLE)
    if kept is None:
        kept = np.unique(scores.at(ranks.round().astype(np.int64).clip(0, len(scores) - 1)))
    firsts, ends = scores.position(kept, "left"), scores.position(kept, "right")
    # Adding 0 turns -0.0 into 0.0, which different sorts put in different places.
    return ScoreTable(kept.astype(np.float64) + 0.0, ends - firsts, np.append(firsts[1:], len(scores)) - ends)


def smiyc_tables(frame: MapFrame, remedy: str) -> tuple[ScoreTable, ScoreTable]:
    """Each score, rounded to float16, counts for the greatest of the frame's quantiles that is not above it."""
    classes = sorted_classes(frame)
    quantiles = [_smiyc_quantiles(scores, frame.where, remedy) for scores in classes]
    levels = np.unique(np.concatenate(quantiles)) + 0.0
    bounds = float16.least_reaching(levels, float_type(frame.scores))
    anomalies, inliers = (_lowered(scores, levels, bounds) for scores in classes)
    return anomalies, inliers


def _smiyc_quantiles(scores: SortedScores, where: str, remedy: str) -> Floats:
    """The linear quantiles of NumPy 1.23 on float16, whose differences are rounded to float16 too."""
    if not len(scores):
        return np.empty(0)
    positions = (len(scores) - 1) * np.linspace(0, 1, min(_SMIYC_QUANTILES, len(scores)))
    below: Ints = positions.astype(np.int64)
    neighbours = scores.at(np.minimum([below, below + 1], len(scores) - 1))
    float16.check_fits(neighbours.min(), neighbours.max(), where, remedy)
    low, high = float16.rounded(neighbours).astype(np.float64)
    step, fraction = float16.rounded(high - low).astype(np.float64), positions - below
    step = np.where(np.isinf(step), high - low, step)
    quantiles: Floats = np.where(fraction < 0.5, low + step * fraction, high - step * (1 - fraction))
    return quantiles


def _lowered(scores: SortedScores, levels: Floats, bounds: NDArray[Any]) -> ScoreTable:
    if not len(scores):
        return NO_SCORES
    counts = np.diff(scores.position(bounds, "left"), append=len(scores))
    return ScoreTable(levels[counts > 0], counts[counts > 0], np.zeros(np.count_nonzero(counts), np.uint16))
