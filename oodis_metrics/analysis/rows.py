"""A row for each object and for each prediction."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.analysis.errors import KINDS, Blame
from oodis_metrics.analysis.frames import frame_ids
from oodis_metrics.arrays import Floats, Ints, starts
from oodis_metrics.records.table import ImageId, Records
from oodis_metrics.scoring.matching import match_at
from oodis_metrics.scoring.ranking import Ranking

# In a column of indices, it stands for None.
_NONE = -1

_Row = TypeVar("_Row")


class ObjectRow(NamedTuple):
    """What became of one object.

    Attributes:
        dataset: The data set of its frame.
        image_id: The id of its frame or, if that has none, its index within the data set.
        number: Its place among the frame's objects, from 0. Ignore regions have no place.
        area: Its area in pixels.
        outcome: `"hit"` if a prediction found it, or else `"miss"`.
        kind: The kind of a miss, as in `errors()`; None for a hit.
        best_iou: Its highest IoU with any prediction; 0 if none overlaps it.
        score: The score of that prediction, or None. Of several with that IoU, it is the highest.
        hit_score: The score of the prediction that found it, which may be another one; None for a miss.
    """

    dataset: str | None
    image_id: ImageId
    number: int
    area: float
    outcome: Literal["hit", "miss"]
    kind: str | None
    best_iou: float
    score: float | None
    hit_score: float | None


class PredictionRow(NamedTuple):
    """What became of one prediction.

    Attributes:
        dataset: The data set of its frame.
        image_id: The id of its frame or, if that has none, its index within the data set.
        number: Its place among the frame's predictions that count in `ppf`, from 0, in the order given.
        area: Its area in pixels.
        outcome: `"hit"`, `"false alarm"`, or `"dropped"` if it counts neither way.
        kind: The kind of a false alarm, as in `errors()`; None for the others.
        best_iou: Its highest IoU with any object; 0 if it overlaps none.
        score: Its score.
        object_number: The `number` of the object with that IoU, or None.
    """

    dataset: str | None
    image_id: ImageId
    number: int
    area: float
    outcome: Literal["hit", "false alarm", "dropped"]
    kind: str | None
    best_iou: float
    score: float
    object_number: int | None


def all_rows(parts: Iterable[Iterable[_Row]]) -> list[_Row]:
    """All rows. They hold no cycles, and the collector's searches for some would take four fifths of the time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return list(chain.from_iterable(parts))
    finally:
        if was_collecting:
            gc.enable()


def objects(ranking: Ranking, iou: float) -> Iterator[ObjectRow]:
    """The objects of one data set, frame by frame."""
    records, outcome = ranking.records, match_at(ranking, iou)
    blame = Blame(ranking, outcome, ranking.options.threshold_near(iou))
    regions, rows = len(records.region_area), ranking.objects
    best_iou, nearest = _best_pairs(ranking, records.pair_region, ranking.pair_position, regions)
    finder = _scattered(regions, outcome.found, outcome.hits)[rows]
    return map(
        ObjectRow,
        *_frame_columns(records, ranking.region_frame[rows]),
        records.region_area[rows].tolist(),
        _picked(["miss", "hit"], (finder != _NONE).astype(np.int8)),
        _picked(KINDS, _scattered(regions, blame.missed, blame.miss_kind)[rows]),
        best_iou[rows].tolist(),
        _scores_at(ranking, nearest[rows]),
        _scores_at(ranking, finder),
    )


def predictions(ranking: Ranking, iou: float) -> Iterator[PredictionRow]:
    """The predictions of one data set, frame by frame."""
    records, outcome = ranking.records, match_at(ranking, iou)
    blame = Blame(ranking, outcome, ranking.options.threshold_near(iou))
    outcomes = np.zeros(len(ranking), np.int8)
    outcomes[outcome.hits], outcomes[blame.false_alarms] = 1, 2
    numbers = _scattered(len(records.region_area), ranking.objects, _numbers(ranking.region_frame[ranking.objects]))
    best_iou, nearest = _best_pairs(ranking, records.pair_prediction, numbers[records.pair_region], len(ranking))
    return map(
        PredictionRow,
        *_frame_columns(records, np.arange(len(records)).repeat(records.prediction_count)),
        records.area.tolist(),
        _picked(["dropped", "hit", "false alarm"], outcomes[ranking.position]),
        _picked(KINDS, _scattered(len(ranking), blame.false_alarms, blame.alarm_kind)[ranking.position]),
        best_iou.tolist(),
        records.score.tolist(),
        _picked(range(nearest.max(initial=0) + 1), nearest),
    )


def top_false_alarms(rankings: Iterable[Ranking], count: int, iou: float = 0.5) -> list[PredictionRow]:
    """The false alarms with the highest scores. Rows are made only for the frames that hold them."""
    found = []
    for ranking in rankings:
        frames = np.unique(ranking.frame[match_at(ranking, iou).false_alarms[:count]])
        image_ids, few = frame_ids(ranking.records.keys), ranking.records.select(frames)
        few = replace(few, keys=[(ranking.records.keys[frame][0], image_ids[frame]) for frame in frames.tolist()])
        found += [row for row in predictions(Ranking(few, ranking.options), iou) if row.outcome == "false alarm"]
    return sorted(found, key=lambda row: -row.score)[:count]


def _frame_columns(records: Records, frames: Ints) -> tuple[list[Any], list[Any], list[int]]:
    """The data set, the image id and the place within the frame, for items that lie in these rising frames."""
    datasets = [dataset for dataset, _ in records.keys]
    return _picked(datasets, frames), _picked(frame_ids(records.keys), frames), _numbers(frames).tolist()


def _numbers(frames: Ints) -> Ints:
    """The place of each item within its frame."""
    return np.arange(len(frames)) - starts(np.bincount(frames))[frames]


def _best_pairs(ranking: Ranking, owners: Ints, partners: Ints, count: int) -> tuple[Floats, Ints]:
    """For each of `count` owners, the highest IoU of its pairs, and the lowest of the partners that reach it."""
    with_object = ~ranking.records.region_ignored[ranking.records.pair_region]
    owners, partners, ious = owners[with_object], partners[with_object], ranking.pair_value[with_object]
    best_iou, partner = np.zeros(count), np.full(count, np.iinfo(np.int64).max)
    np.maximum.at(best_iou, owners, ious)
    is_best = ious == best_iou[owners]
    np.minimum.at(partner, owners[is_best], partners[is_best].astype(np.int64))
    return best_iou, np.where(best_iou > 0, partner, _NONE)


def _scattered(count: int, places: Ints, values: Ints) -> Ints:
    column = np.full(count, _NONE)
    column[places] = values
    return column


def _picked(choices: Any, indices: Ints) -> list[Any]:
    table: NDArray[np.object_] = np.array([*choices, None], object)
    picked: list[Any] = table[indices].tolist()
    return picked


def _scores_at(ranking: Ranking, positions: Ints) -> list[float | None]:
    is_there = positions != _NONE
    scores = np.full(len(positions), None)
    scores[is_there] = ranking.records.score[ranking.order[positions[is_there]]]
    listed: list[float | None] = scores.tolist()
    return listed
