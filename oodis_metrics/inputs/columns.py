"""The small arrays of a batch, each as one NumPy column on the host."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Bools, Floats

_REMEDIES = {
    "scores": "Give one confidence for each prediction.",
    "boxes": "Give boxes as (N, 4), or masks to take tight boxes from.",
    "masks": 'Give masks as (N, H, W), or use iou_type="bbox" to score boxes.',
}


def item_name(side: str, first: int | None, index: int) -> str:
    return side if first is None else f"{side}[{first + index}]"


class Side:
    """The dicts of one side of a batch, which knows how to name them in a message.

    ``first`` is the index of the first item in the user's list, or None where the user gave one dict.
    """

    def __init__(self, name: str, items: Sequence[Mapping[str, Any]], first: int | None) -> None:
        self.name = name
        self.items = items
        self.first = first
        self.keys: set[str] = set().union(*items)

    def where(self, index: int, key: str | None = None) -> str:
        item = item_name(self.name, self.first, index)
        return item if key is None else f'{item}["{key}"]'

    def part(self, first: int, end: int) -> Side:
        return Side(self.name, self.items[first:end], None if self.first is None else self.first + first)

    def has(self, *keys: str) -> bool:
        return not self.keys.isdisjoint(keys) and any(item.get(key) is not None for key in keys for item in self.items)

    def values(self, key: str) -> list[Any]:
        values = [value for item in self.items if (value := item.get(key)) is not None]
        if len(values) < len(self.items):
            index = next(index for index, item in enumerate(self.items) if item.get(key) is None)
            found = [name for name, value in self.items[index].items() if value is not None]
            raise ValueError(f'{self.where(index)} has no "{key}", only {found}. {_REMEDIES[key]}')
        return values

    def column(self, key: str, width: int | None = None) -> tuple[NDArray[Any], list[int]]:
        """A new array with all frames' ``(n,)`` or ``(n, width)`` values, and each frame's n."""
        return self._joined(key, self.values(key), width)

    def optional(self, key: str) -> tuple[NDArray[Any], list[int]] | None:
        """As :meth:`column`, with -1 as the count of a frame without the key; None where no frame has it."""
        if not self.has(key):
            return None
        values = [item.get(key) for item in self.items]
        absent = [index for index, value in enumerate(values) if value is None]
        for index in absent:
            values[index] = ()
        column, counts = self._joined(key, values, None)
        for index in absent:
            counts[index] = -1
        return column, counts

    def aligned(self, key: str, given: tuple[NDArray[Any], list[int]], counts: list[int], fill: Any) -> NDArray[Any]:
        """An optional column with one entry per instance, ``fill`` in the frames that lack it."""
        column, lengths = given
        if lengths == counts:
            return column
        self.check_counts(key, [n if length < 0 else length for length, n in zip(lengths, counts, strict=True)], counts)
        filled = np.full(sum(counts), fill, column.dtype)
        filled[np.repeat(np.array(lengths) >= 0, counts)] = column
        return filled

    def check_counts(self, key: str, lengths: list[int], counts: list[int]) -> None:
        if lengths != counts:
            for index, (length, count) in enumerate(zip(lengths, counts, strict=True)):
                self.check_count(key, index, length, count)

    def check_count(self, key: str, index: int, length: int, count: int) -> None:
        if length != count:
            what = "scores" if self.name.startswith("pred") else "objects"
            raise ValueError(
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
        if not is_within(scores, np.inf):
            remedy = "Scores must be finite: look for an overflow in the model, or filter these predictions out."
            raise self.refuse("scores", counts, ~np.isfinite(scores), scores, remedy)
        return scores, counts

    def _joined(self, key: str, values: list[Any], width: int | None) -> tuple[NDArray[Any], list[int]]:
        tail = () if width is None else (width,)
        if alike := _joined_tensors(values, tail):
            return alike
        arrays = [_shaped(value, tail, self.where(index, key)) for index, value in enumerate(values)]
        return np.concatenate([array for array in arrays if len(array)] or arrays), [len(array) for array in arrays]


class BothSides(Side):
    """The predictions' dicts and then the targets', for a key that is checked alike in both."""

    def __init__(self, preds: Side, target: Side) -> None:
        self._preds, self._target = preds, target
        super().__init__(preds.name, (), None)
        self.items, self.keys = [*preds.items, *target.items], preds.keys | target.keys

    def where(self, index: int, key: str | None = None) -> str:
        frames = len(self._preds.items)
        return self._preds.where(index, key) if index < frames else self._target.where(index - frames, key)

    def column(self, key: str, width: int | None = None) -> tuple[NDArray[Any], list[int]]:
        if alike := _joined_tensors(self.values(key), () if width is None else (width,)):
            return alike
        (first, first_counts), (second, second_counts) = self._preds.column(key, width), self._target.column(key, width)
        return np.concatenate([first, second]), first_counts + second_counts


def _joined_tensors(values: list[Any], tail: tuple[int, ...]) -> tuple[NDArray[Any], list[int]] | None:
    """Alike tensors leave their device in one transfer. None for anything odd, which is then looked at one by one."""
    torch, first, last = sys.modules.get("torch"), values[0], values[-1]
    if torch and isinstance(first, torch.Tensor) and isinstance(last, torch.Tensor) and first.device == last.device:
        try:
            if len({value.dtype for value in values}) == 1:
                column = _to_numpy(torch.cat(values))
                if column.shape[1:] == tail and column.dtype.kind in "biuf":
                    width = tail[0] if tail else 1
                    return column, [value.numel() // width for value in values]
        except (AttributeError, RuntimeError, TypeError, ValueError):
            pass
    return None


def is_within(values: Floats, limit: float) -> bool:
    """Whether no value is NaN, and none reaches the limit on either side of zero."""
    return -limit < lowest(values) and (not values.size or values.item(values.argmax()) < limit)


def lowest(values: Floats) -> float:
    """NaN if any value is, and 0 of none. On a batch, ``min`` takes several times as long as ``argmin``."""
    return values.item(values.argmin()) if values.size else 0.0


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
