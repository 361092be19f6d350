"""The masks of some frames to records, whatever form each side has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from oodis_metrics.arrays import Floats, Ints, starts
from oodis_metrics.options import InstanceOptions
from oodis_metrics.overlap.rle import Rles
from oodis_metrics.overlap.runs import Runs
from oodis_metrics.overlap.stack import stacked
from oodis_metrics.overlap.tables import Source, Table, alike, numbered, table_of
from oodis_metrics.overlap.truth import Truth
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.table import FrameKey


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


# A table, and for each of its regions the row that it adds to: a number among its frame's records, or -1.
_Rows = list[tuple[Table[Any], Ints]]


def mask_records(frames: MaskFrames, options: InstanceOptions) -> InstanceRecords:
    """Each frame's regions are its objects and crowds, and last its ignore pixels."""
    truth, count = frames.truth, len(frames.keys)
    own, pooled = truth.roles(options)
    region_count = np.bincount(truth.frame[own], minlength=count) + 1
    first_region, own_record = starts(region_count), np.arange(len(own)) + truth.frame[own]
    tables = _rows(truth, own, own_record - first_region[truth.frame[own]], pooled, region_count - 1)

    region_area, sizes = np.zeros((2, len(own) + count))
    for table, rows in tables:
        np.add.at(region_area, (first_region[table.frame] + rows)[rows >= 0], table.areas[rows >= 0])
    is_ignored = np.ones(len(region_area), bool)
    sizes[own_record], is_ignored[own_record] = truth.sizes[own], truth.crowd[own]

    parts = _overlaps(frames.predictions, tables, region_count)
    frame, scores, areas, prediction, row, overlap = map(np.concatenate, zip(*parts, strict=True))
    return InstanceRecords(
        keys=frames.keys,
        clues=np.zeros(len(frames.keys), np.uint16),
        origin=np.zeros(len(frames.keys), np.uint32),
        sole_id=np.zeros(len(frames.keys), np.int64),
        scattered_pieces=np.zeros(len(frames.keys), np.int32),
        fingerprint=truth.fingerprints(count),
        prediction_count=np.bincount(frame, minlength=count),
        region_count=region_count,
        score=scores,
        area=areas.astype(np.float64),
        region_area=region_area,
        region_size=np.where(sizes > 0, sizes, region_area),
        region_ignored=is_ignored,
        pair_prediction=prediction,
        pair_region=first_region[frame[prediction]] + row,
        pair_overlap=overlap.astype(np.float64),
    )


def _rows(truth: Truth, own: Ints, own_rows: Ints, pooled: Ints, ignore_rows: Ints) -> _Rows:
    """``ignore_rows`` has each frame's row for the ``pooled`` regions, or for the union that stands in for them."""
    unions = list(map(table_of, alike(truth.unions(pooled))))
    for union in unions:
        pooled = pooled[~np.isin(truth.frame[pooled], union.frame)]
    rows = np.full(len(truth.frame), -1)
    rows[own], rows[pooled] = own_rows, ignore_rows[truth.frame[pooled]]
    given = [(table, rows[part]) for table, part in numbered(truth.tables)]
    return given + [(union, ignore_rows[union.frame]) for union in unions]


def _overlaps(predictions: Iterable[MaskPart], tables: _Rows, region_count: Ints) -> Iterator[tuple[Any, ...]]:
    """Part by part: frame, score and area of each prediction; then prediction, row and pixels of each overlap."""
    none, earlier = np.empty(0, np.int64), 0
    yield none, np.empty(0), none, none, none, none
    for masks, kept, scores in predictions:
        shared = np.zeros((region_count[masks.frame].max(initial=0), len(masks)), np.int64)
        for table, rows in tables:
            add_shared_pixels(table, masks, rows, shared)
        shared = shared.take(kept, axis=1)
        row, column = shared.nonzero()
        yield masks.frame[kept], scores, masks.areas[kept], earlier + column, row, shared[row, column]
        earlier += len(kept)


def add_shared_pixels(truth: Table[Any], masks: Table[Any], rows: Ints, shared: Ints) -> None:
    """As :meth:`Table.add_shared`, for any two tables. Where the layouts differ, the ground truth changes."""
    has_masks = np.bincount(masks.frame, minlength=truth.frames.stop).take(truth.frame) > 0
    rows = np.where(has_masks, rows, -1)
    regions = (rows >= 0).nonzero()[0]
    if not len(regions):
        return
    if truth.layout == masks.layout:
        truth.add_shared(masks, rows, shared)
        return
    for table, part in numbered(map(table_of, alike(_converted(truth, regions, masks)))):
        table.add_shared(masks, rows[regions[part]], shared)


def _converted(truth: Table[Any], regions: Ints, like: Table[Any]) -> Iterator[Source]:
    for source, own in groupby(regions.tolist(), lambda region: truth.locate(region)[0]):
        planes = map(truth.plane, own)
        if isinstance(like, Runs):
            origin = source.origin._replace(by_rows=like.grid.height > 1)
            yield from stacked((plane.to(like.device) for plane in planes), origin)
        else:
            yield Rles.encode(source.size, planes, source.origin)
