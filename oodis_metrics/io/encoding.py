"""One frame's predictions, checked and compressed for a submission."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from oodis_metrics.inputs.batch import Batch, read_batch
from oodis_metrics.inputs.boxes import read_boxes
from oodis_metrics.io.layout import (
    DATASETS,
    MAX_MASKS_PER_FRAME,
    image_id_of,
)
from oodis_metrics.io.mask_lists import PLACEHOLDER_SIZE
from oodis_metrics.io.png import encode_mask
from oodis_metrics.io.source import PathLike
from oodis_metrics.options import BoxFormat, InstanceOptions
from oodis_metrics.reduction import needs_pixels


@dataclass
class EncodedFrame:
    dataset: str
    image_id: str
    scores: list[float]
    shapes: list[Any]
    """For each score, the bytes of a PNG or a box as x, y, w, h."""


def encode_frame(dataset: str, image_name: PathLike, pred: Any, options: InstanceOptions) -> EncodedFrame:
    """Check one frame and compress it."""
    if dataset not in DATASETS:
        raise ValueError(f"The data set is {dataset!r}, but the leaderboard knows only {', '.join(DATASETS)}.")
    if not isinstance(image_name, str | os.PathLike):
        raise TypeError(f"The image's name is {image_name!r}. Give its file name, such as 'zebra0000.jpg'.")
    image_id = image_id_of(os.fspath(image_name).replace("\\", "/"))
    if image_id.startswith(".") or " " in image_id or not image_id.isprintable():
        raise ValueError(
            f"The image's name is {image_name!r}. The leaderboard takes no empty or hidden name, nor spaces."
        )
    frame = read_batch([pred], [{"boxes": ()}], None, options, first=None)
    encoded = _masks(frame) if options.iou_type == "segm" else _boxes(frame, options.box_format)
    return EncodedFrame(dataset, image_id, *encoded)


def _boxes(frame: Batch, box_format: BoxFormat) -> tuple[list[float], list[Any]]:
    if needs_pixels(frame):
        from oodis_metrics.reduction.boxes_of_pixels import boxes_and_truth

        boxes, _ = boxes_and_truth(frame, box_format)
    else:
        boxes = read_boxes(frame, box_format)
    return boxes.scores.tolist(), boxes.predictions.T.tolist()


def _masks(frame: Batch) -> tuple[list[float], list[Any]]:
    from oodis_metrics.geometry.regions import plane
    from oodis_metrics.inputs.masks import unknown_size
    from oodis_metrics.inputs.predicted import read_predicted_masks

    (predicted,) = read_predicted_masks(frame)
    if predicted.masks.needs_size:
        raise unknown_size(frame.preds.where(0))
    size, all_scores, pngs = predicted.masks.size, [], []
    for first in predicted.masks.parts:
        regions, scores, _ = predicted.counted(first, size, keeps_empty=False)
        size = regions.size
        all_scores += scores.tolist()
        if len(all_scores) > MAX_MASKS_PER_FRAME:
            raise ValueError(f"The frame has over {MAX_MASKS_PER_FRAME:,} masks. Keep the best-scoring ones.")
        pngs += [encode_mask(plane(regions, number)) for number in range(len(regions))]
    if pngs:
        return all_scores, pngs
    # The leaderboard wants a line for each frame, and passes over a mask with no pixels.
    shape = tuple(getattr(frame.preds.items[0].get("masks"), "shape", ()))
    size = size or (shape[-2:] if len(shape) > 2 and all(shape[-2:]) else PLACEHOLDER_SIZE)
    return [0.0], [encode_mask(np.zeros(size, bool))]
