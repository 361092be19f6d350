"""What a box metric takes from pixels: the tight boxes of masks and label maps, and the ignore pixels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from torch import Tensor

from oodis_metrics.arrays import Floats
from oodis_metrics.inputs.batch import Batch
from oodis_metrics.inputs.columns import Side
from oodis_metrics.inputs.masks import as_truth, read_mask_tables, read_target


def boxes_from_pixels(frame: Batch) -> tuple[Batch, Tensor | None]:
    """A batch of one frame with boxes on each side that had only pixels, and its ignore pixels."""
    preds, target, box_format = frame.preds, frame.target, frame.options.box_format
    has_objects = target.has("instance_map", "cityscapes_ids") or (target.has("masks") and not target.has("boxes"))
    pixels = read_target(frame, index=0, frame=0, device=None, by_rows=True, has_objects=has_objects)
    truth = as_truth([pixels])
    if preds.has("masks") and not preds.has("boxes"):
        parts = [part.boxes(np.arange(len(part))) for part in read_mask_tables(frame, preds.scores()[1], [pixels])]
        frame = replace(frame, preds=_with_boxes(preds, parts, box_format))
    if has_objects and not target.has("boxes"):
        frame = replace(frame, target=_with_boxes(target, [truth.boxes(truth.instance.nonzero()[0])], box_format))
    return frame, truth.joint_plane(truth.void.nonzero()[0])


def _with_boxes(side: Side, parts: list[Floats], box_format: str) -> Side:
    """Whole pixels convert from x, y, w, h to any format and back exactly."""
    boxes = np.concatenate([np.empty((0, 4)), *parts])
    if box_format == "xyxy":
        boxes[:, 2:] += boxes[:, :2]
    elif box_format == "cxcywh":
        boxes[:, :2] += boxes[:, 2:] / 2
    return Side(side.name, [{**side.items[0], "boxes": boxes}], side.first)
