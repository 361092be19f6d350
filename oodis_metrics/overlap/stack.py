"""A stack of dense masks of any dtype and stride, read once and never copied."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.overlap.grid import add_bytes
from oodis_metrics.overlap.runs import Runs
from oodis_metrics.records import Ints

_BLOCK = 512
_HIGH_BITS = 0x8080808080808080
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def signed(values: Tensor) -> Tensor:
    """The same bits in a dtype that all kernels support."""
    return values.view(_SIGNED[values.dtype]) if values.dtype in _SIGNED else values


class MaskStack(Runs):
    """``(N, H, W)`` masks in which any non-zero pixel is set."""

    def __init__(self, masks: Tensor) -> None:
        self.is_binary = True
        """False for floats other than 0 and 1."""
        self._is_bool = masks.dtype == torch.bool
        self._has_unit_bytes = False
        super().__init__(masks.view(torch.uint8) if self._is_bool else signed(masks))

    def plane(self, region: int) -> Tensor:
        return self.source[region].bool()

    def _flag(self, values: Tensor, index: Ints) -> Tensor:
        return values.view(torch.bool) if self._has_unit_bytes else values.bool()

    def _pieces(self) -> tuple[Ints, Ints]:
        masks, grid = self.source, self.grid
        is_words = self._is_bool and math.gcd(masks.data_ptr(), masks.storage_offset()) % 8 == 0
        alignment = math.gcd(*masks.stride()[:2], grid.length)
        if is_words and masks.stride(2) == 1 and not grid.excess and alignment % 8 == 0:
            index, sums = self._word_sums(masks.view(torch.int64).view(len(self), grid.height, grid.per_row, -1))
            return (index, add_bytes(sums)) if self._has_unit_bytes else self._count(index)
        return self._count(self._occupied_blocks(is_words) if masks.is_contiguous() else self._occupied_runs())

    def _word_sums(self, words: Tensor) -> tuple[Ints, Ints]:
        """Where the sums along the last axis are not zero, and those sums."""
        all_sums = words.sum(-1).reshape(-1)
        occupied = all_sums.nonzero().view(-1)
        sums = all_sums.index_select(0, occupied).cpu().numpy()
        # Some bools, such as Pillow's, are bytes of 255, which always set a high bit in their sum.
        self._has_unit_bytes = not int(np.bitwise_or.reduce(sums)) & _HIGH_BITS
        return occupied.cpu().numpy(), sums

    def _count(self, index: Ints) -> tuple[Ints, Ints]:
        """The pieces among the runs that may hold anything. Only those runs are converted."""
        stray = self.source.new_zeros(()) if self.source.is_floating_point() else None

        def words_of(part: slice) -> Tensor:
            values = self.fetch(index[part])
            words = self.words(index[part], values)
            if stray is not None:
                # x - x * x is zero only for 0 and 1.
                stray.add_(values.addcmul_(values, values, value=-1).abs_().max())
            return words

        counts = self.count(len(index), words_of)
        self.is_binary = stray is None or not stray.item()
        return index[counts > 0], counts[counts > 0]

    def _occupied_blocks(self, is_words: bool) -> Ints:
        """Scan in blocks that suit a CPU's vectors, whatever the width. The rest counts as occupied."""
        values = self.source.view(-1)
        blocks = values[: (len(values) - 1) // _BLOCK * _BLOCK].view(-1, _BLOCK)
        if is_words:
            occupied, _ = self._word_sums(blocks.view(torch.int64))
            self._has_unit_bytes &= int(values[blocks.numel() :].max()) <= 1
        else:
            occupied = blocks.view(torch.uint8).amax(1).nonzero().view(-1).cpu().numpy()
        start = np.concatenate((occupied, [len(blocks)])) * _BLOCK
        first, last = self.grid.run_at(start), self.grid.run_at(np.minimum(start + _BLOCK, len(values)) - 1)
        touched = np.zeros(len(self) * self.grid.runs, bool)
        for step in range(int((last - first).max()) + 1):
            touched[np.minimum(first + step, last)] = True
        return touched.nonzero()[0]

    def _occupied_runs(self) -> Ints:
        masks, grid = self.source, self.grid
        highest = [_highest_byte(masks.unfold(2, grid.length, grid.length))]
        if grid.excess:
            highest.append(_highest_byte(masks[:, :, None, -grid.length :]))
        return torch.cat(highest, dim=2).view(-1).nonzero().view(-1).cpu().numpy()


def _highest_byte(runs: Tensor) -> Tensor:
    """``(N, H, runs)`` from ``(N, H, runs, length)``, reduced along the memory."""
    if runs.stride(1) == 1 and runs.stride(3) != 1:
        by_byte = runs.permute(0, 2, 3, 1).view(torch.uint8).amax(2)
        return torch.unflatten(by_byte, 2, (runs.shape[1], -1)).amax(3).mT.contiguous()
    return runs.unsqueeze(4).view(torch.uint8).amax((3, 4)).contiguous()
