"""Overlaps of dense regions, counted in integers on their own device.

A frame is cut into *runs* of a few hundred pixels, and one read of the pixels gives the *pieces*: the runs
in which a region is present, with its number of pixels there. That settles most overlaps, since two
pieces share the smaller count where either fills the run. Only the others are read again.

Pixels stay on their device, in torch. The lists of pieces are short, and are handled in NumPy, whose
calls cost a fraction of a kernel launch.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.arrays import Floats, Ints, blocks, ranges, starts
from oodis_metrics.overlap.dense import Dense, count_pixels, upload
from oodis_metrics.overlap.tables import SIGNATURE_LENGTH, Table

# So many pieces stay in the cache through all steps. A second look waits for the device, so it takes more at a time.
_PIECES_AT_ONCE = 1 << 15
_LOOKS_AT_ONCE = 1 << 20
_BYTE_MAX = 255


class Runs(Table[Dense]):
    """Dense regions, known by their pieces."""

    def __init__(self, sources: Sequence[Dense], index: Ints, pixels: Ints) -> None:
        """The pieces are sorted by their ``index``, in which the regions count through all sources."""
        super().__init__(sources)
        self.grid, self.device = sources[0].grid, sources[0].device
        self.layout = self.grid, self.device
        self.index, self.pixels = index, pixels
        self.is_partial = pixels < self.grid.length
        self._bounds = index.searchsorted(np.arange(len(self) + 1) * self.grid.runs)
        present = (self._bounds[1:] > self._bounds[:-1]).nonzero()[0]
        self.areas = np.zeros(len(self), np.int64)
        self.areas[present] = np.add.reduceat(pixels, self._bounds[present], dtype=np.int64)

    def add_shared(self, other: Runs, rows: Ints, shared: Ints) -> None:
        runs, cells, looks = self.grid.runs, shared.ravel(), []
        first_cell = (rows * len(other)).take(self.index // runs)
        for ours, theirs in self._meetings(other, (first_cell >= 0).nonzero()[0]):
            cell = first_cell.take(ours) + other.index.take(theirs) // runs
            counts = np.minimum(self.pixels.take(ours), other.pixels.take(theirs)).astype(np.int64)
            unsure = (self.is_partial.take(ours) & other.is_partial.take(theirs)).nonzero()[0]
            counts[unsure] = 0
            np.add.at(cells, cell, counts)
            if len(unsure):
                looks.append((ours.take(unsure), theirs.take(unsure), cell.take(unsure)))
            if sum(len(look[0]) for look in looks) >= _LOOKS_AT_ONCE:
                self._add_second_looks(other, looks, cells)
                looks = []
        if looks:
            self._add_second_looks(other, looks, cells)

    def _places(self, index: Ints, first_frame: int) -> Ints:
        """The run of each of these pieces, counted through the frames from this one on."""
        shift = (np.arange(len(self)) - self.frame + first_frame) * self.grid.runs
        places: Ints = index - shift.take(index // self.grid.runs)
        return places

    def _meetings(self, other: Runs, wanted: Ints) -> Iterator[tuple[Ints, Ints]]:
        """The pairs of our ``wanted`` pieces and theirs that lie in the same run of the same frame, in blocks."""
        # Our pieces in each run form a chain: one is on top, and each has the next below it, or -1.
        place = self._places(self.index.take(wanted), other.frames[0])
        order = place.argsort(kind="stable")
        place, piece = place.take(order), wanted.take(order)
        top, below = np.full(len(other.frames) * self.grid.runs, -1), np.full(len(self.index), -1)
        np.maximum.at(top, place, piece)
        stacked = (place[1:] == place[:-1]).nonzero()[0]
        below[piece[1:].take(stacked)] = piece.take(stacked)

        for block in blocks(0, len(other.index), _PIECES_AT_ONCE):
            ours = top.take(other._places(other.index[block], other.frames[0]))
            theirs, layers = np.arange(block.start, block.stop), []
            while len(met := (ours >= 0).nonzero()[0]):
                layers.append((ours.take(met), theirs := theirs.take(met)))
                ours = below.take(layers[-1][0])
                if sum(len(layer[0]) for layer in layers) >= _PIECES_AT_ONCE // 2:
                    yield _joined_columns(layers)
                    layers = []
            if layers:
                yield _joined_columns(layers)

    def _add_second_looks(self, other: Runs, looks: list[tuple[Ints, Ints, Ints]], cells: Ints) -> None:
        """Read pairs of pieces again, and add the pixels that they share to their cells.

        Ours are first copied to one place, so that the steps grow with the sources and not with their pairs.
        """
        ours, theirs, cell = _joined_columns(looks)
        is_wanted = np.zeros(len(self.index), bool)
        is_wanted[ours] = True
        wanted, slot = self.index[is_wanted], is_wanted.cumsum().take(ours) - 1
        order = (slot // _PIECES_AT_ONCE * len(other.index) + theirs).argsort(kind="stable")
        slot, their_index = slot.take(order), other.index.take(theirs.take(order))
        cuts = [0, *np.bincount(slot // _PIECES_AT_ONCE).cumsum().tolist()]

        def common() -> Iterator[Tensor]:
            for block, (first, end) in zip(blocks(0, len(wanted), _PIECES_AT_ONCE), pairwise(cuts), strict=True):
                held, rows = self._all_words(wanted[block]), upload(slot[first:end] - block.start, self.device)
                for part, words in other._words(their_index[first:end], trim=False):
                    yield words.bitwise_and_(held.index_select(0, rows[part]))

        np.add.at(cells, cell.take(order), count_pixels(common(), len(order), self.device).astype(np.int64))

    def _words(self, index: Ints, trim: bool = True) -> Iterator[tuple[slice, Tensor]]:
        """The words of the pieces with these rising indices, in batches."""
        firsts = [first * self.grid.runs for first in self.firsts]
        cuts = index.searchsorted(firsts).tolist()
        for source, start, (first, end) in zip(self.sources, firsts, pairwise(cuts), strict=False):
            for part in blocks(first, end, source.batch):
                yield part, source.words(index[part] - start, trim=trim)

    def _all_words(self, index: Ints) -> Tensor:
        return torch.cat([words for _, words in self._words(index)])

    def signatures(self, regions: Ints) -> Ints:
        """Where each region's first pixel lies, its last, and those at equal counts between them."""
        steps = (self.areas[regions, None] - 1) * np.arange(SIGNATURE_LENGTH) // (SIGNATURE_LENGTH - 1)
        rank, running = (starts(self.areas)[regions, None] + steps).ravel(), self.pixels.cumsum(dtype=np.int64)
        piece = running.searchsorted(rank, "right")
        index = self.index.take(piece)
        flags = self._all_words(index).cpu().numpy().view(bool)
        # The set pixels of all fetched pieces are listed end to end, and counted back from each piece's last.
        found = flags.ravel().nonzero()[0].take(self.pixels.take(piece).cumsum() - (running.take(piece) - rank))
        places: Ints = self.grid.start(index % self.grid.runs) + found % flags.shape[1]
        return places.reshape(steps.shape)

    def boxes(self, regions: Ints) -> Floats:
        grid, boxes = self.grid, np.zeros((len(self), 4))
        present = np.intersect1d(regions, self.areas.nonzero()[0])
        if not len(present):
            return boxes[regions]
        first, end = self._bounds[present], self._bounds[present + 1]
        index = self.index.take(ranges(first, end - first))
        line, column = np.divmod(index, grid.per_row)
        region, row = np.divmod(line, grid.height)
        # Pieces above each other are added up, in bands too short for a byte to overflow.
        keys = (region * grid.per_row + column) * grid.height + row // _BYTE_MAX
        bands, band = np.unique(keys, return_inverse=True)
        sums = torch.zeros(len(bands), -(-grid.length // 8), dtype=torch.int64, device=self.device)
        for part, words in self._words(index):
            sums.index_add_(0, upload(band[part], self.device), words)
        occupied = sums.view(torch.uint8).bool().cpu().numpy()

        band_region, band_column = np.divmod(bands // grid.height, grid.per_row)
        offset, firsts = grid.start(band_column), band_region.searchsorted(present)
        left = np.minimum.reduceat(offset + occupied.argmax(axis=1), firsts)
        right = np.maximum.reduceat(offset + occupied.shape[1] - occupied[:, ::-1].argmax(axis=1), firsts)
        top, bottom = row[region.searchsorted(present)], row[region.searchsorted(present, "right") - 1] + 1
        boxes[present] = np.array([left, top, right - left, bottom - top]).T
        return boxes[regions]


def _joined_columns(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))
