"""A stack of dense masks of any dtype and stride, read once and never copied."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.overlap.runs import Runs, add_bytes, batches, count_pixels, sum_words, to_words
from oodis_metrics.records import Ints

_BLOCK_BYTES = 1024
_HIGH_BITS = np.uint64(0x8080808080808080).astype(np.int64)
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def signed(values: Tensor) -> Tensor:
    """The same bits in a dtype that all kernels support."""
    return values.view(_SIGNED[values.dtype]) if values.dtype in _SIGNED else values


class MaskStack(Runs):
    """``(N, H, W)`` masks in which any non-zero pixel is set."""

    def __init__(self, masks: Tensor) -> None:
        self.is_binary = True
        """False for floats other than 0 and 1."""
        self._is_words = masks.dtype == torch.bool
        self._masks = masks.view(torch.uint8) if self._is_words else signed(masks)
        super().__init__(len(masks), masks)

    def words(self, index: Tensor) -> Tensor:
        pixels = self._fetch(index)
        return pixels.view(torch.int64) if self._is_words else to_words(pixels)

    def plane(self, region: int) -> Tensor:
        return self._masks[region].bool()

    def _pieces(self) -> tuple[Ints, Ints]:
        pieces = self._count_in_place() if self._is_words else None
        self._is_words = pieces is not None
        return pieces or self._count_occupied()

    def _count_in_place(self) -> tuple[Ints, Ints] | None:
        """Count bools by summing the stack as words, where its layout and its bytes allow that."""
        masks, words = self._masks, self.length // 8
        alignment = math.gcd(masks.data_ptr(), masks.storage_offset(), *masks.stride()[:2], self.length)
        if masks.stride(2) != 1 or words > 128 or alignment % 8:
            return None
        all_sums = masks.view(torch.int64).view(len(masks), self.size[0], -1, words).sum(3).reshape(-1)
        occupied = all_sums.nonzero().view(-1)
        index, sums = occupied.cpu().numpy(), all_sums.index_select(0, occupied).cpu().numpy()
        # Some bools, such as Pillow's, are bytes of 255. Those set a high bit in the sum of their run,
        # which bytes of 1 do only in a run that is all but full.
        suspects = index[(sums & _HIGH_BITS != 0) & (sums != _HIGH_BITS)]
        for part in batches(len(suspects), self.run_bytes, self.device):
            if self._fetch(self.to_device(suspects[part])).max() > 1:
                return None
        return index, add_bytes(sums)

    def _count_occupied(self) -> tuple[Ints, Ints]:
        """Find the runs that may hold anything, and convert only those."""
        index = self._occupied_in_blocks() if self._masks.is_contiguous() else self._occupied_by_run()
        on_device, sums, strays = self.to_device(index), [], []
        for part in batches(len(index), self.run_bytes, self.device):
            pixels = self._fetch(on_device[part])
            sums.append(sum_words(to_words(pixels)))
            if pixels.is_floating_point():
                strays.extend(pixels.addcmul_(pixels, pixels, value=-1).aminmax())
        self.is_binary = not (strays and torch.stack(strays).any())
        counts = count_pixels(sums)
        return index[counts > 0], counts[counts > 0]

    def _occupied_in_blocks(self) -> Ints:
        """Scan in blocks that suit a CPU's vectors, whatever the width. The bytes left over count as occupied."""
        data = self._masks.view(-1).view(torch.uint8)
        whole, runs = len(data) // _BLOCK_BYTES, len(self) * self.runs
        occupied = (
            data[: whole * _BLOCK_BYTES].view(whole, _BLOCK_BYTES).amax(1).nonzero().view(-1).cpu().numpy()
        )
        start = np.append(occupied, whole) * _BLOCK_BYTES
        first, last = start // self.run_bytes, (start + _BLOCK_BYTES - 1) // self.run_bytes
        touched = np.zeros(runs + _BLOCK_BYTES + 1, bool)
        for step in range(int((last - first).max()) + 1):
            touched[np.minimum(first + step, last)] = True
        return touched[:runs].nonzero()[0]

    def _occupied_by_run(self) -> Ints:
        masks = self._masks
        as_bytes = masks.unflatten(2, (-1, self.length)).unsqueeze(4).view(torch.uint8)
        # Reduce in the order of memory.
        highest = as_bytes.amax(3).amax(3) if masks.stride(1) == 1 else as_bytes.amax((3, 4))
        return highest.reshape(-1).nonzero().view(-1).cpu().numpy()

    def _fetch(self, index: Tensor) -> Tensor:
        """A copy of the pixels of these pieces."""
        masks, per_row = self._masks, self.size[1] // self.length
        if masks.is_contiguous():
            return masks.view(-1, self.length).index_select(0, index)
        # Every run starts at a multiple of `unit`, so one view with a window at each multiple reaches all.
        strides = masks.stride(0), masks.stride(1), masks.stride(2) * self.length
        unit = math.gcd(*strides) or 1
        mask_step, row_step, run_step = (stride // unit for stride in strides)
        last = (len(self) - 1) * mask_step + (self.size[0] - 1) * row_step + (per_row - 1) * run_step
        windows = masks.as_strided((last + 1, self.length), (unit, masks.stride(2)))
        mask, run = index // self.runs, index % self.runs
        return windows.index_select(
            0, mask * mask_step + run // per_row * row_step + run % per_row * run_step
        )
