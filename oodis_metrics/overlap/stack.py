"""Stacks of dense masks of any dtype and stride, read once and never copied."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.overlap.dense import Dense, count_pixels, signed, upload
from oodis_metrics.overlap.grid import add_bytes
from oodis_metrics.overlap.runs import Runs
from oodis_metrics.overlap.tables import FULL_WEIGHT, Origin
from oodis_metrics.records import Ints

# torch reduces what is left over of this many bytes one by one.
_VECTOR_BYTES = 128
_HIGH_BITS = 0x8080808080808080


class MaskStack(Dense):
    """``(N, H, W)`` masks in which any non-zero pixel is set."""

    def __init__(self, masks: Tensor, origin: Origin, is_copy: bool = False) -> None:
        is_bool = masks.dtype == torch.bool
        super().__init__(masks.view(torch.uint8) if is_bool else signed(masks), origin, masks.nbytes * is_copy)
        self.is_binary = True
        """False for floats other than 0 and 1, once the masks are in a table."""
        self._has_unit_bytes = False
        region_stride, row_stride, pixel_stride = masks.stride()
        alignment = math.gcd(masks.data_ptr(), masks.storage_offset(), region_stride, row_stride, self.grid.length)
        self._is_words = is_bool and pixel_stride == 1 and not self.grid.excess and alignment % 8 == 0

    def plane(self, region: int) -> Tensor:
        return self.values[region].bool()

    def _flag(self, values: Tensor, index: Ints) -> Tensor:
        return values if self._has_unit_bytes else values.bool()

    @classmethod
    def table(cls, sources: Sequence[MaskStack]) -> Runs:
        device = sources[0].device
        bounds = list(accumulate((len(stack) * stack.grid.runs for stack in sources), initial=0))
        all_marks = torch.empty(bounds[-1], dtype=torch.int64, device=device)
        for stack, (first, end) in zip(sources, pairwise(bounds), strict=True):
            stack._scan(all_marks[first:end])
        # NumPy searches bools twice as fast as torch.
        index = all_marks.bool().cpu().numpy().nonzero()[0]
        marks = all_marks.index_select(0, upload(index, device)).cpu().numpy()

        uncounted = []
        for stack, start, (first, end) in zip(
            sources, bounds, pairwise(index.searchsorted(bounds).tolist()), strict=False
        ):
            if not stack._is_counted_by(marks[first:end]):
                uncounted.append((stack, slice(first, end), index[first:end] - start))
        pixels = add_bytes(marks)
        if not uncounted:
            return Runs(sources, index, pixels)
        words = (batch for stack, _, own in uncounted for batch in stack._checked_words(own))
        counts, end = count_pixels(words, sum(len(own) for _, _, own in uncounted), device), 0
        for _, part, own in uncounted:
            pixels[part] = counts[end : (end := end + len(own))]
        present = pixels.nonzero()[0]
        return Runs(sources, index.take(present), pixels.take(present))

    def _scan(self, marks: Tensor) -> None:
        """Mark each run with the sum of its words where those are bools, and else with its highest byte."""
        masks, grid = self.values, self.grid
        if self._is_words and self._runs is not None:
            torch.sum(self._runs.view(torch.int64), 1, out=marks)
        elif self._is_words:
            words = masks.unfold(2, grid.length, grid.length).view(torch.int64)
            torch.sum(words, 3, out=marks.view(words.shape[:3]))
        elif masks.is_contiguous():
            # Whole vectors are read, so a run may be marked for its neighbour, and the last rows for each other.
            data, size = masks.view(-1).view(torch.uint8), masks.element_size()
            row, step = grid.width * size, grid.length * size
            window = -(-step // _VECTOR_BYTES) * _VECTOR_BYTES
            rows = max(0, (len(data) - (grid.per_row - 1) * step - window) // row + 1)
            windows = data.as_strided((rows, grid.per_row, window), (row, step, 1))
            marks[: rows * grid.per_row] = windows.amax(2).view(-1)
            if rows * row < len(data):
                marks[rows * grid.per_row :] = data[rows * row :].amax()
        else:
            by_row, whole = marks.view(-1, grid.height, grid.per_row), grid.width // grid.length
            by_row[:, :, :whole] = _highest_byte(masks.unfold(2, grid.length, grid.length))
            if grid.excess:
                by_row[:, :, whole:] = _highest_byte(masks[:, :, None, -grid.length :])

    def _is_counted_by(self, marks: Ints) -> bool:
        """Whether the marks of the scan hold the counts. Also learns from them if the bytes are all 0 and 1."""
        bits = int(np.bitwise_or.reduce(marks))
        # Some bools, such as Pillow's, are bytes of 255, which always set a high bit in a sum of words.
        self._has_unit_bytes = not bits & _HIGH_BITS if self._is_words else bits <= 1 == self.values.element_size()
        return self._is_words and self._has_unit_bytes

    def _checked_words(self, index: Ints) -> Iterator[Tensor]:
        """The words of the marked runs. Only those are converted, and checked for floats other than 0 and 1."""
        stray = self.values.new_zeros(()) if self.values.is_floating_point() else None
        for part in self.batches(0, len(index)):
            values = self.fetch(index[part])
            yield self.words(index[part], values)
            if stray is not None:
                # x - x * x is zero only for 0 and 1.
                stray.add_(values.addcmul_(values, values, value=-1).abs_().max())
        self.is_binary = stray is None or not stray.item()


def stacked(planes: Iterable[Tensor], origin: Origin) -> Iterator[MaskStack]:
    """Planes of one size as stacks of bounded memory."""
    group: list[Tensor] = []
    for plane in planes:
        if group and (len(group) * plane.nbytes >= FULL_WEIGHT or plane.dtype != group[0].dtype):
            yield MaskStack(torch.stack(group), origin, is_copy=True)
            group = []
        group.append(plane)
    if group:
        yield MaskStack(torch.stack(group), origin, is_copy=True)


def _highest_byte(runs: Tensor) -> Tensor:
    """``(N, H, runs)`` from ``(N, H, runs, length)``, reduced along the memory."""
    if runs.stride(1) == 1 and runs.stride(3) != 1:
        by_byte = runs.permute(0, 2, 3, 1).view(torch.uint8).amax(2)
        return torch.unflatten(by_byte, 2, (runs.shape[1], -1)).amax(3).mT
    return runs.unsqueeze(4).view(torch.uint8).amax((3, 4))
