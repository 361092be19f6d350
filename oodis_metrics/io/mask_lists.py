"""A frame's list of masks, and the masks behind it."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Size, shown
from oodis_metrics.io.layout import LARGEST_SIZE, MAX_MASKS_PER_FRAME
from oodis_metrics.io.messages import FileError, Notes
from oodis_metrics.io.png import Png
from oodis_metrics.io.source import Source, normalised

# The size of the empty mask that stands for a frame without predictions where the frame's is not known.
PLACEHOLDER_SIZE = (1, 1)
SOFT_MASK = "several grey values, as probabilities or a smoothing resize leave them, and every non-zero pixel counts"

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")
# The name of a mask may hold spaces.
_NAME = re.compile(r".*?\.png(?=\s|$)|\S+", re.IGNORECASE)


class ListedMask(NamedTuple):
    mask: str
    """Its name in the source."""
    label: str | None
    """The model's class for it, which plays no part in the scores."""
    score: float


def read_mask_list(source: Source, name: str) -> list[ListedMask]:
    """Each mask of a list, once."""
    masks: dict[str, ListedMask] = {}
    for number, line in _lines(source, name):
        add_line(masks, source, name, line, f"{source.where(name)}, line {number}")
    return list(masks.values())


def add_line(masks: dict[str, ListedMask], source: Source, list_name: str, line: str, where: str) -> ListedMask:
    """Read a line into the `masks` of its list. As on the leaderboard, only its first and last field count."""
    line = line.strip()
    listed = match[0] if (match := _NAME.match(line)) else ""
    fields = line[len(listed) :].rsplit(maxsplit=2)
    if not fields:
        raise FileError(f"{where}: is {line[:200]!r}, but must be `<mask>.png <label> <score>`.")
    mask = normalised(posixpath.join(posixpath.dirname(list_name), normalised(listed)))
    label, score = as_number(fields[0]), as_number(fields[-1])
    if not math.isfinite(score):
        raise FileError(f"{where}: the score is {fields[-1][:50]!r}, but must be a finite number such as 0.75.")
    if len(fields) == 2 and score.is_integer() and math.isfinite(label) and not label.is_integer():
        raise FileError(
            f"{where}: has the label {label} and the score {score:g}, which look swapped. "
            "Write `<mask>.png <label> <score>`."
        )
    if mask.startswith(("/", "../")):
        raise FileError(f"{where}: {listed[:200]} leads outside the submission. List masks relative to this file.")
    if mask not in source:
        raise FileError(f"{where}: the mask {listed[:200]} is not in the submission.")
    if masks.setdefault(mask, ListedMask(mask, fields[0][:20] if len(fields) > 1 else None, score)).score != score:
        raise FileError(f"{where}: {mask} is listed twice, with two scores. Give each prediction its own file.")
    return masks[mask]


class MaskFiles(Sequence[NDArray[Any]]):
    """Masks that are decoded as they are asked for, so that a frame's masks need not fit in memory."""

    def __init__(self, source: Source, names: list[str], size: Size | None, notes: Notes) -> None:
        self._source, self._names, self._notes = source, names, notes
        self._size = size or max((Png(source, name).size for name in names), default=PLACEHOLDER_SIZE)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return MaskFiles(self._source, self._names[index], self._size, self._notes)
        png = Png(self._source, self._names[index])
        if png.size != self._size:
            # The leaderboard passes over a mask without pixels before it looks at its size.
            if math.prod(png.size) <= math.prod(LARGEST_SIZE) and not png.mask()[0].any():
                return np.zeros(self._size, bool)
            raise FileError(
                f"{png.where}: is {shown(png.size)} pixels, but its label is {shown(self._size)}. Save it at that size."
            )
        mask, is_soft = png.mask()
        if is_soft:
            self._notes.add(f"Threshold these masks, which hold {SOFT_MASK}: {{}}.", [self._names[index]])
        # The metric takes any non-zero byte of a bool array as set.
        return mask.view(bool) if mask.itemsize == 1 else mask != 0


def _lines(source: Source, name: str) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    numbered: Iterator[tuple[int, str]] = enumerate((line[0] for line in _LINE.finditer(source.text(name))), start=1)
    lines = list(islice((row for row in numbered if row[1].strip()), MAX_MASKS_PER_FRAME + 1))
    if len(lines) > MAX_MASKS_PER_FRAME:
        raise FileError(f"{source.where(name)}: is over the limit of {MAX_MASKS_PER_FRAME:,} masks a frame.")
    return lines


def as_number(text: str) -> float:
    """The number in a text, or NaN."""
    try:
        return float(text)
    except ValueError:
        return math.nan
