"""What happened in each frame, and which frames are the worst."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from oodis_metrics.analysis.arguments import lowest_kept
from oodis_metrics.arrays import Floats, Ints, starts
from oodis_metrics.options import InstanceOptions
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.table import FrameKey, ImageId
from oodis_metrics.scoring.matching import Outcome, match_at
from oodis_metrics.scoring.ranking import Ranking


class FrameResult(NamedTuple):
    """What became of one frame's predictions and objects.

    Attributes:
        dataset: The frame's data set.
        image_id: Its id or, if it has none, its index within the data set.
        hits: The predictions that found an object.
        false_alarms: The predictions that found none and were not dropped.
        misses: The objects that no prediction found.
        dropped: The predictions that count neither way, such as those on a region to ignore.
    """

    dataset: str | None
    image_id: ImageId
    hits: int
    false_alarms: int
    misses: int
    dropped: int


def frame_ids(keys: Iterable[FrameKey]) -> list[ImageId]:
    """The image id of each frame of one data set. A frame without an id gets its index."""
    return [index if image_id is None else image_id for index, (_, image_id) in enumerate(keys)]


def badness(records: InstanceRecords, options: InstanceOptions, iou: float = 0.5) -> list[tuple[float, ...]]:
    """For each frame, a key that is greater the worse the frame is.

    Worse means more errors at the score threshold that suits the frame best, and then a higher score of its top false
    alarm. So leftover queries below a frame's hits are no errors, whatever the range of the scores. A key depends on
    its frame alone, so the worst frames of a run can be picked batch by batch and rank by rank.
    """
    ranking = Ranking(records, options)
    return list(map(tuple, _badness(ranking, match_at(ranking, iou), None).T.tolist()))


def worst_first(
    rankings: Iterable[Ranking], iou: float, order_at: float | None, count_at: float | None
) -> list[FrameResult]:
    """The frames of these data sets, ordered at one score threshold and counted at another. Ties keep their order."""
    results: list[FrameResult] = []
    keys = []
    for ranking in rankings:
        outcome, records = match_at(ranking, iou), ranking.records
        counts, _ = _counts(ranking, outcome, count_at)
        results += map(FrameResult, (name for name, _ in records.keys), frame_ids(records.keys), *counts.tolist())
        keys.append(_badness(ranking, outcome, order_at))
    return [results[index] for index in np.lexsort(-np.hstack(keys)[::-1]).tolist()] if keys else []


def kept_positions(ranking: Ranking, min_score: float | None) -> int:
    """How many predictions a threshold keeps. They come first in the ranking, and match as they do among all."""
    scores = ranking.records.score
    if min_score is None:
        return len(scores)
    return int(np.count_nonzero(scores >= lowest_kept("min_score", min_score, scores)))


def _counts(ranking: Ranking, outcome: Outcome, min_score: float | None) -> tuple[Ints, Ints]:
    """`(4, frames)`: the hits, false alarms, misses and dropped predictions. Then the positions of the false alarms."""
    kept = kept_positions(ranking, min_score)
    hits, alarms = (positions[: positions.searchsorted(kept)] for positions in (outcome.hits, outcome.false_alarms))
    frames = ranking.frame[hits], ranking.frame[alarms], ranking.region_frame[outcome.objects], ranking.frame[:kept]
    found, wrong, objects, predictions = (np.bincount(each, minlength=len(ranking.records)) for each in frames)
    return np.array([found, wrong, objects - found, predictions - found - wrong]), alarms


def _badness(ranking: Ranking, outcome: Outcome, min_score: float | None) -> Floats:
    """`(keys, frames)`, with the key that counts most first."""
    (hits, false_alarms, misses, _), alarms = _counts(ranking, outcome, min_score)
    top_alarm = np.full(len(ranking.records), -np.inf)
    np.maximum.at(top_alarm, ranking.frame[alarms], 0.0 - ranking.rising[alarms])
    if min_score is None:
        return np.array([hits + misses - _best_gain(ranking, outcome, alarms), top_alarm, misses, false_alarms])
    return np.array([false_alarms + misses, misses, top_alarm])


def _best_gain(ranking: Ranking, outcome: Outcome, alarms: Ints) -> Ints:
    """For each frame, the most that hits outnumber false alarms at any threshold; 0 if it is best to keep nothing."""
    # The best threshold is the score of a hit. Sorted by frame and then position, both kinds are counted by a search.
    span = len(ranking) + 1
    frame = ranking.frame[outcome.hits].astype(np.int64)
    ends = frame * span + ranking.tie_bounds(outcome.hits)[1]

    def kept(positions: Ints) -> Ints:
        frames = ranking.frame[positions].astype(np.int64)
        firsts = starts(np.bincount(frames, minlength=len(ranking.records)))
        counts: Ints = np.sort(frames * span + positions).searchsorted(ends) - firsts[frame]
        return counts

    gain = np.zeros(len(ranking.records), np.int64)
    np.maximum.at(gain, frame, kept(outcome.hits) - kept(alarms))
    return gain
