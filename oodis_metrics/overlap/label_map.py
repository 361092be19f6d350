"""A map with one number per pixel, as regions, without a mask per value."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.overlap.runs import Runs, run_length, to_words
from oodis_metrics.overlap.stack import signed
from oodis_metrics.records import Ints


class Segments:
    """The stretches of equal values within each run of an ``(H, W)`` map."""

    def __init__(self, label_map: Tensor) -> None:
        self.labels = signed(label_map).contiguous()
        flat, length = self.labels.view(-1), run_length(label_map.shape[1])
        begins = torch.empty(len(flat), dtype=torch.bool, device=flat.device)
        torch.ne(flat[1:], flat[:-1], out=begins[1:])
        begins[::length] = True
        on_device = begins.nonzero().view(-1)
        start, stored = on_device.cpu().numpy(), flat.index_select(0, on_device).cpu()
        self.run = start // length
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
        self._values = segments.stored_values[[place.get(value, 0) for value in values]].to(
            segments.labels.device
        )
        super().__init__(len(values), segments.labels)

    def _pieces(self) -> tuple[Ints, Ints]:
        segments, place = self._segments, {value: index for index, value in enumerate(self._chosen)}
        region = np.array([place.get(value, -1) for value in segments.values])[segments.value_index]
        chosen = (region >= 0).nonzero()[0]
        keys = region[chosen] * self.runs + segments.run[chosen]
        order = keys.argsort(kind="stable")
        keys = keys[order]
        firsts = np.diff(keys, prepend=-1).nonzero()[0]
        return keys[firsts], np.add.reduceat(segments.pixels[chosen[order]], firsts)

    def words(self, index: Tensor) -> Tensor:
        labels = self._segments.labels.view(-1, self.length).index_select(0, index % self.runs)
        # A difference and a cast are vectorised, which a comparison is not.
        differs = labels.sub_(self._values[index // self.runs, None]).bool()
        return to_words(differs.view(torch.uint8).bitwise_xor_(1).view(torch.bool))

    def plane(self, region: int) -> Tensor:
        return (self._segments.labels == self._values[region]) & bool(self.areas[region])
