"""Masks in COCO's run-length encoding, overlapped without becoming pixels.

pycocotools encodes, decodes and merges. Its ``iou`` walks all of a void region once for each
prediction, so overlaps are instead read off each region's running count of set pixels.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from pycocotools import mask as coco_mask
from torch import Tensor

from oodis_metrics.records import Floats, Ints, ranges, starts

# pycocotools decodes six 5-bit digits safely, one bit of them the sign.
_MAX_DIGITS = 6
MAX_PIXELS = 1 << (5 * _MAX_DIGITS - 1)
_SPANS_AT_ONCE = 1 << 20


class DamagedRle(ValueError):
    """pycocotools trusts its input, and loops for ever on runs that do not fill the frame."""


class Rles:
    """Regions as compressed RLE strings of one size.

    The frames of all regions lie end to end on one line of pixels, on which a *span* is a run of set ones.
    """

    disjoint = False

    def __init__(self, size: tuple[int, int], strings: list[bytes]) -> None:
        self.size = size
        self.strings = strings
        self._pixels = size[0] * size[1]
        runs, lengths = _decode(strings)
        edges, ends = runs.cumsum(), lengths.cumsum()
        if runs.min() < 0 or (edges[ends - 1] != self._pixels * np.arange(1, len(strings) + 1)).any():
            raise DamagedRle
        # Runs alternate, from an unset one. Without each mask's unset tail, the edges pair up as spans.
        is_paired = np.ones(len(edges), bool)
        is_paired[ends[lengths % 2 == 1] - 1] = False
        self._spans = edges[is_paired].reshape(-1, 2)
        self._counts = lengths // 2
        self._firsts = starts(self._counts)
        self._running = np.concatenate(([0], (self._spans[:, 1] - self._spans[:, 0]).cumsum()))
        self.areas: Ints = self._running[self._firsts + self._counts] - self._running[self._firsts]

    @classmethod
    def encode(cls, size: tuple[int, int], planes: Iterable[Tensor]) -> Rles:
        # pycocotools wants columns contiguous.
        columns = (plane.T.contiguous().view(torch.uint8).cpu().numpy().T for plane in planes)
        return cls(size, [coco_mask.encode(plane)["counts"] for plane in columns])

    @classmethod
    def union(cls, size: tuple[int, int], strings: list[bytes]) -> Rles:
        return cls(size, [coco_mask.merge(_dicts(size, strings))["counts"]])

    def __len__(self) -> int:
        return len(self.strings)

    def plane(self, region: int) -> Tensor:
        return torch.from_numpy(coco_mask.decode(_dicts(self.size, [self.strings[region]])[0])).view(torch.bool)

    def boxes(self) -> Floats:
        return np.asarray(coco_mask.toBbox(_dicts(self.size, self.strings)), np.float64)

    def signature(self) -> bytes:
        return b" ".join(self.strings)

    def shared_pixels(self, other: Rles) -> Ints:
        """``(len(self), len(other))``: the pixels that each two regions share."""
        shared = np.zeros((len(self), len(other)), np.int64)
        (ours, our_start, our_end), (theirs, their_start, their_end) = self._extents(), other._extents()
        row, column = ((our_start[:, None] < their_end) & (their_start < our_end[:, None])).nonzero()
        if not len(row):
            return shared
        # Between these points the count of our set pixels is linear, and exact in float64.
        edges, running = (
            self._spans.ravel().astype(np.float64),
            self._running.repeat(2)[1:-1].astype(np.float64),
        )
        step = max(1, _SPANS_AT_ONCE // other._counts.max())
        for first in range(0, len(row), step):
            region, mask = ours[row[first : first + step]], theirs[column[first : first + step]]
            counts = other._counts[mask]
            spans = other._spans.take(ranges(other._firsts[mask], counts), axis=0).ravel()
            spans += ((region - mask) * self._pixels).repeat(2 * counts)
            before = np.interp(spans, edges, running)
            shared[region, mask] = np.add.reduceat(before[1::2] - before[::2], starts(counts))
        return shared

    def _extents(self) -> tuple[Ints, Ints, Ints]:
        """The regions with any span, and where in its frame each begins and ends."""
        present = self._counts.nonzero()[0]
        first, origin = self._firsts[present], present * self._pixels
        return (
            present,
            self._spans[first, 0] - origin,
            self._spans[first + self._counts[present] - 1, 1] - origin,
        )


def _dicts(size: tuple[int, int], strings: list[bytes]) -> list[Any]:
    return [{"size": size, "counts": string} for string in strings]


def _decode(strings: list[bytes]) -> tuple[Ints, Ints]:
    """The run lengths of all strings, end to end, and how many each has.

    A number is signed base-32 digits, least significant first, as characters from "0", with 32 added to
    all but the last. From a string's fourth number on, each is the difference to the run two before.
    """
    digits = np.frombuffer(b"".join(strings), np.uint8) - np.uint8(48)
    string_ends = np.array(list(map(len, strings))).cumsum()
    if not all(strings) or digits.max() > 63 or digits[string_ends - 1].max() > 31:
        raise DamagedRle
    is_last = digits < 32
    numbers = ((digits[is_last].view(np.int8) ^ 16) - 16).astype(np.int64)
    lower = (~is_last).nonzero()[0]
    counted = np.arange(len(lower))
    owner = lower - counted
    first_lower, end_lower = owner.searchsorted(owner), owner.searchsorted(owner, "right")
    if (end_lower - first_lower).max(initial=0) >= _MAX_DIGITS:
        raise DamagedRle
    numbers[owner] <<= 5 * (end_lower - first_lower)
    np.add.at(numbers, owner, (digits[lower] & 31).astype(np.int64) << 5 * (counted - first_lower))

    ends = string_ends - lower.searchsorted(string_ends)
    firsts = np.concatenate(([0], ends[:-1]))
    heads = firsts[:, None] + np.arange(3)
    absolute = heads[heads < ends[:, None]]
    for parity in range(min(2, len(numbers))):
        # Runs two apart form a chain, whose running sum starts again at each absolute number.
        chain, restarts = numbers[parity::2], absolute[absolute % 2 == parity] // 2
        chain[restarts[1:]] -= np.add.reduceat(chain, restarts)[:-1]
        chain.cumsum(out=chain)
    return numbers, ends - firsts
