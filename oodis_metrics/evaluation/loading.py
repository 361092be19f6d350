"""Evaluations from the file that `writing` describes. Nothing here imports torch."""

from __future__ import annotations

import struct
import zlib
from typing import Any, Literal, NamedTuple, get_args

from oodis_metrics.analysis.arguments import FilePath, checked_path, task_of
from oodis_metrics.evaluation.base import Evaluation
from oodis_metrics.evaluation.component import ComponentEvaluation
from oodis_metrics.evaluation.instance import InstanceEvaluation
from oodis_metrics.evaluation.pixel import PixelEvaluation
from oodis_metrics.map_options import ComponentOptions, PixelOptions
from oodis_metrics.options import InstanceOptions, Options, choose
from oodis_metrics.records.components import ComponentRecords
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.packing import unpack, unseal
from oodis_metrics.records.pixels import PixelRecords
from oodis_metrics.records.table import Records
from oodis_metrics.scoring.components import ComponentDataSets
from oodis_metrics.scoring.datasets import DataSets
from oodis_metrics.scoring.instances import InstanceDataSets
from oodis_metrics.scoring.pixels import PixelDataSets

EvaluationTask = Literal["masks", "boxes", "pixels", "components"]


class _Types(NamedTuple):
    options: type[Options]
    records: type[Records]
    datasets: type[DataSets[Any, Any]]
    evaluation: type[Evaluation]


_METRICS = {
    types.options.METRIC: types
    for types in (
        _Types(InstanceOptions, InstanceRecords, InstanceDataSets, InstanceEvaluation),
        _Types(PixelOptions, PixelRecords, PixelDataSets, PixelEvaluation),
        _Types(ComponentOptions, ComponentRecords, ComponentDataSets, ComponentEvaluation),
    )
}


def load(path: FilePath, task: EvaluationTask | None = None) -> Any:
    """Open an evaluation that `Evaluation.save` wrote. It needs no torch, and runs no code from the file.

    Args:
        path: The file.
        task: Which evaluation to take from a file with several: that of `"masks"`, `"boxes"`, `"pixels"` or
            `"components"`.

    Returns:
        An `Evaluation` of the class that was saved, with the same results to the bit.

    Raises:
        ValueError: If the file is damaged, comes from a newer release, or does not hold exactly one such evaluation.
        TypeError: If `path` is no path.
        OSError: If the file cannot be read.

    Examples:
        >>> import oodis_metrics, tempfile
        >>> metric = oodis_metrics.OoDISInstanceAP()
        >>> metric.update(*oodis_metrics.synthetic.batch(4))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     metric.evaluate().save(f"{folder}/run.oodis")
        ...     oodis_metrics.load(f"{folder}/run.oodis")
        InstanceEvaluation(frames=4, datasets=())
    """
    choose("task", task, (None, *get_args(EvaluationTask)))
    held = {task_of(evaluation.options): evaluation for evaluation in load_all(path)}
    if task is None and len(held) == 1:
        return next(iter(held.values()))
    if task not in held:
        raise ValueError(f"{path} holds evaluations of {list(held)}. Name one of these with `task`.")
    return held[task]


def load_all(path: FilePath) -> list[Evaluation]:
    """Open all evaluations of a file.

    Args:
        path: A file from `save_all`, `Evaluation.save` or `oodis-metrics evaluate --save`.

    Returns:
        The evaluations, in the order in which they were saved.

    Raises:
        ValueError: If the file is damaged or comes from a newer release.
        TypeError: If `path` is no path.
        OSError: If the file cannot be read.
    """
    header, content, version, _ = unseal(memoryview(checked_path(path).read_bytes()), str(path))
    if "metric" in header:
        raise ValueError(f"{path} is damaged, or is a metric's state. Give a file that `evaluation.save` wrote.")
    evaluations, end = [], 0
    try:
        for entry in header["evaluations"]:
            stored = dict(entry["options"])
            types = _METRICS[stored.pop("metric")]
            options = types.options(**{name: _frozen(value) for name, value in stored.items()})
            chunk = zlib.decompress(content[end : (end := end + entry["bytes"])])
            records = unpack(types.records, [chunk], version)
            # The guards have passed these frames before, and they may be a slice of a run.
            evaluations.append(types.evaluation(types.datasets(records, options, is_whole=False)))
    except (LookupError, TypeError, ValueError, struct.error, zlib.error) as error:
        raise ValueError(
            f"{path} holds something that this release cannot read ({error!r}). It is damaged or comes from a newer "
            "release: upgrade oodis-metrics."
        ) from error
    return evaluations


def _frozen(value: Any) -> Any:
    """An option as it was before JSON turned its tuples into lists."""
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
