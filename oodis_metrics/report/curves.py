"""The curves of each metric, in two panels."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from oodis_metrics.arrays import Floats
from oodis_metrics.report.style import Panels, add_legend, colours, panels, plain, tidy
from oodis_metrics.report.subjects import Subjects, labelled

_MOST_POINTS = 4000
_ALL_FRAMES = {"color": "0.15", "linewidth": 1.4}


class _Panel(NamedTuple):
    title: str
    x_label: str
    y_label: str
    x_limits: tuple[float, float] | None = (0, 1)
    """None where the axis is no rate, and ends with the data."""
    linear_below: float | None = None
    """From where on the x axis is logarithmic, if it is."""


_Lines = list[tuple[Floats, Floats]]


def plot_curves(
    evaluation: Subjects, iou: float = 0.5, dataset: str | None = None, compact: bool = False, ax: Panels = None
) -> Figure:
    """Draw the two curves of a metric.

    For instances, these are precision against recall, and recall against false alarms per frame. For pixels, they are
    precision against recall, and recall against the false-positive rate. For components, they are F1 against the
    least sIoU and PPV that count, and the share of objects that reach each sIoU.

    Args:
        evaluation: One evaluation, which gets a line for each data set, or a dict of them by name, with a line each.
        iou: For instances, the IoU that a match needs.
        dataset: One data set to look at alone. Without it, a line pools all frames.
        compact: Whether the panels are stacked, for a narrow column.
        ax: Axes to draw on: one for the first panel alone, or two for both.

    Returns:
        The figure. Its `savefig` embeds no Type 3 fonts.

    Raises:
        TypeError: If `evaluation` or `ax` has a wrong type, or the evaluations are of different metrics.
        ValueError: If `iou` is out of range, or there is no such data set.

    Examples:
        >>> from oodis_metrics import OoDISInstanceAP, synthetic
        >>> metric = OoDISInstanceAP()
        >>> metric.update(*synthetic.batch(8))
        >>> plot_curves({"Ours": metric.evaluate()}).axes[0].get_ylabel()
        'Precision'
    """
    task, evaluations = labelled(evaluation, _CURVES, "plot_curves")
    lines_of, layout = _CURVES[task]
    styles: list[dict[str, Any]] = []
    if isinstance(evaluation, Mapping):
        labels, lines = [label for label, _ in evaluations], [lines_of(each, iou, dataset) for _, each in evaluations]
        dashes = ["-", "--", "-.", ":"]
    else:
        only = evaluations[0][1]
        names = list(only.datasets) if dataset is None else [dataset]
        if len(names) != 1 or (dataset is None and None in only._datasets.frames):
            names.append(None)
        lines = [lines_of(only, iou, name) for name in names]
        labels = ["all frames" if name is None else plain(name, 30) for name in names]
        dashes, styles = ["--", "-.", ":", (0, (6, 1))], [_ALL_FRAMES] * (names[-1] is None)  # type: ignore[list-item]
    coloured = zip(range(len(lines) - len(styles)), colours(), cycle(dashes), strict=False)
    styles[:0] = [{"color": colour, "linestyle": dash, "linewidth": 2} for _, colour, dash in coloured]

    figure, all_axes = panels(ax, 2, compact)
    for index, axes in enumerate(all_axes):
        handles = [axes.plot(*each[index], **style)[0] for each, style in zip(lines, styles, strict=True)]
        _label(axes, layout[index], iou)
    add_legend(all_axes[0], handles, labels, ax is None)
    return figure


def _label(axes: Axes, panel: _Panel, iou: float) -> None:
    axes.set(title=panel.title.format(iou=iou), xlabel=panel.x_label, ylabel=panel.y_label, ylim=(0, 1.02))
    axes.set_xlim(panel.x_limits or (0, max(1, 1.1 * axes.dataLim.x1)))
    if panel.linear_below:
        axes.set_xscale("symlog", linthresh=panel.linear_below, linscale=0.6)
    axes.xaxis.set_major_formatter((lambda x, _: f"{100 * x:g}%") if panel.x_limits else "{x:g}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    tidy(axes)


def _instance_lines(evaluation: Any, iou: float, dataset: str | None) -> _Lines:
    curve = evaluation.pr_curve(iou, dataset)
    return _ranked_lines(curve.recall, curve.precision, curve.false_alarms_per_frame)


def _pixel_lines(evaluation: Any, _iou: float, dataset: str | None) -> _Lines:
    curve = evaluation.pr_curve(dataset=dataset)
    return _ranked_lines(curve.recall, curve.precision, curve.false_positive_rate)


def _ranked_lines(recall: Floats, precision: Floats, false_alarms: Floats) -> _Lines:
    """Both lines from the point that keeps nothing. Of very many points, the first ones matter most."""
    shown = np.arange(len(recall))
    if len(shown) > _MOST_POINTS:
        spaced = (space(1, len(shown), _MOST_POINTS // 2) for space in (np.geomspace, np.linspace))
        shown = np.union1d(*(each.round().astype(int) - 1 for each in spaced))
    recall = np.append(0, recall[shown])
    return [(recall, np.append(1, precision[shown])), (np.append(0, false_alarms[shown]), recall)]


def _component_lines(evaluation: Any, _iou: float, dataset: str | None) -> _Lines:
    curve = evaluation.f1_curve(dataset=dataset)
    sious, least = np.sort([row.siou for row in evaluation.objects(dataset=dataset)]), np.linspace(0, 1, 201)[1:]
    return [(curve.taus, curve.f1), (least, 1 - sious.searchsorted(least) / (len(sious) or np.nan))]


_INSTANCE_PANELS = (
    _Panel("Precision and recall at IoU {iou:g}", "Recall", "Precision"),
    _Panel("Recall and false alarms", "False alarms per frame", "Recall", None, 0.1),
)
_CURVES: dict[str, tuple[Callable[[Any, float, str | None], _Lines], tuple[_Panel, _Panel]]] = {
    "masks": (_instance_lines, _INSTANCE_PANELS),
    "boxes": (_instance_lines, _INSTANCE_PANELS),
    "pixels": (
        _pixel_lines,
        (
            _Panel("Precision and recall of pixels", "Recall", "Precision"),
            _Panel("ROC curve of pixels", "False-positive rate", "Recall", linear_below=1e-4),
        ),
    ),
    "components": (
        _component_lines,
        (
            _Panel("F1 of components", "Least sIoU and PPV that count", "F1", (0.25, 0.75)),
            _Panel("Objects that reach an sIoU", "sIoU", "Share of objects"),
        ),
    ),
}
