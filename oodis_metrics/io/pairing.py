"""Which predicted frame goes with which label, and to which data set both belong.

A prediction goes with the label of the same name, or of the same COCO id, in the same data set. Where only one side
names a data set, that name holds.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from oodis_metrics.io.messages import FileError, Notes
from oodis_metrics.io.names import JSON, is_cityscapes_name, set_parts

Key = TypeVar("Key")
Item = TypeVar("Item")

# No data set has this name.
_UNKNOWN = ""


class Entry(NamedTuple):
    """A frame in a file of predictions or labels."""

    file: str
    """The file's name in its source."""
    where: str
    dataset: str | None
    """None where no file or folder name tells."""
    image_id: int | str
    name: str
    """The `frame_name` of its photograph."""
    coco_id: str | None = None
    """Its id in a COCO file, as text, so that "7" and 7 are one frame."""
    has_file_name: bool = False
    """Whether `name` comes from a file's name. Otherwise it is just the COCO id."""


class Pair(NamedTuple):
    """A frame to score. It has no prediction if the submission does not mention it."""

    dataset: str | None
    prediction: Entry | None
    label: Entry


def pair(predicted: list[Entry], labels: list[Entry], submitted: Collection[str | None], notes: Notes) -> list[Pair]:
    """All labelled frames of the data sets that are `submitted`, or that a prediction belongs to."""
    taken: dict[Entry, Entry] = {}
    unlabelled = []
    for entry, label in _matches(predicted, labels, notes):
        if label is None:
            unlabelled.append(entry)
        elif (other := taken.setdefault(label, entry)) is not entry:
            raise FileError(f"{entry.where}: frame {entry.image_id!r} is also in {other.where}. Keep one of them.")
    pairs = [Pair(label.dataset or entry.dataset, entry, label) for label, entry in taken.items()]
    left = [label for label in labels if label not in taken]
    _refuse_misnamed(unlabelled, left, pairs, labels)
    if unlabelled:
        notes.add(f"Predicted frames without labels, skipped: {len(unlabelled)}, such as {unlabelled[0].image_id!r}.")
        lost_sets = {entry.dataset for entry in unlabelled} - {each.dataset for each in pairs}
        notes.add("Submitted but not labelled, so not scored: {}.", filter(None, lost_sets))

    pairs += _unmentioned(left, pairs, submitted, notes)
    if not pairs:
        raise FileError(f"{labels[0].where}: is of no data set that the submission names. Name the results <set>.json.")
    for same in _grouped(pairs, lambda each: (each.dataset, each.label.image_id)).values():
        if len(same) > 1:
            raise _two_labels(same[0].label, [each.label for each in same])
    _note_pooling(pairs, notes)
    return pairs


def _matches(predicted: list[Entry], labels: list[Entry], notes: Notes) -> Iterator[tuple[Entry, Entry | None]]:
    """Each prediction with its label. A file's frames all go by id or all by name, whichever finds more labels."""
    by_name, by_id = _grouped(labels, lambda label: label.name), _grouped(labels, lambda label: label.coco_id)
    for entries in _grouped(predicted, lambda entry: entry.file).values():
        named = [_fitting(entry, by_name.get(entry.name, [])) for entry in entries]
        numbered = [_fitting(entry, by_id.get(entry.coco_id, [])) if entry.coco_id else [] for entry in entries]
        first = entries[0]
        if (clash := _first_clash(entries, numbered)) and not any(named):
            raise clash
        choices = (named, numbered) if first.has_file_name else (numbered, named)
        found = named if clash else max(choices, key=_success)
        if isinstance(first.image_id, int) and not first.has_file_name and named != numbered and any(named):
            if found is named:
                notes.add("The ids in {} are taken for the images' file names, which are numbers.", [first.where])
            elif all(named):
                notes.add("The ids in {} are taken for the labels' ids, though file names fit too.", [first.where])
        for entry, fitting in zip(entries, found, strict=True):
            if len(fitting) > 1:
                raise _two_labels(entry, fitting)
            yield entry, fitting[0] if fitting else None


def _first_clash(entries: list[Entry], numbered: list[list[Entry]]) -> FileError | None:
    """Each split and each export numbers its images anew, so a number is no match where the file names differ."""
    for entry, labels in zip(entries, numbered, strict=True):
        is_named_number = entry.has_file_name and str(entry.image_id).isdigit()
        if is_named_number and labels and all(label.has_file_name and label.name != entry.name for label in labels):
            return FileError(
                f"{entry.where}: image {entry.image_id!r} is named {entry.name!r}, but in {labels[0].where} it is "
                f"{labels[0].name!r}. Give the labels of these images, or correct the file names."
            )
    return None


def _fitting(entry: Entry, candidates: list[Entry]) -> list[Entry]:
    fitting = [label for label in candidates if entry.dataset in (None, label.dataset)]
    fitting = fitting or [label for label in candidates if label.dataset is None]
    if len(fitting) > 1 and len({label.dataset for label in fitting}) == 1 and isinstance(entry.image_id, str):
        # Names that differ only in case or leading zeros are told apart where they have to be.
        return [label for label in fitting if label.image_id == entry.image_id] or fitting
    return fitting


def _success(found: list[list[Entry]]) -> tuple[int, int]:
    return sum(map(bool, found)), sum(len(fitting) == 1 for fitting in found)


def _two_labels(entry: Entry, labels: Sequence[Entry]) -> FileError:
    if labels[0].where == labels[1].where:
        return FileError(
            f"{entry.where}: frame {entry.image_id!r} fits the images {labels[0].image_id!r} and "
            f"{labels[1].image_id!r} of {labels[0].where}, as folders in a name do not count. Use those ids."
        )
    return FileError(
        f"{entry.where}: frame {entry.image_id!r} has two labels, in {labels[0].where} and {labels[1].where}. "
        "Give LABELS that hold one of them, or name each data set's folder or file alike on both sides."
    )


def _refuse_misnamed(unlabelled: list[Entry], left: list[Entry], pairs: list[Pair], labels: list[Entry]) -> None:
    """Skipping is for frames that have no label, not for a whole data set that misses its labels by a wrong name."""
    examples, scored = {label.dataset: label for label in labels}, {each.dataset for each in pairs}
    namesakes = {label.name: label for label in left}
    for entry in unlabelled:
        if entry.dataset not in examples and (label := namesakes.get(entry.name)) and label.dataset not in scored:
            raise FileError(
                f"{entry.where}: puts frame {entry.image_id!r} in the data set {entry.dataset!r}, but {label.where} "
                f"puts it in {label.dataset!r}. Use the same name on both sides."
            )
        if not scored or (entry.dataset is not None and entry.dataset in examples and entry.dataset not in scored):
            label = examples.get(entry.dataset, labels[0])
            needs_names = isinstance(entry.image_id, int) and label.coco_id is None
            raise FileError(
                f"{entry.where}: frame {entry.image_id!r} matches no label. Frames are named like {label.image_id!r} "
                f"in {label.where}.{' Add the COCO file that lists the images to LABELS.' if needs_names else ''}"
            )


def _unmentioned(left: list[Entry], pairs: list[Pair], submitted: Collection[str | None], notes: Notes) -> list[Pair]:
    """Those of the labels without a prediction that are of a submitted data set. The other sets get a note."""
    scored = {*submitted, *(each.dataset for each in pairs)}
    # A label whose path names no data set is in that of the labels like it: in its folder, or else in any,
    # but a name that the submission gives to one folder says nothing of another.
    beside: dict[object, set[str | None]] = defaultdict(set)
    for each in pairs:
        if each.label.dataset is None:
            beside[_naming(each.label), _place(each.label)].add(each.dataset)
            beside[_naming(each.label)].add(None if each.dataset is None else _UNKNOWN)
    is_only_set = not pairs and len({label.dataset for label in left}) == 1
    unmentioned = []
    datasets: set[str | None]
    for label in left:
        if label.dataset is not None:
            datasets = {label.dataset} if label.dataset in scored or (is_only_set and None in scored) else set()
        else:
            datasets = scored if is_only_set else beside[_naming(label), _place(label)] or beside[_naming(label)]
        if not datasets:
            notes.add("Labelled but not submitted, so not scored: {}.", [label.dataset or _place(label) or label.where])
        elif len(datasets) > 1 or _UNKNOWN in datasets:
            raise FileError(
                f"{label.where}: has no prediction for {label.image_id!r}, and nothing tells whether it is of a "
                "submitted data set. Put each set's labels in a folder with the set's name."
            )
        else:
            unmentioned.append(Pair(next(iter(datasets)), None, label))
    return unmentioned


def _note_pooling(pairs: list[Pair], notes: Notes) -> None:
    for dataset, members in _grouped(pairs, lambda each: each.dataset).items():
        places = {_place(each.label) for each in members}
        if len(places) == 1 and dataset is None:
            places = {_place(each.prediction) for each in members if each.prediction}
        if len(places) > 1:
            notes.add(f"Pooled as one data set{f', {dataset}' if dataset else ''}: {{}}.", (p or "." for p in places))


def _naming(label: Entry) -> bool:
    """Frames that are named as in Lost&Found and frames that are not belong to two data sets."""
    return is_cityscapes_name(str(label.image_id))


def _place(entry: Entry) -> str:
    """The JSON file or the folder that a frame is in."""
    return entry.file if JSON.search(entry.file) else posixpath.join("", *set_parts(entry.file))


def _grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
