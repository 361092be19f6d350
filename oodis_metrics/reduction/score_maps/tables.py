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

# At 14 bytes a row, a frame stays under 256 KiB.
_MOST_ROWS = 18_600
# A class with no more distinct scores than this keeps them all.
_MOST_KEPT_WHOLE = 8192
# In a larger frame, the pixels between two rows might not fit the 16 bits of their column.
_MOST_PIXELS = 1 << 27
_SMIYC_QUANTILES = 384


def pixel_records(preds: Predictions, target: Targets, dataset: str | None, options: PixelOptions) -> PixelRecords:
    """Check a batch and reduce it to records."""

    def reduced(frame: MapFrame) -> PixelRecords:
        tables = _exact_tables(frame) if options.protocol == "exact" else smiyc_tables(frame)
        return frame.as_records(PixelRecords, table_columns(*tables))

    return PixelRecords.join(reduce_frames(reduced, preds, target, dataset, options))


def _exact_tables(frame: MapFrame) -> tuple[ScoreTable, ScoreTable]:
    """The scores at chosen ranks, with exact counts. The ranks are closest where an error would move a score most."""
    height, width = frame.scores.shape
    if height * width > _MOST_PIXELS:
        raise ValueError(f"{frame.where} is {height} x {width}, which is over 2**27 pixels. Give it in tiles.")
    anomalies, inliers = sorted_classes(frame)
    # Both classes keep the scores around the frame's own point of 95% recall, so one frame's FPR95 is exact.
    recalled = (1 - RECALL_OF_FPR) * len(anomalies) + np.arange(-2, 3)
    # Where inliers part one group of anomalies from the next, the best F1 lies right at the group's end.
    milestones = len(inliers) - np.geomspace(1, 1 + len(inliers), 200)
    anomaly_ranks = [_anomaly_ranks(len(anomalies)), recalled, _ranks_around(anomalies, inliers, milestones)]
    anomaly_table = _table(anomalies, np.concatenate(anomaly_ranks))

    inlier_ranks = [np.linspace(0, len(inliers), 3600), milestones, _ranks_around(inliers, anomalies, recalled)]
    room = min(_MOST_ROWS - len(anomaly_table.score) - sum(map(len, inlier_ranks)), 10_000)
    highest = len(inliers) - 1 - _false_alarm_counts(len(anomalies), room)
    return anomaly_table, _table(inliers, np.concatenate([*inlier_ranks, highest]))


def _anomaly_ranks(count: int) -> Floats:
    """FPR95 hangs on the lowest tenth of the anomaly's scores, and precision changes fastest among the highest."""
    tenth = count / 10
    highest = count - np.geomspace(1, 1 + count / 100, 200)
    return np.concatenate([np.linspace(0, tenth, 2800), np.linspace(tenth, count, 5400), highest])


def _false_alarm_counts(anomalies: int, rows: int) -> Floats:
    """So many ranks from the highest inlier down.

    An error of one false alarm weighs as 1 / (anomalies + false alarms), and that of a step grows as its square root.
    So the steps are `((anomalies + rank) / scale) ** 2`, and 1 as long as that is less.
    """
    single = max(0, (rows - anomalies) // 2)
    offset = anomalies + single
    return np.append(np.arange(single), single - offset + offset / np.linspace(1, 0, rows - single, endpoint=False))


def _ranks_around(scores: SortedScores, others: SortedScores, their_ranks: NDArray[Any]) -> NDArray[Any]:
    """The ranks of the scores just below and just above some of the other class."""
    if not (len(scores) and len(others)):
        return np.empty(0)
    above = scores.position(others.at(_within(others, their_ranks)), "left")
    return np.append(above - 1, above)


def _within(scores: SortedScores, ranks: Floats) -> Ints:
    return ranks.round().astype(np.int64).clip(0, len(scores) - 1)


def _table(scores: SortedScores, ranks: Floats) -> ScoreTable:
    if not len(scores):
        return NO_SCORES
    kept = np.unique(scores.at(_within(scores, ranks)))
    if len(kept) <= _MOST_KEPT_WHOLE and (every := scores.distinct(_MOST_KEPT_WHOLE)) is not None:
        kept = every
    firsts, ends = scores.position(kept, "left"), scores.position(kept, "right")
    # Adding 0 turns -0.0 into 0.0, which different sorts put in different places.
    return ScoreTable(kept.astype(np.float64) + 0.0, ends - firsts, np.append(firsts[1:], len(scores)) - ends)


def smiyc_tables(frame: MapFrame) -> tuple[ScoreTable, ScoreTable]:
    """Each score, rounded to float16, counts for the greatest of the frame's quantiles that is not above it."""
    classes = sorted_classes(frame)
    quantiles = [_smiyc_quantiles(scores, frame.where) for scores in classes]
    levels = np.unique(np.concatenate(quantiles)) + 0.0
    bounds = float16.least_reaching(levels, float_type(frame.scores))
    anomalies, inliers = (_lowered(scores, levels, bounds) for scores in classes)
    return anomalies, inliers


def _smiyc_quantiles(scores: SortedScores, where: str) -> Floats:
    """The linear quantiles of NumPy 1.23 on float16, whose differences are rounded to float16 too."""
    if not len(scores):
        return np.empty(0)
    positions = (len(scores) - 1) * np.linspace(0, 1, min(_SMIYC_QUANTILES, len(scores)))
    below: Ints = positions.astype(np.int64)
    neighbours = scores.at(np.minimum([below, below + 1], len(scores) - 1))
    float16.check_fits(neighbours.min(), neighbours.max(), where)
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
