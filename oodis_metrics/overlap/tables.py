"""Regions as they are given, and the tables in which those of many frames are measured together.

The cost of a small frame is the cost of Python, so each step runs once for a table and not once for each frame.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from oodis_metrics.arrays import Floats, Ints

Size = tuple[int, int]

FULL_WEIGHT = 1 << 24
SIGNATURE_LENGTH = 5


class Origin(NamedTuple):
    frame: int
    """Among the frames that are measured together."""
    where: str
    """The input's name in a message."""
    by_rows: bool = False
    """Whether the frame's pixels must be read row by row: for boxes, or since one of its inputs is strided."""


class Source(ABC):
    """Regions of one frame that came as one input. Nothing is known of their content before they are in a table."""

    origin: Origin
    size: Size
    kind: Hashable
    """Sources of one kind can share a table."""
    weight: int
    """How much of a table they fill: about the bytes that they bring with them."""
    disjoint = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def plane(self, region: int) -> Tensor:
        """One region as a bool ``(H, W)``."""

    @classmethod
    @abstractmethod
    def table(cls, sources: Sequence[Any]) -> Table[Any]:
        """Read sources of this class and of one kind, in the order of their frames."""


Kind = TypeVar("Kind", bound=Source)


class Table(ABC, Generic[Kind]):
    """The regions of its sources, numbered through all of them."""

    areas: Ints
    layout: Hashable = None
    """Tables of one layout can be overlapped."""

    def __init__(self, sources: Sequence[Kind]) -> None:
        self.sources = sources
        counts = [len(source) for source in sources]
        self.firsts = list(accumulate(counts, initial=0))
        """The first region of each source, and the end."""
        self.source = np.arange(len(sources)).repeat(counts)
        self.frame: Ints = np.array([source.origin.frame for source in sources]).take(self.source)
        self.frames = range(sources[0].origin.frame, sources[-1].origin.frame + 1)

    def __len__(self) -> int:
        return self.firsts[-1]

    def locate(self, region: int) -> tuple[Kind, int]:
        """A region's source, and its number there."""
        index = bisect(self.firsts, region) - 1
        return self.sources[index], region - self.firsts[index]

    def plane(self, region: int) -> Tensor:
        source, number = self.locate(region)
        return source.plane(number)

    @abstractmethod
    def signatures(self, regions: Ints) -> Ints:
        """For each of these rising regions, none empty, 1 or ``SIGNATURE_LENGTH`` numbers that no grid changes."""

    @abstractmethod
    def boxes(self, regions: Ints) -> Floats:
        """``(n, 4)``: the tight box of each of these regions as x, y, w, h; zeros for an empty one.

        Dense sources must have been read ``by_rows``.
        """

    @abstractmethod
    def add_shared(self, other: Any, rows: Ints, shared: Ints) -> None:
        """Add to ``shared[rows[r], m]`` the pixels that our region r shares with region m of the same frame.

        ``other`` is a table of the same layout. Regions with a negative row are passed over, as must be
        those of frames outside ``other.frames``.
        """


def table_of(sources: Sequence[Source]) -> Table[Any]:
    return sources[0].table(sources)


def numbered(tables: Iterable[Table[Any]]) -> Iterator[tuple[Table[Any], slice]]:
    """Each table, and its regions among those of all."""
    first = 0
    for table in tables:
        yield table, slice(first, first + len(table))
        first += len(table)


def alike(sources: Iterable[Source], limit: float = FULL_WEIGHT, per_region: int = 0) -> Iterator[list[Source]]:
    """Neighbours that can share a table, each group as soon as its weight reaches the limit."""
    group: list[Source] = []
    held = 0
    for source in sources:
        if group and source.kind != group[0].kind:
            yield group
            group, held = [], 0
        group.append(source)
        held += source.weight + per_region * len(source)
        if held >= limit:
            yield group
            group, held = [], 0
    if group:
        yield group
