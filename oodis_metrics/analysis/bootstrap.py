"""Confidence intervals from resampled frames. A resample only changes how often each frame counts."""

from __future__ import annotations

import zlib
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oodis_metrics.options import differences, is_integer, is_number
from oodis_metrics.records import Floats, Ints
from oodis_metrics.scoring.curves import WeightedTally
from oodis_metrics.scoring.datasets import DataSets
from oodis_metrics.scoring.ranking import Ranking
from oodis_metrics.scoring.summary import Scores, flatten, outcomes, summarise

_CELLS_AT_ONCE = 1 << 22
_SCORING = (
    "iou_type",
    "protocol",
    "iou_thresholds",
    "max_detection_thresholds",
    "min_area",
    "dataset_weights",
)


class Interval(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class Difference:
    """One score of two models on the same frames. ``low`` and ``high`` bound ``difference``, which is a - b."""

    a: float
    b: float
    difference: float
    low: float
    high: float

    @property
    def significant(self) -> bool:
        """Whether the interval leaves out 0."""
        return self.low > 0 or self.high < 0


def confidence_intervals(datasets: DataSets, samples: int, level: float, seed: int) -> dict[str, Interval]:
    _check(samples, level, seed)
    return {key: _interval(values, level) for key, values in resampled(datasets, samples, seed).items()}


def compare(a: DataSets, b: DataSets, samples: int, level: float, seed: int) -> dict[str, Difference]:
    _check(samples, level, seed)
    _check_same_task(a, b)
    ours, theirs = resampled(a, samples, seed), resampled(b, samples, seed)
    return {
        key: Difference(
            a.scores[key],
            b.scores[key],
            a.scores[key] - b.scores[key],
            *_interval(values - theirs[key], level),
        )
        for key, values in ours.items()
    }


def resampled(datasets: DataSets, samples: int, seed: int) -> Scores:
    """Each score in each resample."""
    by_dataset = {name: _resampled(ranking, samples, seed) for name, ranking in datasets.rankings.items()}
    return flatten(datasets.weigh(by_dataset), by_dataset)


def generator(seed: int, dataset: str | None) -> np.random.Generator:
    """A data set's draws depend on no other set, so they stay the same when a call is narrowed to it."""
    return np.random.default_rng([seed, zlib.crc32(ascii(dataset).encode())])


def draw_repeats(rng: np.random.Generator, samples: int, frames: int) -> Ints:
    """``(samples, frames)``: how often each frame is drawn."""
    draws = rng.integers(frames, size=(samples, frames)) + frames * np.arange(samples)[:, None]
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.int32)


def _resampled(ranking: Ranking, samples: int, seed: int) -> Scores:
    frames, matched = len(ranking.records), list(outcomes(ranking))
    rng = generator(seed, ranking.records.keys[0][0])
    step = max(1, _CELLS_AT_ONCE // max(frames, len(ranking)))
    blocks = [
        summarise(WeightedTally(ranking, draw_repeats(rng, min(step, samples - first), frames)), matched)
        for first in range(0, samples, step)
    ]
    return {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}


def _interval(values: Floats, level: float) -> Interval:
    """The central percentiles, over the resamples that drew an object."""
    defined = values[~np.isnan(values)]
    tail = (1 - level) / 2
    return Interval(*np.quantile(defined if len(defined) else [np.nan], [tail, 1 - tail]).tolist())


def _check(samples: int, level: float, seed: int) -> None:
    if not (is_integer(samples) and samples > 0):
        raise ValueError(f"`samples` must be a positive integer, but is {samples!r}.")
    if not (is_number(level) and 0 < level < 1):
        raise ValueError(f"`level` must lie between 0 and 1, such as 0.95, but is {level!r}.")
    if not (is_integer(seed) and seed >= 0):
        raise ValueError(f"`seed` must be an integer, 0 or more, but is {seed!r}.")


def _check_same_task(a: DataSets, b: DataSets) -> None:
    if differing := differences(a.options.as_json(), b.options.as_json(), _SCORING):
        raise ValueError(f"Both models must be scored by the same rules, but {differing}.")
    ours, theirs = Counter(a.records.keys), Counter(b.records.keys)
    if ours != theirs:
        dataset, image_id = next(iter((ours - theirs) + (theirs - ours)))
        raise ValueError(
            f"Both models must be scored on the same frames, but {(ours - theirs).total()} are only in the first and "
            f"{(theirs - ours).total()} only in the second, such as image {image_id!r} of data set {dataset!r}."
        )
    for name, ranking in a.rankings.items():
        differs = np.flatnonzero(~np.isclose(_object_areas(ranking), _object_areas(b.rankings[name]), 1e-4, 0.5))
        if len(differs):
            raise ValueError(
                f"Both models must be scored on the same frames, but the ground truth differs in frame {differs[0]} "
                f"of data set {name!r} (image id {ranking.records.keys[differs[0]][1]!r}). Use the same labels, "
                "and give ids or the same order."
            )


def _object_areas(ranking: Ranking) -> Floats:
    """Each frame's total object area. Converting boxes between formats in float32 moves it a little."""
    areas = ranking.records.region_area[ranking.objects]
    return np.bincount(ranking.region_frame[ranking.objects], areas, len(ranking.records)).astype(np.float64)
