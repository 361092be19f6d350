"""A batch's boxes, checked and as float64 `(4, n)` with the rows x, y, w, h."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Bools, Floats
from oodis_metrics.guards.batches import check_box_precision, look_like_another_format
from oodis_metrics.inputs.batch import Batch
from oodis_metrics.inputs.columns import Side, joined_tensors
from oodis_metrics.options import BoxFormat

# Far beyond any image, and small enough that no area overflows.
MAX_COORDINATE = 1e15


class Boxes(NamedTuple):
    """The boxes that count, of some frames."""

    prediction_counts: list[int]
    object_counts: list[int]
    scores: Floats
    predictions: Floats
    objects: Floats
    crowd: Bools
    sizes: Floats
    """The size of each object, where positive."""


def read_boxes(batch: Batch, box_format: BoxFormat) -> Boxes:
    """The predictions and objects that are anomalies, without the targets' padding."""
    preds, target, frames = batch.preds, batch.target, len(batch.keys)
    given, counts = _given_boxes(preds, target, box_format)
    prediction_counts, object_counts = counts[:frames], counts[frames:]
    boxes, end = given.T.astype(np.float64, order="C"), sum(prediction_counts)
    sides = (preds, prediction_counts, slice(end)), (target, object_counts, slice(end, None))
    # On a batch, `min` takes several times as long as `argmin`. Both find a NaN.
    if boxes.size and not -MAX_COORDINATE < boxes.item(boxes.argmin()) <= boxes.item(boxes.argmax()) < MAX_COORDINATE:
        is_bad: Any = ~(np.abs(boxes) < MAX_COORDINATE).all(axis=0)
        side, counts, rows = sides[not is_bad[:end].any()]
        remedy = "Boxes must be finite pixel coordinates: filter these out."
        raise side.refuse("boxes", counts, is_bad[rows], given[rows], remedy)
    corner, extent = boxes[:2], boxes[2:]
    if box_format == "xyxy":
        extent -= corner
    elif box_format == "cxcywh":
        corner -= extent / 2

    scores, score_counts = preds.scores()
    if prediction_counts != score_counts:
        index = int(np.not_equal(prediction_counts, score_counts).argmax())
        raise preds.miscounted("boxes", index, prediction_counts[index], score_counts[index])
    predictions, objects = boxes[:, :end], boxes[:, end:]
    crowd, sizes = batch.crowd(object_counts), batch.sizes(object_counts)
    crowd = np.zeros(objects.shape[1], bool) if crowd is None else crowd
    sizes = np.zeros(objects.shape[1]) if sizes is None else sizes
    is_object = batch.anomalies(target, object_counts)
    if extent.size and extent.item(extent.argmin()) <= 0:
        # Targets are padded with boxes of all 0, or of all -1.
        is_real = (given[end:] != given[end:, :1]).any(axis=1) | (given[end:, 0] > 0)
        is_object = is_real if is_object is None else is_object & is_real
        is_inverted: Any = (extent < 0).any(axis=0)
        is_inverted[end:] &= is_real
        is_inverted[:end] &= box_format == "xyxy" and look_like_another_format(predictions)
        remedy = f"Read as {box_format}, it has a negative width or height. Set `box_format` to the boxes' format."
        for side, counts, rows in sides:
            if is_inverted[rows].any():
                raise side.refuse("boxes", counts, is_inverted[rows], given[rows], remedy)
    if (kept := batch.anomalies(preds, prediction_counts)) is not None:
        scores, predictions, prediction_counts = scores[kept], predictions[:, kept], _kept(kept, prediction_counts)
    if is_object is not None:
        objects, crowd, sizes = objects[:, is_object], crowd[is_object], sizes[is_object]
        object_counts = _kept(is_object, object_counts)
    return Boxes(prediction_counts, object_counts, scores, predictions, objects, crowd, sizes)


def _given_boxes(preds: Side, target: Side, box_format: BoxFormat) -> tuple[NDArray[Any], list[int]]:
    """The `(n, 4)` boxes of the predictions and then of the targets, and each dict's number of them."""
    values, frames = preds.values("boxes") + target.values("boxes"), len(preds.items)
    if not (joined := joined_tensors(values, (4,))):
        (first, first_counts), (second, second_counts) = preds.column("boxes", 4), target.column("boxes", 4)
        joined = np.concatenate([first, second]), first_counts + second_counts
    for index, boxes in enumerate(values):
        # torchvision's BoundingBoxes know their format.
        if hasattr(boxes, "canvas_size") and (own := boxes.format.name.lower()) != box_format:
            where = (preds if index < frames else target).where(index % frames, "boxes")
            raise ValueError(f'{where} are {own}, not {box_format}. Set `box_format="{own}"`.')
    for index, boxes in enumerate(values[frames:]):
        if getattr(boxes, "itemsize", 0) == 2:
            check_box_precision(boxes, target.where(index, "boxes"))
    return joined


def _kept(is_kept: Bools, counts: list[int]) -> list[int]:
    frame = np.arange(len(counts)).repeat(counts)
    kept: list[int] = np.bincount(frame[is_kept], minlength=len(counts)).tolist()
    return kept
