"""A stack of dense masks of any dtype and stride, read once and never copied."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from oodis_metrics.overlap.runs import Runs, add_bytes, batches, count_pixels, run_length, to_words

_VECTOR_BYTES = 128
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def signed(values: Tensor) -> Tensor:
    """The same bits in a dtype that all kernels support."""
    return values.view(_SIGNED.get(values.dtype, values.dtype))


class MaskStack(Runs):
    """``(N, H, W)`` masks in which any non-zero pixel is set."""

    def __init__(self, masks: Tensor) -> None:
        count, height, width = masks.shape
        self.length = run_length(width)
        self.is_binary = True
        """False for floats other than 0 and 1."""
        # Bools are read as bytes, since Pillow's, for one, hold 255.
        self._masks = masks.view(torch.uint8) if masks.dtype == torch.bool else signed(masks)
        counts = self._count_in_place() if masks.dtype == torch.bool else None
        self._is_words = counts is not None
        if counts is None:
            counts = self._count_occupied_rows()
        table = torch.empty(height * width // self.length, count, dtype=torch.int32, device=masks.device)
        super().__init__((height, width), table.copy_(counts.view(count, len(table)).T))

    @property
    def run_bytes(self) -> int:
        return self.length * self._masks.element_size()

    def words(self, region: Tensor, run: Tensor) -> Tensor:
        pixels = _fetch(self._masks, self.length, region, run)
        return pixels.view(torch.int64) if self._is_words else to_words(pixels)

    def plane(self, region: int) -> Tensor:
        return self._masks[region].bool()

    def _count_in_place(self) -> Tensor | None:
        """Count by summing the stack as words, where its layout and its bytes allow that."""
        masks, words = self._masks, self.length // 8
        offsets = (masks.data_ptr(), masks.storage_offset(), *masks.stride()[:2], self.length)
        if not len(masks) or masks.stride(2) != 1 or words > 127 or any(offset % 8 for offset in offsets):
            return None
        sums = masks.view(torch.int64).unflatten(2, (-1, words)).sum(3).contiguous()
        # Bytes of 255 leave a byte of 256 - n in the sum, which no count of 127 words reaches.
        return add_bytes(sums) if sums.view(torch.uint8).max() <= words else None

    def _count_occupied_rows(self) -> Tensor:
        """Find the rows that hold anything, and convert only those."""
        masks = self._masks
        count, height, width = masks.shape
        mask, row = _occupied_rows(masks).nonzero().unbind(1)
        found = torch.empty(len(row), width // self.length, dtype=torch.int32, device=masks.device)
        strays = []
        for part in batches(len(row), width * masks.element_size(), masks.device):
            pixels = _fetch(masks, width, mask[part], row[part])
            found[part] = count_pixels(to_words(pixels.unflatten(1, (-1, self.length))))
            if masks.is_floating_point():
                strays.append(pixels.mul_(1 - pixels).abs_().max())
        self.is_binary = not strays or bool(torch.stack(strays).max() == 0)
        counts = found.new_zeros(count * height, found.shape[1])
        return counts.index_copy_(0, mask * height + row, found)


def _occupied_rows(masks: Tensor) -> Tensor:
    """``(N, H)``: non-zero where any byte of the row is."""
    if masks.stride(2) != 1:
        as_bytes = masks.unsqueeze(3).view(torch.uint8)
        if masks.stride(1) == 1:
            return as_bytes.amax(2).amax(2)
        return as_bytes.amax((2, 3))
    rows = masks.view(torch.uint8)
    whole = rows.shape[2] // _VECTOR_BYTES * _VECTOR_BYTES
    if whole in (0, rows.shape[2]):
        return rows.amax(2)
    # A remainder shorter than the CPU's vectors costs more than the rest of the row, so it gets a full window.
    return rows[..., :whole].amax(2) | rows[..., -_VECTOR_BYTES:].amax(2)


def _fetch(masks: Tensor, length: int, mask: Tensor, piece: Tensor) -> Tensor:
    """Copies of pieces of ``length`` pixels, numbered row by row within each mask."""
    count, height, width = masks.shape
    per_row = width // length
    if masks.is_contiguous():
        return masks.view(-1, length).index_select(0, piece.add(mask, alpha=height * per_row))
    # Every piece starts at a multiple of `unit`, so one view with a window at each multiple reaches all.
    strides = masks.stride(0), masks.stride(1), masks.stride(2) * length
    unit = math.gcd(*strides) or 1
    mask_step, row_step, piece_step = (stride // unit for stride in strides)
    last = (count - 1) * mask_step + (height - 1) * row_step + (per_row - 1) * piece_step
    windows = masks.as_strided((last + 1, length), (unit, masks.stride(2)))
    return windows.index_select(
        0, mask * mask_step + piece // per_row * row_step + piece % per_row * piece_step
    )
