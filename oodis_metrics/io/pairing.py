"""Which predicted frame goes with which label, and to which data set both belong."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from oodis_metrics.io.layout import image_id_of, is_lost_and_found
from oodis_metrics.io.source import FileError


class Entry(NamedTuple):
    """A frame in a file. Its data set is None where no file or folder name tells."""

    dataset: str | None
    image_id: int | str
    name: str
    where: str


@dataclass
class Pairing:
    pairs: list[tuple[str | None, Entry, Entry]]
    """Data set, prediction and label."""
    unpredicted: list[Entry]
    """The labels of submitted data sets that no prediction goes with."""
    notes: list[str]
    """What was left out."""


def pair(predicted: list[Entry], labels: list[Entry], submitted: Collection[str | None]) -> Pairing:
    """Pair by frame name. Where only one side names a data set, that name holds."""
    by_id = defaultdict(list)
    for label in labels:
        by_id[label.image_id].append(label)
    taken: dict[Entry, Entry] = {}
    unlabelled = []
    for entry in predicted:
        label_of_entry = _label_of(entry, by_id.get(entry.image_id, []))
        if label_of_entry is None:
            unlabelled.append(entry)
        elif (other := taken.setdefault(label_of_entry, entry)) is not entry:
            raise FileError(f"{entry.where}: frame {entry.image_id!r} is also in {other.where}. Keep one of them.")

    groups: set[object] = {*map(_group, taken), *(name for name in submitted if name is not None)}
    if not predicted and len({label.dataset for label in labels}) == 1 and None in (labels[0].dataset, *submitted):
        groups.update(map(_group, labels))
    left = [label for label in labels if label not in taken]
    pairs = [(entry.dataset or label.dataset, entry, label) for label, entry in taken.items()]
    unpredicted = [label for label in left if _group(label) in groups]
    _refuse_misnamed(unlabelled, left, {dataset for dataset, _, _ in pairs}, labels)
    if not pairs and not unpredicted:
        raise FileError(f"{labels[0].where}: is of no data set that the submission names. Name the results <set>.json.")

    notes = [f"Predicted frames without labels, skipped: {len(unlabelled)}."] * bool(unlabelled)
    if absent := sorted({label.dataset or label.where for label in _one_of_each(left) if _group(label) not in groups}):
        notes.append(f"Labelled but not submitted, so not scored: {', '.join(absent)}.")
    return Pairing(pairs, unpredicted, notes)


def _label_of(entry: Entry, candidates: list[Entry]) -> Entry | None:
    fitting = [label for label in candidates if entry.dataset in (None, label.dataset)]
    fitting = fitting or [label for label in candidates if label.dataset is None]
    if len(fitting) > 1:
        raise FileError(
            f"{entry.where}: the frame has two labels, {fitting[0].where} and {fitting[1].where}. "
            "Give a LABELS folder that holds one of them."
        )
    return fitting[0] if fitting else None


def _group(label: Entry) -> object:
    """Labels that are taken for one data set, as far as their names tell."""
    return label.dataset or ("unnamed", is_lost_and_found(str(label.image_id)))


def _one_of_each(labels: list[Entry]) -> list[Entry]:
    return list({_group(label): label for label in labels}.values())


def _refuse_misnamed(unlabelled: list[Entry], left: list[Entry], scored: set[str | None], labels: list[Entry]) -> None:
    """Skipping is for frames that have no label, not for those that miss theirs by a wrong name."""
    nearly = {image_id_of(str(label.image_id)).lower(): label for label in left}
    examples = {label.dataset: label for label in labels}
    for entry in unlabelled:
        label = nearly.get(image_id_of(str(entry.image_id)).lower())
        if label is not None and label.image_id == entry.image_id and entry.dataset not in examples:
            raise FileError(
                f"{entry.where}: puts frame {entry.image_id!r} in the data set {entry.dataset!r}, but {label.where} "
                f"puts it in {label.dataset!r}. Use the same name on both sides."
            )
        if label is None or label.image_id == entry.image_id:
            is_all_wrong = not scored or (entry.dataset is not None and entry.dataset in examples.keys() - scored)
            label = examples.get(entry.dataset, labels[0]) if is_all_wrong else None
        if label is not None:
            raise FileError(
                f"{entry.where}: frame {entry.image_id!r} matches no label. "
                f"Frames are named like {label.image_id!r} in {label.where}."
            )


def without_boxes(pairing: Pairing, submitted: Collection[str | None]) -> list[tuple[str | None, Entry]]:
    """The labelled frames that no file of boxes mentions, each in its own data set or that of the labels beside it."""
    neighbours = defaultdict(set)
    for dataset, _, label in pairing.pairs:
        neighbours[_place(label)].add(dataset)
    frames = []
    for label in pairing.unpredicted:
        beside = neighbours[_place(label)] if pairing.pairs else set(submitted)
        datasets = beside if label.dataset is None else {label.dataset}
        if len(datasets) != 1:
            raise FileError(
                f"{label.where}: has no box, and nothing tells whether it is of a submitted data set. "
                "Put each set's labels in a folder with the set's name."
            )
        frames.append((next(iter(datasets)), label))
    return frames


def _place(label: Entry) -> object:
    """Lost&Found spreads over many folders."""
    return is_lost_and_found(str(label.image_id)) or posixpath.dirname(label.name)
