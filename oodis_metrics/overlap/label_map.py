"""A map with one number per pixel, as regions, without a mask per value."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.overlap.grid import grid_of
from oodis_metrics.overlap.runs import Runs, upload
from oodis_metrics.overlap.stack import signed
from oodis_metrics.records import Ints


class Segments:
    """The stretches of equal values within each run of an ``(H, W)`` map."""

    def __init__(self, label_map: Tensor) -> None:
        self.labels = signed(label_map).contiguous()
        flat, grid = self.labels.view(-1), grid_of(*label_map.shape)
        begins = torch.zeros(-(-len(flat) // 8) * 8, dtype=torch.bool, device=flat.device)
        torch.ne(flat[1:], flat[:-1], out=begins[1 : len(flat)])
        begins[: len(flat)].view(label_map.shape)[:, :: grid.length] = True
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


class LabelMap(Runs):
    """One region for each of the chosen values. A value that the map lacks gives an empty region."""

    disjoint = True

    def __init__(self, segments: Segments, values: Sequence[int]) -> None:
        self._segments, self._chosen = segments, values
        place = {value: index for index, value in enumerate(segments.values)}
        # The narrowest type that keeps the values apart makes every later look cheap.
        stored = segments.stored_values
        narrow = (torch.int16,) if stored.is_floating_point() else (torch.uint8, torch.int16)
        dtype = next((dtype for dtype in narrow if len(set(stored.to(dtype).tolist())) == len(stored)), stored.dtype)
        self._labels = segments.labels.to(dtype)
        self._values = stored.to(dtype)[[place.get(value, 0) for value in values]].to(self._labels.device)
        super().__init__(self._labels.expand(len(values), -1, -1))

    def _pieces(self) -> tuple[Ints, Ints]:
        segments, place = self._segments, {value: index for index, value in enumerate(self._chosen)}
        region = np.array([place.get(value, -1) for value in segments.values])[segments.value_index]
        chosen = (region >= 0).nonzero()[0]
        keys = region[chosen] * self.grid.runs + segments.run[chosen]
        order = keys.argsort(kind="stable")
        keys = keys[order]
        firsts = np.diff(keys, prepend=-1).nonzero()[0]
        return keys[firsts], np.add.reduceat(segments.pixels[chosen[order]], firsts)

    def _flag(self, values: Tensor, index: Ints) -> Tensor:
        wanted = self._values.index_select(0, upload(index // self.grid.runs, self.device))
        # A difference and a cast are vectorised, which a comparison is not.
        return values.sub_(wanted[:, None]).bool().logical_not_()

    def plane(self, region: int) -> Tensor:
        return (self._labels == self._values[region]) & bool(self.areas[region])
