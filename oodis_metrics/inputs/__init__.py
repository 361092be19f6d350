"""The only place that checks and converts what users pass. Boxes given as NumPy arrays need no torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from oodis_metrics.inputs.batch import Batch, read_batch
from oodis_metrics.inputs.boxes import needs_pixels, read_boxes, without_pixels
from oodis_metrics.options import InstanceOptions
from oodis_metrics.overlap.boxes import BoxBatch, box_records, with_ignore_pixels
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.table import as_records

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    Array = Tensor | NDArray[Any]
    Mask = Array | Mapping[str, Any]

# A whole data set may come as one batch, and its boxes are not all copied at once.
BOX_FRAMES_AT_ONCE = 512

Targets = Sequence[Mapping[str, Any]]
Predictions = Sequence[Mapping[str, Any] | Targets]


class Prediction(TypedDict, total=False):
    """One frame's predictions: ``scores``, and ``masks`` or ``boxes``."""

    scores: Array
    masks: Array | Sequence[Mask]
    boxes: Array
    labels: Array


class Target(TypedDict, total=False):
    """One frame's ground truth: ``masks``, ``instance_map``, ``cityscapes_ids`` or ``boxes``."""

    masks: Array | Sequence[Mask]
    instance_map: Array
    cityscapes_ids: Array
    boxes: Array
    ignore: Mask
    iscrowd: Array
    labels: Array
    area: Array
    image_id: int | str | Array
    dataset: str


def to_records(preds: Predictions, target: Targets, dataset: str | None, options: InstanceOptions) -> InstanceRecords:
    """Check a batch and reduce it to records."""
    return as_records(InstanceRecords, [read(preds, target, dataset, options)])


def read(
    preds: Predictions, target: Targets, dataset: str | None, options: InstanceOptions
) -> InstanceRecords | BoxBatch:
    """Check a batch and keep nothing of it but small copies. Pixels are reduced to records at once."""
    batch = read_batch(preds, target, dataset, options)
    if not batch.keys:
        return InstanceRecords.join([])
    if options.iou_type == "segm":
        from oodis_metrics.inputs.masks import read_masks
        from oodis_metrics.overlap.masks import mask_records

        return InstanceRecords.join([mask_records(frames, options) for frames in read_masks(batch)])
    if needs_pixels(batch):
        return InstanceRecords.join([_boxes_and_pixels(frame) for frame in batch.parts(1)])
    if len(batch.keys) <= BOX_FRAMES_AT_ONCE:
        return read_boxes(batch)
    return InstanceRecords.join([box_records(read_boxes(part)) for part in batch.parts(BOX_FRAMES_AT_ONCE)])


def _boxes_and_pixels(frame: Batch) -> InstanceRecords:
    frame, ignore = without_pixels(frame)
    boxes = read_boxes(frame)
    records = box_records(boxes)
    return records if ignore is None else with_ignore_pixels(records, boxes.predictions, ignore)
