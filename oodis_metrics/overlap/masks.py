"""One frame's masks to records, whatever form each side has."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.options import Options
from oodis_metrics.overlap.rle import Rles
from oodis_metrics.overlap.runs import Runs
from oodis_metrics.overlap.stack import MaskStack
from oodis_metrics.records import Bools, Floats, FrameKey, Ints, Records

Regions = Runs | Rles

_STACK_BYTES = 1 << 24


@dataclass
class Truth:
    """A frame's ground truth. Regions that are none of the three kinds are inliers."""

    regions: Regions | None
    instance: Bools
    crowd: Bools
    void: Bools
    sizes: Floats
    """The size of each region, where positive."""
    ignore: Regions | None
    """Further ignore pixels, as one region."""

    @property
    def areas(self) -> Ints:
        return np.empty(0, np.int64) if self.regions is None else self.regions.areas

    def roles(self, options: Options) -> tuple[Ints, Ints]:
        """The regions that get a record of their own, and those that join the ignore pixels."""
        floor = options.min_area if options.rules.keeps_empty_masks else max(1, options.min_area)
        pooled = self.void | (self.instance & (self.areas < floor))
        if options.rules.pools_ignore:
            pooled |= self.crowd
        return ((self.instance | self.crowd) & ~pooled).nonzero()[0], (pooled & (self.areas > 0)).nonzero()[0]

    def ignore_plane(self, pooled: Ints) -> Tensor | None:
        """The ignore pixels together with the ``pooled`` regions."""
        sources = [(self.ignore, 0), *((self.regions, region) for region in pooled.tolist())]
        planes = (source.plane(index) for source, index in sources if source is not None)
        first = next(planes, None)
        return None if first is None else reduce(lambda a, b: a | b.to(a.device), planes, first)


class MaskPart(NamedTuple):
    masks: Regions
    kept: Ints
    """Those that count as predictions."""
    scores: Floats
    """Of the kept ones."""


@dataclass
class MaskFrame:
    """Checked masks of one frame."""

    key: FrameKey
    predictions: Iterable[MaskPart]
    """In parts, so that they need not all be in memory at once."""
    truth: Truth


def mask_records(frame: MaskFrame, options: Options) -> Records:
    truth = frame.truth
    own, pooled = truth.roles(options)
    ignore = truth.ignore
    if len(pooled) and truth.regions is not None and (ignore is not None or not truth.regions.disjoint):
        # These may overlap, and a pixel must count once.
        ignore, pooled = _union(truth, pooled), pooled[:0]

    parts = [(np.empty(0), np.empty(0), np.empty((len(own) + 1, 0)))]
    for masks, kept, scores in frame.predictions:
        overlaps = np.zeros((len(own) + 1, len(masks)))
        if truth.regions is not None and len(own) + len(pooled):
            shared = _shared_pixels(truth.regions, masks)
            overlaps[:-1], overlaps[-1] = shared[own], shared[pooled].sum(axis=0)
        if ignore is not None:
            overlaps[-1] = _shared_pixels(ignore, masks)[0]
        parts.append((scores, masks.areas[kept].astype(np.float64), overlaps[:, kept]))

    scores, areas, overlaps = (np.concatenate(columns, axis=-1) for columns in zip(*parts, strict=True))
    region, prediction = overlaps.nonzero()
    ignore_area = truth.areas[pooled].sum() if ignore is None else ignore.areas[0]
    region_area = np.concatenate((truth.areas[own], [ignore_area]), dtype=np.float64)
    sizes = np.concatenate((truth.sizes[own], [0.0]))
    fingerprint = zlib.crc32(region_area.tobytes())
    if truth.regions is not None and frame.key[1] is not None:
        fingerprint = zlib.crc32(truth.regions.signature(), fingerprint)
    return Records(
        keys=[frame.key],
        fingerprint=np.array([fingerprint], np.uint32),
        prediction_count=np.array([len(scores)]),
        region_count=np.array([len(region_area)]),
        score=scores,
        area=areas,
        region_area=region_area,
        region_size=np.where(sizes > 0, sizes, region_area),
        region_ignored=np.concatenate((truth.crowd[own], [True])),
        pair_prediction=prediction,
        pair_region=region,
        pair_overlap=overlaps[region, prediction],
    )


def stacked(planes: Iterable[Tensor]) -> Iterator[Tensor]:
    """Planes of one size as stacks of bounded memory."""
    group: list[Tensor] = []
    for plane in planes:
        if group and (len(group) * plane.nbytes >= _STACK_BYTES or plane.dtype != group[0].dtype):
            yield torch.stack(group)
            group = []
        group.append(plane)
    if group:
        yield torch.stack(group)


def _union(truth: Truth, pooled: Ints) -> Regions | None:
    regions, ignore = truth.regions, truth.ignore
    if isinstance(regions, Rles) and not isinstance(ignore, Runs):
        strings = [regions.strings[region] for region in pooled] + ([] if ignore is None else ignore.strings)
        return Rles.union(regions.size, strings)
    plane = truth.ignore_plane(pooled)
    return None if plane is None else MaskStack(plane[None])


def _shared_pixels(regions: Regions, predictions: Regions) -> Ints:
    """``(len(regions), len(predictions))``. Where the forms differ, the ground truth changes form."""
    planes = map(regions.plane, range(len(regions)))
    if isinstance(predictions, Rles):
        return (regions if isinstance(regions, Rles) else Rles.encode(regions.size, planes)).shared_pixels(predictions)
    if isinstance(regions, Runs) and regions.device == predictions.device:
        return regions.shared_pixels(predictions)
    stacks = stacked(plane.to(predictions.device) for plane in planes)
    return np.concatenate([MaskStack(stack).shared_pixels(predictions) for stack in stacks])
