"""Lists of COCO RLE dicts, checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from oodis_metrics.options import is_integer
from oodis_metrics.overlap.rle import Rles
from oodis_metrics.overlap.rle_strings import MAX_PIXELS, DamagedRle, decode
from oodis_metrics.overlap.tables import Origin


def read_rles(masks: Sequence[Any], origin: Origin) -> Rles:
    where, sizes, counts = origin.where, [], []
    try:
        for mask in masks:
            height, width = mask["size"]
            sizes.append((int(height), int(width)))
            counts.append(mask["counts"])
    except (LookupError, TypeError, ValueError, OverflowError):
        found = f"has the keys {list(mask)}" if isinstance(mask, Mapping) else f"is a {type(mask).__name__}"
        raise TypeError(
            f'{where}[{len(counts)}] {found}. A COCO RLE is a dict with "size" as [H, W] and "counts".'
        ) from None
    size = sizes[0]
    if sizes.count(size) < len(sizes) or not (size[0] > 0 and 0 < size[0] * size[1] < MAX_PIXELS):
        raise ValueError(
            f"{where} has the sizes {sorted(set(sizes))}. Give each RLE the frame's [H, W], under {MAX_PIXELS} pixels."
        )
    return Rles(size, [each if type(each) is bytes else _compressed(each, size) for each in counts], origin)


def damage_error(sources: Sequence[Rles]) -> ValueError:
    """The error for the first damaged string."""
    rles, index = next(
        (rles, index) for rles in sources for index, string in enumerate(rles.strings) if _is_damaged(string, rles.size)
    )
    return ValueError(
        f"{rles.origin.where}[{index}] is no RLE of size {list(rles.size)}: its counts are damaged or do not add up "
        "to H x W. Encode the mask again with `pycocotools.mask.encode`."
    )


def _compressed(counts: Any, size: tuple[int, int]) -> bytes:
    """Counts as a compressed string; an empty one, which is damaged, where they are no RLE."""
    if isinstance(counts, str):
        return counts.encode(errors="replace")
    runs = counts.tolist() if hasattr(counts, "tolist") else counts
    are_runs = isinstance(runs, list | tuple) and all(is_integer(run) and run >= 0 for run in runs)
    # pycocotools writes past its buffer if all runs are huge, so the sum cannot wait for the decoder's check.
    if not are_runs or sum(map(int, runs)) != size[0] * size[1]:
        return b""
    return bytes(coco_mask.frPyObjects({"size": size, "counts": runs}, *size)["counts"])


def _is_damaged(string: bytes, size: tuple[int, int]) -> bool:
    try:
        decode([string], np.array([size[0] * size[1]]))
    except DamagedRle:
        return True
    return False
