"""What the records of every metric share: columns of rows that belong to frames."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntFlag
from itertools import chain, groupby
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Ints, ranges, starts

ImageId = int | str | None
FrameKey = tuple[str | None, ImageId]
"""A frame's data set and image id."""
IMAGE_EXTENSION = re.compile(r"\.(png|jpe?g|webp|bmp|tiff?)$", re.IGNORECASE)
"""What an image id ends with if it is the name of a file."""

AnyRecords = TypeVar("AnyRecords", bound="Records")


class Clue(IntFlag):
    """What a frame's input looked like, for the guards. The values are part of the stored format."""

    OLD_FINGERPRINT = 1
    """The frame was stored in format version 1, whose fingerprints cannot be compared with today's."""
    INSTANCE_MAP = 2
    """Its target was an `instance_map` with objects."""
    BLENDED = 4
    """That map looked much as if it had been resized with interpolation."""
    UNIT_PREDICTIONS = 8
    """A predicted box lay within about 0..1."""
    UNIT_OBJECTS = 16
    """A target box did."""
    SEVERAL_IDS = 32
    """Its `instance_map` had several objects, without which it cannot look blended."""
    SLIGHTLY_BLENDED = 64
    """That map looked at least a little so."""
    INVERTED = 128
    """Most of its predicted boxes ended far before they began."""


class Column(NamedTuple):
    """How a column is stored, and what its numbers have to do with other tables."""

    table: str
    dtype: str
    counts: str | None = None
    """The table whose rows it counts, frame by frame."""
    points_to: str | None = None
    """The table whose rows it names. A table that no column counts has such a column, and needs no order."""
    since: int = 1
    """The format version that added it. It is zero in states of earlier ones."""


@dataclass(frozen=True, eq=False)
class Records:
    """Frames, reduced to the few numbers from which all results follow. Nothing changes a column in place.

    A metric's records add fields, and list them in `COLUMNS`, whose order is part of the stored format.
    """

    COLUMNS: ClassVar[dict[str, Column]] = {
        "fingerprint": Column("frames", "<u4"),
        "clues": Column("frames", "<u2", since=2),
        "origin": Column("frames", "<u4", since=2),
    }

    keys: list[FrameKey]
    fingerprint: NDArray[np.uint32]
    """A hash of the frame's ground truth. Saved runs on score maps are compared by it, so it is part of the format."""
    clues: NDArray[np.uint16]
    """What the frame's input looked like, as the bits of `Clue`."""
    origin: NDArray[np.uint32]
    """The checksum of the stored state that the frame was loaded from, or 0."""

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def nbytes(self) -> int:
        return sum([getattr(self, name).nbytes for name in self.COLUMNS])

    def row_counts(self) -> dict[str, int]:
        """The length of each table."""
        return {column.table: len(getattr(self, name)) for name, column in self.COLUMNS.items()}

    def select(self: AnyRecords, frames: Ints) -> AnyRecords:
        """The given frames, each at most once, in the given order."""
        if len(frames) == len(self) and np.array_equal(frames, np.arange(len(self))):
            return self
        counts = {column.counts: getattr(self, name) for name, column in self.COLUMNS.items() if column.counts}
        rows = {table: ranges(starts(each)[frames], each[frames]) for table, each in counts.items()}
        rows["frames"] = frames
        pointers = {}
        for name, column in self.COLUMNS.items():
            if column.points_to:
                new_row = np.full(counts[column.points_to].sum(), -1, column.dtype)
                new_row[rows[column.points_to]] = np.arange(len(rows[column.points_to]))
                pointers[name] = new_row.take(getattr(self, name))
                if column.table not in rows:
                    rows[column.table] = np.flatnonzero(pointers[name] >= 0)
        columns = {
            name: pointers.get(name, getattr(self, name)).take(rows[column.table])
            for name, column in self.COLUMNS.items()
        }
        return type(self)([self.keys[frame] for frame in frames.tolist()], **columns)

    @classmethod
    def join(cls: type[AnyRecords], parts: Sequence[AnyRecords], copy: bool = False) -> AnyRecords:
        """All frames of `parts`, one part after the other."""
        if len(parts) == 1 and not copy:
            return parts[0]
        columns = {}
        lengths = {column.table: name for name, column in cls.COLUMNS.items()}
        for name, column in cls.COLUMNS.items():
            pieces = [getattr(part, name) for part in parts]
            columns[name] = np.concatenate([np.empty(0, column.dtype), *pieces], dtype=column.dtype)
            if column.points_to:
                shifts = starts([len(getattr(part, lengths[column.points_to])) for part in parts])
                columns[name] += shifts.repeat(np.fromiter(map(len, pieces), np.int64, len(pieces)))
        return cls(list(chain.from_iterable(part.keys for part in parts)), **columns)


class CheckedFrames(Protocol):
    """Records, or small copies of checked input that cost less when many are reduced to records together."""

    @property
    def keys(self) -> list[FrameKey]: ...

    @property
    def nbytes(self) -> int: ...

    @classmethod
    def join(cls, parts: Sequence[Any]) -> Any:
        """The records of several of this kind."""


def as_records(kind: type[AnyRecords], batches: Iterable[CheckedFrames]) -> AnyRecords:
    """The records of all batches, in their order."""
    groups = (list(group) for _, group in groupby(batches, type))
    return kind.join([group[0].join(group) for group in groups])


class GrowingRecords(Generic[AnyRecords]):
    """As `Records.join`, for parts that come one by one, so that they need not be kept until the end."""

    def __init__(self, kind: type[AnyRecords]) -> None:
        self.keys: list[FrameKey] = []
        self._kind = kind
        self._room = {name: np.empty(0, column.dtype) for name, column in kind.COLUMNS.items()}
        self._filled = dict(self._room)

    def add(self, part: AnyRecords) -> None:
        filled = {}
        earlier_rows = {column.table: len(self._filled[name]) for name, column in self._kind.COLUMNS.items()}
        for name, column in self._kind.COLUMNS.items():
            earlier = self._filled[name]
            rows = len(earlier) + len(getattr(part, name))
            if rows > len(self._room[name]):
                # Room takes no memory before it is written to.
                room = np.empty(8 * rows, earlier.dtype)
                room[: len(earlier)] = earlier
                self._room[name] = room
            filled[name] = self._room[name][:rows]
            filled[name][len(earlier) :] = getattr(part, name)
            if column.points_to:
                filled[name][len(earlier) :] += earlier_rows[column.points_to]
        self._filled = filled
        self.keys += part.keys

    def records(self) -> AnyRecords:
        """The frames so far, which later parts leave as they are."""
        return self._kind(list(self.keys), **self._filled)
