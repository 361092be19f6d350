"""What of a submission is scored, against which labels and by which rules."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from oodis_metrics.io import names
from oodis_metrics.io.categories import checked_categories
from oodis_metrics.io.contents import LabelKind, Labels, Submission, pair_files
from oodis_metrics.io.frames import FrameReader
from oodis_metrics.io.layout import LIST_SUFFIX, Task, stem_of
from oodis_metrics.io.mask_lists import read_mask_list
from oodis_metrics.io.messages import FileError, Notes
from oodis_metrics.io.pairing import Pair
from oodis_metrics.io.source import Source
from oodis_metrics.options import InstanceOptions, ProtocolName, choose, instance_options

# For each task, the kinds of label from the best to the last resort.
LABEL_KINDS: dict[Task, tuple[LabelKind, ...]] = {
    "segmentation": ("cityscapes_ids", "coco_masks", "semantic_map"),
    "detection": ("coco_boxes", "cityscapes_ids", "semantic_map"),
}


@dataclass(frozen=True)
class Job:
    """The frames to score, of which no mask and no PNG label has been read yet."""

    task: Task
    options: InstanceOptions
    pairs: list[Pair]
    reader: FrameReader
    submitted: Source
    labels: Labels


def plan(
    submission: Submission,
    labels: Labels,
    notes: Notes,
    task: Task | None = None,
    protocol: ProtocolName | None = None,
    category: int | Iterable[int] | None = None,
) -> Job:
    """Pair the frames of a submission of masks or boxes with their labels."""
    categories = checked_categories(category)
    if not submission.has_instances:
        hint = "go to `evaluate` or `evaluate_score_maps`" if submission.score_maps else "are *.npy, *.npz or *.hdf5"
        raise FileError(
            f"{submission.source.path}: holds neither mask lists (*{LIST_SUFFIX}) nor COCO results (*.json). "
            f"Score maps {hint}."
        )
    task = _only_task(submission, labels) if task is None else task
    options = options_of(task, protocol)
    files = _files_of(task, submission)
    others = {*submission.mask_lists, *submission.coco_files, *submission.score_maps} - set(files)
    notes.add(f"Not scored, as other files hold the results for {task}: {{}}.", others)
    pairs = pair_files(submission, files, labels, LABEL_KINDS[task], notes)
    _check_unmentioned(submission, pairs, files, task, notes)
    _note_mask_lists(submission, pairs, notes)
    note_brush_masks(labels, pairs, notes)
    reader = FrameReader(submission, labels, pairs, task, categories, notes)
    return Job(task, options, pairs, reader, submission.source, labels)


def options_of(task: Task, protocol: ProtocolName | None) -> InstanceOptions:
    choose("task", task, get_args(Task))
    if task == "detection" and protocol == "cityscapes":
        raise ValueError("Boxes are scored by the coco protocol only. Leave out the protocol.")
    return instance_options("segm" if task == "segmentation" else "bbox", protocol=protocol, box_format="xywh")


def note_brush_masks(labels: Labels, pairs: list[Pair], notes: Notes) -> None:
    for name in {pair.label.file for pair in pairs} & labels.coco_files.keys():
        if any(each.iscrowd and each.attributes for each in labels.coco_files[name].annotations):
            notes.add(
                "The annotations with iscrowd 1 in {} are ignore regions. CVAT marks every mask that was drawn with a "
                "brush so: set iscrowd to 0 for those that are objects.",
                [labels.source.where(name)],
            )


def _only_task(submission: Submission, labels: Labels) -> Task:
    """The task that the submission is for. Where it holds results for both, the labels may tell."""
    results = [file for file in submission.coco_files.values() if file.annotations or not submission.mask_lists]
    has_masks = bool(submission.mask_lists) or any(file.has_masks for file in results)
    if not has_masks or not any(file.has_boxes and file.annotations for file in results):
        return "segmentation" if has_masks else "detection"
    # The official suite has one folder for both tasks, and gives each scorer only its own kind of label.
    if submission.mask_lists and not (labels.pngs and labels.coco_files):
        return "segmentation" if labels.pngs else "detection"
    raise FileError(
        f"{submission.source.path}: holds both masks and boxes. Choose with --task segmentation or --task detection."
    )


def _files_of(task: Task, submission: Submission) -> list[str]:
    results = submission.coco_files
    with_masks = [name for name, file in results.items() if file.has_masks]
    empty = [name for name, file in results.items() if not file.annotations]
    masks = submission.mask_lists + with_masks
    if task == "segmentation":
        if not masks and len(empty) < len(results):
            raise FileError(f"{submission.source.path}: holds boxes but no masks. Score them with --task detection.")
        return masks if submission.mask_lists else masks + empty
    # mmdetection writes the boxes twice: into `x.bbox.json`, and beside the masks into `x.segm.json`.
    copies = {re.sub(r"\.bbox\.json$", ".segm.json", name) for name in results if name.endswith(".bbox.json")}
    boxes = [name for name, file in results.items() if file.has_boxes and name not in copies]
    if submission.mask_lists:
        return boxes or masks
    return boxes + [name for name in with_masks if name not in boxes and name not in copies]


def _check_unmentioned(submission: Submission, pairs: list[Pair], files: list[str], task: Task, notes: Notes) -> None:
    """A COCO file has no way to list a frame without results, but a missing mask list is a lost frame."""
    missing = [pair for pair in pairs if pair.prediction is None]
    mentioned = [(pair.dataset, pair.prediction.file) for pair in pairs if pair.prediction]
    in_coco = {dataset for dataset, file in mentioned if file in submission.coco_files}
    has_lists = any(file not in submission.coco_files for file in files)
    if lost := [pair.label for pair in missing if has_lists and pair.dataset not in in_coco]:
        more = f", and {len(lost) - 1} more" if len(lost) > 1 else ""
        raise FileError(
            f"{submission.source.path}: lacks {stem_of(str(lost[0].image_id))}{LIST_SUFFIX} for the label "
            f"{lost[0].where}{more}. A frame without predictions needs an empty list."
        )
    if missing:
        shape = "mask" if task == "segmentation" else "box"
        notes.add(f"Labelled frames without any {shape}: {len(missing)}, such as {missing[0].label.image_id!r}.")


def _note_mask_lists(submission: Submission, pairs: list[Pair], notes: Notes) -> None:
    """Note lists with several classes, and the PNGs that no list names, but for those of frames without labels."""
    source = submission.source
    scored = {pair.prediction.file for pair in pairs if pair.prediction} - submission.coco_files.keys()
    skipped = {names.TEXT.sub("", name) for name in submission.mask_lists if name not in scored}
    lines = [line for name in scored for line in read_mask_list(source, name)]
    if len(classes := {line.label for line in lines} - {None}) > 1:
        notes.add("The mask lists have several labels, which are scored as one class: {}.", filter(None, classes))
    listed = {line.mask for line in lines}
    folders = {name.rpartition("/")[0] for name in scored | listed}
    unlisted = [
        name
        for name in source.names
        if name.lower().endswith(".png") and name not in listed and name.rpartition("/")[0] in folders
        if not names.label_key(name) and names.MASK.sub("", name) not in skipped
    ]
    notes.add("Not scored, as no mask list names them: {}.", unlisted)
