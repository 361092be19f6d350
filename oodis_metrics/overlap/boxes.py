"""Boxes to records, many frames at a time, because the cost of boxes is the cost of Python."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oodis_metrics.arrays import Bools, Floats, Ints, starts
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.table import FrameKey

if TYPE_CHECKING:
    from torch import Tensor

_PAIRS_AT_ONCE = 1 << 17


class BoxBatch(NamedTuple):
    """Checked boxes of several frames. Boxes are float64 ``(4, n)``, with rows x, y, w, h."""

    keys: list[FrameKey]
    prediction_counts: list[int]
    object_counts: list[int]
    score: Floats
    predictions: Floats
    objects: Floats
    crowd: Bools
    sizes: Floats
    """The size of each object, where positive."""
    min_area: float

    @property
    def nbytes(self) -> int:
        return self.predictions.nbytes

    @classmethod
    def join(cls, parts: Sequence[BoxBatch]) -> InstanceRecords:
        *columns, floors = zip(*parts, strict=True)
        return box_records(BoxBatch(*[*map(_end_to_end, columns), floors[0]]))


def hashes(rows: Any, counts: Ints) -> np.ndarray:
    """A hash of each group of so many rows."""
    data, ends = rows.tobytes(), (counts.cumsum() * (rows.shape[1] * rows.itemsize)).tolist()
    return np.array([zlib.crc32(data[start:end]) for start, end in zip([0, *ends], ends, strict=False)], np.uint32)


def _end_to_end(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return list(chain.from_iterable(parts)) if isinstance(parts[0], list) else np.concatenate(parts, axis=-1)


def box_records(batch: BoxBatch) -> InstanceRecords:
    area = batch.objects[2] * batch.objects[3]
    prediction_count, region_count = np.array([batch.prediction_counts, batch.object_counts], np.int64)
    blocks = _overlaps(batch, prediction_count, region_count)
    prediction, region, overlap = map(np.concatenate, zip(*blocks, strict=True))
    return InstanceRecords(
        keys=batch.keys,
        clues=np.zeros(len(batch.keys), np.uint16),
        origin=np.zeros(len(batch.keys), np.uint32),
        sole_id=np.zeros(len(batch.keys), np.int64),
        scattered_pieces=np.zeros(len(batch.keys), np.int32),
        fingerprint=hashes(batch.objects.T, region_count),
        prediction_count=prediction_count,
        region_count=region_count,
        score=batch.score,
        area=batch.predictions[2] * batch.predictions[3],
        region_area=area,
        region_size=np.where(batch.sizes > 0, batch.sizes, area),
        region_ignored=batch.crowd | (area < batch.min_area),
        pair_prediction=prediction,
        pair_region=region,
        pair_overlap=overlap,
    )


def _overlaps(batch: BoxBatch, predictions: Ints, objects: Ints) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Prediction, object and shared area of the pairs that overlap, for a bounded block of objects at a time."""
    rivals, first_rival = predictions.repeat(objects), starts(predictions).repeat(objects)
    left, y, w, h = np.ascontiguousarray(batch.predictions)
    right = left + w
    their_left, their_top, their_right, their_bottom = corners(batch.objects)
    # Each object is compared with a row of predictions that holds its frame's. Rows of like lengths go together.
    order, first = (-rivals).argsort(kind="stable"), 0
    while first < len(order) and (length := int(rivals[order[first]])):
        block = order[first : first + max(1, _PAIRS_AT_ONCE // length)]
        first += len(block)
        block = block[rivals.take(block) > 0]
        start = np.minimum(first_rival.take(block), len(left) - length)
        is_near = _rows(left, length)[start] < their_right[block, None]
        is_near &= _rows(right, length)[start] > their_left[block, None]
        cell = is_near.ravel().nonzero()[0]
        row = cell // length
        region, prediction = block.take(row), start.take(row) + (cell - row * length)
        top = y.take(prediction)
        height = np.minimum(top + h.take(prediction), their_bottom.take(region))
        height -= np.maximum(top, their_top.take(region))
        shared = np.minimum(right.take(prediction), their_right.take(region))
        shared -= np.maximum(left.take(prediction), their_left.take(region))
        shared *= height
        rival = prediction - first_rival.take(region)
        pairs = ((shared > 0) & (rival >= 0) & (rival < rivals.take(region))).nonzero()[0]
        yield prediction.take(pairs), region.take(pairs), shared.take(pairs)
    yield order[:0], order[:0], np.empty(0)


def _rows(values: Floats, length: int) -> Floats:
    """A view of so many values from each on. ``sliding_window_view`` takes ten times as long."""
    return np.ndarray((len(values) - length + 1, length), values.dtype, values.data, strides=values.strides * 2)


def corners(boxes: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Left, top, right and bottom, by the arithmetic of pycocotools."""
    x, y, w, h = boxes
    return x, y, x + w, y + h


def with_ignore_pixels(records: InstanceRecords, predictions: Floats, ignore: Tensor) -> InstanceRecords:
    """One frame's records with its ignore pixels as one more region."""
    from oodis_metrics.overlap.coverage import covered_area

    covered, total = covered_area(ignore, corners(predictions))
    touching = np.flatnonzero((covered > 0) & (records.area > 0))
    return InstanceRecords(
        keys=records.keys,
        clues=np.zeros(len(records.keys), np.uint16),
        origin=np.zeros(len(records.keys), np.uint32),
        sole_id=np.zeros(len(records.keys), np.int64),
        scattered_pieces=np.zeros(len(records.keys), np.int32),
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
