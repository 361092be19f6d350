"""One frame reduced to what its overlay shows, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.analysis.frames import kept_positions
from oodis_metrics.arrays import Bools, Floats, Size
from oodis_metrics.geometry.regions import Regions, plane, select, tight_boxes
from oodis_metrics.inputs.batch import Batch, read_batch
from oodis_metrics.inputs.predicted import read_predicted_masks
from oodis_metrics.inputs.truths import read_truth
from oodis_metrics.options import InstanceOptions, is_integer
from oodis_metrics.reduction import to_records
from oodis_metrics.reduction.boxes_of_pixels import boxes_and_truth, void_of
from oodis_metrics.reduction.masks import scored_regions
from oodis_metrics.report.photographs import as_bytes, channels_last, without_padding
from oodis_metrics.scoring.matching import match_at
from oodis_metrics.scoring.ranking import Ranking

_MOST_PIXELS_ACROSS = 1400
_MOST_SHOWN = {"hit": 100, "miss": 100, "false alarm": 20, "dropped": 10}


@dataclass(frozen=True)
class Outline:
    box: Floats
    """x, y, w, h."""
    mask: Bools | None = None
    """The pixels within the box, perhaps thinned out."""
    score: float | None = None
    """None for ground truth."""
    iou: float = 0.0
    """That of a hit with its object, and for all others the highest with anything on the other side."""


@dataclass(frozen=True)
class FrameView:
    size: Size
    photograph: NDArray[np.uint8] | None
    ignore: Bools | None
    crowds: list[Outline]
    found: list[Outline]
    """The object of each hit that is shown."""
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
    size: Size | None = None,
    min_score: float | None = None,
) -> FrameView:
    """What `plot_frame` draws, from its arguments."""
    _check_arguments(pred, target, size)
    ranking = Ranking(to_records([pred], [target], None, options), options)
    records, outcome, kept = ranking.records, match_at(ranking, iou), kept_positions(ranking, min_score)
    hits, false_alarms = (positions[positions < kept] for positions in (outcome.hits, outcome.false_alarms))
    found = outcome.found[: len(hits)]
    members = {
        "hit": ranking.order[hits],
        "false alarm": ranking.order[false_alarms],
        "miss": np.setdiff1d(outcome.objects, found),
        "dropped": np.delete(ranking.order[:kept], np.append(hits, false_alarms)),
    }
    shown = {kind: indices[: _MOST_SHOWN[kind]].tolist() for kind, indices in members.items()}
    wanted = {index for kind, indices in shown.items() if kind != "miss" for index in indices}
    object_of = dict(zip(shown["hit"], found.tolist(), strict=False))
    crowds = records.region_ignored.nonzero()[0].tolist()
    read = _mask_outlines if options.iou_type == "segm" else _box_outlines
    predictions, regions, ignore, own_size = read(
        read_batch([pred], [target], None, options), options, wanted, {*shown["miss"], *object_of.values(), *crowds}
    )

    prediction_iou, region_iou = _ious(ranking, kept, object_of)
    outlines = {
        kind: [
            replace(regions[index], iou=region_iou[index])
            if kind == "miss"
            else replace(predictions[index], score=records.score[index], iou=prediction_iou[index])
            for index in indices
        ]
        for kind, indices in shown.items()
    }
    objects = [regions[index] for index in object_of.values()]
    size, photograph = _backdrop(image, own_size or size, [*objects, *outlines["miss"]], predictions.values())
    return FrameView(
        size,
        photograph,
        None if ignore is None else _thinned(ignore),
        [regions[index] for index in crowds if index in regions],
        objects,
        outlines,
        {kind: len(indices) for kind, indices in members.items()},
    )


def _check_arguments(pred: object, target: object, size: Any) -> None:
    for name, frame in (("pred", pred), ("target", target)):
        if isinstance(frame, list | tuple):
            raise TypeError(f"`{name}` must be the dict of one frame, but is a {type(frame).__name__}. Give one item.")
    is_pair = isinstance(size, list | tuple) and len(size) == 2
    if size is not None and not (is_pair and all(is_integer(side) and side > 0 for side in size)):
        raise ValueError(f"`size` must be None or the frame's (H, W), two positive integers, but is {size!r}.")


def _ious(ranking: Ranking, kept: int, object_of: Mapping[int, int]) -> tuple[Floats, Floats]:
    """The `Outline.iou` of each prediction and of each region."""
    records = ranking.records
    taken = np.full(len(ranking), -1)
    taken[list(object_of)] = list(object_of.values())
    ious = ranking.pair_value * (~records.region_ignored[records.pair_region] & (ranking.pair_position < kept))
    is_own = (taken[records.pair_prediction] < 0) | (taken[records.pair_prediction] == records.pair_region)
    of_predictions, of_regions = np.zeros(len(ranking)), np.zeros(len(records.region_area))
    np.maximum.at(of_predictions, records.pair_prediction, ious * is_own)
    np.maximum.at(of_regions, records.pair_region, ious)
    return of_predictions, of_regions


def _backdrop(
    image: Any, size: Size | None, objects: list[Outline], predictions: Iterable[Outline]
) -> tuple[Size, NDArray[np.uint8] | None]:
    """The size of the picture, and its photograph. Only boxes come without a size."""
    if image is None and size is None:
        ends = [each.box[:2] + each.box[2:] for each in (*objects, *predictions)]
        width, height = np.ceil(1.05 * np.vstack([np.ones(2), *ends]).max(axis=0)).astype(int)
        return (max(height, width // 3), max(width, height)), None
    if size is not None:
        size = size[0], size[1]
        return size, None if image is None else as_bytes(_thinned(without_padding(channels_last(image), size)))
    pixels = channels_last(image)
    height, width = pixels.shape[:2]
    if outside := [each.box for each in objects if (each.box[:2] > (width, height)).any()]:
        raise ValueError(
            f"The image is {height} x {width} (H x W), but an object begins outside it, at x = {outside[0][0]:g} and "
            f"y = {outside[0][1]:g}. Give the image in the size that the boxes refer to, or pass that as `size`."
        )
    return (height, width), as_bytes(_thinned(pixels))


_Read = tuple[dict[int, Outline], dict[int, Outline], Any, Size | None]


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
    scored, ignore, rows = scored_regions(truth, frame, 0, options)
    outlines = {n: _cut_out(scored, n) for n in regions if n < len(scored)}
    return found, outlines, plane(ignore, 0) if rows.areas[-1] else None, size


def _cut_out(regions: Regions, number: int) -> Outline:
    (box,) = tight_boxes(select(regions, [number]))
    x, y, w, h = box.astype(int)
    return Outline(box, _thinned(plane(regions, number)[y : y + h, x : x + w], 400) if w else None)


def _box_outlines(frame: Batch, options: InstanceOptions, _predictions: set[int], _regions: set[int]) -> _Read:
    boxes, truth = boxes_and_truth(frame, options.box_format)
    found, objects = (dict(enumerate(map(Outline, each.T))) for each in (boxes.predictions, boxes.objects))
    void = void_of(truth)
    return found, objects, None if void is None else plane(void, 0), truth.size


def _thinned(pixels: NDArray[Any], most: int = _MOST_PIXELS_ACROSS) -> NDArray[Any]:
    step = -(-max(pixels.shape[:2]) // most)
    return pixels[::step, ::step].copy()
