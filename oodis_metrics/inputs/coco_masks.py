"""Masks in COCO's forms, checked and as regions: RLE dicts, and polygons."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oodis_metrics.arrays import Floats, Size
from oodis_metrics.geometry.regions import Regions, union
from oodis_metrics.geometry.rle import from_lengths, from_strings
from oodis_metrics.geometry.runs import joined
from oodis_metrics.inputs.planes import check_size
from oodis_metrics.options import is_integer

# pycocotools, which draws the polygons, is safe up to these.
_MOST_PIXELS = 1 << 29
_LONGEST_OUTLINE = 1 << 21
# Decoding takes 20 bytes for each, and the string of a noisy mask has a million.
_CHARACTERS_AT_ONCE = 1 << 21


def stated_size(mask: Any, where: str) -> Size:
    """The size that a dict of an RLE or of polygons states."""
    try:
        height, width = map(int, mask["size"])
        mask["polygons" if "polygons" in mask else "counts"]
    except (LookupError, TypeError, ValueError, OverflowError):
        found = f"has the keys {list(mask)}" if isinstance(mask, Mapping) else f"is a {type(mask).__name__}"
        raise TypeError(f'{where} {found}. Give a dict with "size" as [H, W], and "counts" or "polygons".') from None
    if not (height > 0 and 0 < height * width < _MOST_PIXELS):
        raise ValueError(
            f"{where} has the size {[height, width]}. Give the frame's [H, W], under {_MOST_PIXELS} pixels."
        )
    return height, width


def encode_coco_masks(masks: Sequence[Any], where: str, first: int, size: Size | None) -> Regions:
    """The regions of these entries, from number `first` on, of the list at `where`."""
    size = size or _reach_of_polygons(masks, where)
    try:
        # Nearly always they are all compressed strings, which are decoded together.
        strings = [mask["counts"] for mask in masks if mask["size"][0] == size[0] and mask["size"][1] == size[1]]
    except (LookupError, TypeError, ValueError):
        strings = []
    if len(strings) < len(masks) or not set(map(type, strings)) <= {bytes, str}:
        return joined([_encode_one(mask, where, number, size) for number, mask in enumerate(masks, first)])
    return _from_strings(strings, where, first, size)


def _from_strings(strings: list[Any], where: str, first: int, size: Size) -> Regions:
    if (half := len(strings) // 2) and sum(map(len, strings)) > _CHARACTERS_AT_ONCE:
        halves = (strings[:half], first), (strings[half:], first + half)
        return joined([_from_strings(part, where, number, size) for part, number in halves])
    regions, damaged = from_strings([s.encode(errors="replace") if isinstance(s, str) else s for s in strings], size)
    if damaged >= 0:
        raise _damage_error(f"{where}[{first + damaged}]", size)
    return regions


def _reach_of_polygons(masks: Sequence[Any], where: str) -> Size:
    """The smallest frame that holds all polygons of these masks."""
    outlines = [each for index, mask in enumerate(masks) for each in _outlines(mask, f"{where}[{index}]")]
    width, height = np.ceil(np.vstack([np.zeros(2), *outlines]).max(axis=0) + 1).astype(int).tolist()
    return stated_size({"size": (height, width), "polygons": masks}, where)


def _encode_one(mask: Any, where_all: str, number: int, size: Size) -> Regions:
    where = f"{where_all}[{number}]"
    if isinstance(mask, list | tuple):
        mask = {"size": size, "polygons": mask}
    check_size(stated_size(mask, where), size, where)
    if "polygons" in mask:
        from pycocotools.mask import frPyObjects

        outlines = [each.ravel().tolist() for each in _outlines(mask["polygons"], where, size)]
        return union(from_strings([rle["counts"] for rle in frPyObjects(outlines, *size)] if outlines else [], size)[0])
    counts = mask["counts"]
    if isinstance(counts, bytes | str):
        return _from_strings([counts], where_all, number, size)
    lengths = counts.tolist() if hasattr(counts, "tolist") else counts
    are_lengths = isinstance(lengths, list | tuple) and all(is_integer(each) and each >= 0 for each in lengths)
    if not are_lengths or sum(map(int, lengths)) != size[0] * size[1]:
        raise _damage_error(where, size)
    return from_lengths(list(map(int, lengths)), size)


def _outlines(polygons: Any, where: str, size: Size | None = None) -> list[Floats]:
    """The `(n, 2)` corners of each polygon that has an area to fill."""
    remedy = "Give a mask as a tensor or NumPy array, an RLE, or polygons in pixels: [[x0, y0, x1, y1, ...], ...]."
    try:
        outlines = [np.asarray(each, np.float64).reshape(len(each) // 2, 2) for each in polygons]
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"{where} is no list of polygons. {remedy}") from None
    corners = np.vstack([np.zeros(2), *outlines])
    if not np.abs(corners).max() < _LONGEST_OUTLINE or np.abs(np.diff(corners, axis=0)).sum() > _LONGEST_OUTLINE:
        raise ValueError(f"{where} has polygons that are not finite, or are millions of pixels long. {remedy}")
    if 0 < corners.max() <= 1:
        raise ValueError(f"{where} holds lists of numbers from 0 to 1, which are no polygons in pixels. {remedy}")
    lengths = {outline.size for outline in outlines}
    if (lengths == {2} and len(outlines) > 1) or (size and lengths == {size[1]} and len(outlines) == size[0]):
        raise TypeError(f"{where} is a list of points or of rows of pixels, and no list of polygons. {remedy}")
    return [outline for outline in outlines if len(outline) >= 3]


def _damage_error(where: str, size: Size) -> ValueError:
    return ValueError(
        f"{where} is no RLE of size {list(size)}: its counts are damaged or do not add up to H x W. Encode the mask "
        "again with `pycocotools.mask.encode`."
    )
