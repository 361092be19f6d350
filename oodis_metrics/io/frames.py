"""The labelled frames of a submission, each ready to be read as a prediction and a target."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from oodis_metrics.io import coco
from oodis_metrics.io.labels import checked_ids
from oodis_metrics.io.layout import (
    BOX_LABEL_SUFFIX,
    CATEGORY,
    LABEL_SUFFIX,
    LIST_SUFFIX,
    dataset_in,
    image_id_of,
    stem_of,
)
from oodis_metrics.io.mask_lists import MaskFiles, read_mask_list
from oodis_metrics.io.pairing import Entry, Pairing, pair
from oodis_metrics.io.source import FileError, Source
from oodis_metrics.options import Options, resolve
from oodis_metrics.records import FrameKey

Frame = tuple[dict[str, Any], dict[str, Any]]
Readers = dict[FrameKey, Callable[[], Frame]]

_FIRST_INSTANCE_ID, _ROAD = 1000, 7


@dataclass
class Task:
    options: Options
    frames: Readers
    reads_pixels: bool
    notes: list[str] = field(default_factory=list)


def find_task(submission: Source, labels: Source) -> Task:
    lists = [name for name in submission.names if name.endswith(LIST_SUFFIX)]
    results = [name for name in submission.names if name.endswith(".json") and not name.endswith(BOX_LABEL_SUFFIX)]
    named = [name for name in results if dataset_in(posixpath.basename(name))]
    if lists and named:
        raise FileError(f"{submission.path}: holds both masks and boxes ({named[0]}). Give one kind at a time.")
    if not lists and not results:
        raise FileError(f"{submission.path}: holds neither mask lists (*{LIST_SUFFIX}) nor COCO results (*.json).")
    return _mask_task(submission, labels, lists) if lists else _box_task(submission, labels, results)


def _mask_task(submission: Source, labels: Source, lists: list[str]) -> Task:
    # Data sets of a user's own are folders that both sides have.
    folders = {posixpath.basename(posixpath.dirname(name)) for name in lists}
    own = folders & {name.partition("/")[0] for name in labels.names} if len(folders) > 1 else set()
    predicted = [Entry(dataset_in(name, own), image_id_of(name), name, submission.where(name)) for name in lists]
    known = _png_labels(labels, own)
    if not known:
        raise FileError(f"{labels.path}: holds no label (*{LABEL_SUFFIX}), which masks are scored against.")
    pairing = pair(predicted, known, (entry.dataset for entry in predicted))
    if pairing.unpredicted:
        label, more = pairing.unpredicted[0], len(pairing.unpredicted) - 1
        raise FileError(
            f"{submission.path}: lacks {stem_of(str(label.image_id))}{LIST_SUFFIX} for the label {label.where}"
            f"{f', and {more} more' if more else ''}. A frame without predictions needs an empty list."
        )
    _refuse_unmatched(pairing, known)

    def read(entry: Entry, label: Entry) -> Frame:
        scores, ids = read_mask_list(submission, entry.name), checked_ids(labels, label.name)
        masks = MaskFiles(submission, list(scores), ids.shape)
        return {"masks": masks, "scores": list(scores.values())}, {"cityscapes_ids": ids}

    frames: Readers = {
        (dataset, label.image_id): partial(read, entry, label) for dataset, entry, label in pairing.pairs
    }
    return Task(resolve("segm"), frames, True, _skipped(pairing))


def _box_task(submission: Source, labels: Source, names: list[str]) -> Task:
    label_files = {
        name: coco.read_labels(labels, name)
        for name in labels.names
        if name.endswith(BOX_LABEL_SUFFIX) or (name.endswith(".json") and labels.path.suffix == ".json")
    }
    sets = {name: _label_set(name) for name in label_files}
    own = {dataset for dataset in sets.values() if dataset}
    known = [
        Entry(sets[name], frame, name, labels.where(name))
        for name, file in label_files.items()
        for frame in file.frames
    ]
    in_json = {label.image_id for label in known}
    known += [
        png
        for png in _png_labels(labels, own)
        if png.dataset not in own and (png.dataset or png.image_id not in in_json)
    ]
    if not known:
        raise FileError(f"{labels.path}: holds no label (*{BOX_LABEL_SUFFIX} or *{LABEL_SUFFIX}).")

    results = {name: coco.read_results(submission, name) for name in names}
    submitted = {name: dataset_in(name, own) for name in results}
    predicted = [
        Entry(submitted[name], frame, name, submission.where(name))
        for name, file in results.items()
        for frame in file.frames
    ]
    pairing = pair(predicted, known, submitted.values())
    if not predicted and not pairing.unpredicted and len({label.dataset for label in known}) == 1:
        pairing.unpredicted = known if None in (known[0].dataset, *submitted.values()) else []
    _refuse_unmatched(pairing, known)
    for name, label_name in sorted({(entry.name, label.name) for _, entry, label in pairing.pairs}):
        wanted = label_files[label_name].categories if label_name in label_files else {CATEGORY}
        if others := results[name].categories - wanted - {None}:
            raise FileError(
                f"{submission.where(name)}: has category_id {others.pop()}, but anomalies are {min(wanted)}."
            )

    def read(entry: Entry | None, label: Entry) -> Frame:
        pred = {"boxes": [], "scores": []} if entry is None else results[entry.name].frames[entry.image_id]
        if label.name in label_files:
            return pred, label_files[label.name].frames[label.image_id]
        # The leaderboard's box scorer knows no void.
        ids = checked_ids(labels, label.name)
        return pred, {"cityscapes_ids": np.where(ids >= _FIRST_INSTANCE_ID, ids, _ROAD)}

    chosen = [*pairing.pairs, *((_home(label, pairing, submitted), None, label) for label in pairing.unpredicted)]
    frames: Readers = {(dataset, label.image_id): partial(read, entry, label) for dataset, entry, label in chosen}
    notes = _skipped(pairing)
    if pairing.unpredicted:
        notes.append(f"Labelled frames without any box, scored as such: {len(pairing.unpredicted)}.")
    reads_pixels = any(label.name not in label_files for _, _, label in chosen)
    return Task(resolve("bbox", box_format="xywh"), frames, reads_pixels, notes)


def _png_labels(labels: Source, own: set[str]) -> list[Entry]:
    names = (name for name in labels.names if name.endswith(LABEL_SUFFIX))
    return [Entry(dataset_in(name, own), image_id_of(name), name, labels.where(name)) for name in names]


def _label_set(name: str) -> str | None:
    file = posixpath.basename(name)
    return file.removesuffix(BOX_LABEL_SUFFIX) or None if file.endswith(BOX_LABEL_SUFFIX) else None


def _home(label: Entry, pairing: Pairing, submitted: dict[str, str | None]) -> str | None:
    """The data set of a labelled frame that has no box."""
    if label.dataset is not None:
        return label.dataset
    homes = {dataset for dataset, _, other in pairing.pairs if other.dataset is None} or set(submitted.values())
    if len(homes) > 1:
        raise FileError(f"{label.where}: has no box, and no folder tells its data set. Put it in one named for it.")
    return homes.pop()


def _refuse_unmatched(pairing: Pairing, labels: list[Entry]) -> None:
    """Predicted frames of which none has a label, though there are labels for them, are named wrongly."""
    matched = {dataset for dataset, _, _ in pairing.pairs}
    examples = {label.dataset: label for label in labels}
    for entry in pairing.unlabelled:
        if not matched or (entry.dataset is not None and entry.dataset in examples and entry.dataset not in matched):
            label = examples.get(entry.dataset, labels[0])
            raise FileError(
                f"{entry.where}: no frame of its data set has a label. It names frames like {entry.image_id!r}, "
                f"and {label.where} names them like {label.image_id!r}."
            )
    if not pairing.pairs and not pairing.unpredicted:
        raise FileError(f"{labels[0].where}: is of no data set that the submission names. Name the results <set>.json.")


def _skipped(pairing: Pairing) -> list[str]:
    return [f"Predicted frames without labels, skipped: {len(pairing.unlabelled)}."] if pairing.unlabelled else []
