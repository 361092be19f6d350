"""What a box metric takes from pixels: the tight boxes of masks and label maps, and the ignore pixels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from torch import Tensor

from oodis_metrics.inputs.batch import Batch
from oodis_metrics.inputs.columns import Side
from oodis_metrics.inputs.masks import frame_size, read_ignore, read_mask_parts, read_regions
from oodis_metrics.records import Floats


def boxes_from_pixels(frame: Batch) -> tuple[Batch, Tensor | None]:
    """A batch of one frame with boxes on each side that had only pixels, and its ignore pixels."""
    preds, target, box_format = frame.preds, frame.target, frame.options.box_format
    has_regions = target.has("instance_map", "cityscapes_ids") or (target.has("masks") and not target.has("boxes"))
    truth = read_regions(frame, None) if has_regions else None
    ignore = read_ignore(target, None)
    size = frame_size(target, None if truth is None else truth.regions, ignore)

    if preds.has("masks") and not preds.has("boxes"):
        parts = [part.boxes() for part in read_mask_parts(frame, preds.scores()[1], size)]
        frame = replace(frame, preds=_with_boxes(preds, parts, box_format))
    if truth is None:
        return frame, None if ignore is None else ignore.plane(0)
    if not target.has("boxes"):
        parts = [] if truth.regions is None else [truth.regions.boxes()[truth.instance]]
        frame = replace(frame, target=_with_boxes(target, parts, box_format))
    return frame, replace(truth, ignore=ignore).ignore_plane(truth.void.nonzero()[0])


def _with_boxes(side: Side, parts: list[Floats], box_format: str) -> Side:
    """Whole pixels convert from x, y, w, h to any format and back exactly."""
    boxes = np.concatenate([np.empty((0, 4)), *parts])
    if box_format == "xyxy":
        boxes[:, 2:] += boxes[:, :2]
    elif box_format == "cxcywh":
        boxes[:, :2] += boxes[:, 2:] / 2
    return Side(side.name, [{**side.items[0], "boxes": boxes}], side.first)
