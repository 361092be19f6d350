"""Scoring a submission of masks or boxes, on the metric's own road."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from oodis_metrics.arrays import blocks
from oodis_metrics.evaluation import InstanceEvaluation
from oodis_metrics.io.contents import read_labels, read_submission
from oodis_metrics.io.jobs import Job, plan
from oodis_metrics.io.layout import Task
from oodis_metrics.io.messages import FileError, Notes
from oodis_metrics.io.pairing import Pair
from oodis_metrics.io.source import PathLike, Source
from oodis_metrics.io.threads import on_all_cores
from oodis_metrics.options import ProtocolName
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.reduction import BOX_FRAMES_AT_ONCE, to_records
from oodis_metrics.scoring.instances import InstanceDataSets

_ARGUMENT = re.compile(r'(preds|target)\[(\d+)\](?:\["(\w+)"\])?')


def evaluate_submission(
    submission: PathLike,
    labels: PathLike,
    *,
    task: Task | None = None,
    protocol: ProtocolName | None = None,
    category: int | Iterable[int] | None = None,
) -> InstanceEvaluation:
    """Score files of masks or boxes, as `oodis-metrics evaluate` does.

    Whatever is left out or looks wrong is told in a warning.

    Args:
        submission: A zip or folder of mask lists or COCO results, or one JSON file of COCO results.
        labels: A folder or zip with label PNGs or COCO labels at any depth, or one JSON file of COCO labels.
        task: Whether masks or boxes are scored. It is needed only where the submission holds both.
        protocol: The rules for masks, by default `"cityscapes"`. Boxes are always scored by `"coco"`.
        category: The ids of the categories that are anomalies, for COCO files that have several.

    Returns:
        The evaluation of all labelled frames of the submitted data sets.

    Raises:
        FileError: If a file cannot be used. The message names the file and the cause.
        ValueError: If an option is not valid.

    Examples:
        >>> import json, pathlib, tempfile
        >>> box = {"image_id": 7, "category_id": 1, "bbox": [10, 20, 40, 60]}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     results, labels = pathlib.Path(folder, "results.json"), pathlib.Path(folder, "labels.json")
        ...     _ = results.write_text(json.dumps([box | {"score": 0.9}]))
        ...     _ = labels.write_text(json.dumps({"images": [{"id": 7}], "annotations": [box]}))
        ...     round(evaluate_submission(results, labels).scores()["ap"], 6)
        1.0
    """
    notes = Notes()
    with Source(submission, confined=True) as submitted, Source(labels) as labelled:
        job = plan(read_submission(submitted), read_labels(labelled), notes, task, protocol, category)
        evaluation = score(job)
    notes.warn()
    return evaluation


def score(job: Job, progress: bool = False) -> InstanceEvaluation:
    def reduce(pairs: Sequence[Pair]) -> InstanceRecords:
        preds, target = zip(*map(job.reader.read, pairs), strict=True)
        with naming_files(pairs):
            return to_records(preds, target, None, job.options)

    if any(map(job.reader.reads_pixels, job.pairs)):
        parts = on_all_cores(reduce, [[pair] for pair in job.pairs], progress)
    else:
        parts = (reduce(job.pairs[block]) for block in blocks(0, len(job.pairs), BOX_FRAMES_AT_ONCE))
    # Small arrays that stayed in a worker's heap would keep it from reusing its large blocks.
    records = InstanceRecords.join([InstanceRecords.join([part], copy=True) for part in parts])
    return instance_evaluation(records, job)


def instance_evaluation(records: InstanceRecords, job: Job) -> InstanceEvaluation:
    if records.region_ignored.all():
        raise FileError(
            f"{job.labels.source.path}: the labels of the {len(records)} scored frames hold no object at all, so "
            f"there is no AP. {_why_no_objects(job)}"
        )
    try:
        return InstanceEvaluation(InstanceDataSets(records, job.options))
    except ValueError as error:
        raise FileError(f"{job.submitted.path} against {job.labels.source.path}: {error}") from None


def _why_no_objects(job: Job) -> str:
    files = {pair.label.file for pair in job.pairs}
    annotations = [each for name, file in job.labels.coco_files.items() if name in files for each in file.annotations]
    if annotations and all(each.iscrowd for each in annotations):
        return "Annotations with iscrowd 1, as CVAT marks every mask that was drawn with a brush, are no objects."
    if annotations:
        return "None of their annotations counts. Check --category, and their iscrowd."
    if any(job.labels.pngs.get(name) == "semantic_map" for name in files):
        return "In a semantic label, anomalies are 1, and 255 is void."
    return "Those of the hidden test split are all void: use the validation labels."


@contextmanager
def naming_files(pairs: Sequence[Pair]) -> Iterator[None]:
    """Turn the metric's refusal of an item of `preds` or `target` into one of the file that the item came from."""
    try:
        yield
    except FileError:
        raise
    except (ValueError, TypeError) as error:
        message = str(error)
        argument = _ARGUMENT.search(message)
        pair = pairs[int(argument[2]) if argument else 0]
        entry = pair.label if argument and argument[1] == "target" else pair.prediction or pair.label
        if entry.file.lower().endswith(".json"):
            cause = _ARGUMENT.sub(lambda each: f"its {each[3] or 'data'}", message)
            raise FileError(f"{entry.where}, frame {entry.image_id!r}: {cause}") from None
        raise FileError(f"{entry.where}: {message.removeprefix(argument[0] if argument else '').lstrip()}") from None
