"""The curve, the frames and the single components of a run of `AnomalyComponentF1`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oodis_metrics.analysis.frames import frame_ids
from oodis_metrics.arrays import Floats, Ints
from oodis_metrics.records.components import ComponentRecords
from oodis_metrics.records.table import FrameKey, ImageId
from oodis_metrics.scoring.components import TAUS, frame_outcomes, outcomes, ppv, siou


@dataclass(frozen=True, eq=False)
class ComponentCurve:
    """The counts and the F1 at each tau, the least sIoU of a hit and the least PPV of a true prediction.

    Attributes:
        taus: `(11,)` from 0.25 to 0.75.
        f1: `(11,)` whose mean is `component_f1` for one data set.
        hits: `(11,)` objects with an sIoU of tau or more.
        false_alarms: `(11,)` predictions with a PPV under tau.
        misses: `(11,)` the other objects.
    """

    taus: Floats
    f1: Floats
    hits: Ints
    false_alarms: Ints
    misses: Ints


class ComponentFrameResult(NamedTuple):
    """One frame's components at a tau.

    Attributes:
        dataset: The frame's data set.
        image_id: Its id or, without one, its index in the data set.
        hits: Objects with an sIoU of tau or more.
        false_alarms: Predictions with a PPV under tau.
        misses: The other objects.
    """

    dataset: str | None
    image_id: ImageId
    hits: int
    false_alarms: int
    misses: int


class ComponentObject(NamedTuple):
    """One connected component of a label's anomaly pixels.

    Attributes:
        dataset: The frame's data set.
        image_id: The frame's id or, without one, its index in the data set.
        number: Its place among the frame's objects, from 0, in the order of their first pixels, row by row.
        area: Its pixels.
        siou: Its predicted pixels, over its own and the inlier pixels of the predictions that touch it.
        found: Whether its sIoU is tau or more.
    """

    dataset: str | None
    image_id: ImageId
    number: int
    area: int
    siou: float
    found: bool


class ComponentPrediction(NamedTuple):
    """One connected component of the pixels above the threshold.

    Attributes:
        dataset: The frame's data set.
        image_id: The frame's id or, without one, its index in the data set.
        number: Its place among the frame's predictions, from 0, in the order of their first pixels, row by row.
        area: Its pixels that are not void.
        ppv: The share of those that lie on objects.
        false_alarm: Whether its PPV is under tau.
    """

    dataset: str | None
    image_id: ImageId
    number: int
    area: int
    ppv: float
    false_alarm: bool


def curve(records: ComponentRecords) -> ComponentCurve:
    counts = outcomes(records)
    return ComponentCurve(TAUS.copy(), counts.f1, *counts)


def frame_results(records: ComponentRecords, tau: float) -> list[ComponentFrameResult]:
    counts = np.hstack(frame_outcomes(records, np.array([tau]))).tolist()
    return [ComponentFrameResult(*name, *row) for name, row in zip(_frame_names(records), counts, strict=True)]


def objects(records: ComponentRecords, tau: float) -> list[ComponentObject]:
    rows = zip(_names(records, records.object_count), records.object_area.tolist(), siou(records).tolist(), strict=True)
    return [ComponentObject(*name, area, value, value >= tau) for name, area, value in rows]


def predictions(records: ComponentRecords, tau: float) -> list[ComponentPrediction]:
    names = _names(records, records.prediction_count)
    rows = zip(names, records.prediction_area.tolist(), ppv(records).tolist(), strict=True)
    return [ComponentPrediction(*name, area, value, value < tau) for name, area, value in rows]


def thresholds(records: ComponentRecords) -> Floats:
    """Each frame's threshold for `score > threshold`. Where the pixels on it counted too, it is the float16 below."""
    with np.errstate(over="ignore"):
        below = np.nextafter(records.threshold.astype(np.float16), np.float16(-np.inf))
    return np.where(records.is_inclusive, below, records.threshold)


def _frame_names(records: ComponentRecords) -> list[FrameKey]:
    return [(name, image_id) for (name, _), image_id in zip(records.keys, frame_ids(records.keys), strict=True)]


def _names(records: ComponentRecords, counts: Ints) -> Iterator[tuple[str | None, ImageId, int]]:
    frames = zip(_frame_names(records), counts.tolist(), strict=True)
    return ((*name, number) for name, count in frames for number in range(count))
