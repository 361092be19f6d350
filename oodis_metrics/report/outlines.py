"""One frame reduced to what its overlay shows, in bounded memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Bools, Floats
from oodis_metrics.geometry.regions import Regions, plane, select
from oodis_metrics.geometry.runs import tight_boxes
from oodis_metrics.inputs.batch import Batch, read_batch
from oodis_metrics.inputs.columns import as_array
from oodis_metrics.inputs.predicted import read_predicted_masks
from oodis_metrics.inputs.truths import read_truth
from oodis_metrics.options import InstanceOptions
from oodis_metrics.reduction import to_records
from oodis_metrics.reduction.boxes_of_pixels import boxes_and_truth, void_of
from oodis_metrics.reduction.masks import scored_regions
from oodis_metrics.scoring.matching import match_at
from oodis_metrics.scoring.ranking import Ranking

_MOST_PIXELS_ACROSS = 1400
_MOST_SHOWN = {"hit": 100, "miss": 100, "false alarm": 20, "dropped": 10}


@dataclass
class Outline:
    box: Floats
    """x, y, w, h."""
    mask: Bools | None = None
    """The pixels within the box, perhaps thinned out."""


@dataclass
class FrameView:
    size: tuple[int, int]
    photograph: NDArray[np.uint8] | None
    ignore: Bools | None
    crowds: list[Outline]
    outlines: dict[str, list[Outline]]
    """By kind; the predictions of a kind by falling score."""
    counts: dict[str, int]
    """Of each kind, shown or not."""


def view_frame(
    pred: Any,
    target: Mapping[str, Any],
    options: InstanceOptions,
    image: Any = None,
    iou: float = 0.5,
    size: tuple[int, int] | None = None,
) -> FrameView:
    """``size`` is for boxes, where the image has another size than the frame."""
    ranking = Ranking(to_records([pred], [target], None, options), options)
    outcome = match_at(ranking, iou)
    false_alarms = outcome.false_alarms
    members = {
        "hit": ranking.order[outcome.hits],
        "false alarm": ranking.order[false_alarms],
        "miss": np.setdiff1d(outcome.objects, outcome.found),
        "dropped": np.delete(ranking.order, np.append(outcome.hits, false_alarms)),
    }
    shown = {kind: indices[: _MOST_SHOWN[kind]].tolist() for kind, indices in members.items()}
    wanted = {index for kind, indices in shown.items() if kind != "miss" for index in indices}
    crowds = ranking.records.region_ignored.nonzero()[0].tolist()
    read = _mask_outlines if options.iou_type == "segm" else _box_outlines
    predictions, regions, ignore, own_size = read(
        read_batch([pred], [target], None, options), options, wanted, {*shown["miss"], *crowds}
    )

    size = own_size or size
    photograph = None if image is None else _photograph(image)
    if size is None and photograph is not None:
        size = photograph.shape[0], photograph.shape[1]
    elif size is None:
        ends = [each.box[:2] + each.box[2:] for each in (*predictions.values(), *regions.values())]
        width, height = np.ceil(1.05 * np.vstack([np.ones(2), *ends]).max(axis=0)).astype(int)
        size = max(height, width // 3), max(width, height)
    return FrameView(
        size,
        None if photograph is None else _thinned(photograph),
        None if ignore is None else _thinned(ignore),
        [regions[index] for index in crowds if index in regions],
        {kind: [(regions if kind == "miss" else predictions)[index] for index in shown[kind]] for kind in shown},
        {kind: len(indices) for kind, indices in members.items()},
    )


_Read = tuple[dict[int, Outline], dict[int, Outline], Any, tuple[int, int] | None]


def _mask_outlines(frame: Batch, options: InstanceOptions, predictions: set[int], regions: set[int]) -> _Read:
    """The outlines of these predictions and regions, numbered as in the records; the ignore pixels; the size."""
    (predicted,) = read_predicted_masks(frame)
    truth = read_truth(frame, 0, predicted.masks).encode()
    found: dict[int, Outline] = {}
    earlier, size = 0, truth.size
    for first in predicted.masks.parts:
        part, _, _ = predicted.counted(first, size, options.rules.keeps_empty_masks)
        found |= {earlier + n: _cut_out(part, n) for n in range(len(part)) if earlier + n in predictions}
        earlier, size = earlier + len(part), part.size
    scored, rows = scored_regions(truth, frame, 0, options)
    last = len(scored) - 1
    return (
        found,
        {n: _cut_out(scored, n) for n in regions - {last}},
        plane(scored, last) if rows.areas[-1] else None,
        size,
    )


def _cut_out(regions: Regions, number: int) -> Outline:
    (box,) = tight_boxes(select(regions, [number]))
    x, y, w, h = box.astype(int)
    return Outline(box, _thinned(plane(regions, number)[y : y + h, x : x + w], 400) if w else None)


def _box_outlines(frame: Batch, options: InstanceOptions, _predictions: set[int], _regions: set[int]) -> _Read:
    boxes, truth = boxes_and_truth(frame, options.box_format)
    found, objects = (dict(enumerate(map(Outline, each.T))) for each in (boxes.predictions, boxes.objects))
    void = void_of(truth)
    return found, objects, None if void is None else plane(void, 0), truth.size


def _photograph(image: Any) -> NDArray[np.uint8]:
    """``(H, W, 3)`` from a grey or colour image with its channels first or last, in any range."""
    pixels = as_array(image)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.dtype.kind not in "biuf":
        raise ValueError(
            f"The image has shape {pixels.shape} and type {pixels.dtype}. Give it as (3, H, W) or (H, W, 3)."
        )
    pixels = np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3))
    if pixels.dtype != np.uint8:
        # A normalised image is stretched back to the visible range.
        pixels = np.nan_to_num(pixels.astype(np.float32))
        low, high = min(0, pixels.min()), max(1, pixels.max())
        pixels = (255 * (pixels - low) / (high - low)).astype(np.uint8)
    return pixels


def _thinned(pixels: NDArray[Any], most: int = _MOST_PIXELS_ACROSS) -> NDArray[Any]:
    step = -(-max(pixels.shape[:2]) // most)
    return pixels[::step, ::step].copy()
