"""One frame with its hits, false alarms, misses, dropped predictions and void."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke

from oodis_metrics.options import instance_options
from oodis_metrics.records.table import FrameKey
from oodis_metrics.report.outlines import FrameView, Outline, view_frame
from oodis_metrics.report.style import COMPACT, SKY, VERMILION, WIDE, YELLOW, new_figure, plain

# Line and marker tell the kinds apart without colour. Later kinds are drawn on top.
_KINDS: dict[str, dict[str, Any]] = {
    "dropped": {"color": "white", "linestyle": ":", "marker": "s"},
    "false alarm": {"color": VERMILION, "linestyle": "--", "marker": "X"},
    "hit": {"color": SKY, "linestyle": "-", "marker": "o"},
    "miss": {"color": YELLOW, "linestyle": "-", "marker": "v"},
}
_VOID: dict[str, Any] = {"facecolor": (0, 0, 0, 0.4), "edgecolor": (1, 1, 1, 0.3), "hatch": "//", "linewidth": 0.6}
_HALO = [withStroke(linewidth=3, foreground="black")]


def plot_frame(
    pred: Any, target: Mapping[str, Any], image: Any = None, iou: float = 0.5, title: str = "", **options: Any
) -> Figure:
    """One frame's dicts, as ``update()`` takes them, drawn over ``image``. ``options`` are the metric's."""
    return draw(view_frame(pred, target, instance_options(**options), image, iou), title)


def frame_title(key: FrameKey) -> str:
    return " / ".join(str(part) for part in key if part is not None)


def draw(view: FrameView, title: str, compact: bool = False) -> Figure:
    height, width = view.size
    inches = COMPACT if compact else WIDE
    figure = new_figure(inches, inches * min(height / width, 0.85) + 0.4 + 0.2 * bool(title) + 0.3 * compact)
    axes = figure.subplots()
    # Dimmed, so that the marks stand out on any photograph.
    backdrop = np.full((1, 1, 3), 0.42) if view.photograph is None else view.photograph / 340
    axes.imshow(backdrop, extent=(0, width, height, 0))
    voids = [*view.crowds, *([] if view.ignore is None else [Outline(np.array([0, 0, width, height]), view.ignore)])]
    for void in voids:
        axes.add_patch(PathPatch(_path(void), **_VOID))
    for kind in _KINDS:
        for outline in view.outlines[kind]:
            _draw_outline(axes, outline, kind, view.size, inches)
    axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])
    axes.set_title(plain(title, int(11 * inches)), fontsize=10)

    handles: list[Any] = []
    for kind in ("hit", "false alarm", "miss", "dropped"):
        count, shown = view.counts[kind], len(view.outlines[kind])
        label = f"{kind}: {count}" + (f" ({shown} shown)" if shown < count else "")
        handles.append(
            Line2D([], [], label=label, markeredgecolor="black", markersize=9, path_effects=_HALO, **_KINDS[kind])
        )
    if voids:
        handles.append(Patch(label="void", facecolor="0.25", edgecolor="0.7", hatch=_VOID["hatch"]))
    figure.legend(
        handles=handles,
        loc="outside lower center",
        ncols=3 if compact else 5,
        frameon=False,
        columnspacing=1,
        fontsize=9,
    )
    return figure


def _draw_outline(axes: Axes, outline: Outline, kind: str, size: tuple[int, int], inches: float) -> None:
    style, path = _KINDS[kind], _path(outline)
    unit = max(size) / inches / 10  # a tenth of an inch, in pixels
    colour, points = style["color"], np.asarray(path.vertices)
    axes.add_patch(
        PathPatch(path, fill=False, color=colour, linestyle=style["linestyle"], linewidth=1.5, path_effects=_HALO)
    )
    # A marker of fixed size, and a ring around what is small, keep an object of a few pixels easy to find.
    # Objects have theirs above and other predictions below, so that a duplicate's does not hide its hit's.
    side = -1 if kind in ("hit", "miss") else 1
    x, y, w, h = outline.box
    if max(w, h) < 1.5 * unit or not len(points):
        ring = {"markersize": 17, "markerfacecolor": "none", "markeredgecolor": colour, "path_effects": _HALO}
        axes.plot(x + w / 2, y + h / 2, "o", **ring)
        x, y = x + w / 2, y + h / 2 + side * 1.3 * unit
    else:
        edge = points[side * points[:, 1] == (side * points[:, 1]).max()]
        x, y = (edge.min(axis=0) + edge.max(axis=0)) / 2
    place = np.clip([x, y + side * unit], unit, [size[1] - unit, size[0] - unit])
    axes.plot(*place, marker=style["marker"], color=colour, markeredgecolor="black", markersize=9, zorder=3)


def _path(outline: Outline) -> Path:
    x, y, w, h = outline.box
    if outline.mask is None:
        return Path([(x, y), (x + w, y), (x + w, y + h), (x, y + h), (x, y)], closed=True)
    rows, columns = outline.mask.shape
    xs, ys = x + (np.arange(columns + 2) - 0.5) * w / columns, y + (np.arange(rows + 2) - 0.5) * h / rows
    contours = contour_generator(xs, ys, np.pad(outline.mask, 1), fill_type="ChunkCombinedCode")
    (points,), (codes,) = contours.filled(0.5, 2)  # type: ignore[misc]
    return Path(np.empty((0, 2))) if points is None else Path(points, codes)
