"""Checks of COCO RLE masks. pycocotools trusts its input, and loops for ever on runs that do not fill the frame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from oodis_metrics.options import is_integer
from oodis_metrics.overlap.rle import Rles
from oodis_metrics.records import Ints

# pycocotools decodes six 5-bit digits safely, one bit of them the sign.
_MAX_DIGITS = 6
_MAX_PIXELS = 1 << 29


def read_rles(masks: Sequence[Any], where: str) -> Rles:
    rles = [_compressed(mask, where, index) for index, mask in enumerate(masks)]
    height, width = size = rles[0]["size"]
    for index, rle in enumerate(rles):
        if rle["size"] != size:
            raise ValueError(
                f"{where}[{index}] has size {rle['size']}, but {where}[0] has {size}. Encode all at the frame's size."
            )
    strings = [rle["counts"] for rle in rles]
    areas = _areas(strings, height * width)
    if areas is None:
        index = next(
            index for index, string in enumerate(strings) if _areas([string], height * width) is None
        )
        raise _damaged(where, index, size)
    return Rles((height, width), rles, areas)


def _compressed(mask: Any, where: str, index: int) -> dict[str, Any]:
    try:
        (height, width), counts = map(int, mask["size"]), mask["counts"]
    except (LookupError, TypeError, ValueError, OverflowError):
        found = f"has the keys {list(mask)}" if isinstance(mask, Mapping) else f"is a {type(mask).__name__}"
        raise TypeError(
            f'{where}[{index}] {found}. A COCO RLE is a dict with "size" as [H, W] and "counts".'
        ) from None
    size = [height, width]
    if not (height > 0 and 0 < height * width < _MAX_PIXELS):
        raise ValueError(
            f"{where}[{index}] has size {size}. Give the frame's [H, W], under {_MAX_PIXELS} pixels."
        )
    if isinstance(counts, bytes):
        return {"size": size, "counts": counts}
    if isinstance(counts, str):
        return {"size": size, "counts": counts.encode(errors="replace")}
    runs = counts.tolist() if hasattr(counts, "tolist") else counts
    is_list = isinstance(runs, list | tuple) and all(is_integer(run) and run >= 0 for run in runs)
    if not is_list or sum(map(int, runs)) != height * width:
        raise _damaged(where, index, size)
    compressed: dict[str, Any] = coco_mask.frPyObjects({"size": size, "counts": runs}, height, width)
    return compressed


def _damaged(where: str, index: int, size: list[int]) -> ValueError:
    return ValueError(
        f"{where}[{index}] is no RLE of size {size}: its counts are damaged or do not add up to H x W. "
        "Encode the mask again with `pycocotools.mask.encode`."
    )


def _areas(strings: list[bytes], pixels: int) -> Ints | None:
    """The area of each compressed RLE, or None unless all are well formed and fill the frame.

    A number is base-32 digits, least significant first, as characters from "0", with 32 added to all
    but the last. From the fourth number on, each is the difference to the run two before.
    """
    digits = np.frombuffer(b"".join(strings), np.uint8) - np.uint8(48)
    string_ends = np.cumsum([len(string) for string in strings]) - 1
    if not all(strings) or digits.max() > 63 or digits[string_ends].max() > 31:
        return None
    last = (digits < 32).nonzero()[0]
    numbers = (digits.take(last) ^ 16).astype(np.int64) - 16
    longer = np.arange(len(last))
    for place in range(1, _MAX_DIGITS + 1):
        digit = digits.take(last[longer] - place, mode="wrap")
        longer, digit = longer[digit > 31], digit[digit > 31]
        numbers[longer] = numbers[longer] * 32 + (digit & 31)
    if len(longer):
        return None

    ends = last.searchsorted(string_ends) + 1
    firsts = np.append(0, ends[:-1])
    heads = numbers[firsts]
    numbers[firsts] = 0
    totals = []
    for parity in (0, 1):
        # Runs two apart form a chain. Its running sum starts again with each string.
        chain = numbers[parity::2]
        first = (firsts + 1 - parity) // 2
        lengths = np.diff(first, append=len(chain))
        runs = np.append(0, chain.cumsum())
        runs = runs[1:] - runs[first].repeat(lengths)
        if runs.min(initial=0) < 0:
            return None
        totals.append(np.diff(np.append(0, runs.cumsum())[np.append(first, len(chain))]))
    if heads.min() < 0 or (heads + totals[0] + totals[1] != pixels).any():
        return None
    return np.where(firsts % 2, totals[0], totals[1])
