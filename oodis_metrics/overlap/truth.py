"""The ground truth of some frames, and what each of its regions counts as."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from oodis_metrics.arrays import Bools, Floats, Ints
from oodis_metrics.options import InstanceOptions
from oodis_metrics.overlap.boxes import hashes
from oodis_metrics.overlap.rle import Rles
from oodis_metrics.overlap.stack import MaskStack
from oodis_metrics.overlap.tables import SIGNATURE_LENGTH, Source, Table, numbered


@dataclass
class Truth:
    """Regions, numbered through the tables and frame by frame. Those of none of the three kinds are inliers."""

    tables: list[Table[Any]]
    instance: Bools
    crowd: Bools
    void: Bools
    sizes: Floats
    """The size of each region, where positive."""

    def __post_init__(self) -> None:
        self.frame: Ints = np.concatenate([np.empty(0, np.int64), *(table.frame for table in self.tables)])
        self.areas: Ints = np.concatenate([np.empty(0, np.int64), *(table.areas for table in self.tables)])

    def roles(self, options: InstanceOptions) -> tuple[Ints, Ints]:
        """The regions that get a record of their own, and those that join their frame's ignore pixels."""
        floor = options.min_area if options.rules.keeps_empty_masks else max(1, options.min_area)
        pooled = self.void | (self.instance & (self.areas < floor))
        if options.rules.pools_ignore:
            pooled |= self.crowd
        return ((self.instance | self.crowd) & ~pooled).nonzero()[0], (pooled & (self.areas > 0)).nonzero()[0]

    def locate(self, region: int) -> tuple[Source, int]:
        """A region's source, and its number there."""
        return next(table.locate(region - part.start) for table, part in numbered(self.tables) if region < part.stop)

    def plane(self, region: int) -> Tensor:
        source, number = self.locate(region)
        return source.plane(number)

    def boxes(self, regions: Ints) -> Floats:
        """As a table's, for rising ``regions``."""
        parts = [np.empty((0, 4))]
        for table, part in numbered(self.tables):
            if len(own := regions[(regions >= part.start) & (regions < part.stop)]):
                parts.append(table.boxes(own - part.start))
        return np.concatenate(parts)

    def fingerprints(self, frames: int) -> NDArray[np.uint32]:
        """A hash of each frame, from the kind and the area of each of its regions, and the objects' signatures."""
        rows = np.zeros((len(self.frame), 2 + SIGNATURE_LENGTH), np.int64)
        rows[:, 0], rows[:, 1] = self.instance + 2 * self.crowd, self.areas
        is_signed = ~self.void & (self.areas > 0)
        for table, part in numbered(self.tables):
            if len(regions := is_signed[part].nonzero()[0]):
                rows[part.start + regions, 2:] = table.signatures(regions)
        return hashes(rows, np.bincount(self.frame, minlength=frames))

    def joint_plane(self, regions: Ints) -> Tensor | None:
        """The pixels of any of these regions of one frame."""
        planes = map(self.plane, regions.tolist())
        return reduce(lambda a, b: a | b.to(a.device), planes) if len(regions) else None

    def unions(self, pooled: Ints) -> Iterator[Source]:
        """One region for each frame whose ``pooled`` regions may overlap, since a pixel must count once."""
        frame = self.frame[pooled]
        for crowded in (np.bincount(frame) > 1).nonzero()[0]:
            regions = pooled[frame == crowded]
            members = [self.locate(region) for region in regions.tolist()]
            first = members[0][0]
            if first.disjoint and first is members[-1][0]:
                continue
            rles = [(source, number) for source, number in members if isinstance(source, Rles)]
            if len(rles) == len(members):
                yield Rles.union(rles)
            elif (plane := self.joint_plane(regions)) is not None:
                yield MaskStack(plane[None], first.origin, is_copy=True)
