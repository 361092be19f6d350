"""A batch's boxes, checked and as float64 `(4, n)` with the rows x, y, w, h."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Bools, Floats
from oodis_metrics.guards.batches import check_box_precision, look_like_another_format
from oodis_metrics.inputs.batch import Batch, are_real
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
    crowd: NDArray[Any]
    """Not 0 for each object that is a crowd."""
    sizes: Floats
    """The size of each object, where positive."""


def read_boxes(batch: Batch, box_format: BoxFormat) -> Boxes:
    """The predictions and objects that are anomalies, without the targets' padding."""
    preds, target, frames = batch.preds, batch.target, len(batch.keys)
    given, counts = _given_boxes(preds, target, box_format)
    boxes, prediction_counts = given.T.astype(np.float64, order="C"), counts[:frames]
    # On a batch, `min` takes several times as long as `argmin`. Both find a NaN.
    if boxes.size and not -MAX_COORDINATE < boxes.item(boxes.argmin()) <= boxes.item(boxes.argmax()) < MAX_COORDINATE:
        remedy = "Boxes must be finite pixel coordinates: filter these out."
        _refuse_any(~(np.abs(boxes) < MAX_COORDINATE).all(axis=0), batch, given, counts, remedy)
    extent = boxes[2:]
    if box_format == "xyxy":
        extent -= boxes[:2]
    elif box_format == "cxcywh":
        boxes[:2] -= extent / 2
    scores, score_counts = preds.scores()
    if prediction_counts != score_counts:
        index = int(np.not_equal(prediction_counts, score_counts).argmax())
        raise preds.miscounted("boxes", index, prediction_counts[index], score_counts[index])

    end, is_real = len(scores), None
    if extent.size and extent.item(extent.argmin()) <= 0:
        is_real = are_real(given[end:])
        is_inverted: Any = (extent < 0).any(axis=0)
        is_inverted[end:] &= is_real
        is_inverted[:end] &= box_format == "xyxy" and look_like_another_format(boxes[:, :end])
        remedy = f"Read as {box_format}, it has a negative width or height. Set `box_format` to the boxes' format."
        _refuse_any(is_inverted, batch, given, counts, remedy)
    zeros = np.zeros(len(given) - end)
    every_box = Boxes(prediction_counts, counts[frames:], scores, boxes[:, :end], boxes[:, end:], zeros, zeros)
    return (
        every_box if is_real is None and not (preds.entries or target.entries) else _chosen(every_box, is_real, batch)
    )


def _chosen(boxes: Boxes, is_real: Bools | None, batch: Batch) -> Boxes:
    """The boxes that are anomalies and no padding, with what the optional keys say of them."""
    prediction_counts, object_counts, scores, predictions, objects, crowd, sizes = boxes
    crowd = crowd if (given_crowd := batch.crowd(object_counts)) is None else given_crowd
    sizes = sizes if (given_sizes := batch.sizes(object_counts)) is None else given_sizes
    if (kept := batch.anomalies(batch.preds, prediction_counts)) is not None:
        scores, predictions, prediction_counts = scores[kept], predictions[:, kept], _kept(kept, prediction_counts)
    if conditions := [each for each in (is_real, batch.anomalies(batch.target, object_counts)) if each is not None]:
        kept = conditions[0] & conditions[-1]
        objects, crowd, sizes, object_counts = objects[:, kept], crowd[kept], sizes[kept], _kept(kept, object_counts)
    return Boxes(prediction_counts, object_counts, scores, predictions, objects, crowd, sizes)


def _refuse_any(is_bad: Any, batch: Batch, given: NDArray[Any], counts: list[int], remedy: str) -> None:
    """Refuse the first bad one of `_given_boxes`."""
    frames, end = len(batch.keys), sum(counts[: len(batch.keys)])
    if is_bad[:end].any():
        raise batch.preds.refuse("boxes", counts[:frames], is_bad[:end], given[:end], remedy)
    if is_bad[end:].any():
        raise batch.target.refuse("boxes", counts[frames:], is_bad[end:], given[end:], remedy)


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
        if index >= frames and getattr(boxes, "itemsize", 0) == 2:
            check_box_precision(boxes, target.where(index - frames, "boxes"))
    return joined


def _kept(is_kept: Bools, counts: list[int]) -> list[int]:
    frame = np.arange(len(counts)).repeat(counts)
    kept: list[int] = np.bincount(frame[is_kept], minlength=len(counts)).tolist()
    return kept
