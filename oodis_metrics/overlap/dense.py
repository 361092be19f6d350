"""Regions given pixel by pixel, and how the pixels of chosen runs are fetched on their device."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property

import torch
from torch import Tensor

from oodis_metrics.arrays import Ints
from oodis_metrics.overlap.grid import Grid, add_bytes
from oodis_metrics.overlap.tables import Origin, Size, Source

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class Dense(Source):
    """A *piece* is a run in which a region is present. Its index is ``region * grid.runs + run``."""

    def __init__(self, values: Tensor, size: Size, grid: Grid, origin: Origin, copied: int) -> None:
        """``values`` is ``(regions, H, W)``, with any strides. ``copied`` is the bytes that are not the user's."""
        self.size, self.grid, self.origin, self.device = size, grid, origin, values.device
        self._regions = values.shape[0]
        self.values = values
        """In the shape of the grid."""
        if grid.height == 1:
            # The stride of an axis of length 1 is set to 0, so that it does not stand in the way of a view as words.
            strides = values.stride(0) * (self._regions > 1), 0, values.stride(2) if size[0] == 1 else 1
            self.values = values.as_strided((self._regions, 1, grid.width), strides)
        self._is_contiguous = values.is_contiguous()
        self.batch = (1 << 21 if self.device.type == "cpu" else 1 << 25) // (values.element_size() * grid.length)
        """So many pieces stay in a CPU's cache, or keep an accelerator busy."""
        self.kind = type(self), self.device, size, grid.height
        # Not by the number of masks, or that would decide how often a device is waited for.
        self.weight = size[0] * size[1] + copied

    def __len__(self) -> int:
        return self._regions

    @abstractmethod
    def _flag(self, values: Tensor, index: Ints) -> Tensor:
        """The runs of these pieces as bytes of 0 and 1 that flag their regions' pixels. May overwrite ``values``."""

    @cached_property
    def _windows(self) -> Tensor:
        """A run's length of values from each place in memory."""
        region_stride, row_stride, pixel_stride = self.values.stride()
        height, width, length = self.grid.height, self.grid.width, self.grid.length
        last = (self._regions - 1) * region_stride + (height - 1) * row_stride + (width - length) * pixel_stride
        return self.values.as_strided((last + 1, length), (1, pixel_stride))

    def fetch(self, index: Ints) -> Tensor:
        """A copy of the values in the runs of these pieces."""
        grid = self.grid
        if self._is_contiguous and not grid.excess:
            return self.values.view(-1, grid.length).index_select(0, upload(index, self.device))
        start = grid.start(index)
        if not self._is_contiguous:
            region_stride, row_stride, pixel_stride = self.values.stride()
            row_gap, region_gap = row_stride - grid.width * pixel_stride, region_stride - grid.height * row_stride
            start = start * pixel_stride + index // grid.per_row * row_gap + index // grid.runs * region_gap
        return self._windows.index_select(0, upload(start, self.device))

    def words(self, index: Ints, values: Tensor | None = None, trim: bool = True) -> Tensor:
        """These pieces as new int64 words whose bytes are 0 or 1, from their ``values`` if already fetched.

        Without ``trim``, a row's last run keeps the pixels that belong to the run before it.
        """
        grid = self.grid
        flags = self._flag(self.fetch(index) if values is None else values, index)
        if trim and grid.excess and len(last := grid.is_last(index).nonzero()[0]):
            flags[:, : grid.excess].index_fill_(0, upload(last, self.device), False)
        return as_words(flags)


def as_words(flags: Tensor) -> Tensor:
    """Bytes as int64 words along the last axis: a view, or a padded copy where they do not fill the last word."""
    missing = -flags.shape[-1] % 8
    return (torch.nn.functional.pad(flags, (0, missing)) if missing else flags).view(torch.int64)


def count_pixels(all_words: Iterable[Tensor], pieces: int, device: torch.device) -> Ints:
    """The set pixels of so many pieces, whose words come batch by batch, with one transfer in all."""
    sums, end = torch.empty(pieces, dtype=torch.int64, device=device), 0
    for words in all_words:
        first, end = end, end + words.shape[0]
        torch.sum(words, 1, out=sums[first:end])
    return add_bytes(sums.cpu().numpy())


def signed(values: Tensor) -> Tensor:
    """The same bits in a dtype that all kernels support."""
    return values.view(_SIGNED[values.dtype]) if values.dtype in _SIGNED else values


def upload(indices: Ints, device: torch.device) -> Tensor:
    # CUDA has staged pageable memory by the time the call returns, so there is nothing to wait for.
    return torch.from_numpy(indices).to(device, non_blocking=device.type == "cuda")
