"""Errors and recall by size as bars, and the figures that sum up an evaluation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from oodis_metrics.analysis.arguments import EvaluationLike, datasets_of, task_of
from oodis_metrics.analysis.errors import KINDS, Errors
from oodis_metrics.analysis.sizes import RecallBySize, binned_recall
from oodis_metrics.arrays import Floats
from oodis_metrics.report.curves import plot_curves
from oodis_metrics.report.style import BLUE, GREEN, ORANGE, Panels, add_legend, colours, panels, tidy
from oodis_metrics.report.subjects import INSTANCES, Subjects, labelled

_MISSES: dict[str, Any] = {"facecolor": "white", "hatch": "////", "linewidth": 0.8}


def summary_figures(evaluation: EvaluationLike) -> dict[str, Figure]:
    """Draw the figures that sum up an evaluation of any metric, in a size for a logger's tiles.

    Args:
        evaluation: The evaluation.

    Returns:
        The figures by name: `curves` and `errors` for instances, `pixel_curves`, or `component_curves`.

    Raises:
        TypeError: If `evaluation` is no evaluation.
    """
    task = task_of(datasets_of(evaluation).options)
    curves = plot_curves(evaluation, compact=True)
    if task in INSTANCES:
        return {"curves": curves, "errors": plot_errors(evaluation, compact=True)}
    return {f"{task.removesuffix('s')}_curves": curves}


def plot_errors(
    evaluation: Subjects, iou: float = 0.5, dataset: str | None = None, compact: bool = False, ax: Panels = None
) -> Figure:
    """Draw the false alarms and misses of each kind, and the AP that fixing the kind would gain.

    Args:
        evaluation: An evaluation of instances, or a dict of them by name.
        iou: The IoU that a match needs.
        dataset: One data set to look at alone.
        compact: Whether the panels are stacked, for a narrow column.
        ax: Axes to draw on: one for the counts alone, or two for both panels.

    Returns:
        The figure. Its `savefig` embeds no Type 3 fonts.

    Raises:
        TypeError: If `evaluation` or `ax` has a wrong type.
        ValueError: If `iou` is out of range, or there is no such data set.
    """
    _, evaluations = labelled(evaluation, INSTANCES, "plot_errors")
    errors: list[Errors] = [each.errors(iou, dataset) for _, each in evaluations]
    figure, (counts, *gains) = panels(ax, 2, compact, max(4.0, 1.6 + 0.9 * len(errors)))
    if isinstance(evaluation, Mapping):
        handles = _counts_of_several(counts, errors)
        labels = [*(label for label, _ in evaluations), "false alarms", "misses"]
        titles, gain_colours = (f"Errors at IoU {iou:g}", "Gain if fixed"), colours()
    else:
        (only,) = errors
        handles = _counts_of_one(counts, only)
        labels = [f"false alarms ({only.false_alarms:,})", f"misses ({only.misses:,})"]
        hits = "1 hit" if only.hits == 1 else f"{only.hits:,} hits"
        titles = f"Errors at IoU {iou:g}, beside {hits}", f"Gain if fixed, from {100 * only.ap:.1f}"
        gain_colours = iter([GREEN])
    counts.set(title=titles[0], xlabel="Count")
    counts.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    for axes in gains:
        places, width = _grouped(len(KINDS), len(errors))
        for rows, each, colour in zip(places, errors, gain_colours, strict=False):
            points = np.nan_to_num([100 * kind.ap_gain for kind in each.kinds.values()])
            axes.bar_label(axes.barh(rows, points, width, color=colour), fmt="+%.1f", padding=3, fontsize=8)
        axes.set(title=titles[1], xlabel=f"Points of AP at IoU {iou:g}")
    for axes in (counts, *gains):
        axes.set_yticks(range(len(KINDS)), KINDS)
        axes.set(xlim=(0, max(1, 1.18 * axes.dataLim.x1)), ylim=(len(KINDS) - 0.4, -0.6))
        tidy(axes, "x")
    add_legend(counts, handles, labels, ax is None)
    return figure


def _counts_of_one(axes: Axes, errors: Errors) -> list[Any]:
    kinds, (places, width) = errors.kinds.values(), _grouped(len(KINDS), 2)
    series = [kind.false_alarms for kind in kinds], [kind.misses for kind in kinds]
    handles = []
    for rows, counts, colour in zip(places, series, (ORANGE, BLUE), strict=True):
        handles.append(axes.barh(rows, counts, width, color=colour))
        axes.bar_label(handles[-1], [f"{count:,}" if count else "" for count in counts], padding=3, fontsize=8)
    return handles


def _counts_of_several(axes: Axes, errors: Sequence[Errors]) -> list[Any]:
    """A bar for each method, with its misses stacked on its false alarms."""
    (places, width), handles = _grouped(len(KINDS), len(errors)), []
    for rows, each, colour in zip(places, errors, colours(), strict=False):
        alarms, misses = np.array([(kind.false_alarms, kind.misses) for kind in each.kinds.values()]).T
        handles.append(axes.barh(rows, alarms, width, color=colour, linewidth=0.8))
        axes.barh(rows[misses > 0], misses[misses > 0], width, alarms[misses > 0], edgecolor=colour, **_MISSES)
    return [*handles, Patch(color="0.3"), Patch(edgecolor="0.3", **_MISSES)]


def plot_recall_by_size(
    evaluation: Subjects, iou: float = 0.5, dataset: str | None = None, ax: Axes | None = None
) -> Figure:
    """Draw the share of objects found against their area.

    Args:
        evaluation: An evaluation of instances or components, or a dict of them by name.
        iou: The IoU that a match needs or, for components, the sIoU.
        dataset: One data set to look at alone.
        ax: Axes to draw on.

    Returns:
        The figure. Its `savefig` embeds no Type 3 fonts.

    Raises:
        TypeError: If `evaluation` or `ax` has a wrong type.
        ValueError: If `iou` is out of range, or there is no such data set.
    """
    task, evaluations = labelled(evaluation, (*INSTANCES, "components"), "plot_recall_by_size")
    sizes = [
        each.recall_by_size(iou, dataset) if task in INSTANCES else _found_components(each, iou, dataset)
        for _, each in evaluations
    ]
    figure, (axes,) = panels(ax, 1, height=3.2)
    bins, handles = len(sizes[0].objects), []
    places, width = _grouped(bins, len(sizes))
    for columns, each, colour in zip(places, sizes, colours(), strict=False):
        handles.append(axes.bar(columns + 0.5, np.nan_to_num(each.recall), width, color=colour))
    if isinstance(evaluation, Mapping):
        add_legend(axes, handles, [label for label, _ in evaluations], ax is None)
    else:
        shares = zip(sizes[0].recall, sizes[0].objects, strict=True)
        labels = [f"{share * count:.0f} of {count}" if count else "" for share, count in shares]
        axes.bar_label(handles[0], labels, padding=3, fontsize=8)
    axes.set_xticks(range(bins), [f"{edge:g}" if edge < 1000 else f"{edge / 1000:g}k" for edge in sizes[0].edges[:-1]])
    filled = np.flatnonzero(sum(each.objects for each in sizes))
    limits = (filled[0], filled[-1] + 1) if len(filled) else (0, bins)
    axes.set(xlabel="Object area in pixels", ylabel="Recall", xlim=limits, ylim=(0, 1.1))
    axes.set_title(f"Recall by size at {'IoU' if task in INSTANCES else 'sIoU'} {iou:g}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    tidy(axes, "y")
    return figure


def _found_components(evaluation: Any, tau: float, dataset: str | None) -> RecallBySize:
    rows = evaluation.objects(tau, dataset)
    return binned_recall(np.array([row.area for row in rows]), np.array([row.area for row in rows if row.found]), None)


def _grouped(groups: int, bars: int) -> tuple[Floats, float]:
    """The centres of each series of bars in groups that lie at 0, 1, 2 and so on, and the width of a bar."""
    step = 0.8 / bars
    return np.arange(groups, dtype=np.float64) + step * (np.arange(bars)[:, None] - (bars - 1) / 2), 0.92 * step
