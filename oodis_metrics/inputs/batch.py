"""The structure of a batch: its lists of dicts, the frames' names, and which instances are anomalies."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Bools, Floats
from oodis_metrics.guards.batches import check_same_frame, check_void_key
from oodis_metrics.inputs.columns import Side, as_array
from oodis_metrics.inputs.dicts import Target
from oodis_metrics.inputs.model_outputs import as_prediction
from oodis_metrics.options import InstanceOptions, Options, is_integer
from oodis_metrics.records.table import FrameKey, ImageId


class Batch(NamedTuple):
    preds: Side
    target: Side
    keys: list[FrameKey]
    options: Options

    def part(self, frames: slice) -> Batch:
        """These frames as a batch, whose messages name them as the whole batch does."""
        if frames.stop - frames.start == len(self.keys):
            return self
        return Batch(self.preds.part(frames), self.target.part(frames), self.keys[frames], self.options)

    def anomalies(self, side: Side, counts: list[int]) -> Bools | None:
        """Which of a side's instances, so many in each frame, are anomalies; None for all."""
        wanted = self.options.anomaly_labels
        if "labels" not in side.entries:
            return None
        labels = side.aligned("labels", counts, wanted[0] if wanted else 0)
        return None if wanted is None else np.isin(labels, wanted)

    def crowd(self, counts: list[int]) -> Bools | None:
        """Which of the targets' instances are crowds; None for none."""
        return self.target.aligned("iscrowd", counts, 0) != 0 if "iscrowd" in self.target.entries else None

    def sizes(self, counts: list[int]) -> Floats | None:
        """The targets' `area`, 0 where there is none; None if no frame has it.

        No score but those by size reads it, so one that a transform left at another length is passed over.
        """
        if "area" not in self.target.entries:
            return None
        return self.target.aligned("area", counts, 0, skips_misfits=True).astype(np.float64)


def read_batch(preds: Any, target: Any, dataset: str | None, options: Options, first: int | None = 0) -> Batch:
    """Check all that does not depend on the form of the instances. `first` is as for `Side`."""
    for name, frames in (("preds", preds), ("target", target)):
        if not isinstance(frames, (list, tuple)):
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
    for pred, item in zip(preds, target):  # noqa: B905
        if type(pred) is not dict or type(item) is not dict or "scores" not in pred:
            preds = _as_dicts(preds, target, first)
            break
    has_instances = isinstance(options, InstanceOptions)
    pred_side = Side("preds", preds, first, ("labels",) * has_instances)
    target_side = Side("target", target, first, ("labels", "iscrowd", "area"))
    ids = _image_ids(target_side)
    if "image_id" in pred_side.keys:
        for index, predicted in enumerate(_image_ids(pred_side)):
            check_same_frame(predicted, ids[index], pred_side.where(index, "image_id"))
    if not target_side.keys <= Target.__optional_keys__:
        for index, item in enumerate(target):
            check_void_key(item, target_side.where(index))
    if options.anomaly_labels is None and (pred_side.entries or target_side.entries):
        _check_one_label(pred_side, target_side)
    dataset = None if dataset is None else _dataset(dataset, "`dataset`")
    names = _own_datasets(target_side, dataset) if "dataset" in target_side.keys else repeat(dataset)
    return Batch(pred_side, target_side, list(zip(names, ids)), options)  # noqa: B905


def _as_dicts(preds: Any, target: Any, first: int | None) -> list[Mapping[str, Any]]:
    """The predictions as the dicts that the metrics take, if the targets are dicts too."""
    pred_side, target_side = Side("preds", (), first), Side("target", (), first)
    for index, item in enumerate(target):
        if not isinstance(item, Mapping):
            raise TypeError(f"{target_side.where(index)} is a {type(item).__name__}. Give one dict per frame.")
    return [as_prediction(pred, pred_side.where(index)) for index, pred in enumerate(preds)]


def _own_datasets(target: Side, default: str | None) -> list[str | None]:
    names = enumerate(item.get("dataset") for item in target.items)
    return [default if name is None else _dataset(name, target.where(index, "dataset")) for index, name in names]


def _dataset(name: object, where: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f'{where} is {name!r}. Give the name of the data set as text, such as "fishyscapes".')
    if not name:
        raise ValueError(f"{where} is empty. Give the data set a name, or leave it out.")
    return str.__str__(name)


def _image_ids(side: Side) -> list[ImageId]:
    ids = [item.get("image_id") for item in side.items]
    for index, value in enumerate(ids):
        if value is not None and type(value) is not int and type(value) is not str:
            ids[index] = _image_id(value, side.where(index, "image_id"))
    return ids


def _image_id(value: Any, where: str) -> ImageId:
    try:
        plain = value.item() if hasattr(value, "item") else value
    except (RuntimeError, ValueError):
        plain = None
    if isinstance(plain, str) or hasattr(plain, "__fspath__"):
        return str.__str__(plain) if isinstance(plain, str) else str(plain)
    if is_integer(plain):
        return int(plain)
    raise TypeError(f"{where} is {value!r}. Give an int, a str or an integer tensor with one element.")


def are_real(boxes: NDArray[Any]) -> Bools:
    """Which of these `(n, 4)` target boxes are no padding, which is all 0 or all -1."""
    is_real: Bools = (boxes != boxes[:, :1]).any(axis=1) | (boxes[:, 0] > 0)
    return is_real


def _check_one_label(preds: Side, target: Side) -> None:
    given = [(side, side.entries["labels"]) for side in (preds, target) if "labels" in side.entries]
    every_label = np.concatenate([np.empty(0), *(entries.values for _, entries in given)])
    if (every_label == every_label[:1]).all():
        return
    # Padding may have a label of its own.
    counted = [np.ones(len(entries.values), bool) if side is preds else _not_padding(side) for side, entries in given]
    found = np.concatenate([entries.values[kept] for (_, entries), kept in zip(given, counted, strict=True)])
    for (side, (labels, counts, _)), kept in zip(given, counted, strict=True):
        if len(found) and (differs := kept & (labels != found[0])).any():
            remedy = (
                f"The batch holds several labels, {np.unique(found).tolist()[:12]}, and OoDIS scores one class. Set "
                '`anomaly_labels` to those that mean an anomaly, or drop the "labels" key to score every instance.'
            )
            raise side.refuse("labels", [max(count, 0) for count in counts], differs, labels, remedy)


def _not_padding(target: Side) -> Bools:
    """For each of the targets' labels, False where its box, or else its mask in a stack, shows it to be padding."""
    frames = []
    for item, count in zip(target.items, target.entries["labels"].counts, strict=True):
        boxes, masks = item.get("boxes", ()), item.get("masks", ())
        if count > 0 and np.shape(boxes) == (count, 4):
            frames.append(are_real(as_array(boxes)))
        elif count > 0 and getattr(masks, "ndim", 0) > 2 and len(masks) == count:
            frames.append(as_array(masks.reshape(count, -1).any(1)) != 0)
        else:
            frames.append(np.ones(max(count, 0), bool))
    return np.concatenate(frames)
