"""Overlaps of dense regions, counted in integers on their own device.

Each row of a frame is cut into *runs*, and one read of the pixels gives the *pieces*: the runs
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

from oodis_metrics.overlap.dense import Dense, batches, count_pixels
from oodis_metrics.overlap.tables import Table
from oodis_metrics.records import Floats, Ints

# So many pieces stay in the cache through all steps. A second look waits for the device, so it takes more at a time.
_PIECES_AT_ONCE = 1 << 15
_LOOKS_AT_ONCE = 1 << 20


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
            their_index = other.index.take(theirs)
            cell = first_cell.take(ours) + their_index // runs
            counts = np.minimum(self.pixels.take(ours), other.pixels.take(theirs)).astype(np.int64)
            unsure = (self.is_partial.take(ours) & other.is_partial.take(theirs)).nonzero()[0]
            counts[unsure] = 0
            np.add.at(cells, cell, counts)
            if len(unsure):
                looks.append((self.index.take(ours.take(unsure)), their_index.take(unsure), cell.take(unsure)))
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

        for block in batches(0, len(other.index), _PIECES_AT_ONCE):
            ours = top.take(other._places(other.index[block], other.frames[0]))
            theirs, layers = np.arange(block.start, block.stop), []
            while len(met := (ours >= 0).nonzero()[0]):
                layers.append((ours.take(met), theirs := theirs.take(met)))
                ours = below.take(layers[-1][0])
                if sum(len(layer[0]) for layer in layers) >= _PIECES_AT_ONCE // 2:
                    yield _end_to_end(layers)
                    layers = []
            if layers:
                yield _end_to_end(layers)

    def _add_second_looks(self, other: Runs, looks: list[tuple[Ints, Ints, Ints]], cells: Ints) -> None:
        """Read pairs of pieces again, given by their indices, and add the pixels that they share to their cells."""
        ours, theirs, cell = _end_to_end(looks)
        sources = (self.source * len(other.sources)).take(ours // self.grid.runs)
        sources += other.source.take(theirs // self.grid.runs)
        # NumPy sorts narrow integers in one pass.
        sources = sources.astype(np.min_scalar_type(len(self.sources) * len(other.sources)))
        order = sources.argsort(kind="stable")
        sources, ours, theirs = sources.take(order), ours.take(order), theirs.take(order)
        cuts = (sources[1:] != sources[:-1]).nonzero()[0] + 1

        def common() -> Iterator[Tensor]:
            for first, end in pairwise([0, *cuts.tolist(), len(order)]):
                our_number, their_number = divmod(int(sources[first]), len(other.sources))
                (a, a_start), (b, b_start) = self._source(our_number), other._source(their_number)
                for part in batches(first, end, min(a.batch, b.batch)):
                    yield a.words(ours[part] - a_start).bitwise_and_(b.words(theirs[part] - b_start, trim=False))

        np.add.at(cells, cell.take(order), count_pixels(common(), len(order), self.device).astype(np.int64))

    def _source(self, number: int) -> tuple[Dense, int]:
        """A source, and the index at which its pieces start."""
        return self.sources[number], self.firsts[number] * self.grid.runs

    def ends(self) -> Ints:
        ends, present = np.zeros((len(self), 2), np.int64), self.areas.nonzero()[0]
        if not len(present):
            return ends
        index = self.index.take(np.array([self._bounds[present], self._bounds[present + 1] - 1]).T.ravel())
        cuts, words = index.searchsorted(np.multiply(self.firsts, self.grid.runs)).tolist(), []
        for number, (first, end) in enumerate(pairwise(cuts)):
            source, start = self._source(number)
            words += [source.words(index[part] - start) for part in batches(first, end, source.batch)]
        flags = torch.cat(words).cpu().numpy().view(bool)
        ends[present, 0] = flags[::2].argmax(axis=1)
        ends[present, 1] = flags.shape[1] - flags[1::2, ::-1].argmax(axis=1)
        ends[present] += self.grid.start(index % self.grid.runs).reshape(-1, 2)
        return ends

    def boxes(self, regions: Ints) -> Floats:
        """The ends give the rows, and only those are read again for the columns."""
        width, (first, end) = self.sources[0].size[1], self.ends()[regions].T
        top, bottom = first // width, -(-end // width)
        columns = torch.zeros(len(regions), width, dtype=torch.uint8, device=self.device)
        for out, region, start, stop in zip(columns, regions.tolist(), top.tolist(), bottom.tolist(), strict=True):
            if stop:
                source, number = self.locate(region)
                torch.amax(source.plane(number, slice(start, stop)).view(torch.uint8), 0, out=out)
        occupied = columns.cpu().numpy()
        left, right = occupied.argmax(axis=1), (width - occupied[:, ::-1].argmax(axis=1)) * (bottom > 0)
        return np.array([left, top, right - left, bottom - top], np.float64).T


def _end_to_end(parts: list[Any]) -> Any:
    """The columns of several tuples of arrays."""
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))
