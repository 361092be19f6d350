"""The table of a paper: methods in rows, and data sets and scores in columns."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from oodis_metrics.analysis import bootstrap
from oodis_metrics.analysis.arguments import Evaluations, by_task, check_names, datasets_of
from oodis_metrics.analysis.comparable import check_same_frames, check_same_task
from oodis_metrics.options import choose, is_integer
from oodis_metrics.scoring.datasets import DataSets
from oodis_metrics.tables import formats
from oodis_metrics.tables.cells import heading, number
from oodis_metrics.tables.formats import Cell, Heading

TableFormat = Literal["latex", "markdown", "csv"]

_WRITERS = {"latex": formats.latex, "markdown": formats.markdown, "csv": formats.comma_separated}
_HEADLINE_SCORES = ("ap", "ap50", "pixel_ap", "fpr95", "siou", "ppv", "component_f1")
_DIRECTIONS = {"fpr95": -1, "ppf": 0}

_ByTask = dict[str, DataSets[Any, Any]]


class _Column(NamedTuple):
    dataset: str | None
    """None for the weighted mean."""
    task: str
    score: str

    @property
    def key(self) -> str:
        return self.score if self.dataset is None else f"{self.dataset}/{self.score}"


def results_table(
    methods: Mapping[str, Evaluations],
    format: TableFormat = "latex",
    scores: Sequence[str] | None = None,
    datasets: Sequence[str | None] | None = None,
    intervals: bool = False,
    digits: int = 2,
    samples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> str:
    """Lay out the scores of several methods, with the best of each column in bold.

    Args:
        methods: By the name of each method, its evaluation, or a list with one for each metric. A method that lacks a
            metric has a dash in its columns.
        format: `"latex"` (a `tabular` for the package booktabs), `"markdown"`, or `"csv"` (bare numbers, none marked).
        scores: The keys of the scores to show. By default, those of `ap`, `ap50`, `pixel_ap`, `fpr95`, `siou`, `ppv`
            and `component_f1` that the methods have.
        datasets: The data sets to show, where None stands for the weighted mean of all. By default each of them, and
            the mean if there are several.
        intervals: Whether each score has its confidence interval.
        digits: The digits after the point. Scores that are equal to that many digits are equally good.
        samples: As in `Evaluation.confidence_intervals`.
        level: As there.
        seed: As there.

    Returns:
        The table, with all scores but `ppf` in percent.

    Raises:
        ValueError: If the methods differ in their frames, ground truth or rules, or an argument has a wrong value.
        TypeError: If `methods` is no dict from names to evaluations.

    Examples:
        >>> from oodis_metrics import OoDISInstanceAP, synthetic
        >>> ours, baseline = OoDISInstanceAP(), OoDISInstanceAP()
        >>> ours.update(*synthetic.batch(20))
        >>> baseline.update(*synthetic.batch(20, noise=0.2))
        >>> print(results_table({"Ours": ours.evaluate(), "Baseline": baseline.evaluate()}, "markdown", digits=1))
        | Method   |     AP ↑ |   AP50 ↑ |
        | :------- | -------: | -------: |
        | Ours     | **44.9** | **75.6** |
        | Baseline |     13.3 |     44.9 |
    """
    choose("format", format, get_args(TableFormat))
    choose("intervals", intervals, (False, True))
    if not (is_integer(digits) and 0 <= digits <= 15):
        raise ValueError(f"`digits` must be an integer from 0 to 15, but is {digits!r}.")
    runs = {
        name: {task: datasets_of(each) for task, each in by_task(evaluations, f"`methods`[{name!r}]").items()}
        for name, evaluations in check_names(methods, "`methods`").items()
    }
    tasks = _checked_tasks(runs)
    columns = _columns(tasks, scores, datasets)

    bounds = {
        (name, task): bootstrap.confidence_intervals(run[task], samples, level, seed)
        for name, run in runs.items()
        for task in {column.task for column in columns} & run.keys()
        if intervals
    }
    rows: formats.Rows = {name: [] for name in runs}
    for column in columns:
        values = {name: run[column.task].scores[column.key] for name, run in runs.items() if column.task in run}
        texts = {name: number(column.score, value, digits=digits) for name, value in values.items()}
        defined = [name for name, value in values.items() if not math.isnan(value)]
        direction = _DIRECTIONS.get(column.score, 1)
        best = texts[max(defined, key=lambda name: direction * values[name])] if direction and defined[1:] else None
        for name, cells in rows.items():
            ends = None
            if intervals and name in defined:
                low, high = (number(column.score, end, digits=digits) for end in bounds[name, column.task][column.key])
                ends = low, high
            cells.append(Cell(texts[name], ends, texts[name] == best) if name in texts else None)
    return _WRITERS[format]([_heading(column, tasks) for column in columns], rows)


def _checked_tasks(runs: Mapping[str, _ByTask]) -> _ByTask:
    """The first evaluation of each task, once all others have been held against it."""
    firsts: dict[str, tuple[str, DataSets[Any, Any]]] = {}
    for name, run in runs.items():
        for task, ours in run.items():
            if not len(ours.records):
                raise ValueError(f"The evaluation of {name!r} has no frames. Call `update` before `evaluate`.")
            if task in firsts:
                check_same_task(firsts[task][1], ours, repr(firsts[task][0]), repr(name))
            elif firsts:
                other_task, (other, theirs) = next(iter(firsts.items()))
                check_same_frames(theirs, ours, f"the {other_task} of {other!r}", f"the {task} of {name!r}")
            firsts.setdefault(task, (name, ours))
    return {task: first for task, (_, first) in firsts.items()}


def _columns(tasks: _ByTask, scores: Sequence[str] | None, datasets: Sequence[str | None] | None) -> list[_Column]:
    known = [(task, score) for task, each in tasks.items() for score in each.score_names]
    if scores is None:
        chosen = [(task, score) for task, score in known if score in _HEADLINE_SCORES]
    else:
        _check_choice("scores", scores, list(dict.fromkeys(score for _, score in known)))
        chosen = [(task, score) for wanted in scores for task, score in known if score == wanted]
    seen = list(next(iter(tasks.values())).frames)
    choices = [*(name for name in seen if name is not None), None]
    if datasets is None:
        datasets = choices if len(seen) > 1 else seen
    _check_choice("datasets", datasets, choices)
    return [_Column(dataset, task, score) for dataset in datasets for task, score in chosen]


def _check_choice(name: str, chosen: object, choices: Sequence[str | None]) -> None:
    items = list(chosen) if isinstance(chosen, Collection) and not isinstance(chosen, str) else []
    are_known = all(isinstance(item, str | None) and item in choices for item in items)
    if not (items and are_known and len(set(items)) == len(items)):
        raise ValueError(f"`{name}` must be a list of one or more different items of {choices}, but is {chosen!r}.")


def _heading(column: _Column, tasks: _ByTask) -> Heading:
    has_names = any(name is not None for name in tasks[column.task].frames)
    dataset = column.dataset if column.dataset is not None else "Weighted" if has_names else ""
    # AP alone means masks, unless boxes stand beside them.
    kind = {"boxes": "Box ", "masks": "Mask " if "boxes" in tasks else ""}.get(column.task, "")
    return Heading(dataset, kind + heading(column.score), _DIRECTIONS.get(column.score, 1))
