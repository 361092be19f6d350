"""Overlaps of dense regions, counted in integers on their own device.

Each row of a frame is cut into *runs*, and one read of the pixels gives the *pieces*: the runs
in which a region is present, with its number of pixels there. That settles most overlaps, since two
pieces share the smaller count where either fills the run. Only the others are read again.

Pixels stay on their device, in torch. The lists of pieces are short, and are handled in NumPy, whose
calls cost a fraction of a kernel launch.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.overlap.grid import add_bytes, grid_of
from oodis_metrics.records import Floats, Ints, ranges, starts

_BYTE_MAX = 255
_PAIRS_AT_ONCE = 1 << 20


class Runs(ABC):
    """Regions of one frame, known by their pieces and able to fetch any piece's pixels.

    A piece's index is ``region * grid.runs + run``, and the pieces are sorted by it.
    """

    disjoint = False

    def __init__(self, source: Tensor) -> None:
        """``source`` is ``(regions, H, W)``, with any strides."""
        self.source = source
        self.device = source.device
        self.size = source.shape[1], source.shape[2]
        self.grid = grid_of(*self.size)
        self.index, self.pixels = self._pieces()
        self._bounds = self.index.searchsorted(np.arange(len(self) + 1) * self.grid.runs)
        pieces = self._bounds[1:] - self._bounds[:-1]
        self.region = np.arange(len(self)).repeat(pieces)
        self.run = self.index - self.region * self.grid.runs
        self.areas: Ints = np.zeros(len(self), np.int64)
        self.areas[pieces > 0] = np.add.reduceat(self.pixels, self._bounds[:-1][pieces > 0], dtype=np.int64)

    def __len__(self) -> int:
        return self.source.shape[0]

    @abstractmethod
    def _pieces(self) -> tuple[Ints, Ints]:
        """The index and the pixel count of each piece."""

    @abstractmethod
    def _flag(self, values: Tensor, index: Ints) -> Tensor:
        """The runs of these pieces as bools that flag their regions' pixels. May overwrite ``values``."""

    @abstractmethod
    def plane(self, region: int) -> Tensor:
        """One region as a bool ``(H, W)``."""

    def batches(self, pieces: int, item_bytes: int = 1) -> list[slice]:
        """Slices of so many pieces, whose pixels stay in a CPU's cache or keep an accelerator busy."""
        run_bytes = max(item_bytes, self.source.element_size()) * self.grid.length
        step = (1 << 21 if self.device.type == "cpu" else 1 << 25) // run_bytes
        return [slice(first, first + step) for first in range(0, pieces, step)]

    def count(self, pieces: int, words_of: Callable[[slice], Tensor], item_bytes: int = 1) -> Ints:
        """The set pixels of so many pieces, whose words come batch by batch, with one transfer in all."""
        sums = torch.empty(pieces, dtype=torch.int64, device=self.device)
        for part in self.batches(pieces, item_bytes):
            torch.sum(words_of(part), 1, out=sums[part])
        return add_bytes(sums.cpu().numpy())

    def fetch(self, index: Ints) -> Tensor:
        """A copy of the source's values in the runs of these pieces."""
        grid, source = self.grid, self.source
        if source.is_contiguous() and not grid.excess:
            return source.view(-1, grid.length).index_select(0, upload(index, self.device))
        region_stride, row_stride, pixel_stride = source.stride()
        row = index // grid.per_row
        start = grid.left.take(index - row * grid.per_row) * pixel_stride
        start += row * row_stride + row // grid.height * (region_stride - grid.height * row_stride)
        windows = source.as_strided((int(start.max()) + 1, grid.length), (1, pixel_stride))
        return windows.index_select(0, upload(start, self.device))

    def words(self, index: Ints, values: Tensor | None = None) -> Tensor:
        """These pieces as new int64 words whose bytes are 0 or 1, from their ``values`` if already fetched."""
        grid = self.grid
        flags = self._flag(self.fetch(index) if values is None else values, index)
        if grid.excess and len(last := (index % grid.per_row == grid.per_row - 1).nonzero()[0]):
            flags[:, : grid.excess].index_fill_(0, upload(last, self.device), False)
        if grid.length < 8:
            flags = torch.nn.functional.pad(flags, (0, 8 - grid.length))
        return flags.view(torch.int64)

    def shared_pixels(self, other: Runs) -> Ints:
        """``(len(self), len(other))``: the pixels that each two regions share."""
        shared = np.zeros(len(self) * len(other), np.int64)
        is_full, first_cell = self.pixels == self.grid.capacity[self.run], self.region * len(other)
        for ours, theirs in self._meetings(other):
            their_pixels = other.pixels.take(theirs)
            counts = np.minimum(self.pixels.take(ours), their_pixels).astype(np.int64)
            unsure = (~is_full.take(ours)).nonzero()[0]
            unsure = unsure[their_pixels[unsure] < self.grid.capacity[self.run[ours[unsure]]]]
            if len(unsure):
                counts[unsure] = self._read_again(self.index[ours[unsure]], other, other.index[theirs[unsure]])
            np.add.at(shared, first_cell.take(ours) + other.region.take(theirs), counts)
        return shared.reshape(len(self), len(other))

    def _read_again(self, ours: Ints, other: Runs, theirs: Ints) -> Ints:
        def common(part: slice) -> Tensor:
            return self.words(ours[part]).bitwise_and_(other.words(theirs[part]))

        return self.count(len(ours), common, other.source.element_size())

    def _meetings(self, other: Runs) -> Iterator[tuple[Ints, Ints]]:
        """The pairs of our pieces and theirs that lie in the same run, in bounded blocks."""
        by_run = self.run.argsort(kind="stable")
        crowding = np.bincount(self.run, minlength=self.grid.runs)
        first, most = starts(crowding), crowding.max()
        candidates = (crowding > 0).take(other.run).nonzero()[0]
        step = max(1, _PAIRS_AT_ONCE // max(1, most))
        for start in range(0, len(candidates), step):
            theirs = candidates[start : start + step]
            run = other.run.take(theirs)
            if most == 1:
                yield by_run.take(first, mode="clip").take(run), theirs
            else:
                yield by_run[ranges(first[run], crowding[run])], theirs.repeat(crowding[run])

    def boxes(self) -> Floats:
        """``(n, 4)``: the tight box of each region as x, y, w, h; zeros for an empty one."""
        grid, boxes, present = self.grid, np.zeros((len(self), 4)), self.areas.nonzero()[0]
        if not len(present):
            return boxes
        row, column = np.divmod(self.run, grid.per_row)
        # Pieces above each other are added up, in bands too short for a byte to overflow.
        keys = (self.region * grid.per_row + column) * grid.height + row // _BYTE_MAX
        bands, band = np.unique(keys, return_inverse=True)
        sums = torch.zeros(len(bands), -(-grid.length // 8), dtype=torch.int64, device=self.device)
        for part in self.batches(len(band)):
            sums.index_add_(0, upload(band[part], self.device), self.words(self.index[part]))
        occupied = sums.view(torch.uint8).bool().cpu().numpy()

        band_region, band_column = np.divmod(bands // grid.height, grid.per_row)
        offset, firsts = grid.left[band_column], band_region.searchsorted(present)
        left = np.minimum.reduceat(offset + occupied.argmax(axis=1), firsts)
        right = np.maximum.reduceat(offset + occupied.shape[1] - occupied[:, ::-1].argmax(axis=1), firsts)
        top, bottom = row[self._bounds[present]], row[self._bounds[present + 1] - 1] + 1
        boxes[present] = np.array([left, top, right - left, bottom - top]).T
        return boxes

    def signature(self) -> bytes:
        """Bytes that tell these regions from others of the same areas: where each one's first edge lies."""
        partial = self.index[self.pixels < self.grid.capacity[self.run]]
        firsts = partial.searchsorted(np.arange(len(self)) * self.grid.runs)
        chosen = partial[firsts[firsts < len(partial)]]
        edges = [self.words(chosen[part]) for part in self.batches(len(chosen))]
        return b"".join([self.index.tobytes(), *(words.cpu().numpy().tobytes() for words in edges)])


def upload(indices: Ints, device: torch.device) -> Tensor:
    # CUDA has staged pageable memory by the time the call returns, so there is nothing to wait for.
    return torch.from_numpy(indices).to(device, non_blocking=device.type == "cuda")
