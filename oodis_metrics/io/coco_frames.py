"""One frame of a COCO file as the dict that the metric takes, with only the categories that are anomalies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple

from oodis_metrics.arrays import Size, shown
from oodis_metrics.inputs.boxes import MAX_COORDINATE
from oodis_metrics.io.categories import Categories
from oodis_metrics.io.coco import CocoFile
from oodis_metrics.io.layout import (
    MAX_BOXES_PER_FRAME,
    MAX_IMAGE_BYTES,
    MAX_MASKS_PER_FRAME,
    MAX_NUMBERS_PER_FRAME,
    MAX_PIXELS,
)
from oodis_metrics.io.messages import FileError

FAR_PAST = "run far past the frame, as x1, y1, x2, y2 would. They are read as x, y, w, h."

# How far beyond the frame, as a share of its size, a box may end without looking wrong.
_OVERHANG = 0.25


class _Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


_SEGMENTATION = msgspec.json.Decoder(_Rle | list[list[float] | float], strict=False)


def read_predictions(
    file: CocoFile, image_id: int | str, categories: Categories, as_masks: bool, size: Size | None
) -> dict[str, Any]:
    positions = _positions(file, image_id, categories, MAX_MASKS_PER_FRAME if as_masks else MAX_BOXES_PER_FRAME)
    scores = [file.annotations[position].score for position in positions]
    if as_masks:
        return {"scores": scores, "masks": _masks(file, positions, size)}
    return {"scores": scores, "boxes": annotated_boxes(file, positions)}


def read_objects(file: CocoFile, image_id: int | str, categories: Categories, as_masks: bool) -> dict[str, Any]:
    positions, size = _positions(file, image_id, categories, MAX_MASKS_PER_FRAME), file.size(image_id)
    objects = [file.annotations[position] for position in positions]
    target: dict[str, Any] = {
        "iscrowd": [int(each.iscrowd or 0) for each in objects],
        "area": [each.area or 0.0 for each in objects],
    }
    if as_masks:
        if bare := [position for position in positions if not file.annotations[position].has_mask]:
            raise file.refusal(bare[0], "has no segmentation. Draw its mask, or score boxes with --task detection.")
        return target | {"masks": _masks(file, positions, size)}
    boxes = annotated_boxes(file, positions)
    if flipped := [position for position, box in zip(positions, boxes, strict=True) if min(box[2:]) < 0]:
        raise file.refusal(flipped[0], "its bbox has a negative width or height. COCO's boxes are x, y, w, h.")
    return target | {"boxes": boxes}


def annotated_boxes(file: CocoFile, positions: Sequence[int]) -> list[tuple[float, ...]]:
    """The x, y, w, h of the annotations at these positions."""
    boxes = []
    for position in positions:
        given = file.annotations[position].bbox
        box = astuple(given) if given else (None,)
        if None in box or not sum(map(abs, box)) < MAX_COORDINATE:
            raise file.refusal(position, "has no bbox, or one that is not four finite numbers x, y, w, h.")
        boxes.append(box)
    return boxes


def runs_far_past(boxes: Sequence[Sequence[float]], size: Size) -> bool:
    """Whether a box ends far outside the frame, as corners do when they are read as x, y, w, h."""
    bottom, right = (length * (1 + _OVERHANG) for length in size)
    return any(x + width > right or y + height > bottom for x, y, width, height in boxes)


def _positions(file: CocoFile, image_id: int | str, categories: Categories, limit: int) -> list[int]:
    positions = file.frames[image_id]
    if categories is not None:
        wanted = {None, *categories}
        positions = [position for position in positions if file.annotations[position].category_id in wanted]
    if len(positions) > limit:
        raise FileError(
            f"{file.where}: frame {image_id!r} has {len(positions):,} {file.noun}s, over the limit of {limit:,}."
        )
    return positions


def _masks(file: CocoFile, positions: list[int], size: Size | None) -> list[dict[str, Any]]:
    """RLEs and polygons, all of one size: the frame's, or else that of its first RLE."""
    decoded, numbers = [], 0
    for position in positions:
        if len(given := file.annotations[position].segmentation) > MAX_IMAGE_BYTES:
            raise file.refusal(position, f"its mask is over the limit of {MAX_IMAGE_BYTES >> 20} MiB.")
        text = bytes(given)
        numbers += text.count(b",") + text.count(b"[")
        if numbers > MAX_NUMBERS_PER_FRAME:
            cause = f"its frame's masks are over the limit of {MAX_NUMBERS_PER_FRAME:,} numbers. Use compressed RLEs."
            raise file.refusal(position, cause)
        if text in (b"", b"null"):
            raise file.refusal(position, "has no segmentation. Add it, or score boxes with --task detection.")
        try:
            decoded.append(_SEGMENTATION.decode(text))
        except msgspec.DecodeError as error:
            raise file.refusal(position, f"its segmentation is neither an RLE nor polygons ({error}).") from None
    if not decoded:
        return []
    size = size or next((mask.size for mask in decoded if isinstance(mask, _Rle)), None)
    if size is None:
        raise file.refusal(positions[0], 'has polygons, so its image needs a "height" and a "width" in the labels.')
    if min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise file.refusal(
            positions[0], f"its mask is {shown(size)}, empty or over the limit of {MAX_PIXELS:,} pixels."
        )
    return [_mask(file, position, mask, size) for position, mask in zip(positions, decoded, strict=True)]


def _mask(file: CocoFile, position: int, mask: _Rle | list[Any], size: Size) -> dict[str, Any]:
    if isinstance(mask, _Rle):
        if mask.size != size:
            raise file.refusal(position, f"its mask is {shown(mask.size)}, but the frame is {shown(size)}. Resize it.")
        return {"size": list(size), "counts": mask.counts}
    # Some tools leave out the outer list where there is one polygon.
    polygons = mask if all(isinstance(polygon, list) for polygon in mask) else [mask]
    return {"size": list(size), "polygons": polygons}
