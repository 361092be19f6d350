"""The scores of a frame's anomaly pixels and inlier pixels, each sorted where they lie: on the host or on a device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numba import types
from numpy.typing import NDArray

from oodis_metrics.arrays import Ints
from oodis_metrics.geometry.compiled import INT, WORDS, kernel
from oodis_metrics.geometry.regions import Words, areas, row_of_words
from oodis_metrics.reduction.score_maps.frames import MapFrame

if TYPE_CHECKING:
    from torch import Tensor


class SortedScores:
    """Rising scores, which answer a few small questions. Only those answers leave a device."""

    def __init__(self, values: Any) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def at(self, ranks: Ints) -> NDArray[Any]:
        """The scores at these positions."""
        scores: NDArray[Any] = self._values[ranks]
        return scores

    def position(self, scores: NDArray[Any], side: Literal["left", "right"]) -> Ints:
        """As `np.searchsorted`, for scores of the same dtype."""
        return np.searchsorted(self._values, scores, side)

    def distinct(self, most: int) -> NDArray[Any] | None:
        """The distinct scores, or None if there are more than `most`."""
        is_last = self._values[:-1] != self._values[1:]
        if np.count_nonzero(is_last) >= most:
            return None
        return np.append(self._values[:-1][is_last], self._values[-1:])


class _SortedOnDevice(SortedScores):
    def at(self, ranks: Ints) -> NDArray[Any]:
        scores: NDArray[Any] = self._values[_beside(self._values, ranks)].numpy(force=True)
        return scores

    def position(self, scores: NDArray[Any], side: Literal["left", "right"]) -> Ints:
        import torch

        positions = torch.searchsorted(self._values, _beside(self._values, scores), side=side, out_int32=True)
        return positions.numpy(force=True).astype(np.int64)

    def distinct(self, most: int) -> NDArray[Any] | None:
        scores = self._values.unique_consecutive()
        return scores.numpy(force=True) if len(scores) <= most else None


def sorted_classes(frame: MapFrame) -> tuple[SortedScores, SortedScores]:
    """The scores of the anomaly pixels, and those of the inlier pixels."""
    scores = frame.scores.reshape(-1)
    anomaly = row_of_words(frame.anomaly, 0)
    inlier = ~(anomaly | row_of_words(frame.void, 0))
    if not isinstance(scores, np.ndarray):
        return _sorted_on_device(scores, anomaly), _sorted_on_device(scores, inlier)
    anomalies, voids = int(areas(frame.anomaly)[0]), int(areas(frame.void)[0])
    return _sorted_on_host(scores, anomaly, anomalies), _sorted_on_host(scores, inlier, len(scores) - anomalies - voids)


def _sorted_on_host(scores: NDArray[Any], words: Words, count: int) -> SortedScores:
    chosen = np.empty(count, scores.dtype)
    _copy_chosen(scores.view(np.uint32), scores.itemsize // 4, words, chosen.view(np.uint32))
    chosen.sort()
    return SortedScores(chosen)


@kernel(types.Array(types.uint32, 1, "C", readonly=True), INT, WORDS, types.uint32[::1])
def _copy_chosen(scores: NDArray[Any], width: int, words: Words, chosen: NDArray[Any]) -> None:
    """Each score is `width` numbers of 32 bits, so that one kernel serves float32 and float64."""
    filled, block = 0, 64 * width
    for index in range(len(words)):
        word, source = words[index], scores[block * index : block * (index + 1)]
        if word == ~np.uint64(0):
            destination = chosen[filled : filled + len(source)]
            for place in range(len(source)):
                destination[place] = source[place]
            filled += len(source)
        elif word:
            for place in range(len(source)):
                if word >> np.uint64(place >> (width - 1)) & np.uint64(1):
                    chosen[filled] = source[place]
                    filled += 1


def _sorted_on_device(scores: Tensor, words: Words) -> SortedScores:
    bits = _beside(scores, 1 << np.arange(8, dtype=np.uint8))
    is_chosen = (_beside(scores, words.view(np.uint8))[:, None] & bits).reshape(-1)[: len(scores)] != 0
    return _SortedOnDevice(scores.masked_select(is_chosen).sort().values)


def _beside(tensor: Tensor, array: NDArray[Any]) -> Tensor:
    import torch

    return torch.from_numpy(np.array(array)).to(tensor.device)
