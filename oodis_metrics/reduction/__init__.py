"""From a batch of instances to its records. Each frame's pixels are read once, and none is kept."""

from __future__ import annotations

from oodis_metrics.arrays import blocks
from oodis_metrics.inputs import Predictions, Targets
from oodis_metrics.inputs.batch import Batch, read_batch
from oodis_metrics.inputs.boxes import read_boxes
from oodis_metrics.options import InstanceOptions
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.table import CheckedFrames, as_records
from oodis_metrics.reduction.boxes import BoxBatch, box_records

# A whole data set may come as one batch, and its boxes are not all copied at once.
BOX_FRAMES_AT_ONCE = 512

_KEYS_OF_PIXELS = frozenset(["masks", "semantic_map", "instance_map", "cityscapes_ids", "ignore"])


def to_records(preds: Predictions, target: Targets, dataset: str | None, options: InstanceOptions) -> InstanceRecords:
    """Check a batch and reduce it to records."""
    return as_records(InstanceRecords, [checked_frames(preds, target, dataset, options)])


def checked_frames(preds: Predictions, target: Targets, dataset: str | None, options: InstanceOptions) -> CheckedFrames:
    """As `to_records`, but a small batch of boxes is only copied, since many cost less to reduce together."""
    batch = read_batch(preds, target, dataset, options)
    frames = len(batch.keys)
    # The modules that read pixels are imported late, as boxes alone do without Numba.
    if options.iou_type == "segm" and frames:
        from oodis_metrics.reduction.masks import mask_records

        return mask_records(batch, options)
    if needs_pixels(batch):
        from oodis_metrics.reduction.boxes_of_pixels import frame_records

        return InstanceRecords.join([frame_records(batch.part(each), options) for each in blocks(0, frames, 1)])
    if 0 < frames <= BOX_FRAMES_AT_ONCE:
        return BoxBatch(batch.keys, read_boxes(batch, options.box_format), options.min_area)
    parts = map(batch.part, blocks(0, frames, BOX_FRAMES_AT_ONCE))
    return InstanceRecords.join(
        [box_records(part.keys, read_boxes(part, options.box_format), options.min_area) for part in parts]
    )


def needs_pixels(batch: Batch) -> bool:
    """Whether a frame for a box metric has a label map or void, or masks in place of boxes."""
    if _KEYS_OF_PIXELS.isdisjoint(batch.preds.keys) and _KEYS_OF_PIXELS.isdisjoint(batch.target.keys):
        return False
    lacks_boxes = any(item.get("boxes") is None for side in (batch.preds, batch.target) for item in side.items)
    return lacks_boxes or batch.target.has(*_KEYS_OF_PIXELS - {"masks"})
