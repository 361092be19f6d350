"""Masks in COCO's run-length encoding, overlapped without becoming pixels.

pycocotools encodes, decodes and merges. Its ``iou`` walks all of a void region once for each
prediction, so overlaps are instead read off each region's running count of set pixels.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from pycocotools import mask as coco_mask
from torch import Tensor

from oodis_metrics.arrays import Floats, Ints, blocks, ranges, starts
from oodis_metrics.overlap.rle_strings import decode
from oodis_metrics.overlap.tables import Origin, Size, Source, Table

_SPANS_AT_ONCE = 1 << 20
_WEIGHT_OF_A_DIGIT = 64


class Rles(Source):
    """Regions as compressed RLE strings of one size. pycocotools may see them only once they are in a table."""

    def __init__(self, size: Size, strings: list[bytes], origin: Origin) -> None:
        self.size, self.strings, self.origin = size, strings, origin
        self.kind = Rles
        self.weight = _WEIGHT_OF_A_DIGIT * sum(map(len, strings))

    @classmethod
    def encode(cls, size: Size, planes: Iterable[Tensor], origin: Origin) -> Rles:
        # pycocotools wants columns contiguous.
        columns = (plane.T.contiguous().view(torch.uint8).cpu().numpy().T for plane in planes)
        return cls(size, [coco_mask.encode(plane)["counts"] for plane in columns], origin)

    @classmethod
    def union(cls, members: Sequence[tuple[Rles, int]]) -> Rles:
        """Of regions given by their source and their number there."""
        first, rles = members[0][0], [source.as_dict(number) for source, number in members]
        return cls(first.size, [coco_mask.merge(rles)["counts"]], first.origin)

    def __len__(self) -> int:
        return len(self.strings)

    def as_dict(self, region: int) -> Any:
        return {"size": self.size, "counts": self.strings[region]}

    def plane(self, region: int) -> Tensor:
        return torch.from_numpy(coco_mask.decode(self.as_dict(region))).view(torch.bool)

    def tidy(self, region: int) -> None:
        """Encode a region again, without the empty runs on which a merge in pycocotools may hang."""
        (self.strings[region],) = self.encode(self.size, [self.plane(region)], self.origin).strings

    @classmethod
    def table(cls, sources: Sequence[Rles]) -> Spans:
        return Spans(sources)


class Spans(Table[Rles]):
    """The frames of all regions lie end to end on one line of pixels, on which a *span* is a run of set ones."""

    def __init__(self, sources: Sequence[Rles]) -> None:
        super().__init__(sources)
        strings = list(chain.from_iterable(source.strings for source in sources))
        pixels = np.array([math.prod(source.size) for source in sources]).take(self.source)
        self._origins = starts(pixels)
        self._spans, self._counts, untidy = decode(strings, pixels)
        for source, number in map(self.locate, untidy):
            source.tidy(number)
        self._firsts = starts(self._counts)
        self._lengths = self._spans[:, 1] - self._spans[:, 0]
        self.areas = np.add.reduceat(self._lengths, self._firsts)

    def signatures(self, regions: Ints) -> Ints:
        return np.array([[zlib.crc32(rles.strings[number])] for rles, number in map(self.locate, regions.tolist())])

    @cached_property
    def _extents(self) -> Ints:
        """Where in its frame each region begins, and where it ends."""
        last = self._firsts + self._counts - 1
        last -= (self._lengths[last] == 0) & (self._counts > 1)
        extents: Ints = np.array([self._spans[self._firsts, 0], self._spans[last, 1]]) - self._origins
        return extents

    def boxes(self, regions: Ints) -> Floats:
        rles = [source.as_dict(number) for source, number in map(self.locate, regions.tolist())]
        return np.asarray(coco_mask.toBbox(rles), np.float64)

    def add_shared(self, other: Spans, rows: Ints, shared: Ints) -> None:
        regions = (rows >= 0).nonzero()[0]
        first_mask, end_mask = (other.frame.searchsorted(self.frame[regions] + step) for step in (0, 1))
        regions, masks = regions.repeat(end_mask - first_mask), ranges(first_mask, end_mask - first_mask)
        (our_start, our_end), (their_start, their_end) = self._extents, other._extents
        near = ((our_start[regions] < their_end[masks]) & (their_start[masks] < our_end[regions])).nonzero()[0]
        step = max(1, _SPANS_AT_ONCE // other._counts.max())
        for block in blocks(0, len(near), step):
            region, mask = regions[near[block]], masks[near[block]]
            counts = other._counts[mask]
            edges = other._spans.take(ranges(other._firsts[mask], counts), axis=0).ravel()
            edges += (self._origins[region] - other._origins[mask]).repeat(2 * counts)
            before = np.interp(edges, *self._running)
            inside = np.add.reduceat(before[1::2] - before[::2], starts(counts))
            np.add.at(shared, (rows[region], mask), inside.astype(np.int64))

    @cached_property
    def _running(self) -> tuple[Floats, Floats]:
        """The edges of all spans, and the set pixels before each. In between the count is linear, and exact."""
        running = np.zeros(self._spans.size)
        running[1::2] = self._lengths.cumsum()
        running[2::2] = running[1:-1:2]
        return self._spans.ravel().astype(np.float64), running
