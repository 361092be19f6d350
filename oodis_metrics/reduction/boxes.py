"""Boxes to records."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from oodis_metrics.geometry.boxes import box_overlaps
from oodis_metrics.guards.data_sets import have_inverted_boxes, have_unit_boxes
from oodis_metrics.inputs.boxes import Boxes
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.table import Clue, FrameKey


class BoxBatch(NamedTuple):
    """Checked boxes, which wait in a metric's state until they are reduced with those of other batches."""

    keys: list[FrameKey]
    boxes: Boxes
    min_area: float

    @property
    def nbytes(self) -> int:
        return self.boxes.predictions.nbytes

    @classmethod
    def join(cls, parts: Sequence[BoxBatch]) -> InstanceRecords:
        keys, boxes, min_areas = zip(*parts, strict=True)
        return box_records(_end_to_end(keys), Boxes(*map(_end_to_end, zip(*boxes, strict=True))), min_areas[0])


def box_records(keys: list[FrameKey], boxes: Boxes, min_area: float) -> InstanceRecords:
    predictions, objects = boxes.predictions, boxes.objects
    area, object_area = predictions[2] * predictions[3], objects[2] * objects[3]
    prediction_count, object_count = np.array([boxes.prediction_counts, boxes.object_counts], np.int64)
    prediction, region, overlap = box_overlaps(predictions, prediction_count, objects, object_count)
    clues = np.zeros(len(keys), np.uint16)
    clues[have_unit_boxes(predictions, area, prediction_count)] = Clue.UNIT_PREDICTIONS
    clues[have_unit_boxes(objects, object_area, object_count)] |= int(Clue.UNIT_OBJECTS)
    clues[have_inverted_boxes(predictions, prediction_count)] |= int(Clue.INVERTED)
    data, ends = objects.T.tobytes(), (object_count.cumsum() * 4 * objects.itemsize).tolist()
    return InstanceRecords(
        keys=keys,
        fingerprint=np.array([zlib.crc32(data[a:b]) for a, b in zip([0, *ends], ends, strict=False)], np.uint32),
        clues=clues,
        origin=np.zeros(len(keys), np.uint32),
        sole_id=np.zeros(len(keys), np.int64),
        scattered_pieces=np.zeros(len(keys), np.int32),
        prediction_count=prediction_count,
        region_count=object_count,
        score=boxes.scores,
        area=area,
        region_area=object_area,
        region_size=np.where(boxes.sizes > 0, boxes.sizes, object_area),
        region_ignored=(boxes.crowd != 0) | (object_area < min_area),
        pair_prediction=prediction,
        pair_region=region,
        pair_overlap=overlap,
    )


def _end_to_end(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return list(chain.from_iterable(parts)) if isinstance(parts[0], list) else np.concatenate(parts, axis=-1)
