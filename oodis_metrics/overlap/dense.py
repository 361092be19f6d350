"""Regions given pixel by pixel, and how the pixels of chosen runs are fetched on their device."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor

from oodis_metrics.overlap.grid import add_bytes, grid_of
from oodis_metrics.overlap.tables import Origin, Source
from oodis_metrics.records import Ints

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class Dense(Source):
    """A *piece* is a run in which a region is present. Its index is ``region * grid.runs + run``."""

    def __init__(self, values: Tensor, origin: Origin, copied: int) -> None:
        """``values`` is ``(regions, H, W)``, with any strides. ``copied`` is the bytes that are not the user's."""
        self.values, self.origin, self.device = values, origin, values.device
        self._regions, height, width = values.shape
        self.size, self.grid = (height, width), grid_of(height, width)
        self.kind = type(self), self.device, self.size
        # Not by the number of masks, or that would decide how often a device is waited for.
        self.weight = height * width + copied
        self._runs = values.view(-1, self.grid.length) if values.is_contiguous() and not self.grid.excess else None

    def __len__(self) -> int:
        return self._regions

    @abstractmethod
    def _flag(self, values: Tensor, index: Ints) -> Tensor:
        """The runs of these pieces as bytes of 0 and 1 that flag their regions' pixels. May overwrite ``values``."""

    def batches(self, first: int, end: int, *others: Dense) -> list[slice]:
        """Slices of a range of pieces, whose pixels stay in a CPU's cache or keep an accelerator busy."""
        run_bytes = max(source.values.element_size() for source in (self, *others)) * self.grid.length
        step = (1 << 21 if self.device.type == "cpu" else 1 << 25) // run_bytes
        return [slice(start, min(start + step, end)) for start in range(first, end, step)]

    def fetch(self, index: Ints) -> Tensor:
        """A copy of the values in the runs of these pieces."""
        grid = self.grid
        if self._runs is not None:
            return self._runs.index_select(0, upload(index, self.device))
        region_stride, row_stride, pixel_stride = self.values.stride()
        row = index // grid.per_row
        start = grid.left.take(index - row * grid.per_row) * pixel_stride + row * row_stride
        if gap := region_stride - grid.height * row_stride:
            start += row // grid.height * gap
        last = (len(self) - 1) * region_stride + (grid.height - 1) * row_stride + int(grid.left[-1]) * pixel_stride
        windows = self.values.as_strided((last + 1, grid.length), (1, pixel_stride))
        return windows.index_select(0, upload(start, self.device))

    def words(self, index: Ints, values: Tensor | None = None, trim: bool = True) -> Tensor:
        """These pieces as new int64 words whose bytes are 0 or 1, from their ``values`` if already fetched.

        Without ``trim``, a row's last run keeps the pixels that belong to the run before it.
        """
        grid = self.grid
        flags = self._flag(self.fetch(index) if values is None else values, index)
        if trim and grid.excess and len(last := grid.is_last(index).nonzero()[0]):
            flags[:, : grid.excess].index_fill_(0, upload(last, self.device), False)
        if grid.length < 8:
            flags = torch.nn.functional.pad(flags, (0, 8 - grid.length))
        return flags.view(torch.int64)


def count_pixels(batches: Iterable[Tensor], pieces: int, device: torch.device) -> Ints:
    """The set pixels of so many pieces, whose words come batch by batch, with one transfer in all."""
    sums, end = torch.empty(pieces, dtype=torch.int64, device=device), 0
    for words in batches:
        torch.sum(words, 1, out=sums[end : (end := end + words.shape[0])])
    return add_bytes(sums.cpu().numpy())


def signed(values: Tensor) -> Tensor:
    """The same bits in a dtype that all kernels support."""
    return values.view(_SIGNED[values.dtype]) if values.dtype in _SIGNED else values


def upload(indices: Ints, device: torch.device) -> Tensor:
    # CUDA has staged pageable memory by the time the call returns, so there is nothing to wait for.
    return torch.from_numpy(indices).to(device, non_blocking=device.type == "cuda")
