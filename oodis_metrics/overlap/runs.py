"""Overlaps of dense regions, counted in integers on their own device.

Each row of a frame is cut into equal *runs*, and one read of the pixels gives the *pieces*: the runs
in which a region is present, with its number of pixels there. That settles most overlaps, since two
pieces share the smaller count where either fills the run. Only the others are read again.

Pixels stay on their device, in torch. The lists of pieces are short, and are handled in NumPy, whose
calls cost a fraction of a kernel launch.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.records import Floats, Ints, ranges, starts

_BEST_RUN = 1024
_BYTE_MAX = 255
_EVEN_BYTES = 0x00FF00FF00FF00FF
_PAIRS_AT_ONCE = 1 << 20


@lru_cache
def run_length(width: int) -> int:
    """The divisor of ``width`` nearest to the best length, with a preference for whole 8-byte words."""
    divisors = [width // parts for parts in range(1, max(2, width // 64)) if width % parts == 0]
    return min(
        divisors, key=lambda run: abs(math.log2(run / _BEST_RUN)) + (run % 8 > 0) + (run > _BEST_RUN) / 2
    )


def batches(count: int, item_bytes: int, device: torch.device) -> Iterator[slice]:
    """Slices that keep scratch in a CPU's cache, or give an accelerator few large kernels."""
    step = max(1, (1 << 22 if device.type == "cpu" else 1 << 25) // item_bytes)
    return (slice(first, first + step) for first in range(0, count, step))


def to_words(pixels: Tensor) -> Tensor:
    """``(n, length)`` pixels as int64 words whose bytes are 0 or 1, padded with zeros."""
    count, length = pixels.shape
    padding = -length % (8 if length <= 8 * _BYTE_MAX else 1024)
    if not padding:
        return pixels.bool().view(torch.int64)
    words = torch.empty(count, (length + padding) // 8, dtype=torch.int64, device=pixels.device)
    words[:, length // 8 :] = 0
    words.view(torch.bool)[:, :length] = pixels
    return words


def sum_words(words: Tensor) -> Tensor:
    """``(n, parts)`` sums of at most 255 words each, in which each of the eight bytes holds a count."""
    return words.view(len(words), -1, words.shape[1] if words.shape[1] <= _BYTE_MAX else 128).sum(2)


def add_bytes(sums: Ints) -> Ints:
    """The sum of the eight bytes of each word."""
    pairs = sums >> 8
    pairs &= _EVEN_BYTES
    pairs += sums & _EVEN_BYTES
    pairs *= 0x0001000100010001
    pairs >>= 48
    return pairs


def count_pixels(sums: list[Tensor]) -> Ints:
    """The pixel counts of results of :func:`sum_words`, in one transfer."""
    if not sums:
        return np.empty(0, np.int64)
    counts = add_bytes((sums[0] if len(sums) == 1 else torch.cat(sums)).cpu().numpy())
    return counts[:, 0] if counts.shape[1] == 1 else counts.sum(axis=1)


class Runs(ABC):
    """Regions of one frame, known by their pieces and able to fetch any piece's pixels.

    A piece's index is ``region * runs + run``, and the pieces are sorted by it.
    """

    disjoint = False

    def __init__(self, regions: int, source: Tensor) -> None:
        self.size = source.shape[-2], source.shape[-1]
        self.length = run_length(self.size[1])
        self.runs = self.size[0] * self.size[1] // self.length
        self.device = source.device
        self.run_bytes = self.length * source.element_size()
        self._regions = regions
        self.index, self.pixels = self._pieces()
        self.region = self.index // self.runs
        self.run = self.index - self.region * self.runs
        self._bounds = self.index.searchsorted(np.arange(regions + 1) * self.runs)
        running = np.concatenate(([0], self.pixels.cumsum()))[self._bounds]
        self.areas: Ints = running[1:] - running[:-1]

    def __len__(self) -> int:
        return self._regions

    @abstractmethod
    def _pieces(self) -> tuple[Ints, Ints]:
        """The index and the pixel count of each piece."""

    @abstractmethod
    def words(self, index: Tensor) -> Tensor:
        """A new tensor with the pixels of these pieces, as from :func:`to_words`."""

    @abstractmethod
    def plane(self, region: int) -> Tensor:
        """One region as a bool ``(H, W)``."""

    def to_device(self, values: Ints) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def shared_pixels(self, other: Runs) -> Ints:
        """``(len(self), len(other))``: the pixels that each two regions share."""
        shared = np.zeros(len(self) * len(other), np.int64)
        for ours, theirs in self._meetings(other):
            our_pixels, their_pixels = self.pixels[ours], other.pixels[theirs]
            counts = np.minimum(our_pixels, their_pixels)
            unsure = (np.maximum(our_pixels, their_pixels) < self.length).nonzero()[0]
            our_index, their_index = (
                self.to_device(self.index[ours[unsure]]),
                self.to_device(other.index[theirs[unsure]]),
            )
            counts[unsure] = count_pixels(
                [
                    sum_words(self.words(our_index[part]).bitwise_and_(other.words(their_index[part])))
                    for part in batches(len(unsure), max(self.run_bytes, other.run_bytes), self.device)
                ]
            )
            np.add.at(shared, self.region[ours] * len(other) + other.region[theirs], counts)
        return shared.reshape(len(self), len(other))

    def _meetings(self, other: Runs) -> Iterator[tuple[Ints, Ints]]:
        """The pairs of our pieces and theirs that lie in the same run, in bounded blocks."""
        by_run = self.run.argsort(kind="stable")
        crowding = np.bincount(self.run, minlength=self.runs)
        first, most = starts(crowding), crowding.max()
        candidates = (crowding > 0)[other.run].nonzero()[0]
        step = max(1, _PAIRS_AT_ONCE // max(1, most))
        for start in range(0, len(candidates), step):
            theirs = candidates[start : start + step]
            run = other.run[theirs]
            if most == 1:
                yield by_run[first[run]], theirs
            else:
                yield by_run[ranges(first[run], crowding[run])], theirs.repeat(crowding[run])

    def boxes(self) -> Floats:
        """``(n, 4)``: the tight box of each region as x, y, w, h; zeros for an empty one."""
        boxes = np.zeros((len(self), 4))
        present = self.areas.nonzero()[0]
        if not len(present):
            return boxes
        per_row = self.size[1] // self.length
        row, column = np.divmod(self.run, per_row)
        # Pieces above each other are added up, in bands too short for a byte to overflow.
        keys = (self.region * per_row + column) * self.size[0] + row // _BYTE_MAX
        bands, band = np.unique(keys, return_inverse=True)
        sums = to_words(torch.zeros(len(bands), self.length, dtype=torch.bool, device=self.device))
        index, slot = self.to_device(self.index), self.to_device(band)
        for part in batches(len(index), self.run_bytes, self.device):
            sums.index_add_(0, slot[part], self.words(index[part]))
        occupied = sums.view(torch.uint8).bool().cpu().numpy()

        band_region, band_column = np.divmod(bands // self.size[0], per_row)
        offset, firsts = band_column * self.length, band_region.searchsorted(present)
        left = np.minimum.reduceat(offset + occupied.argmax(axis=1), firsts)
        right = np.maximum.reduceat(offset + occupied.shape[1] - occupied[:, ::-1].argmax(axis=1), firsts)
        top, bottom = row[self._bounds[present]], row[self._bounds[present + 1] - 1] + 1
        boxes[present] = np.array([left, top, right - left, bottom - top]).T
        return boxes

    def signature(self) -> bytes:
        """Bytes that tell these regions from others of the same areas: where each one's first edge lies."""
        partial = self.index[self.pixels < self.length]
        firsts = partial.searchsorted(np.arange(len(self)) * self.runs)
        edges = self.words(self.to_device(partial[firsts[firsts < len(partial)]]))
        return self.index.tobytes() + edges.cpu().numpy().tobytes()
