"""Records split into data sets, whose scores are weighted. It is the same for every metric."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from oodis_metrics.arrays import Bools, Floats, Ints
from oodis_metrics.guards import check_data_set
from oodis_metrics.options import AnyOptions, Options
from oodis_metrics.records.table import AnyRecords, FrameKey

Scores = dict[str, Floats]
"""By name; each is one number, or one for each resample."""

AnyDataSets = TypeVar("AnyDataSets", bound="DataSets[Any, Any]")


class DataSets(ABC, Generic[AnyRecords, AnyOptions]):
    """Data sets by name, the unnamed one (`None`) first. A metric's subclass says how one of them is scored.

    A set's frames go by image id, as in pycocotools, and else by arrival. That makes every result independent of
    batches and ranks.

    Args:
        records: The frames.
        options: The metric's options.
        is_whole: Whether these are all frames of a run. A batch or a slice need not reach every weighted data set,
            and is too little evidence for the guards.
        is_named: Whether each data set has scores under its own name.
    """

    def __init__(self, records: AnyRecords, options: AnyOptions, is_whole: bool = True, is_named: bool = True) -> None:
        self.records = records
        self.options = options
        self.is_named = is_named
        self.frames = frames_by_dataset(records.keys)
        """The frames of each data set, as rows of `records`."""
        self.weights = self._weights(is_whole) if is_named else dict.fromkeys(self.frames, 1.0)
        if is_whole:
            for name, frames in self.frames.items():
                check_data_set(name, records, frames)

    @property
    @abstractmethod
    def score_names(self) -> list[str]:
        """The keys of the scores, in their order, without `frames`."""

    @abstractmethod
    def score(self, name: str | None) -> Scores:
        """The scores of one data set."""

    @abstractmethod
    def resampler(self, name: str | None) -> Callable[[Ints], Scores]:
        """A function from `(samples, frames)` repeats of the frames of `parts[name]` to each sample's scores."""

    @abstractmethod
    def truth_differs(self: AnyDataSets, other: AnyDataSets, name: str | None) -> Bools:
        """For each frame of `parts[name]`, whether another run on the same frames had other ground truth."""

    @abstractmethod
    def undefined_scores(self) -> str:
        """A sentence that says which scores are NaN, and why; empty if none is."""

    @cached_property
    def parts(self) -> dict[str | None, AnyRecords]:
        """The records of each data set."""
        return {name: self.records.select(frames) for name, frames in self.frames.items()}

    @cached_property
    def scores(self) -> dict[str, float]:
        """The result of `compute()`."""
        by_dataset = {name: self.score(name) | {"frames": np.array(len(self.frames[name]))} for name in self.frames}
        overall = self.weigh(by_dataset) | {"frames": np.array(len(self.records))}
        return {key: float(value) for key, value in self.flatten(overall, by_dataset).items()}

    def weigh(self, by_dataset: Mapping[str | None, Scores]) -> Scores:
        """The weighted mean of each score."""
        keys = self.score_names
        table = [[by_dataset[name][key] for key in keys] for name in self.weights]
        means = weighted_mean(np.array(table) if table else np.empty((0, len(keys))), self.weights.values())
        return dict(zip(keys, means, strict=True))

    def flatten(self, overall: Scores, by_dataset: Mapping[str | None, Scores]) -> Scores:
        """One dict with the keys of `compute()`."""
        names = [name for name in by_dataset if name is not None and self.is_named]
        return overall | {f"{name}/{key}": value for name in names for key, value in by_dataset[name].items()}

    def narrowed(self: AnyDataSets, name: str | None) -> AnyDataSets:
        """One data set alone, without its name in any key; all of them for `None`."""
        if name is None:
            return self
        if not isinstance(name, str) or name not in self.frames:
            raise ValueError(f"There is no data set {name!r}. The data sets seen are {list(self.frames)}.")
        return type(self)(self.parts[name], self.options, is_whole=False, is_named=False)

    def warn_of_undefined_scores(self, stacklevel: int = 3) -> None:
        no_frames = "There are no frames, so every score is NaN. Call `update` first."
        if message := self.undefined_scores() if self.frames else no_frames:
            warnings.warn(message, stacklevel=stacklevel)

    def _weights(self, is_whole: bool) -> dict[str | None, float]:
        if self.options.dataset_weights is None:
            return {name: len(frames) for name, frames in self.frames.items()}
        check_weighted(self.frames, self.options)
        given: dict[str | None, float] = dict(self.options.dataset_weights)
        if is_whole and self.frames and len(given) > len(self.frames):
            raise ValueError(
                f"`dataset_weights` names {list(given)}, but the data sets seen are {list(self.frames)}. Give weights "
                "only to those. A shortened loop, such as Lightning's fast_dev_run, must still reach every set."
            )
        return {name: given[name] for name in self.frames}


def check_weighted(names: Iterable[str | None], options: Options) -> None:
    """Refuse a data set for which `dataset_weights` has no weight."""
    given = dict(options.dataset_weights or ())
    for name in names:
        if given and name not in given:
            raise ValueError(
                f"`dataset_weights` names {list(given)}, but a frame has the data set {name!r}. Give one weight to "
                "each data set, and name every frame's set with `update(..., dataset=...)`."
            )


def weighted_mean(values: Floats, weights: Iterable[float]) -> Floats:
    """The mean over data sets, which are the first axis, without those whose value is NaN."""
    is_defined = ~np.isnan(values.T)
    shares = is_defined * np.array(list(weights), dtype=np.float64)
    total = shares.sum(axis=-1, keepdims=True)
    shares /= np.where(total > 0, total, 1.0)
    return np.where(total[..., 0] > 0, (np.where(is_defined, values.T, 0.0) * shares).sum(axis=-1), np.nan).T


def frames_by_dataset(keys: list[FrameKey]) -> dict[str | None, Ints]:
    """Each data set's frames: those without an id, then those with a number, then those with text."""
    ids: list[Any] = [image_id for _, image_id in keys]
    frames: dict[str | None, list[list[int]]] = defaultdict(lambda: [[], [], []])
    for index, (dataset, image_id) in enumerate(keys):
        frames[dataset][0 if image_id is None else 1 if isinstance(image_id, int) else 2].append(index)
    return {
        name: np.array(nameless + sorted(numbered, key=ids.__getitem__) + sorted(named, key=ids.__getitem__))
        for name, (nameless, numbered, named) in sorted(frames.items(), key=lambda item: item[0] or "")
    }
