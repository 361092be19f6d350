"""The structure of a batch: its lists of dicts, the frames' names, and which instances are anomalies."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Bools, Floats, blocks
from oodis_metrics.inputs.columns import Side, item_name
from oodis_metrics.inputs.model_outputs import as_prediction
from oodis_metrics.options import InstanceOptions, is_integer
from oodis_metrics.records.table import FrameKey, ImageId


class Labels(NamedTuple):
    column: NDArray[Any]
    counts: list[int]
    """Of each frame, or -1 where it has none."""
    firsts: list[int]
    """Each frame's first row, and the end."""

    @classmethod
    def of(cls, given: tuple[NDArray[Any], list[int]] | None) -> Labels | None:
        return given and cls(*given, list(accumulate((max(count, 0) for count in given[1]), initial=0)))

    def part(self, first: int, end: int) -> Labels | None:
        counts = self.counts[first:end]
        return Labels.of((self.column[self.firsts[first] : self.firsts[end]], counts) if max(counts) >= 0 else None)


@dataclass
class Batch:
    preds: Side
    target: Side
    keys: list[FrameKey]
    options: InstanceOptions
    pred_labels: Labels | None
    target_labels: Labels | None

    def part(self, first: int, end: int) -> Batch:
        """These frames as a batch, whose messages name them as the whole batch does."""
        if end - first == len(self.keys):
            return self
        preds, target = self.preds.part(first, end), self.target.part(first, end)
        labels = (labels and labels.part(first, end) for labels in (self.pred_labels, self.target_labels))
        return Batch(preds, target, self.keys[first:end], self.options, *labels)

    def parts(self, frames: int) -> Iterator[Batch]:
        return (self.part(block.start, block.stop) for block in blocks(0, len(self.keys), frames))

    def anomalies(self, side: Side, counts: list[int]) -> Bools | None:
        """Which of a side's instances are anomalies; None for all."""
        labels = self.pred_labels if side is self.preds else self.target_labels
        wanted = self.options.anomaly_labels
        if labels is None:
            return None
        if wanted is None:
            side.aligned("labels", (labels.column, labels.counts), counts, 0)
            return None
        return side.aligned("labels", (np.isin(labels.column, wanted), labels.counts), counts, True)

    def crowd(self, counts: list[int]) -> Bools:
        given = self.target.optional("iscrowd")
        return np.zeros(sum(counts), bool) if given is None else self.target.aligned("iscrowd", given, counts, 0) != 0

    def sizes(self, counts: list[int]) -> Floats:
        """The targets' ``area``, 0 where there is none.

        No score but those by size reads it, so one that a transform left at another length is passed over.
        """
        given = self.target.optional("area")
        if given is None:
            return np.zeros(sum(counts))
        column, lengths = given
        fits = [length if length == count else -1 for length, count in zip(lengths, counts, strict=True)]
        if fits != lengths:
            column = column[np.repeat(np.array(fits) >= 0, np.maximum(lengths, 0))]
        return self.target.aligned("area", (column, fits), counts, 0).astype(np.float64)


def read_batch(preds: Any, target: Any, dataset: str | None, options: InstanceOptions, first: int | None = 0) -> Batch:
    for name, frames in (("preds", preds), ("target", target)):
        if not isinstance(frames, list | tuple):
            raise TypeError(
                f"`{name}` must be a list with one dict per frame, but is a {type(frames).__name__}. "
                "Post-process a model's raw output, put a single frame in a list, and give a DataLoader a "
                "collate_fn that keeps the dicts apart."
            )
    if len(preds) != len(target):
        raise ValueError(
            f"`preds` has {len(preds)} frames and `target` has {len(target)}. Give one dict per frame in both, "
            "with empty tensors for a frame without predictions or objects."
        )
    if not set(map(type, (*preds, *target))) <= {dict} or not all("scores" in pred for pred in preds):
        preds = [as_prediction(pred, item_name("preds", first, index)) for index, pred in enumerate(preds)]
        for index, item in enumerate(target):
            if not isinstance(item, Mapping):
                raise TypeError(
                    f"{item_name('target', first, index)} is a {type(item).__name__}. Give one dict per frame."
                )
    pred_side, target_side = Side("preds", preds, first), Side("target", target, first)
    keys = _keys(target_side, None if dataset is None else _dataset(dataset, "`dataset`"))
    labels = Labels.of(pred_side.optional("labels")), Labels.of(target_side.optional("labels"))
    batch = Batch(pred_side, target_side, keys, options, *labels)
    if options.anomaly_labels is None and (batch.pred_labels or batch.target_labels):
        _check_one_label(batch)
    return batch


def _keys(target: Side, dataset: str | None) -> list[FrameKey]:
    ids = [item.get("image_id") for item in target.items]
    if not set(map(type, ids)) <= {int, str, type(None)}:
        ids = [None if value is None else _image_id(value, target, index) for index, value in enumerate(ids)]
    if "dataset" not in target.keys:
        return [(dataset, image_id) for image_id in ids]
    names = (item.get("dataset") for item in target.items)
    return [
        (dataset if name is None else _dataset(name, target.where(index, "dataset")), ids[index])
        for index, name in enumerate(names)
    ]


def _dataset(name: object, where: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f'{where} is {name!r}. Give the name of the data set as text, such as "fishyscapes".')
    if not name:
        raise ValueError(f"{where} is empty. Give the data set a name, or leave it out.")
    return str.__str__(name)


def _image_id(value: Any, target: Side, index: int) -> ImageId:
    try:
        plain = value.item() if hasattr(value, "item") else value
    except (RuntimeError, ValueError):
        plain = None
    if isinstance(plain, str):
        return str.__str__(plain)
    if is_integer(plain):
        return int(plain)
    raise TypeError(
        f"{target.where(index, 'image_id')} is {value!r}. Give an int, a str or an integer tensor with one element."
    )


def _check_one_label(batch: Batch) -> None:
    given = [
        (side, labels.column, labels.counts)
        for side, labels in ((batch.preds, batch.pred_labels), (batch.target, batch.target_labels))
        if labels is not None and len(labels.column)
    ]
    for side, column, counts in given:
        differs = column != given[0][1][0]
        if differs.any():
            found = np.unique(np.concatenate([column for _, column, _ in given])).tolist()
            remedy = (
                f"The batch holds several labels, {found[:12]}, and OoDIS scores one class. Set "
                '`anomaly_labels` to those that mean an anomaly, or drop the "labels" key to score every instance.'
            )
            raise side.refuse("labels", [max(count, 0) for count in counts], differs, column, remedy)
