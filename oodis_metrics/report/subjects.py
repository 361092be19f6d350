"""The evaluations that a plot is asked to show."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from oodis_metrics.analysis.arguments import EvaluationLike, check_names, datasets_of, task_of
from oodis_metrics.report.style import plain

Subjects = EvaluationLike | Mapping[str, EvaluationLike]
"""One evaluation, or those of several methods by name."""

INSTANCES = ("masks", "boxes")


def labelled(subjects: Subjects, tasks: Collection[str], plot: str) -> tuple[str, list[tuple[str, Any]]]:
    """What the evaluations score, which must be among `tasks`, and each with its label. A lone one has no label."""
    if isinstance(subjects, Collection):
        named = check_names(subjects, "`evaluation`").items()
        seen = [task_of(datasets_of(each, f"`evaluation`[{name!r}]").options) for name, each in named]
        evaluations = [(plain(name, 40), each) for name, each in named]
    else:
        seen, evaluations = [task_of(datasets_of(subjects).options)], [("", subjects)]
    if wrong := [task for task in seen if task not in tasks]:
        raise TypeError(f"`{plot}` shows evaluations of {' or '.join(tasks)}, but was given one of {wrong[0]}.")
    if len(set(seen)) > 1 and not set(seen) <= set(INSTANCES):
        raise TypeError(f"`{plot}` cannot show {' and '.join(dict.fromkeys(seen))} together. Call it for each of them.")
    return seen[0], evaluations
