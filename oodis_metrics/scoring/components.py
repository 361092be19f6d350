"""Data sets of objects and predicted components."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Bools, Floats, Ints
from oodis_metrics.guards import named
from oodis_metrics.map_options import ComponentOptions
from oodis_metrics.records.components import ComponentRecords
from oodis_metrics.scoring.datasets import DataSets, Scores

TAUS = np.linspace(0.25, 0.75, 11)
"""SegmentMeIfYouCan's own floats, one of which is 0.6000000000000001."""


class Outcomes(NamedTuple):
    """Counts of components. The last axis goes by tau."""

    hits: NDArray[Any]
    false_alarms: NDArray[Any]
    misses: NDArray[Any]

    @property
    def f1(self) -> Floats:
        return _ratio(2 * self.hits, 2 * self.hits + self.false_alarms + self.misses)


def siou(records: ComponentRecords) -> Floats:
    """Each object's predicted pixels, over its own pixels and the inlier pixels of the predictions that touch it."""
    return _ratio(records.object_covered, records.object_area + records.object_spill)


def ppv(records: ComponentRecords) -> Floats:
    """The share of each prediction that lies on objects."""
    return _ratio(records.prediction_on_objects, records.prediction_area)


def frame_outcomes(records: ComponentRecords, taus: Floats) -> Outcomes:
    """The outcomes of each frame, as `(frames, taus)`."""
    hits = _frame_sums(siou(records)[:, None] >= taus, records.object_count)
    false_alarms = _frame_sums(ppv(records)[:, None] < taus, records.prediction_count)
    return Outcomes(hits, false_alarms, records.object_count[:, None] - hits)


def outcomes(records: ComponentRecords) -> Outcomes:
    """The outcomes of all frames together, at the benchmark's taus."""
    return Outcomes(*(counts.sum(axis=0) for counts in frame_outcomes(records, TAUS)))


class ComponentDataSets(DataSets[ComponentRecords, ComponentOptions]):
    @property
    def score_names(self) -> list[str]:
        return ["siou", "ppv", "component_f1"]

    def score(self, name: str | None) -> Scores:
        records = self.parts[name]
        return {"siou": _mean(siou(records)), "ppv": _mean(ppv(records)), "component_f1": outcomes(records).f1.mean()}

    def resampler(self, name: str | None) -> Callable[[Ints], Scores]:
        records = self.parts[name]
        objects, predictions = records.object_count, records.prediction_count
        sious, ppvs = _frame_sums(siou(records), objects), _frame_sums(ppv(records), predictions)
        by_frame = frame_outcomes(records, TAUS)

        def resampled(repeats: Ints) -> Scores:
            weights = repeats.astype(np.float64)
            return {
                "siou": _ratio(weights @ sious, weights @ objects),
                "ppv": _ratio(weights @ ppvs, weights @ predictions),
                "component_f1": Outcomes(*(weights @ counts for counts in by_frame)).f1.mean(axis=-1),
            }

        return resampled

    def truth_differs(self, other: ComponentDataSets, name: str | None) -> Bools:
        ours, theirs = self.parts[name], other.parts[name]
        differs: Bools = (ours.anomaly_area != theirs.anomaly_area) | (ours.fingerprint != theirs.fingerprint)
        return differs

    def undefined_scores(self) -> str:
        sentences = []
        for name, frames in self.frames.items():
            has_objects = self.records.object_count[frames].any()
            if not self.records.prediction_count[frames].any():
                lacking = ("predictions", "PPV is") if has_objects else ("objects or predictions", "every score is")
            elif not has_objects:
                lacking = ("objects", "sIoU is")
            else:
                continue
            sentences.append(f"No {lacking[0]} in {named(name)} reach the track's floor, so {lacking[1]} NaN there.")
        return " ".join([*sentences, "The weighted means leave NaN out."]) if sentences else ""


def _ratio(part: NDArray[Any], whole: NDArray[Any]) -> Floats:
    ratio: Floats = part / np.where(whole > 0, whole, np.nan)
    return ratio


def _mean(values: Floats) -> Floats:
    # An exact sum does not depend on the order of the frames.
    return np.array(math.fsum(values.tolist()) / len(values) if len(values) else math.nan)


def _frame_sums(values: NDArray[Any], counts: Ints) -> NDArray[Any]:
    sums = np.zeros((len(counts), *values.shape[1:]), np.result_type(values, np.int64))
    np.add.at(sums, np.arange(len(counts)).repeat(counts), values)
    return sums
