"""A map with one integer per pixel, as regions, without a mask per value."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from oodis_metrics.overlap.runs import Runs, run_length, to_words
from oodis_metrics.overlap.stack import signed


class Segments:
    """The stretches of equal values within each run of an ``(H, W)`` map."""

    def __init__(self, label_map: Tensor) -> None:
        self.labels = signed(label_map).contiguous()
        self.runs = self.labels.view(-1, run_length(label_map.shape[1]))
        begins = torch.empty(self.runs.shape, dtype=torch.bool, device=label_map.device)
        flat = self.labels.view(-1)
        torch.ne(flat[1:], flat[:-1], out=begins.view(-1)[1:])
        begins[:, 0] = True
        start = begins.view(-1).nonzero()[:, 0]
        self.run = start // self.runs.shape[1]
        self.pixels = start.diff(append=start.new_full((1,), len(flat))).int()
        self.stored_values, self.value_index = flat[start].unique(return_inverse=True)
        self.values: list[int] = self.stored_values.cpu().view(label_map.dtype).tolist()
        """The distinct values of the map."""


class LabelMap(Runs):
    """One region for each of the chosen values. A value that the map lacks gives an empty region."""

    disjoint = True

    def __init__(self, segments: Segments, values: Sequence[int]) -> None:
        self._labels, self._runs = segments.labels, segments.runs
        device, count = self._runs.device, len(values)
        index = {value: place for place, value in enumerate(segments.values)}
        self._present = [value in index for value in values]
        chosen = torch.tensor([index.get(value, 0) for value in values], dtype=torch.int64, device=device)
        self._values = segments.stored_values[chosen]

        # The other values are counted in one more column, which is cut off.
        column = {value: place for place, value in enumerate(values)}
        columns = torch.tensor([column.get(value, count) for value in segments.values], device=device)
        counts = torch.zeros(len(self._runs), count + 1, dtype=torch.int32, device=device)
        cell = columns[segments.value_index].add_(segments.run, alpha=count + 1)
        counts.view(-1).index_add_(0, cell, segments.pixels)
        super().__init__((self._labels.shape[0], self._labels.shape[1]), counts[:, :count].contiguous())

    @property
    def run_bytes(self) -> int:
        return self.length * self._runs.element_size()

    def words(self, region: Tensor, run: Tensor) -> Tensor:
        return to_words(self._runs.index_select(0, run) == self._values[region, None])

    def plane(self, region: int) -> Tensor:
        return (self._labels == self._values[region]) & self._present[region]
