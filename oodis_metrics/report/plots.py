"""Curves, errors and recall by size."""

from __future__ import annotations

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from oodis_metrics.evaluation import InstanceEvaluation
from oodis_metrics.report.style import (
    BLUE,
    COMPACT,
    GREEN,
    ORANGE,
    PURPLE,
    SKY,
    VERMILION,
    WIDE,
    new_figure,
    plain,
    tidy,
)

_MOST_POINTS = 4000


def plot_curves(
    evaluation: InstanceEvaluation, iou: float = 0.5, dataset: str | None = None, compact: bool = False
) -> Figure:
    """Precision against recall, and recall against false alarms per frame, with a line per data set."""
    figure, left, right = _two_panels(compact)
    names: list[str | None] = [dataset] if dataset else [*evaluation.datasets]
    if len(names) != 1:
        names.append(None)
    styles = zip(cycle([BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION]), cycle(["--", "-.", ":", (0, (6, 1))]))
    lines = []
    for name, (colour, dashes) in zip(names, styles, strict=False):
        curve = evaluation.pr_curve(iou, name)
        shown = (
            np.unique(np.geomspace(1, len(curve.recall) or 1, _MOST_POINTS).round().astype(int))[: len(curve.recall)]
            - 1
        )
        recall = np.append(0, curve.recall[shown])
        style: dict[str, Any] = (
            {"color": "0.15", "linewidth": 1.4}
            if name is None
            else {"color": colour, "linestyle": dashes, "linewidth": 2}
        )
        lines += left.plot(recall, np.append(1, curve.precision[shown]), **style)
        right.plot(np.append(0, curve.false_alarms_per_frame[shown]), recall, **style)
    left.set(
        xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02), title=f"Precision and recall at IoU {iou:g}"
    )
    right.set_xlim(0, max(1, 1.1 * right.dataLim.x1))
    right.set_xscale("symlog", linthresh=0.1, linscale=0.6)
    right.set(xlabel="False alarms per frame", ylabel="Recall", ylim=(0, 1.02), title="Recall and false alarms")
    right.xaxis.set_major_formatter("{x:g}")
    for axis in (left.xaxis, left.yaxis, right.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    tidy(left)
    tidy(right)
    labels = ["all frames" if name is None else plain(name, 30) for name in names]
    # A leading space keeps matplotlib from hiding a name that begins with an underscore.
    figure.legend(
        lines, [f" {label}" for label in labels], loc="outside lower center", ncols=2 if compact else 4, frameon=False
    )
    return figure


def plot_errors(
    evaluation: InstanceEvaluation, iou: float = 0.5, dataset: str | None = None, compact: bool = False
) -> Figure:
    """The false alarms and misses of each kind, and the AP that fixing it would gain."""
    errors = evaluation.errors(iou, dataset)
    kinds, rows = errors.kinds.values(), np.arange(len(errors.kinds))
    figure, left, right = _two_panels(compact, sharey=True)
    series = (
        (f"false alarms ({errors.false_alarms:,})", [kind.false_alarms for kind in kinds], -0.2, ORANGE),
        (f"misses ({errors.misses:,})", [kind.misses for kind in kinds], 0.2, BLUE),
    )
    for label, counts, offset, colour in series:
        bars = left.barh(rows + offset, counts, 0.38, color=colour, label=label)
        left.bar_label(bars, [f"{count:,}" if count else "" for count in counts], padding=3, fontsize=9)
    gains = np.nan_to_num([100 * kind.ap_gain for kind in kinds])
    right.bar_label(right.barh(rows, gains, 0.6, color=GREEN), fmt="+%.1f", padding=3, fontsize=9)
    left.set_yticks(rows, list(errors.kinds))
    left.invert_yaxis()
    left.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    left.set(title=f"Errors at IoU {iou:g}, beside {errors.hits:,} hits", xlabel="Count")
    right.set(title=f"Gain if fixed, from {100 * errors.ap:.1f}", xlabel=f"Points of AP at IoU {iou:g}")
    for axes in (left, right):
        axes.set_xlim(0, max(1, 1.15 * axes.dataLim.x1))
        tidy(axes, "x")
    figure.legend(loc="outside lower left", ncols=2, frameon=False)
    return figure


def _two_panels(compact: bool, sharey: bool = False) -> tuple[Figure, Axes, Axes]:
    figure = new_figure(COMPACT, 6.2) if compact else new_figure(WIDE, 4.0)
    first, second = figure.subplots(*((2, 1) if compact else (1, 2)), sharey=sharey)
    return figure, first, second


def plot_recall_by_size(evaluation: InstanceEvaluation, iou: float = 0.5, dataset: str | None = None) -> Figure:
    """The share of objects found, against their area."""
    sizes = evaluation.recall_by_size(iou, dataset)
    figure = new_figure(WIDE, 3.2)
    axes = figure.subplots()
    bins = np.arange(len(sizes.objects))
    recall = np.nan_to_num(sizes.recall)
    labels = [
        f"{share * count:.0f} of {count}" if count else "" for share, count in zip(recall, sizes.objects, strict=True)
    ]
    axes.bar_label(axes.bar(bins + 0.5, recall, 0.94, color=BLUE), labels, padding=3, fontsize=9)
    axes.set_xticks(bins, [f"{edge:,.0f}" for edge in sizes.edges[:-1]])
    axes.set(xlabel="Object area in pixels", ylabel="Recall", xlim=(0, len(bins)), ylim=(0, 1.1))
    axes.set_title(f"Recall by size at IoU {iou:g}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    tidy(axes, "y")
    return figure
