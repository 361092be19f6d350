"""What a box metric takes from pixels: the tight boxes of masks and label maps, and the void."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oodis_metrics.geometry.coverage import covered_area
from oodis_metrics.geometry.regions import Regions, areas, tight_boxes, union
from oodis_metrics.geometry.runs import joined
from oodis_metrics.inputs.batch import Batch
from oodis_metrics.inputs.boxes import Boxes, read_boxes
from oodis_metrics.inputs.columns import Side
from oodis_metrics.inputs.masks import read_masks
from oodis_metrics.inputs.predicted import read_predicted_masks
from oodis_metrics.inputs.truths import MAP_FORMS, NO_MASKS, Truth, read_truth
from oodis_metrics.options import BoxFormat, InstanceOptions
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.reduction.boxes import box_records


def boxes_and_truth(frame: Batch, box_format: BoxFormat) -> tuple[Boxes, Truth]:
    """The boxes of a batch of one frame, tight ones on a side that has only pixels; and the target's pixels."""
    preds, target = frame.preds, frame.target
    has_masks = preds.has("masks", "instance_map") and not preds.has("boxes")
    masks = read_predicted_masks(frame)[0].masks if has_masks else NO_MASKS
    has_instances = target.has(*MAP_FORMS) or (target.has("masks") and not target.has("boxes"))
    truth = read_truth(frame, 0, masks, has_instances).encode()
    if has_masks:
        # Masks that give way to the target's boxes still tell its size.
        size = (
            truth.size
            if has_instances
            else read_masks(target.values("masks")[0] if target.has("masks") else (), target.where(0)).size
        )
        preds = _with_boxes(
            preds, [tight_boxes(encode(size or truth.size)) for encode in masks.parts.values()], box_format
        )
    if target.has("boxes"):
        truth = Truth([], truth.void, truth.size)
    elif has_instances:
        target = _with_boxes(target, list(map(tight_boxes, truth.instances)), box_format)
    return read_boxes(frame._replace(preds=preds, target=target), box_format), truth


def void_of(truth: Truth) -> Regions | None:
    """All void as one region."""
    return union(joined(truth.void)) if truth.void else None


def frame_records(frame: Batch, options: InstanceOptions) -> InstanceRecords:
    """The records of a batch of one frame, with its void as one more ignore region."""
    boxes, truth = boxes_and_truth(frame, options.box_format)
    records = box_records(frame.keys, boxes, options.min_area)
    records = replace(
        records,
        clues=records.clues | np.uint16(truth.clues),
        sole_id=np.array([truth.sole_id]),
        scattered_pieces=np.array([truth.scattered_pieces]),
    )
    if (void := void_of(truth)) is None:
        return records
    covered, (pixels,) = covered_area(void, boxes.predictions), areas(void)
    touching = np.flatnonzero((covered > 0) & (records.area > 0))
    return replace(
        records,
        fingerprint=records.fingerprint ^ np.uint32(pixels),
        region_count=records.region_count + 1,
        region_area=np.append(records.region_area, pixels),
        region_size=np.append(records.region_size, pixels),
        region_ignored=np.append(records.region_ignored, True),
        pair_prediction=np.append(records.pair_prediction, touching),
        pair_region=np.append(records.pair_region, np.full(len(touching), len(records.region_area))),
        pair_overlap=np.append(records.pair_overlap, covered[touching]),
    )


def _with_boxes(side: Side, parts: list[np.ndarray], box_format: BoxFormat) -> Side:
    """Whole pixels convert from x, y, w, h to any format and back exactly."""
    boxes = np.concatenate([np.empty((0, 4)), *parts])
    if box_format == "xyxy":
        boxes[:, 2:] += boxes[:, :2]
    elif box_format == "cxcywh":
        boxes[:, :2] += boxes[:, 2:] / 2
    return Side(side.name, [{**side.items[0], "boxes": boxes}], side.first, side.entries)
