"""Scoring a submission's files, on the metric's own road."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from oodis_metrics.arrays import blocks
from oodis_metrics.evaluation import InstanceEvaluation
from oodis_metrics.inputs import BOX_FRAMES_AT_ONCE, to_records
from oodis_metrics.io.frames import Task, find_task
from oodis_metrics.io.source import FileError, PathLike, Source
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.table import FrameKey
from oodis_metrics.scoring.instances import InstanceDataSets

Item = TypeVar("Item")
Result = TypeVar("Result")


def evaluate_submission(submission: PathLike, labels: PathLike) -> InstanceEvaluation:
    """Score a submission as ``oodis-metrics evaluate`` does. Raises :class:`FileError` for a file it cannot use."""
    with Source(submission, confined=True) as submitted, Source(labels) as labelled:
        task = find_task(submitted, labelled)
        for note in task.notes:
            warnings.warn(note, stacklevel=2)
        return score(task, labelled)


def score(task: Task, labels: Source, progress: bool = False) -> InstanceEvaluation:
    def reduce(keys: list[FrameKey]) -> InstanceRecords:
        preds, target = zip(*(task.frames[key]() for key in keys), strict=True)
        named = [{**frame, "dataset": key[0], "image_id": key[1]} for frame, key in zip(target, keys, strict=True)]
        return to_records(preds, named, None, task.options)

    keys, step = list(task.frames), 1 if task.reads_pixels else BOX_FRAMES_AT_ONCE
    groups = [keys[block] for block in blocks(0, len(keys), step)]
    if task.reads_pixels:
        # Importing torch takes a while, during which no other thread may use it.
        import oodis_metrics.inputs.tight_boxes  # noqa: F401
    # Small arrays that stayed in a worker's heap would keep it from reusing its large blocks.
    records = InstanceRecords.join(
        [
            InstanceRecords.join([part], copy=True)
            for part in on_all_cores(reduce, groups, progress and task.reads_pixels)
        ]
    )
    if records.region_ignored.all():
        raise FileError(
            f"{labels.path}: the labels of the {len(records)} scored frames hold no object at all, so there is no "
            "AP. Those of the hidden test split are all void: use the validation labels."
        )
    return InstanceEvaluation(InstanceDataSets(records, task.options))


def on_all_cores(work: Callable[[Item], Result], frames: Sequence[Item], progress: bool) -> Iterator[Result]:
    """``map`` in threads, with a progress bar if asked for."""
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        results: Iterable[Result] = pool.map(work, frames)
        if progress:
            from tqdm import tqdm

            results = tqdm(results, total=len(frames), unit="frame", leave=False)
        yield from results
