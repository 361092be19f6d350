"""One side's masks in one frame, in any form: checked, and ready to be encoded part by part."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oodis_metrics.arrays import Size, blocks
from oodis_metrics.geometry.label_maps import as_label_map, from_label_map
from oodis_metrics.geometry.pixels import from_array
from oodis_metrics.geometry.regions import Regions
from oodis_metrics.geometry.runs import joined
from oodis_metrics.geometry.threads import CALLING_THREAD_ONLY
from oodis_metrics.inputs.coco_masks import encode_coco_masks, stated_size
from oodis_metrics.inputs.columns import as_array
from oodis_metrics.inputs.model_outputs import SegmentMap
from oodis_metrics.inputs.planes import check_size, read_pixels, read_plane

# The pixels of a part. On the host, its regions then stay in the cache, even if they fill the frame.
_SMALL_PART = 1 << 23
# A part of RLEs or of masks on an accelerator has a high fixed cost. Its regions take up to 48 MiB.
_LARGE_PART = 1 << 28
_MASKS_OF_A_PART_OF_UNKNOWN_SIZE = 16
_COCO_FORMS = dict, list, tuple, Mapping


class Masks(NamedTuple):
    """Masks whose structure is checked. What is wrong with their pixels shows when a part is encoded."""

    total: int
    size: Size | None
    """None where nothing tells it yet: for no masks, bare polygons, or a sequence that reads them as it goes."""
    parts: dict[int, Callable[[Size | None], Regions]]
    """By the number of its first mask, a function from the frame's size to the regions of a part."""
    nbytes: float
    """How much there is to read, as `spread` takes it."""
    needs_size: bool = False
    """Whether they are bare polygons. Without the frame's size, they are drawn in one that just holds them."""


def read_masks(masks: Any, where: str) -> Masks:
    """A stack, a sequence of masks, or the `SegmentMap` of a model's output."""
    if isinstance(masks, SegmentMap):
        return _from_map(read_plane(masks.values, where), masks.ids, where, is_strict=False)
    if isinstance(masks, (list, tuple)) and masks and isinstance(masks[0], _COCO_FORMS):
        return _from_coco_masks(masks, where)
    if not hasattr(masks, "shape") and isinstance(masks, Sequence) and not isinstance(masks, (str, bytes)):
        return _from_planes(masks, where)
    stack = read_pixels(masks, where)
    if stack.ndim and not len(stack):
        return Masks(0, None, {}, 0)
    if stack.ndim == 4 and stack.shape[1] == 1:
        stack = stack[:, 0]
    if stack.ndim != 3 or 0 in stack.shape:
        remedies = {
            2: " For one mask, pass `mask[None]`.",
            4: " Choose one per instance (SAM: multimask_output=False).",
        }
        remedy = remedies.get(stack.ndim, "")
        raise ValueError(f"{where} has shape {tuple(stack.shape)}. Give masks as (N, H, W) or (N, 1, H, W).{remedy}")
    count, height, width = stack.shape
    step = max(1, (_SMALL_PART if isinstance(stack, np.ndarray) else _LARGE_PART) // (height * width))
    parts = {first: partial(_encode_stacks, [stack[first : first + step]], where) for first in range(0, count, step)}
    return Masks(count, (height, width), dict(parts), shared_bytes(stack))


def read_one_mask(mask: Any, where: str) -> Masks:
    """A single mask in any form."""
    if isinstance(mask, _COCO_FORMS):
        return _from_coco_masks([mask], where)
    plane = read_plane(mask, where)
    return Masks(1, tuple(plane.shape), {0: partial(_encode_stacks, [plane[None]], where)}, shared_bytes(plane))


def read_predicted_map(ids: Any, count: int, where: str) -> Masks:
    """The masks of a prediction's `instance_map`, which has so many scores."""
    return _from_map(read_plane(ids, where, kinds="iu"), range(1, count + 1), where, is_strict=True)


def shared_bytes(pixels: Any) -> float:
    """An accelerator's current stream belongs to the calling thread."""
    return pixels.nbytes if isinstance(pixels, np.ndarray) else CALLING_THREAD_ONLY


def unknown_size(where: str) -> ValueError:
    """The error for bare polygons that have to be drawn at their frame's size."""
    return ValueError(
        f"{where} has polygons, and nothing else in the frame tells its size. Give each mask as "
        '{"size": [H, W], "polygons": polygons}.'
    )


def _from_coco_masks(masks: Sequence[Any], where: str) -> Masks:
    for index, mask in enumerate(masks):
        if not isinstance(mask, (list, tuple)):
            size = stated_size(mask, f"{where}[{index}]")
            step = max(1, _LARGE_PART // (size[0] * size[1]))
            parts = {n: partial(encode_coco_masks, masks[n : n + step], where, n) for n in range(0, len(masks), step)}
            return Masks(len(masks), size, dict(parts), 0)
    return Masks(len(masks), None, {0: partial(encode_coco_masks, masks, where, 0)}, 0, needs_size=True)


def _from_planes(masks: Sequence[Any], where: str) -> Masks:
    # Other sequences than lists and tuples may decode their masks as they are asked for.
    size, step, nbytes = None, _MASKS_OF_A_PART_OF_UNKNOWN_SIZE, CALLING_THREAD_ONLY if len(masks) else 0
    if isinstance(masks, (list, tuple)) and masks:
        masks = [read_plane(mask, f"{where}[{index}]") for index, mask in enumerate(masks)]
        size, nbytes = tuple(masks[0].shape), sum(map(shared_bytes, masks))
        step = max(1, (_SMALL_PART if isinstance(masks[0], np.ndarray) else _LARGE_PART) // math.prod(size))
    parts = {part.start: partial(_encode_planes, masks, where, part) for part in blocks(0, len(masks), step)}
    return Masks(len(masks), size, dict(parts), nbytes)


def _from_map(plane: Any, ids: Sequence[int], where: str, is_strict: bool) -> Masks:
    def encode(size: Size | None) -> Regions:
        check_size(tuple(plane.shape), size, where)
        label_map = as_label_map(plane)
        lowest, highest = label_map.values[0], label_map.values[-1]
        if is_strict and (lowest < 0 or highest > len(ids)):
            raise ValueError(
                f"{where} holds {lowest if lowest < 0 else highest}, but the frame has {len(ids)} scores. In it, 0 is "
                "nothing and id i has `scores[i - 1]`."
            )
        return from_label_map(label_map, {value: number for number, value in enumerate(ids)}, len(ids))

    return Masks(len(ids), tuple(plane.shape), {0: encode}, shared_bytes(plane))


def _encode_planes(masks: Sequence[Any], where: str, part: slice, size: Size | None) -> Regions:
    """Planes on the host are encoded as they are read, and those that follow each other on one device together."""
    parts: list[Regions] = []
    waiting: list[Any] = []
    for number in range(part.start, part.stop):
        plane = read_plane(masks[number], f"{where}[{number}]")
        check_size(plane.shape, size := size or tuple(plane.shape), f"{where}[{number}]")
        if waiting and (isinstance(plane, np.ndarray) or plane.device != waiting[0].device):
            parts.append(_encode_stacks(waiting, where, size))
            waiting = []
        if isinstance(plane, np.ndarray):
            parts.append(_encode_stacks([plane[None]], where, size))
        else:
            waiting.append(plane[None])
    return joined([*parts, _encode_stacks(waiting, where, size)] if waiting else parts)


def _encode_stacks(stacks: list[Any], where: str, size: Size | None) -> Regions:
    """One array, or tensors of one size on one device."""
    check_size(stacks[0].shape[1:], size, where)
    if isinstance(stacks[0], np.ndarray):
        regions, mixed = from_array(stacks[0])
    else:
        from oodis_metrics.geometry.accelerator import from_tensors

        regions, mixed = from_tensors(stacks)
    if mixed < 0:
        return regions
    values = as_array([mask for stack in stacks for mask in stack][mixed])
    low, high = values.min(), values.max()
    if values.dtype.kind != "f":
        raise ValueError(
            f"{where} has a mask with several values from {low} to {high}, but a mask has one value besides 0. Choose "
            'a threshold for probabilities or logits, such as `masks > 127`. Give a map of ids as "instance_map", a '
            '0/1/255 label as "semantic_map", and only its void, `label == 255`, as "ignore".'
        )
    kind, cut = ("probabilities", 0.5) if low >= 0 and high <= 1 else ("logits or other floats", 0)
    raise ValueError(
        f"{where} holds {kind}, from {low:.3g} to {high:.3g}, but a float mask may hold only 0 and 1. Choose the "
        f"threshold yourself, such as `masks > {cut}`."
    )
