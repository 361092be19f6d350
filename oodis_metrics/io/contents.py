"""What a submission and its labels hold, found by the names of their files and a look into those of JSON."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from oodis_metrics.io import coco, names
from oodis_metrics.io.coco import CocoFile
from oodis_metrics.io.datasets import prediction_sets, set_names, spell_label_sets
from oodis_metrics.io.layout import DESCRIPTION
from oodis_metrics.io.messages import FileError, Notes
from oodis_metrics.io.names import LabelKey, frame_name
from oodis_metrics.io.pairing import Entry, Pair, pair
from oodis_metrics.io.source import Source

LabelKind = Literal["cityscapes_ids", "semantic_map", "coco_boxes", "coco_masks"]

_LIKE_A_LABEL = re.compile(r"(instanceIds|labels_semantic)(?!_color|_pred|_\d)[^/]*$", re.IGNORECASE)


@dataclass(frozen=True)
class Submission:
    source: Source
    mask_lists: list[str]
    coco_files: dict[str, CocoFile]
    score_maps: list[str]
    unread: list[str]
    """The text and JSON files that hold no results."""

    @property
    def has_instances(self) -> bool:
        return bool(self.mask_lists or self.coco_files)


@dataclass(frozen=True)
class Labels:
    source: Source
    pngs: dict[str, LabelKey]
    coco_files: dict[str, CocoFile]
    unread: list[str]
    """The files that only look like labels."""

    def files(self, kind: LabelKind) -> list[str]:
        if kind == "coco_boxes":
            return list(self.coco_files)
        if kind == "coco_masks":
            return [name for name, file in self.coco_files.items() if file.has_masks or not file.annotations]
        return [name for name, key in self.pngs.items() if key == kind]


def read_submission(source: Source) -> Submission:
    lists, maps, texts, jsons = (
        [name for name in source.names if pattern.search(name)]
        for pattern in (names.MASK_LIST, names.SCORE_MAP, names.TEXT, names.JSON)
    )
    texts = [name for name in texts if posixpath.basename(name) != DESCRIPTION and not names.MASK_LIST.search(name)]
    labels = [name for name in jsons if names.BOX_LABEL.search(name) and not source.is_single]
    jsons = [name for name in jsons if name not in labels]
    coco.check_total_size(source, jsons)
    files = {}
    for name in jsons:
        data, stem = coco.read_json(source, name), names.set_parts(name)[-1]
        must_be_results = stem.lower() == names.known_set(stem) or (len(jsons) == 1 and not (lists or maps or texts))
        looks_like_results = b'"image_id"' in data and b'"score"' in data
        if must_be_results or looks_like_results or (not maps and data.strip() == b"[]"):
            files[name] = coco.decode_results(data, source.where(name))
    # The leaderboard takes any text file that begins with a frame's name for its list.
    if not (lists or files or maps) and any(name.lower().endswith(".png") for name in source.names):
        lists, texts = texts, []
    return Submission(source, lists, files, maps, texts + labels + [name for name in jsons if name not in files])


def read_labels(source: Source) -> Labels:
    pngs = {name: key for name in source.names if (key := names.label_key(source.full_path(name)))}
    # Cityscapes and Lost&Found have a file of polygons beside each label.
    jsons = [name for name in source.names if names.JSON.search(name) and not name.endswith("_polygons.json")]
    coco.check_total_size(source, jsons)
    files, unread = {}, [name for name in source.names if name not in pngs and _LIKE_A_LABEL.search(name)]
    for name in jsons:
        data = coco.read_json(source, name)
        has_annotations = b'"annotations"' in data
        if source.is_single or names.BOX_LABEL.search(name) or (has_annotations and b'"images"' in data):
            files[name] = coco.decode_labels(data, source.where(name))
        elif has_annotations:
            unread.append(name)
    if not pngs and not files:
        raise FileError(f"{source.path}: holds no label ({names.LABEL_NAMES}).")
    return Labels(source, pngs, files, unread)


def pair_files(
    submission: Submission, files: Sequence[str], labels: Labels, kinds: Sequence[LabelKind], notes: Notes
) -> list[Pair]:
    """Pair the frames of these `files` of a submission with labels of these `kinds`, of which the first is the best."""
    notes.add("Not read, as they hold no results: {}.", submission.unread)
    notes.add("Not read, as they are no labels of a known kind: {}.", labels.unread)
    submitted_parts = {part for name in submission.source.names for part in names.set_parts(name)}
    labelled, label_sets = _label_entries(labels, kinds, submitted_parts, notes)
    # A data set whose folder has masks or text is submitted, whatever became of its lists.
    remains = [name for name in submission.source.names if "_instanceIds_" in name or names.TEXT.search(name)]
    has_lists = any(names.TEXT.search(name) for name in files)
    datasets = prediction_sets([*files, *(remains if has_lists else ())], label_sets)
    predicted = [
        entry
        for name in files
        for entry in _entries(submission.source, name, datasets[name], submission.coco_files.get(name))
    ]
    _note_other_set(submission.source, predicted, labels.source, labelled, notes)
    predicted = _named_after_source(predicted, submission.source, labelled)
    labelled = _named_after_source(labelled, labels.source, predicted)
    return pair(predicted, labelled, set(datasets.values()), notes)


def _label_entries(
    labels: Labels, kinds: Sequence[LabelKind], submitted_parts: set[str], notes: Notes
) -> tuple[list[Entry], dict[str, str]]:
    """The labelled frames, each data set's of its best kind, and the names of the data sets by their spellings."""
    label_sets: dict[str, str] = {}
    entries: dict[LabelKind, list[Entry]] = {}
    for kind in dict.fromkeys((*kinds, "coco_boxes")):
        spellings = spell_label_sets(labels.files(kind), submitted_parts)
        datasets = set_names(spellings.values())
        label_sets = datasets | label_sets
        entries[kind] = [
            entry
            for name, spelling in spellings.items()
            for entry in _entries(labels.source, name, datasets.get(spelling or ""), labels.coco_files.get(name))
        ]
    # Results that number their frames find the PNG labels through a COCO file that lists the images.
    coco_ids = {(entry.dataset, entry.name): entry.coco_id for entry in entries["coco_boxes"]}
    chosen: list[Entry] = []
    for kind in kinds:
        sets, frames = {entry.dataset for entry in chosen}, {(entry.dataset, entry.name) for entry in chosen}
        for entry in entries[kind]:
            if any(
                (dataset, entry.name) in frames
                for dataset in (sets if entry.dataset is None else (entry.dataset, None))
            ):
                continue
            if entry.dataset is not None and entry.dataset in sets:
                notes.add("Not read, as their data set is scored against labels of another kind: {}.", [entry.file])
            else:
                coco_id = entry.coco_id or coco_ids.get((entry.dataset, entry.name)) or coco_ids.get((None, entry.name))
                chosen.append(entry._replace(coco_id=coco_id))
    if not chosen:
        raise FileError(
            f"{labels.source.path}: holds no label with pixels ({names.LABEL_NAMES} with segmentations). "
            "Against boxes, only --task detection can be scored."
        )
    return chosen, label_sets


def _entries(source: Source, name: str, dataset: str | None, file: CocoFile | None) -> list[Entry]:
    where = source.where(name)
    if file is not None:
        photographs = ((image_id, file.file_name(image_id)) for image_id in file.frames)
        return [
            Entry(name, where, dataset, image_id, frame_name(photograph or image_id), str(image_id), bool(photograph))
            for image_id, photograph in photographs
        ]
    suffix = next((each for each in (names.TEXT, names.SCORE_MAP) if each.search(name)), None)
    image_id = names.image_id_without(suffix, name) if suffix else names.label_image_id(source.full_path(name))
    # Some scripts add their extension to the photograph's.
    return [Entry(name, where, dataset, image_id, frame_name(image_id.removesuffix(".png")), has_file_name=True)]


def _note_other_set(
    submitted: Source, predicted: list[Entry], labels: Source, labelled: list[Entry], notes: Notes
) -> None:
    """Downloads number their frames alike, so the folders of two different data sets would pair without a word."""
    if any(entry.dataset for entry in (*predicted, *labelled)):
        return
    first, second = (names.innermost_known(source.own_folders) for source in (submitted, labels))
    if first and second and names.known_set(first) != names.known_set(second):
        notes.add(f"The results are in {first}, but the labels in {second}. Check that they are of one data set.")


def _named_after_source(entries: list[Entry], source: Source, others: list[Entry]) -> list[Entry]:
    """The entries, in the data set that their source is named after, if the other side has all of them in it."""
    spelling = names.innermost_known(source.own_folders)
    if spelling is None or any(entry.dataset for entry in entries):
        return entries
    frames = {entry.name for entry in entries}
    for dataset in (spelling, names.known_set(spelling)):
        if frames <= {other.name for other in others if other.dataset == dataset}:
            return [entry._replace(dataset=dataset) for entry in entries]
    return entries
