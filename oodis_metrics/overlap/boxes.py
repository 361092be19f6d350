"""Boxes to records, a whole batch at a time, because the cost of boxes is the cost of Python."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from oodis_metrics.options import Options
from oodis_metrics.records import Bools, Floats, FrameKey, Ints, Records

if TYPE_CHECKING:
    from torch import Tensor

_PAIRS_AT_ONCE = 1 << 16


@dataclass
class BoxBatch:
    """Checked boxes of several frames. Boxes are float64 ``(4, n)``, with rows x, y, w, h."""

    keys: list[FrameKey]
    prediction_counts: list[int]
    scores: Floats
    predictions: Floats
    object_counts: list[int]
    objects: Floats
    crowd: Bools | None = None
    sizes: Floats | None = None
    """The size of each object, where positive."""

    def ignored(self, options: Options) -> Bools:
        small = self.objects[2] * self.objects[3] < options.min_area
        return small if self.crowd is None else small | self.crowd


def box_records(batch: BoxBatch, options: Options) -> Records:
    area = batch.objects[2] * batch.objects[3]
    ignored = batch.ignored(options)
    rows = batch.objects.T.tobytes()
    bounds = pairwise(accumulate((32 * count for count in batch.object_counts), initial=0))
    prediction_count, region_count = np.array([batch.prediction_counts, batch.object_counts], np.int64)
    blocks = list(_overlaps(batch, prediction_count, region_count))
    prediction, region, overlap = (
        blocks[0] if len(blocks) == 1 else map(np.concatenate, zip(*blocks, strict=True))
    )
    return Records(
        keys=batch.keys,
        fingerprint=np.array([zlib.crc32(rows[start:end]) for start, end in bounds], np.uint32),
        prediction_count=prediction_count,
        region_count=region_count,
        score=batch.scores,
        area=batch.predictions[2] * batch.predictions[3],
        region_area=area,
        region_size=area if batch.sizes is None else np.where(batch.sizes > 0, batch.sizes, area),
        region_ignored=ignored,
        pair_prediction=prediction,
        pair_region=region,
        pair_overlap=overlap,
    )


def _overlaps(batch: BoxBatch, predictions: Ints, objects: Ints) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Prediction, object and shared area of the pairs that overlap, for a bounded block of objects at a time."""
    prediction_corners, object_corners = corners(batch.predictions), corners(batch.objects)
    rivals = predictions.repeat(objects)
    frame_end = predictions.cumsum().repeat(objects)
    step = max(1, _PAIRS_AT_ONCE // max([1, *batch.prediction_counts]))
    for first in range(0, max(1, len(rivals)), step):
        block = slice(first, first + step)
        pair_end = rivals[block].cumsum()
        prediction = (frame_end[block] - pair_end).repeat(rivals[block])
        prediction += np.arange(len(prediction))
        ours = prediction_corners.take(prediction, axis=1)
        theirs = object_corners[:, block].repeat(rivals[block], axis=1)
        extent = np.minimum(ours[2:], theirs[2:])
        extent -= np.maximum(ours[:2], theirs[:2])
        shared = np.maximum(extent[0], 0.0) * extent[1]
        pairs = (shared > 0).nonzero()[0]
        yield prediction[pairs], pair_end.searchsorted(pairs, "right") + first, shared[pairs]


def corners(boxes: Floats) -> Floats:
    """Rows left, top, right, bottom, by the arithmetic of pycocotools."""
    result = boxes.copy()
    result[2:] += boxes[:2]
    return result


def with_ignore_pixels(records: Records, predictions: Floats, ignore: Tensor) -> Records:
    """One frame's records with its ignore pixels as one more region."""
    from oodis_metrics.overlap.coverage import covered_area

    covered, total = covered_area(ignore, corners(predictions))
    touching = np.flatnonzero((covered > 0) & (records.area > 0))
    return Records(
        keys=records.keys,
        fingerprint=records.fingerprint ^ np.uint32(total),
        prediction_count=records.prediction_count,
        region_count=records.region_count + 1,
        score=records.score,
        area=records.area,
        region_area=np.append(records.region_area, total),
        region_size=np.append(records.region_size, total),
        region_ignored=np.append(records.region_ignored, True),
        pair_prediction=np.append(records.pair_prediction, touching),
        pair_region=np.append(records.pair_region, np.full(len(touching), len(records.region_area))),
        pair_overlap=np.append(records.pair_overlap, covered[touching]),
    )
