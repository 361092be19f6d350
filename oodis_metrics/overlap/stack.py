"""Stacks of dense masks of any dtype and stride, read once and never copied."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.arrays import Ints, blocks
from oodis_metrics.overlap.dense import Dense, as_words, count_pixels, signed, upload
from oodis_metrics.overlap.grid import add_bytes, grid_of
from oodis_metrics.overlap.runs import Runs
from oodis_metrics.overlap.tables import FULL_WEIGHT, Origin

_HIGH_BITS = 0x8080808080808080
_LARGE_PLANE = 1 << 19


class MaskStack(Dense):
    """``(N, H, W)`` masks in which any non-zero pixel is set."""

    def __init__(self, masks: Tensor, origin: Origin, is_copy: bool = False) -> None:
        _, height, width = masks.shape
        is_bool, grid = masks.dtype == torch.bool, grid_of(height, width, origin.by_rows or not masks.is_contiguous())
        super().__init__(
            masks.view(torch.uint8) if is_bool else signed(masks), (height, width), grid, origin, masks.nbytes * is_copy
        )
        self.is_binary = True
        """False for floats other than 0 and 1, once the masks are in a table."""
        self._has_unit_bytes = False
        region_stride, row_stride, pixel_stride = self.values.stride()
        alignment = math.gcd(masks.data_ptr(), masks.storage_offset(), region_stride, row_stride)
        is_aligned = alignment % 8 == 0 and (grid.width % 8 == 0 or grid.height == 1) and grid.length >= 8
        self._is_words = is_bool and pixel_stride == 1 and is_aligned

    def plane(self, region: int) -> Tensor:
        values = self.values[region].view(self.size)
        return values.view(torch.bool) if self._has_unit_bytes else values.bool()

    def _flag(self, values: Tensor, index: Ints) -> Tensor:
        return values if self._has_unit_bytes else values.bool()

    @classmethod
    def table(cls, sources: Sequence[MaskStack]) -> Runs:
        device = sources[0].device
        bounds = list(accumulate((len(stack) * stack.grid.runs for stack in sources), initial=0))
        dtype = torch.int64 if any(stack._is_words for stack in sources) else torch.uint8
        all_marks = torch.empty(bounds[-1], dtype=dtype, device=device)
        for stack, (first, end) in zip(sources, pairwise(bounds), strict=True):
            stack._scan(all_marks[first:end])
        # NumPy searches bools twice as fast as torch.
        index = all_marks.bool().cpu().numpy().nonzero()[0]
        marks = all_marks.index_select(0, upload(index, device)).cpu().numpy()

        cuts, uncounted = index.searchsorted(bounds).tolist(), []
        for number, stack in enumerate(sources):
            part = slice(cuts[number], cuts[number + 1])
            if not stack._is_counted_by(marks[part]):
                uncounted.append((stack, part, index[part] - bounds[number]))
        pixels = add_bytes(marks.astype(np.int64, copy=False))
        if not uncounted:
            return Runs(sources, index, pixels)
        strays: dict[MaskStack, Tensor] = {}
        words = (batch for stack, _, own in uncounted for batch in stack._checked_words(own, strays))
        places = np.concatenate([np.arange(part.start, part.stop) for _, part, _ in uncounted])
        pixels[places] = count_pixels(words, len(places), device)
        if strays:
            for stack, stray in zip(strays, torch.stack(list(strays.values())).tolist(), strict=True):
                stack.is_binary = not stray
        present = pixels.nonzero()[0]
        return Runs(sources, index.take(present), pixels.take(present))

    def _scan(self, marks: Tensor) -> None:
        """Mark each run with the sum of its words where those are bools, and else with its highest byte."""
        masks, grid = self.values, self.grid
        if self._is_contiguous and not grid.excess:
            parts = [(masks.view(-1, grid.length), marks)]
        else:
            by_row, whole = marks.view(-1, grid.height, grid.per_row), grid.width // grid.length
            parts = [(masks.unfold(2, grid.length, grid.length), by_row[:, :, :whole])]
            if grid.excess:
                # A count takes the last run's own pixels. A highest byte is found faster with its excess.
                first = whole * grid.length if self._is_words else -grid.length
                parts.append((masks[:, :, None, first:], by_row[:, :, whole:]))
        for runs, out in parts:
            if self._is_words:
                torch.sum(as_words(runs), -1, out=out)
            else:
                out.copy_(_highest_byte(runs))

    def _is_counted_by(self, marks: Ints) -> bool:
        """Whether the marks of the scan hold the counts. Also learns from them if the bytes are all 0 and 1."""
        bits = int(np.bitwise_or.reduce(marks))
        # Some bools, such as Pillow's, are bytes of 255, which always set a high bit in a sum of words.
        larger = bits & _HIGH_BITS if self._is_words else bits > 1
        self._has_unit_bytes = self.values.element_size() == 1 and not larger
        return self._is_words and self._has_unit_bytes

    def _checked_words(self, index: Ints, strays: dict[MaskStack, Tensor]) -> Iterator[Tensor]:
        """The words of the marked runs. Only those are converted, and checked for floats other than 0 and 1.

        Those make our entry in ``strays`` non-zero. It stays on the device, so that all stacks share one transfer.
        """
        for part in blocks(0, len(index), self.batch):
            values = self.fetch(index[part])
            yield self.words(index[part], values)
            if values.is_floating_point():
                # x - x * x is zero only for 0 and 1.
                strays[self] = values.addcmul_(values, values, value=-1).abs_().max() + strays.get(self, 0)


def stacked(planes: Iterable[Tensor], origin: Origin, are_copies: bool = True) -> Iterator[MaskStack]:
    """Planes of one size as stacks of bounded memory. A large one is read where it lies, which is faster."""
    group: list[Tensor] = []
    for number, plane in enumerate(planes):
        is_large = plane.nbytes >= _LARGE_PLANE and _is_better_in_place(plane, origin)
        if group and (is_large or len(group) * plane.nbytes >= FULL_WEIGHT or plane.dtype != group[0].dtype):
            yield MaskStack(torch.stack(group), origin, is_copy=True)
            group = []
        if is_large:
            stack = MaskStack(plane[None], origin, are_copies)
            # The frame's pixels weigh once, as they do for a whole stack.
            stack.weight -= plane.numel() if number else 0
            yield stack
        else:
            group.append(plane)
    if group:
        yield MaskStack(torch.stack(group), origin, is_copy=True)


def _is_better_in_place(plane: Tensor, origin: Origin) -> bool:
    # Column-major planes, such as pycocotools decodes, are slow to copy. They can be read only in a grid of rows.
    return plane.is_contiguous() or (plane.stride(0) == 1 and grid_of(*plane.shape, origin.by_rows).height > 1)


def _highest_byte(runs: Tensor) -> Tensor:
    """Of each run along the last axis, reduced in the order of the memory."""
    if runs.stride(1) == 1 and runs.stride(-1) != 1:
        by_byte = runs.permute(0, 2, 3, 1).view(torch.uint8).amax(2)
        return torch.unflatten(by_byte, 2, (runs.shape[1], -1)).amax(3).mT
    return runs.unsqueeze(-1).view(torch.uint8).amax((-2, -1))
