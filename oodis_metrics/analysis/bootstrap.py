"""Confidence intervals from resampled frames. A resample only changes how often each frame counts."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oodis_metrics.analysis.comparable import check_same_task
from oodis_metrics.arrays import Floats, Ints, blocks
from oodis_metrics.options import is_integer, is_number
from oodis_metrics.scoring.datasets import DataSets, Scores

_CELLS_AT_ONCE = 1 << 22


class Interval(NamedTuple):
    """A confidence interval.

    Attributes:
        low: Its lower end.
        high: Its upper end.
    """

    low: float
    high: float


@dataclass(frozen=True)
class Difference:
    """One score of two models on the same frames.

    Attributes:
        a: The score of the first model.
        b: The score of the second.
        difference: `a - b`.
        low: The lower end of the confidence interval of the difference.
        high: Its upper end.
    """

    a: float
    b: float
    difference: float
    low: float
    high: float

    @property
    def significant(self) -> bool:
        """Whether the interval leaves out 0."""
        return self.low > 0 or self.high < 0


def confidence_intervals(datasets: DataSets[Any, Any], samples: int, level: float, seed: int) -> dict[str, Interval]:
    _check(samples, level, seed)
    return {key: _interval(values, level) for key, values in resampled(datasets, samples, seed).items()}


def compare(
    a: DataSets[Any, Any], b: DataSets[Any, Any], samples: int, level: float, seed: int
) -> dict[str, Difference]:
    _check(samples, level, seed)
    check_same_task(a, b, "the first", "the second")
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


def resampled(datasets: DataSets[Any, Any], samples: int, seed: int) -> Scores:
    """Each score in each resample."""
    by_dataset = {name: _resampled(datasets, name, samples, seed) for name in datasets.frames}
    return datasets.flatten(datasets.weigh(by_dataset), by_dataset)


def generator(seed: int, dataset: str | None) -> np.random.Generator:
    """A data set's draws depend on no other set, so they stay the same when a call is narrowed to it."""
    return np.random.default_rng([seed, zlib.crc32(ascii(dataset).encode())])


def draw_repeats(rng: np.random.Generator, samples: int, frames: int) -> Ints:
    """`(samples, frames)`: how often each frame is drawn."""
    draws = rng.integers(frames, size=(samples, frames)) + frames * np.arange(samples)[:, None]
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.int32)


def _resampled(datasets: DataSets[Any, Any], name: str | None, samples: int, seed: int) -> Scores:
    frames, score, rng = len(datasets.frames[name]), datasets.resampler(name), generator(seed, name)
    parts = blocks(0, samples, max(1, _CELLS_AT_ONCE // frames))
    scores = [score(draw_repeats(rng, part.stop - part.start, frames)) for part in parts]
    return {key: np.concatenate([each[key] for each in scores]) for key in scores[0]}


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
