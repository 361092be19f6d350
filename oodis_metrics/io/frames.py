"""The labelled frames of a submission, each ready to be read as a prediction and a target."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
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
    own_datasets,
    stem_of,
)
from oodis_metrics.io.mask_lists import MaskFiles, read_mask_list
from oodis_metrics.io.pairing import Entry, pair, without_boxes
from oodis_metrics.io.source import FileError, Source
from oodis_metrics.options import InstanceOptions, instance_options
from oodis_metrics.records.table import FrameKey

Frame = tuple[dict[str, Any], dict[str, Any]]
Readers = dict[FrameKey, Callable[[], Frame]]

_FIRST_INSTANCE_ID, _ROAD = 1000, 7


@dataclass
class Task:
    options: InstanceOptions
    frames: Readers
    reads_pixels: bool
    notes: list[str]


def find_task(submission: Source, labels: Source) -> Task:
    lists = [name for name in submission.names if name.endswith(LIST_SUFFIX)]
    results = [name for name in submission.names if name.endswith(".json") and not name.endswith(BOX_LABEL_SUFFIX)]
    own = own_datasets(lists or results, labels.names)
    named = [name for name in results if dataset_in(posixpath.basename(name), own)]
    if lists and named:
        raise FileError(f"{submission.path}: holds both masks and boxes ({named[0]}). Give one kind at a time.")
    if not lists and not results:
        raise FileError(f"{submission.path}: holds neither mask lists (*{LIST_SUFFIX}) nor COCO results (*.json).")
    return _mask_task(submission, labels, lists, own) if lists else _box_task(submission, labels, named or results, own)


def _mask_task(submission: Source, labels: Source, lists: list[str], own: set[str]) -> Task:
    predicted = [Entry(dataset_in(name, own), image_id_of(name), name, submission.where(name)) for name in lists]
    # A data set with any file in its folder is submitted, whatever became of its lists.
    folders = {posixpath.dirname(name) for name in submission.names}
    known = _png_labels(labels, own)
    if not known:
        raise FileError(f"{labels.path}: holds no label (*{LABEL_SUFFIX}), which masks are scored against.")
    pairing = pair(predicted, known, {dataset_in(f"{folder}/", own) for folder in folders})
    if pairing.unpredicted:
        label, more = pairing.unpredicted[0], len(pairing.unpredicted) - 1
        raise FileError(
            f"{submission.path}: lacks {stem_of(str(label.image_id))}{LIST_SUFFIX} for the label {label.where}"
            f"{f', and {more} more' if more else ''}. A frame without predictions needs an empty list."
        )

    def read(entry: Entry, label: Entry) -> Frame:
        scores, ids = read_mask_list(submission, entry.name), checked_ids(labels, label.name)
        masks = MaskFiles(submission, list(scores), ids.shape)
        return {"masks": masks, "scores": list(scores.values())}, {"cityscapes_ids": ids}

    frames: Readers = {
        (dataset, label.image_id): partial(read, entry, label) for dataset, entry, label in pairing.pairs
    }
    return Task(instance_options("segm"), frames, True, pairing.notes)


def _box_task(submission: Source, labels: Source, names: list[str], own: set[str]) -> Task:
    label_files = {
        name: coco.read_labels(labels, name)
        for name in labels.names
        if name.endswith(BOX_LABEL_SUFFIX) or (name.endswith(".json") and labels.path.suffix == ".json")
    }
    known = _box_entries(labels, label_files, own)
    sets, frames_in_json = {label.dataset for label in known}, {label.image_id for label in known}
    pngs = _png_labels(labels, own)
    known += [png for png in pngs if (png.dataset not in sets if png.dataset else png.image_id not in frames_in_json)]
    if not known:
        raise FileError(f"{labels.path}: holds no label (*{BOX_LABEL_SUFFIX} or *{LABEL_SUFFIX}).")

    results = {name: coco.read_results(submission, name) for name in names}
    submitted = {dataset_in(name, own) for name in results}
    pairing = pair(_box_entries(submission, results, own), known, submitted)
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
        return pred, {"cityscapes_ids": np.where(ids >= _FIRST_INSTANCE_ID, ids, _ROAD), "size": ids.shape}

    unmentioned = without_boxes(pairing, submitted)
    chosen = [*pairing.pairs, *((dataset, None, label) for dataset, label in unmentioned)]
    frames: Readers = {(dataset, label.image_id): partial(read, entry, label) for dataset, entry, label in chosen}
    if unmentioned:
        example = pairing.unpredicted[0].image_id
        pairing.notes.append(f"Labelled frames without any box: {len(unmentioned)}, such as {example!r}.")
    reads_pixels = any(label.name not in label_files for _, _, label in chosen)
    return Task(instance_options("bbox", box_format="xywh"), frames, reads_pixels, pairing.notes)


def _box_entries(source: Source, files: dict[str, coco.BoxFile], own: set[str]) -> list[Entry]:
    entries = []
    for name, file in files.items():
        dataset, where = dataset_in(name, own), source.where(name)
        entries += [Entry(dataset, frame, name, where) for frame in file.frames]
    return entries


def _png_labels(labels: Source, own: set[str]) -> list[Entry]:
    names = (name for name in labels.names if name.endswith(LABEL_SUFFIX))
    return [Entry(dataset_in(name, own), image_id_of(name), name, labels.where(name)) for name in names]
