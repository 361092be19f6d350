"""A map with one number per pixel, as regions, without a mask per value."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.arrays import Ints, starts
from oodis_metrics.overlap.dense import Dense, signed, upload
from oodis_metrics.overlap.grid import grid_of
from oodis_metrics.overlap.runs import Runs
from oodis_metrics.overlap.tables import Origin


class Segments:
    """The stretches of equal values within each run of an ``(H, W)`` map."""

    def __init__(self, label_map: Tensor, origin: Origin) -> None:
        self.labels = signed(label_map).contiguous()
        self.size = label_map.shape[0], label_map.shape[1]
        self.origin, self.grid = origin, grid_of(*self.size, origin.by_rows)
        flat, grid = self.labels.view(-1), self.grid
        begins = torch.empty(-(-len(flat) // 8) * 8, dtype=torch.bool, device=flat.device)
        begins[len(flat) :].zero_()
        torch.ne(flat[1:], flat[:-1], out=begins[1 : len(flat)])
        begins[: len(flat)].view(grid.height, grid.width)[:, :: grid.length] = True
        # Searching words is several times faster than searching bytes.
        words = begins.view(torch.int64).nonzero().view(-1)
        bits = begins.view(-1, 8).index_select(0, words).cpu().numpy().ravel().nonzero()[0]
        start = words.cpu().numpy()[bits >> 3] * 8 + (bits & 7)
        stored = flat.index_select(0, upload(start, flat.device)).cpu()
        self.run = grid.run_at(start)
        self.pixels = np.append(start[1:], len(flat)) - start
        numbers = (stored.float() if stored.is_floating_point() else stored.view(label_map.dtype)).numpy()
        values = np.unique(numbers)
        self.value_index = values.searchsorted(numbers)
        self.values: list[int] = values.tolist()
        """The distinct values of the map, sorted."""
        self.stored_values = signed(torch.from_numpy(values)).to(self.labels.dtype)


class LabelMap(Dense):
    """One region for each of the chosen values. A value that the map lacks gives an empty region."""

    disjoint = True

    def __init__(self, segments: Segments, values: Sequence[int]) -> None:
        place = {value: index for index, value in enumerate(segments.values)}
        # The narrowest type that keeps the values apart makes every later look cheap.
        stored = segments.stored_values
        narrow = (torch.int16,) if stored.is_floating_point() else (torch.uint8, torch.int16)
        dtype = next((dtype for dtype in narrow if len(set(stored.to(dtype).tolist())) == len(stored)), stored.dtype)
        self._labels = segments.labels.to(dtype)
        self._values = stored.to(dtype)[[place.get(value, 0) for value in values]].to(self._labels.device)
        planes = self._labels.expand(len(values), -1, -1)
        super().__init__(planes, segments.size, segments.grid, segments.origin, self._labels.nbytes)

        chosen = {value: index for index, value in enumerate(values)}
        region = np.array([chosen.get(value, -1) for value in segments.values]).take(segments.value_index)
        kept = (region >= 0).nonzero()[0]
        self._segment_piece = region.take(kept) * self.grid.runs + segments.run.take(kept)
        self._segment_pixels = segments.pixels.take(kept)
        self._is_present = [value in place for value in values]

    @classmethod
    def table(cls, sources: Sequence[LabelMap]) -> Runs:
        firsts = starts([len(each) * each.grid.runs for each in sources])
        index = np.concatenate([each._segment_piece + first for each, first in zip(sources, firsts, strict=True)])
        order = index.argsort(kind="stable")
        index, pixels = index.take(order), np.concatenate([each._segment_pixels for each in sources]).take(order)
        begins = np.diff(index, prepend=-1).nonzero()[0]
        return Runs(sources, index.take(begins), np.add.reduceat(pixels, begins))

    def _flag(self, values: Tensor, index: Ints) -> Tensor:
        wanted = self._values.index_select(0, upload(index // self.grid.runs, self.device))
        return _equal(values.sub_(wanted[:, None]))

    def plane(self, region: int) -> Tensor:
        return _equal(self._labels - self._values[region]) & self._is_present[region]


def _equal(differences: Tensor) -> Tensor:
    # A difference and a cast are vectorised, which a comparison is not.
    return differences.bool().logical_not_()
