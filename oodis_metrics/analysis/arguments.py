"""Checks of the arguments that evaluations, tables and figures share."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from oodis_metrics.arrays import Floats
from oodis_metrics.options import InstanceOptions, Options, is_number
from oodis_metrics.scoring.datasets import DataSets

FilePath = str | os.PathLike[str]


class EvaluationLike(Protocol):
    """An `Evaluation` of any metric, for the tables and figures, which cannot import the class that calls them."""

    @property
    def _datasets(self) -> DataSets[Any, Any]: ...


Evaluations = EvaluationLike | Collection[EvaluationLike] | Mapping[str, EvaluationLike]
"""The evaluations of one run: one, or a list or dict with one for each metric."""


def datasets_of(evaluation: object, name: str = "`evaluation`") -> DataSets[Any, Any]:
    """The frames of an evaluation, which a message calls `name`."""
    datasets = getattr(evaluation, "_datasets", None)
    if not isinstance(datasets, DataSets):
        raise TypeError(
            f"{name} is of type {type(evaluation).__name__}. Give an Evaluation, from `metric.evaluate()` or "
            "`oodis_metrics.load(path)`."
        )
    return datasets


def by_task(evaluations: object, name: str = "`evaluations`") -> dict[str, Any]:
    """The evaluations of one run, by what they score."""
    if isinstance(evaluations, Mapping):
        named = {f"{name}[{key!r}]": each for key, each in evaluations.items()}
    elif isinstance(evaluations, Collection) and not isinstance(evaluations, str):
        named = {f"{name}[{index}]": each for index, each in enumerate(evaluations)}
    else:
        named = {name: evaluations}
    if not named:
        raise ValueError(f"{name} is empty. Give one or more evaluations.")
    tasks = [task_of(datasets_of(each, where).options) for where, each in named.items()]
    if repeated := [task for task in tasks if tasks.count(task) > 1]:
        raise ValueError(f"{name} holds several evaluations of {repeated[0]}. Give one for each metric of a run.")
    return dict(zip(tasks, named.values(), strict=True))


def task_of(options: Options) -> str:
    """What a metric scores: masks, boxes, pixels or components."""
    if isinstance(options, InstanceOptions):
        return "masks" if options.iou_type == "segm" else "boxes"
    return {"AnomalyPixelAP": "pixels", "AnomalyComponentF1": "components"}[options.METRIC]


def check_names(named: object, name: str) -> Mapping[str, object]:
    """Refuse anything but a dict from the names of one or more methods."""
    if not isinstance(named, Mapping):
        raise TypeError(f'{name} is of type {type(named).__name__}. Give a dict such as {{"Ours": evaluation}}.')
    if not named:
        raise ValueError(f'{name} is empty. Give a dict such as {{"Ours": evaluation}}.')
    for key in named:
        if not isinstance(key, str):
            raise TypeError(f"The keys of {name} are the methods' names and must be text, but one is {key!r}.")
    return named


def checked_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"`path` must be the name of a file, as text or a Path, but is of type {type(path).__name__}.")
    # Missing folders are made, and one named "~" is never meant. A Path would hide a final slash.
    name = os.path.expanduser(path)  # noqa: PTH111
    if Path(name).is_dir() or name.endswith(os.sep):
        raise IsADirectoryError(f"`path` must name a file, but {name!r} is a folder.")
    return Path(name)


def unwrapped(value: Any) -> Any:
    """The Python number in a 0-d tensor or array. Anything else stays as it is."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def checked_threshold(name: str, threshold: object) -> float:
    """A bound on scores, which may be infinite."""
    number = unwrapped(threshold)
    if not (is_number(number) or (isinstance(number, float) and math.isinf(number))):
        raise ValueError(f"`{name}` must be one number on the scale of the scores, but is {threshold!r:.80}.")
    return float(number)


def lowest_kept(name: str, threshold: float, scores: Floats) -> float:
    """The float64 that decides which of `scores` a user's `scores >= threshold` keeps.

    Torch and NumPy compare float32 scores with the threshold rounded to float32, so a float32 0.7 passes 0.7.
    """
    threshold = checked_threshold(name, threshold)
    with np.errstate(over="ignore"):
        return float(np.float32(threshold) if (scores.astype(np.float32) == scores).all() else threshold)
