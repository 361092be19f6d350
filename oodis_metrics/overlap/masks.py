"""The masks of some frames to records, whatever form each side has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from oodis_metrics.options import Options
from oodis_metrics.overlap.rle import Rles
from oodis_metrics.overlap.runs import Runs
from oodis_metrics.overlap.stack import stacked
from oodis_metrics.overlap.tables import Source, Table, alike, table_of
from oodis_metrics.overlap.truth import Truth
from oodis_metrics.records import Floats, FrameKey, Ints, Records, starts


class MaskPart(NamedTuple):
    masks: Table[Any]
    kept: Ints
    """Those that count as predictions."""
    scores: Floats
    """Of the kept ones."""


@dataclass
class MaskFrames:
    """Checked masks of a few frames."""

    keys: list[FrameKey]
    predictions: Iterable[MaskPart]
    """In parts, so that they need not all be in memory at once."""
    truth: Truth


def mask_records(frames: MaskFrames, options: Options) -> Records:
    """Each frame's regions are its objects and crowds, and last its ignore pixels."""
    truth, count = frames.truth, len(frames.keys)
    own, pooled = truth.roles(options)
    region_count = np.bincount(truth.frame[own], minlength=count) + 1
    first_region, own_record = starts(region_count), np.arange(len(own)) + truth.frame[own]
    # A row is a region's number within its frame's records, or -1.
    rows, ignore_row = np.full(len(truth.frame), -1), region_count - 1
    unions = list(map(table_of, alike(truth.unions(pooled))))
    for union in unions:
        pooled = pooled[~np.isin(truth.frame[pooled], union.frame)]
    rows[own], rows[pooled] = own_record - first_region[truth.frame[own]], ignore_row[truth.frame[pooled]]
    end = 0
    sides = [(table, rows[end : (end := end + len(table))]) for table in truth.tables]
    sides += [(union, ignore_row[union.frame]) for union in unions]

    region_area, sizes = np.zeros((2, len(own) + count))
    for table, table_rows in sides:
        used = table_rows >= 0
        np.add.at(region_area, (first_region[table.frame] + table_rows)[used], table.areas[used])
    is_ignored = np.ones(len(region_area), bool)
    sizes[own_record], is_ignored[own_record] = truth.sizes[own], truth.crowd[own]

    empty, earlier = np.empty(0, np.int64), 0
    parts: list[tuple[Any, ...]] = [(empty, np.empty(0), empty, empty, empty, empty)]
    for masks, kept, scores in frames.predictions:
        shared = np.zeros((region_count.max(), len(masks)), np.int64)
        for table, table_rows in sides:
            add_shared_pixels(table, masks, table_rows, shared)
        shared, frame = shared.take(kept, axis=1), masks.frame[kept]
        row, column = shared.nonzero()
        pairs = column + earlier, first_region[frame[column]] + row, shared[row, column]
        parts.append((frame, scores, masks.areas[kept], *pairs))
        earlier += len(kept)
    frame, scores, areas, prediction, region, overlap = map(np.concatenate, zip(*parts, strict=True))
    return Records(
        keys=frames.keys,
        fingerprint=truth.fingerprints(count),
        prediction_count=np.bincount(frame, minlength=count),
        region_count=region_count,
        score=scores,
        area=areas.astype(np.float64),
        region_area=region_area,
        region_size=np.where(sizes > 0, sizes, region_area),
        region_ignored=is_ignored,
        pair_prediction=prediction,
        pair_region=region,
        pair_overlap=overlap.astype(np.float64),
    )


def add_shared_pixels(truth: Table[Any], masks: Table[Any], rows: Ints, shared: Ints) -> None:
    """Where the forms differ, the ground truth changes form."""
    if truth.size != masks.size or truth.frames[0] > masks.frames[-1] or truth.frames[-1] < masks.frames[0]:
        return
    rows = np.where((truth.frame >= masks.frames[0]) & (truth.frame <= masks.frames[-1]), rows, -1)
    if truth.layout == masks.layout:
        truth.add_shared(masks, rows, shared)
        return
    regions, end = (rows >= 0).nonzero()[0], 0
    for table in map(table_of, alike(_converted(truth, regions, masks))):
        table.add_shared(masks, rows[regions[end : (end := end + len(table))]], shared)


def _converted(truth: Table[Any], regions: Ints, like: Table[Any]) -> Iterator[Source]:
    for origin, own in groupby(regions.tolist(), lambda region: truth.locate(region)[0].origin):
        planes = map(truth.plane, own)
        if isinstance(like, Runs):
            yield from stacked((plane.to(like.device) for plane in planes), origin, like.grid)
        else:
            yield Rles.encode(truth.size, planes, origin)
