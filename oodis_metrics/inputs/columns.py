"""The small arrays of a batch, each as one NumPy column on the host."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Bools, Floats

_REMEDIES = {
    "scores": "Give one confidence for each prediction. `from_score_map` makes instances of a score map.",
    "boxes": "Give boxes as (N, 4), or masks to take tight boxes from.",
    "masks": 'Give masks as (N, H, W) or as an "instance_map", or use iou_type="bbox" to score boxes.',
    "score_map": "Give each pixel's anomaly score as (H, W).",
}


class Entries(NamedTuple):
    """What the frames have under an optional key with one entry for each instance."""

    values: NDArray[Any]
    counts: list[int]
    """Of each frame, or -1 where it lacks the key."""
    firsts: list[int]
    """Each frame's first entry, and the end."""


class Side:
    """The dicts of one side of a batch, which knows how to name them in a message.

    Args:
        name: What the user calls the list.
        items: The dicts.
        first: The index of the first dict in the user's list, or None where the user gave one dict.
        optional: The optional keys with one entry for each instance, which are read at once; or those already read.
    """

    def __init__(
        self,
        name: str,
        items: Sequence[Mapping[str, Any]],
        first: int | None,
        optional: tuple[str, ...] | dict[str, Entries] = (),
    ) -> None:
        self.name = name
        self.items = items
        self.first = first
        self.keys: set[str] = set().union(*items)
        self.entries = optional if isinstance(optional, dict) else {}
        if isinstance(optional, tuple) and not self.keys.isdisjoint(optional):
            self.entries = {key: self._entries(key) for key in optional if self.has(key)}

    def where(self, index: int, key: str | None = None) -> str:
        item = self.name if self.first is None else f"{self.name}[{self.first + index}]"
        return item if key is None else f'{item}["{key}"]'

    def part(self, frames: slice) -> Side:
        entries = {}
        for key, (values, counts, firsts) in self.entries.items():
            entries[key] = _entries(values[firsts[frames.start] : firsts[frames.stop]], counts[frames])
        return Side(self.name, self.items[frames], None if self.first is None else self.first + frames.start, entries)

    def has(self, *keys: str) -> bool:
        return not self.keys.isdisjoint(keys) and any(item.get(key) is not None for key in keys for item in self.items)

    def values(self, key: str) -> list[Any]:
        values = [value for item in self.items if (value := item.get(key)) is not None]
        if len(values) < len(self.items):
            raise self.lacks(key, next(index for index, item in enumerate(self.items) if item.get(key) is None))
        return values

    def lacks(self, key: str, index: int) -> ValueError:
        found = [name for name, value in self.items[index].items() if value is not None]
        return ValueError(f'{self.where(index)} has no "{key}", only {found}. {_REMEDIES[key]}')

    def column(
        self, key: str, width: int | None = None, values: list[Any] | None = None
    ) -> tuple[NDArray[Any], list[int]]:
        """A new array with all frames' `(n,)` or `(n, width)` values, by default those of the key; each frame's n."""
        values, tail = values or self.values(key), () if width is None else (width,)
        if alike := joined_tensors(values, tail):
            return alike
        arrays = [_shaped(value, tail, self.where(index, key)) for index, value in enumerate(values)]
        return np.concatenate([array for array in arrays if len(array)] or arrays), [len(array) for array in arrays]

    def aligned(self, key: str, counts: list[int], fill: int, skips_misfits: bool = False) -> NDArray[Any]:
        """An optional key's entry for each instance, and `fill` in the frames that lack it."""
        values, lengths, firsts = self.entries[key]
        if lengths == counts:
            return values
        frames = []
        for index, (length, count) in enumerate(zip(lengths, counts, strict=True)):
            if length not in (count, -1) and not skips_misfits:
                raise self.miscounted(key, index, length, count)
            frames.append(values[firsts[index] : firsts[index + 1]] if length == count else np.full(count, fill))
        return np.concatenate(frames)

    def _entries(self, key: str) -> Entries:
        given = [item.get(key) for item in self.items]
        values, counts = self.column(key, values=[() if value is None else value for value in given])
        return _entries(values, [-1 if value is None else count for value, count in zip(given, counts, strict=True)])

    def miscounted(self, key: str, index: int, length: int, count: int) -> ValueError:
        """The error for a key with so many entries in a frame with so many instances."""
        what = "scores" if self.name.startswith("pred") else "objects"
        return ValueError(
            f"{self.where(index, key)} has {length} entries, but the frame has {count} {what}. "
            "Give one entry for each, and filter all keys alike."
        )

    def refuse(self, key: str, counts: list[int], bad: Bools | np.bool_, rows: NDArray[Any], remedy: str) -> ValueError:
        """The error for the first of ``rows`` that is ``bad``."""
        row = int(bad.argmax())
        index, end = next((index, end) for index, end in enumerate(accumulate(counts)) if row < end)
        return ValueError(f"{self.where(index, key)}[{row - end + counts[index]}] is {rows[row].tolist()}. {remedy}")

    def scores(self) -> tuple[Floats, list[int]]:
        scores, counts = self.column("scores")
        scores = scores.astype(np.float64, copy=False)
        # On a batch, this takes a third of the time of `isfinite`. It finds a NaN too.
        if scores.size and not -np.inf < scores.item(scores.argmin()) <= scores.item(scores.argmax()) < np.inf:
            remedy = "Scores must be finite: look for an overflow in the model, or filter these predictions out."
            raise self.refuse("scores", counts, ~np.isfinite(scores), scores, remedy)
        return scores, counts


def _entries(values: NDArray[Any], counts: list[int]) -> Entries:
    return Entries(values, counts, list(accumulate((max(count, 0) for count in counts), initial=0)))


def joined_tensors(values: list[Any], tail: tuple[int, ...]) -> tuple[NDArray[Any], list[int]] | None:
    """Alike tensors leave their device in one transfer. None for anything odd, which is then looked at one by one."""
    torch, first = sys.modules.get("torch"), values[0]
    if not (torch and isinstance(first, torch.Tensor)):
        return None
    try:
        if len(values) == 1:
            column = _to_numpy(first).copy()
            counts = [len(column)]
        elif first.device == values[-1].device and len({value.dtype for value in values}) == 1:
            column, width = _to_numpy(torch.cat(values)), tail[0] if tail else 1
            counts = [value.numel() // width for value in values]
        else:
            return None
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return None
    return (column, counts) if column.shape[1:] == tail and column.dtype.kind in "biuf" else None


def as_array(value: Any) -> NDArray[Any]:
    torch = sys.modules.get("torch")
    return _to_numpy(value) if torch and isinstance(value, torch.Tensor) else np.asarray(value)


def _to_numpy(tensor: Any) -> NDArray[Any]:
    # NumPy has no bfloat16.
    widened = tensor.float() if tensor.dtype.itemsize < 4 and tensor.is_floating_point() else tensor
    array: NDArray[Any] = widened.numpy(force=True)
    return array


def _shaped(value: Any, tail: tuple[int, ...], where: str) -> NDArray[Any]:
    try:
        array = as_array(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"{where} cannot be read as numbers ({error}). Give one tensor or NumPy array.") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{where} holds {array.ravel()[:3].tolist()!r:.60}. Give real numbers, or drop an optional key."
        )
    if array.ndim and not len(array):
        return array.reshape(0, *tail)
    if array.ndim == 0 or array.shape[1:] not in (tail, tail or (1,)):
        expected = f"(N, {tail[0]})" if tail else "(N,)"
        choose = " Of several per instance, choose one (SAM: multimask_output=False)." * (array.ndim == 2 and not tail)
        raise ValueError(
            f"{where} has shape {array.shape}. Give it as {expected}, with one row for each instance.{choose}"
        )
    return array.reshape(-1, *tail)
