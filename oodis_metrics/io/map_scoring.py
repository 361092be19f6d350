"""Scoring a folder of score maps with all three metrics, one frame at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.evaluation import ComponentEvaluation, Evaluation, InstanceEvaluation, PixelEvaluation
from oodis_metrics.io.contents import read_labels, read_submission
from oodis_metrics.io.layout import Task
from oodis_metrics.io.map_jobs import MapJob, plan_maps
from oodis_metrics.io.messages import Notes
from oodis_metrics.io.pairing import Pair
from oodis_metrics.io.scoring import instance_evaluation, naming_files
from oodis_metrics.io.source import PathLike, Source
from oodis_metrics.io.threads import on_all_cores
from oodis_metrics.map_options import PixelOptions, PixelProtocol, Track, pixel_options
from oodis_metrics.options import ProtocolName
from oodis_metrics.predictions import from_score_map
from oodis_metrics.records.table import GrowingRecords
from oodis_metrics.reduction import to_records
from oodis_metrics.reduction.score_maps import Threshold, component_records, found_thresholds, pixel_records
from oodis_metrics.scoring.components import ComponentDataSets
from oodis_metrics.scoring.pixels import PixelDataSets

_Reducer = Callable[[NDArray[Any], dict[str, Any]], Any]
"""From one frame's score map and target to its records."""


@dataclass(frozen=True)
class ScoreMapEvaluations:
    """What `evaluate_score_maps` gives: an evaluation for each of the three metrics.

    Attributes:
        instances: OoDIS's scores of the connected components of the thresholded maps.
        pixels: Pixel AP, FPR95, AUROC and the best pixel F1.
        components: SegmentMeIfYouCan's component scores, or None if a data set's track is not known.
        thresholds: For each data set, the threshold that made its instances. They are the components of
            `score > threshold` if it was given, and of `score >= threshold` if it is that of the best pixel F1.
    """

    instances: InstanceEvaluation
    pixels: PixelEvaluation
    components: ComponentEvaluation | None
    thresholds: dict[str | None, float]

    @property
    def evaluations(self) -> list[Evaluation]:
        """Those that there are, as `results_table`, `save_all` and `write_report` take them."""
        return [each for each in (self.instances, self.pixels, self.components) if each is not None]

    def scores(self) -> dict[str, float]:
        """The scores of all three metrics.

        Returns:
            The keys of each metric's `compute()` in one dict.
        """
        merged = {key: value for evaluation in self.evaluations for key, value in evaluation.scores().items()}
        return dict(sorted(merged.items(), key=lambda item: (item[0].rpartition("/")[0], item[0].endswith("frames"))))


def evaluate_score_maps(
    score_maps: PathLike,
    labels: PathLike,
    *,
    threshold: float | None = None,
    track: Track | None = None,
    resize: bool = False,
    pixel_protocol: PixelProtocol = "exact",
    task: Task = "segmentation",
    protocol: ProtocolName | None = None,
    category: int | Iterable[int] | None = None,
) -> ScoreMapEvaluations:
    """Score files of score maps with all three metrics, as `oodis-metrics evaluate` does.

    Whatever is left out is told in a warning. Only a few maps are in memory at a time.

    Args:
        score_maps: A folder or zip with an `(H, W)` map for each frame, as `<id>.npy`, `<id>.npz` or `<id>.hdf5`.
        labels: A folder or zip with semantic labels, the benchmark's labels or COCO masks at any depth.
        threshold: The score above which a pixel is anomalous, for the instance and component scores. By default, each
            data set has that of its best pixel F1.
        track: The rules for component scores in all data sets. By default, they follow from each set's name.
        resize: Whether a map that is smaller than its label is enlarged (bilinear). Otherwise it is refused.
        pixel_protocol: The rules for the pixel scores, as for `AnomalyPixelAP`.
        task: Whether the instances are scored by their masks or by their boxes.
        protocol: The rules for their masks, by default `"cityscapes"`.
        category: The ids of the categories that are anomalies, for COCO labels that have several.

    Returns:
        The three evaluations of all labelled frames of the submitted data sets, and the thresholds.

    Raises:
        FileError: If a file cannot be used. The message names the file and the cause.
        ValueError: If an option is not valid.
    """
    notes = Notes()
    with Source(score_maps, confined=True) as submitted, Source(labels) as labelled:
        job = plan_maps(
            read_submission(submitted),
            read_labels(labelled),
            notes,
            threshold=threshold,
            track=track,
            resize=resize,
            pixel_protocol=pixel_protocol,
            task=task,
            protocol=protocol,
            category=category,
        )
        evaluations = score_maps_of(job)
    notes.warn()
    return evaluations


def score_maps_of(job: MapJob, progress: bool = False) -> ScoreMapEvaluations:
    """A threshold that is to be found takes a second reading of the files, which keeps the maps out of memory."""
    reducers: dict[str, _Reducer] = {"pixels": _pixel_reducer(job.pixel_options)}
    if job.threshold is not None:
        thresholds = dict.fromkeys((pair.dataset for pair in job.pairs), job.threshold)
        reducers |= _thresholded_reducers(job, thresholds, None)
    elif job.component_options and job.pixel_options.protocol != "smiyc":
        reducers["smiyc"] = _pixel_reducer(pixel_options("smiyc"))
    records = _reduced(job, reducers, progress)
    pixels = PixelEvaluation(PixelDataSets(records["pixels"], job.pixel_options))
    if job.threshold is None:
        thresholds = pixels.thresholds()
        found = found_thresholds(records.get("smiyc", records["pixels"])) if job.component_options else None
        records = _reduced(job, _thresholded_reducers(job, thresholds, found), progress)
    instances = instance_evaluation(records["instances"], job)
    options = job.component_options
    components = ComponentEvaluation(ComponentDataSets(records["components"], options)) if options else None
    return ScoreMapEvaluations(instances, pixels, components, thresholds)


def instances_of(job: MapJob, score_map: NDArray[Any], threshold: float) -> Any:
    """The prediction that a map makes at its data set's threshold."""
    if math.isnan(threshold):
        return {"scores": [], "masks": []}
    if job.threshold is None:
        # The best F1 keeps the pixels at its threshold too, and so all that lie above the number before it.
        score_map = score_map.astype(np.result_type(score_map, np.float32), copy=False)
        threshold = float(np.nextafter(threshold, -np.inf, dtype=score_map.dtype))
    return from_score_map(score_map, threshold)


def _pixel_reducer(options: PixelOptions) -> _Reducer:
    return lambda score_map, target: pixel_records([{"score_map": score_map}], [target], None, options)


def _thresholded_reducers(
    job: MapJob, thresholds: Mapping[str | None, float], found: Mapping[str | None, Threshold] | None
) -> dict[str, _Reducer]:
    def instances(score_map: NDArray[Any], target: dict[str, Any]) -> Any:
        return to_records([instances_of(job, score_map, thresholds[target["dataset"]])], [target], None, job.options)

    if (options := job.component_options) is None:
        return {"instances": instances}
    return {
        "instances": instances,
        "components": lambda score_map, target: component_records(
            [{"score_map": score_map}], [target], None, options, found
        ),
    }


def _reduced(job: MapJob, reducers: Mapping[str, _Reducer], progress: bool) -> dict[str, Any]:
    """Read each frame once, and give the records of all frames for each reducer."""

    def reduce(pair: Pair) -> dict[str, Any]:
        with naming_files([pair]):
            frame = job.read(pair)
            return {name: reducer(*frame) for name, reducer in reducers.items()}

    growing: dict[str, GrowingRecords[Any]] = {}
    for parts in on_all_cores(reduce, job.pairs, progress):
        for name, part in parts.items():
            growing.setdefault(name, GrowingRecords(type(part))).add(part)
    return {name: each.records() for name, each in growing.items()}
