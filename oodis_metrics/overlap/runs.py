"""Overlaps of dense regions, counted in integers on their own device.

Each row of a frame is cut into equal *runs*, and one read of the pixels gives the number that each
region has in each run. That settles most overlaps: where one side fills a run or is absent from it,
they share the smaller count. Only the runs that both fill in part are read again.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.records import Floats, Ints

_BEST_RUN = 512
_BYTE_MAX = 255
_EVEN_BYTES = 0x00FF00FF00FF00FF
_TABLE_CELLS_AT_ONCE = 1 << 22


@lru_cache
def run_length(width: int) -> int:
    """The divisor of ``width`` nearest to the best length, with a preference for whole 8-byte words."""
    divisors = [width // parts for parts in range(1, max(2, width // 64)) if width % parts == 0]
    return min(divisors, key=lambda run: abs(math.log2(run / _BEST_RUN)) + (run % 8 > 0))


def batches(count: int, item_bytes: int, device: torch.device) -> Iterator[slice]:
    """Slices that keep scratch in a CPU's cache, or give an accelerator few large kernels."""
    step = max(1, (1 << 20 if device.type == "cpu" else 1 << 25) // max(1, item_bytes))
    return (slice(first, first + step) for first in range(0, count, step))


def to_words(pixels: Tensor) -> Tensor:
    """Runs of pixels as int64 words whose bytes are 0 or 1, padded with zeros."""
    length = pixels.shape[-1]
    padding = -length % (8 if length <= 8 * _BYTE_MAX else 1024)
    if not padding:
        return pixels.bool().contiguous().view(torch.int64)
    padded = torch.empty(*pixels.shape[:-1], length + padding, dtype=torch.bool, device=pixels.device)
    padded[..., length:] = False
    padded[..., :length] = pixels
    return padded.view(torch.int64)


def count_pixels(words: Tensor) -> Tensor:
    """The set pixels of each run. In a sum of up to 255 words, each of the eight bytes holds a count."""
    if words.shape[-1] <= _BYTE_MAX:
        return add_bytes(words.sum(-1))
    return add_bytes(words.unflatten(-1, (-1, 128)).sum(-1)).sum(-1)


def add_bytes(words: Tensor) -> Tensor:
    """The sum of the eight bytes of each word. Overwrites ``words``."""
    odd = (words >> 8).bitwise_and_(_EVEN_BYTES)
    return words.bitwise_and_(_EVEN_BYTES).add_(odd).mul_(0x0001000100010001).bitwise_right_shift_(48)


class Runs(ABC):
    """Regions of one frame, known by their counts per run and able to fetch any run's pixels."""

    disjoint = False

    def __init__(self, size: tuple[int, int], counts: Tensor) -> None:
        self.size = size
        self.length = run_length(size[1])
        self.device = counts.device
        self.counts = counts
        """int32 ``(runs, regions)``."""

    def __len__(self) -> int:
        return self.counts.shape[1]

    @abstractmethod
    def words(self, region: Tensor, run: Tensor) -> Tensor:
        """A new tensor with the pixels of each ``region`` in its ``run``, as from :func:`to_words`."""

    @abstractmethod
    def plane(self, region: int) -> Tensor:
        """One region as a bool ``(H, W)``."""

    @property
    @abstractmethod
    def run_bytes(self) -> int:
        """What fetching one run costs in scratch memory."""

    @cached_property
    def areas(self) -> Ints:
        return self.counts.sum(0, dtype=torch.int32).cpu().numpy().astype(np.int64)

    def shared_pixels(self, other: Runs) -> Ints:
        """``(len(self), len(other))``: the pixels that each two regions share."""
        shared = torch.zeros(len(self), len(other), dtype=torch.int32, device=self.device)
        runs, regions = self.counts.nonzero().unbind(1)
        step = max(1, _TABLE_CELLS_AT_ONCE // max(1, len(other)))
        for run, region in zip(runs.split(step), regions.split(step), strict=True):
            ours = self.counts[run, region][:, None]
            theirs = other.counts.index_select(0, run)
            counts = torch.minimum(ours, theirs)
            unfilled = torch.maximum(ours, theirs).sub_(self.length).bool()
            row, column = unfilled.logical_and_(counts.bool()).nonzero().unbind(1)
            exact = self._read_again(region[row], other, column, run[row])
            counts[row, column] = exact
            shared.index_add_(0, region, counts)
        return shared.cpu().numpy()

    def _read_again(self, region: Tensor, other: Runs, other_region: Tensor, run: Tensor) -> Tensor:
        counts = torch.empty(len(run), dtype=torch.int32, device=self.device)
        for part in batches(len(run), max(self.run_bytes, other.run_bytes), self.device):
            words = self.words(region[part], run[part])
            counts[part] = count_pixels(words.bitwise_and_(other.words(other_region[part], run[part])))
        return counts

    def boxes(self) -> Floats:
        """``(n, 4)``: the tight box of each region as x, y, w, h; zeros for an empty one."""
        height, width = self.size
        per_row = width // self.length
        # Rows are added up in bands that are too short for a byte to overflow.
        bands = -(-height // _BYTE_MAX)
        sums = to_words(
            torch.zeros(len(self) * per_row * bands, self.length, dtype=torch.bool, device=self.device)
        )
        run, region = self.counts.nonzero().unbind(1)
        slot = (region * per_row + run % per_row) * bands + run // per_row // _BYTE_MAX
        for part in batches(len(run), self.run_bytes, self.device):
            sums.index_add_(0, slot[part], self.words(region[part], run[part]))
        columns = sums.view(torch.uint8)[:, : self.length].unflatten(0, (-1, bands)).amax(1)
        x, w = _extent(columns.reshape(len(self), width))
        y, h = _extent(self.counts.view(height, per_row, len(self)).amax(1).T)
        return torch.stack([x, y, w, h], dim=1).cpu().numpy().astype(np.float64)

    def signature(self) -> bytes:
        """Bytes that tell these regions from others of the same areas: one edge run of each, and its place."""
        run = (self.counts % self.length).argmax(0)
        words = self.words(torch.arange(len(self), device=self.device), run)
        return torch.cat([words, run[:, None]], dim=1).cpu().numpy().tobytes()


def _extent(occupied: Tensor) -> tuple[Tensor, Tensor]:
    """Start and length of the span of the non-zero entries in each row."""
    flags = occupied.bool().byte()
    start = flags.argmax(1)
    return start, (flags.shape[1] - flags.flip(1).argmax(1) - start) * flags.amax(1)
