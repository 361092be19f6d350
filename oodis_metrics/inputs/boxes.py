"""A batch's boxes, checked and as float64 x, y, w, h."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from oodis_metrics.arrays import Bools, Floats
from oodis_metrics.inputs.batch import Batch
from oodis_metrics.inputs.columns import BothSides, Side, is_within, lowest
from oodis_metrics.overlap.boxes import BoxBatch

if TYPE_CHECKING:
    from torch import Tensor

# Far beyond any image, and small enough that no area overflows.
MAX_COORDINATE = 1e15


def needs_pixels(batch: Batch) -> bool:
    """Whether a frame has ignore pixels, or masks in place of boxes."""
    if batch.target.has("ignore", "instance_map", "cityscapes_ids"):
        return True
    return any(
        item.get("masks") is not None and item.get("boxes") is None
        for side in (batch.preds, batch.target)
        if "masks" in side.keys
        for item in side.items
    )


def without_pixels(frame: Batch) -> tuple[Batch, Tensor | None]:
    """A batch of one frame with boxes on both sides, and its ignore pixels. Only pixels make it import torch."""
    if not needs_pixels(frame):
        return frame, None
    from oodis_metrics.inputs.tight_boxes import boxes_from_pixels

    return boxes_from_pixels(frame)


def read_boxes(batch: Batch) -> BoxBatch:
    _refuse_half_precision(batch.target)
    boxes, counts = _boxes(batch, BothSides(batch.preds, batch.target))
    frames = len(batch.keys)
    end = sum(counts[:frames])
    scores, predictions, prediction_counts = _predictions(batch, boxes[:, :end], counts[:frames])
    objects, object_counts = boxes[:, end:], counts[frames:]
    crowd, sizes = batch.crowd(object_counts), batch.sizes(object_counts)
    if (keep := batch.anomalies(batch.target, object_counts)) is not None:
        objects, crowd, sizes = objects[:, keep], crowd[keep], sizes[keep]
        object_counts = _kept_counts(keep, object_counts)
    return BoxBatch(
        batch.keys, prediction_counts, object_counts, scores, predictions, objects, crowd, sizes, batch.options.min_area
    )


def read_predicted_boxes(batch: Batch) -> tuple[Floats, Floats, list[int]]:
    """Scores, ``(4, n)`` boxes and each frame's count, of the predictions that are anomalies."""
    return _predictions(batch, *_boxes(batch, batch.preds))


def _predictions(batch: Batch, boxes: Floats, lengths: list[int]) -> tuple[Floats, Floats, list[int]]:
    scores, counts = batch.preds.scores()
    batch.preds.check_counts("boxes", lengths, counts)
    keep = batch.anomalies(batch.preds, counts)
    return (scores, boxes, counts) if keep is None else (scores[keep], boxes[:, keep], _kept_counts(keep, counts))


def _boxes(batch: Batch, side: Side) -> tuple[Floats, list[int]]:
    box_format = batch.options.box_format
    given, counts = side.column("boxes", 4)
    for index, item in enumerate(side.items):
        # torchvision's BoundingBoxes know their format.
        if hasattr(item["boxes"], "canvas_size") and (own := item["boxes"].format.name.lower()) != box_format:
            raise ValueError(f'{side.where(index, "boxes")} are {own}, not {box_format}. Set `box_format="{own}"`.')
    boxes = given.T.astype(np.float64, order="C")
    if not is_within(boxes, MAX_COORDINATE):
        bad = ~(np.abs(boxes) < MAX_COORDINATE).all(axis=0)
        raise side.refuse("boxes", counts, bad, given, "Boxes must be finite pixel coordinates: filter these out.")
    corner, extent = boxes[:2], boxes[2:]
    if box_format == "xyxy":
        extent -= corner
    elif box_format == "cxcywh":
        corner -= extent / 2
    if lowest(extent) < 0:
        remedy = f"Read as {box_format}, it has a negative width or height. Set `box_format` to the boxes' format."
        raise side.refuse("boxes", counts, (extent < 0).any(axis=0), given, remedy)
    return boxes, counts


def _refuse_half_precision(target: Side) -> None:
    for index, item in enumerate(target.items):
        dtype = getattr(item.get("boxes"), "dtype", None)
        if dtype is not None and dtype.itemsize == 2 and "float" in str(dtype) and len(item["boxes"]):
            raise TypeError(
                f"{target.where(index, 'boxes')} is {dtype}, which has rounded the coordinates by up to several "
                'pixels. Lightning\'s "bf16-true" and "16-true" cast the whole batch: use "bf16-mixed", or keep '
                "target boxes in the batch as integers or NumPy arrays."
            )


def _kept_counts(keep: Bools, counts: list[int]) -> list[int]:
    frame = np.arange(len(counts)).repeat(counts)
    kept: list[int] = np.bincount(frame[keep], minlength=len(counts)).tolist()
    return kept
