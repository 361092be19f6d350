"""Records split into data sets, each with its ranking and its weight."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from oodis_metrics.options import Options
from oodis_metrics.records import FrameKey, Ints, Records
from oodis_metrics.scoring.curves import Tally
from oodis_metrics.scoring.ranking import Ranking
from oodis_metrics.scoring.summary import Scores, flatten, outcomes, score_names, summarise, weighted_mean


class DataSets:
    """Data sets by name, the unnamed one (``None``) first.

    A set's frames go by image id, as in pycocotools, and else by arrival. That makes every result
    independent of batches and ranks.
    """

    def __init__(self, records: Records, options: Options, is_batch: bool = False) -> None:
        self.records = records
        self.options = options
        self._frames = _ordered_frames(records.keys)
        self.weights = self._weights(is_batch)

    def _weights(self, is_batch: bool) -> dict[str | None, float]:
        if self.options.dataset_weights is None:
            return {name: len(frames) for name, frames in self._frames.items()}
        given: dict[str | None, float] = dict(self.options.dataset_weights)
        unweighted = [name for name in self._frames if name not in given]
        unseen = [name for name in given if name not in self._frames]
        if unweighted or (unseen and self._frames and not is_batch):
            raise ValueError(
                f"`dataset_weights` names {list(given)}, but the data sets seen are {list(self._frames)}. "
                "Give one weight to each data set, and name every frame's set with `update(..., dataset=...)`. "
                "A shortened loop, such as Lightning's fast_dev_run, must still reach every set."
            )
        return {name: given[name] for name in self._frames}

    @cached_property
    def rankings(self) -> dict[str | None, Ranking]:
        return {name: Ranking(self.records.select(frames), self.options) for name, frames in self._frames.items()}

    @cached_property
    def pooled(self) -> Ranking:
        """One ranking of all frames."""
        if len(self._frames) == 1:
            return next(iter(self.rankings.values()))
        frames = np.concatenate([np.empty(0, np.int64), *self._frames.values()])
        return Ranking(self.records.select(frames), self.options)

    def narrowed(self, name: str | None) -> DataSets:
        """One data set alone, without its name in any key; all of them for ``None``."""
        if name is None:
            return self
        if name not in self._frames:
            raise ValueError(f"There is no data set {name!r}. The data sets seen are {list(self._frames)}.")
        alone = DataSets(self.rankings[name].records, self.options, is_batch=True)
        alone.rankings = {None: self.rankings[name]}
        alone.weights = {None: 1.0}
        return alone

    def weigh(self, by_dataset: Mapping[str | None, Scores]) -> Scores:
        keys = score_names(self.options)
        table = [[by_dataset[name][key] for key in keys] for name in self.weights]
        means = weighted_mean(np.array(table) if table else np.empty((0, len(keys))), self.weights.values())
        return dict(zip(keys, means, strict=True))

    @cached_property
    def scores(self) -> dict[str, float]:
        by_dataset = {
            name: summarise(Tally(ranking), outcomes(ranking)) | {"frames": np.array(len(ranking.records))}
            for name, ranking in self.rankings.items()
        }
        overall = self.weigh(by_dataset) | {"frames": np.array(len(self.records))}
        return {key: float(value) for key, value in flatten(overall, by_dataset).items()}

    def warn_of_undefined_scores(self, stacklevel: int = 3) -> None:
        empty = [name for name, ranking in self.rankings.items() if not len(ranking.objects)]
        if not self.rankings:
            warnings.warn("There are no frames, so every score is NaN. Call `update` first.", stacklevel=stacklevel)
        elif empty:
            names = ", ".join("the frames without a data set" if name is None else repr(name) for name in empty)
            warnings.warn(
                f"There are no objects in {names}: AP and AR are NaN there, and left out of the weighted means.",
                stacklevel=stacklevel,
            )


def _ordered_frames(keys: list[FrameKey]) -> dict[str | None, Ints]:
    """Each data set's frames: those without an id, then those with a number, then those with text."""
    ids: list[Any] = [image_id for _, image_id in keys]
    frames: dict[str | None, list[list[int]]] = defaultdict(lambda: [[], [], []])
    for index, (dataset, image_id) in enumerate(keys):
        frames[dataset][0 if image_id is None else 1 if isinstance(image_id, int) else 2].append(index)
    return {
        name: np.array(nameless + sorted(numbered, key=ids.__getitem__) + sorted(named, key=ids.__getitem__))
        for name, (nameless, numbered, named) in sorted(frames.items(), key=lambda item: item[0] or "")
    }
