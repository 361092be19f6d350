"""A frame's list of masks, and the masks behind it."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.io.layout import MAX_MASKS_PER_FRAME
from oodis_metrics.io.png import Png, shown
from oodis_metrics.io.source import FileError, Source, normalised

Report = Callable[[str], None]

# The size of the empty mask that stands for a frame without predictions where the frame's is not known.
PLACEHOLDER_SIZE = (1, 1)


def refuse(message: str) -> NoReturn:
    """A :data:`Report` that stops at the first fault."""
    raise FileError(message)


def read_mask_list(source: Source, name: str, report: Report = refuse) -> dict[str, float]:
    """The score of each listed mask, by its name in ``source``."""
    rows = [(number, line) for number, line in enumerate(source.text(name).splitlines(), start=1) if line.strip()]
    if len(rows) > MAX_MASKS_PER_FRAME:
        refuse(f"{source.where(name)}: lists {len(rows):,} masks, over the limit of {MAX_MASKS_PER_FRAME:,} a frame.")
    scores: dict[str, float] = {}
    for number, line in rows:
        where, fields = f"{source.where(name)}, line {number}", line.strip().rsplit(maxsplit=2)
        if len(fields) != 3:
            report(f"{where}: is {line[:200]!r}, but must be `<mask>.png <label> <score>`.")
            continue
        listed = normalised(fields[0])
        mask, score = normalised(posixpath.join(posixpath.dirname(name), listed)), _number(fields[2])
        if not math.isfinite(score):
            report(f"{where}: the score is {fields[2][:50]!r}, but must be a finite number such as 0.75.")
        if mask.startswith(("/", "../")):
            report(f"{where}: {fields[0]} leads outside the submission. List masks relative to this file.")
        elif mask not in source:
            report(f"{where}: the mask {fields[0][:200]} is not in the submission.")
        elif mask in scores:
            report(f"{where}: {fields[0]} is listed twice. Give each prediction its own file.")
        else:
            scores[mask] = score
    return scores


class MaskFiles(Sequence[NDArray[Any]]):
    """Masks that are decoded as they are asked for, so that a frame's masks need not fit in memory."""

    def __init__(self, source: Source, names: list[str], size: tuple[int, int]) -> None:
        self._source, self._names, self._size = source, names, size

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: Any) -> Any:
        png = Png(self._source, self._names[index])
        if png.size == self._size:
            return png.mask()
        if is_placeholder(png):
            return np.zeros(self._size, np.uint8)
        refuse(f"{png.where}: is {shown(png.size)} pixels, but its label is {shown(self._size)}. Save it at that size.")


def is_placeholder(png: Png) -> bool:
    return png.size == PLACEHOLDER_SIZE and not png.mask().any()


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
