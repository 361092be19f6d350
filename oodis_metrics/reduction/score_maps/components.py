"""A frame's objects and predicted components: at once where the threshold is known, and else from its held map."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oodis_metrics.geometry.components import components
from oodis_metrics.geometry.pixels import from_plane
from oodis_metrics.geometry.regions import Regions, areas, overlaps, row_of_words, select, without
from oodis_metrics.geometry.threads import spread
from oodis_metrics.guards import named
from oodis_metrics.inputs import Predictions, Targets
from oodis_metrics.inputs.score_maps import on_host
from oodis_metrics.map_options import ComponentOptions, Floors
from oodis_metrics.records.components import MEASURED_COLUMNS, ComponentRecords
from oodis_metrics.records.held import HeldFrames
from oodis_metrics.records.pixels import NO_SCORES, table_columns
from oodis_metrics.records.table import FrameKey
from oodis_metrics.reduction.score_maps import float16
from oodis_metrics.reduction.score_maps.frames import MapFrame, reduce_frames
from oodis_metrics.reduction.score_maps.tables import smiyc_tables
from oodis_metrics.reduction.score_maps.thresholds import Threshold, found_thresholds

_SIZE = struct.Struct("<QQ")
_NOT_MEASURED: dict[str, Any] = {
    name: [0] if column.table == "frames" else [] for name, column in MEASURED_COLUMNS.items()
} | {"threshold": [math.nan]}


def component_records(
    preds: Predictions,
    target: Targets,
    dataset: str | None,
    options: ComponentOptions,
    found: Mapping[str | None, Threshold] | None = None,
    held: HeldFrames | None = None,
) -> ComponentRecords:
    """Check a batch and reduce it to records.

    Where the options give no threshold, it is taken from `found`. Without that, the frame goes to `held`, and waits
    for `at_found_thresholds`.
    """

    def reduced(frame: MapFrame) -> ComponentRecords:
        name = frame.key[0]
        floors, given = options.floors_of(name), options.threshold_of(name)
        if given is not None or found is not None:
            return _measured(frame, (found or {})[name] if given is None else Threshold(given), floors)
        assert held is not None
        tables = smiyc_tables(frame)
        columns = {"ticket": [held.add(_as_bytes(frame))], "anomaly_area": areas(frame.anomaly)}
        return frame.as_records(ComponentRecords, columns | table_columns(*tables) | _NOT_MEASURED)

    return ComponentRecords.join(reduce_frames(reduced, preds, target, dataset, options))


def at_found_thresholds(
    run: ComponentRecords,
    options: ComponentOptions,
    held: HeldFrames,
    share: Callable[[ComponentRecords], list[ComponentRecords]],
) -> ComponentRecords:
    """The frames of a run, each measured at the threshold that its data set has now.

    Args:
        run: The frames of all ranks, the same on each.
        options: The metric's options.
        held: The maps that this rank holds.
        share: Takes what this rank has measured, and returns what each rank has. It is called exactly once.
    """
    found = found_thresholds(run)
    tickets, names = run.ticket.tolist(), [name for name, _ in run.keys]
    due, ours = _due_rows(run, found), []

    def measured(row: int) -> ComponentRecords:
        # The row stands in for the image id, which frames need not have.
        frame = _from_bytes(held[tickets[row]], (names[row], row))
        return _measured(frame, found[names[row]], options.floors_of(names[row]))

    try:
        rows = [row for row in due if tickets[row] in held]
        ours = spread(measured, rows, sum(held.length(tickets[row]) for row in rows))
    finally:
        # A rank that fails must not leave the others waiting.
        shared = share(ComponentRecords.join(ours))

    pool = ComponentRecords.join([run, *shared])
    measured_at = {row: index for index, (_, row) in enumerate(pool.keys) if index >= len(run)}
    if lost := [row for row in due if row not in measured_at]:
        raise ValueError(_lost_maps(names[lost[0]], [names[row] for row in lost].count(names[lost[0]])))
    chosen = pool.select(np.array([measured_at.get(row, row) for row in range(len(run))], np.int64))
    # A frame that needed no new measurement may name a threshold that differs before rounding.
    values = np.where(run.ticket, [found[name].value for name in names], run.threshold)
    columns: dict[str, Any] = {name: getattr(chosen, name) for name in MEASURED_COLUMNS} | {"threshold": values}
    return replace(run, **columns)


def _due_rows(run: ComponentRecords, found: Mapping[str | None, Threshold]) -> list[int]:
    """The frames that are to be measured at a found threshold, and have not been at this one."""
    earlier = map(Threshold, run.threshold.tolist(), run.is_inclusive.tolist())
    return [
        row for row, used in enumerate(earlier) if run.ticket[row] and not used.predicts_as(found[run.keys[row][0]])
    ]


def _lost_maps(name: str | None, count: int) -> str:
    return (
        f"The threshold of {named(name)} is found from all its frames, and {count} of them would have to be measured "
        "at it, but no rank holds their score maps. A state that was stored after `consolidate()` or `sync()`, as at "
        "the end of a validation loop, has results but no maps, so no frame can join its data sets. Call `reset()` "
        "and add all frames again, or give the metric a `threshold`."
    )


def _measured(frame: MapFrame, threshold: Threshold, floors: Floors) -> ComponentRecords:
    predictions = components(without(from_plane(threshold.mask(frame.scores)), frame.void))
    predictions = select(predictions, np.flatnonzero(areas(predictions) >= floors.prediction))
    objects = components(frame.anomaly)
    object_area, prediction_area = areas(objects), areas(predictions)
    is_counted = object_area >= floors.object

    touched, prediction, pixels = overlaps(objects, predictions)
    on_anomalies = np.bincount(prediction, pixels, len(predictions))
    on_objects = np.bincount(prediction, pixels * is_counted[touched], len(predictions))
    on_inliers = prediction_area - on_anomalies
    # Objects under the floor have become void, and a prediction that lay on them alone is gone.
    remaining = on_objects + on_inliers
    is_left = remaining > 0
    columns = {
        "ticket": [0],
        "anomaly_area": areas(frame.anomaly),
        "threshold": [threshold.value],
        "is_inclusive": [threshold.is_inclusive],
        "object_count": [is_counted.sum()],
        "prediction_count": [is_left.sum()],
        "object_area": object_area[is_counted],
        "object_covered": np.bincount(touched, pixels, len(objects))[is_counted],
        "object_spill": np.bincount(touched, on_inliers[prediction], len(objects))[is_counted],
        "prediction_area": remaining[is_left],
        "prediction_on_objects": on_objects[is_left],
    }
    return frame.as_records(ComponentRecords, columns | table_columns(NO_SCORES, NO_SCORES))


def _as_bytes(frame: MapFrame) -> bytes:
    """The size, the scores as float16, and a bit a pixel for the anomaly and for void. Stored states hold these."""
    height, width = frame.scores.shape
    planes = [row_of_words(each, 0).view(np.uint8)[: (height * width + 7) // 8] for each in (frame.anomaly, frame.void)]
    pieces: list[Any] = [_SIZE.pack(height, width), float16.rounded(on_host(frame.scores)), *planes]
    return b"".join(pieces)


def _from_bytes(content: bytes, key: FrameKey) -> MapFrame:
    height, width = _SIZE.unpack_from(content)
    scores = np.frombuffer(content, "<f2", height * width, _SIZE.size)
    planes = np.frombuffer(content, np.uint8, offset=_SIZE.size + scores.nbytes).reshape(2, -1)

    def region(packed: Any) -> Regions:
        return from_plane(np.unpackbits(packed, count=len(scores), bitorder="little").view(bool).reshape(height, width))

    return MapFrame(
        key, "", scores.astype(np.float32).reshape(height, width), region(planes[0]), region(planes[1]), 0, 0
    )
