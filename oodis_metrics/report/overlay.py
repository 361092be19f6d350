"""One frame with its hits, false alarms, misses, dropped predictions and void."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox
from typing_extensions import Unpack

from oodis_metrics.arrays import Floats
from oodis_metrics.options import InstanceKeywords, instance_options
from oodis_metrics.records.table import FrameKey
from oodis_metrics.report.outlines import FrameView, Outline, view_frame
from oodis_metrics.report.style import COMPACT, SKY, VERMILION, WIDE, YELLOW, new_figure, panels, plain

# Line and marker tell the kinds apart without colour. Later kinds are drawn on top.
_KINDS: dict[str, dict[str, Any]] = {
    "dropped": {"color": "white", "linestyle": ":", "marker": "s"},
    "false alarm": {"color": VERMILION, "linestyle": "--", "marker": "X"},
    "hit": {"color": SKY, "linestyle": "-", "marker": "o"},
    "miss": {"color": YELLOW, "linestyle": "-", "marker": "v"},
}
_FOUND: dict[str, Any] = {"color": "white", "linewidth": 0.8}
_VOID: dict[str, Any] = {"facecolor": (0, 0, 0, 0.4), "edgecolor": (1, 1, 1, 0.3), "hatch": "//", "linewidth": 0.6}
_HALO = [withStroke(linewidth=3, foreground="black")]
_LABEL: dict[str, Any] = {
    "color": "white",
    "fontsize": 7,
    "ha": "center",
    "va": "center",
    "textcoords": "offset points",
}


def plot_frame(
    pred: Any,
    target: Mapping[str, Any],
    image: Any = None,
    iou: float = 0.5,
    title: str = "",
    *,
    min_score: float | None = None,
    size: tuple[int, int] | None = None,
    ax: Axes | None = None,
    **options: Unpack[InstanceKeywords],
) -> Figure:
    """Draw one frame's hits, false alarms, misses and dropped predictions, with their scores and IoUs.

    Args:
        pred: The frame's prediction, as `update` takes it.
        target: Its target.
        image: The photograph, as `(3, H, W)`, `(H, W, 3)` or `(H, W)`, in any range. It may be resized or padded.
        iou: The IoU that a match needs.
        title: The text above the picture.
        min_score: Only predictions with `score >= min_score` are drawn and matched.
        size: The frame's `(H, W)`, for boxes that are not in the pixels of `image`. Masks and maps have their own.
        ax: Axes to draw on.
        **options: The options of `OoDISInstanceAP`, such as `iou_type="bbox"`.

    Returns:
        The figure. Its `savefig` embeds no Type 3 fonts.

    Raises:
        ValueError: If `update` would refuse the frame, if the image cannot be matched to it, or if an argument has a
            wrong value.
        TypeError: If an argument has a wrong type.

    Examples:
        >>> from oodis_metrics import synthetic
        >>> scene = synthetic.scene(0)
        >>> figure = plot_frame(scene.prediction(), scene.target(), scene.image(), min_score=0.3)
    """
    return draw(view_frame(pred, target, instance_options(**options), image, iou, size, min_score), title, ax=ax)


def frame_title(key: FrameKey) -> str:
    return " / ".join(str(part) for part in key if part is not None)


def draw(view: FrameView, title: str, compact: bool = False, ax: Axes | None = None) -> Figure:
    height, width = view.size
    if ax is None:
        inches = COMPACT if compact else WIDE
        figure = new_figure(inches, inches * min(height / width, 0.85) + 0.4 + 0.2 * bool(title) + 0.3 * compact)
        axes, room = figure.subplots(), np.array([inches, 0.85 * inches])
    else:
        figure, (axes,) = panels(ax, 1)
        room = np.divide(axes.bbox.size, figure.dpi)
    unit = float(max((width, height) / room)) / 10  # a tenth of an inch, in pixels

    # Dimmed, so that the marks stand out on any photograph.
    backdrop = np.full((1, 1, 3), 0.42) if view.photograph is None else view.photograph / 340
    axes.imshow(backdrop, extent=(0, width, height, 0))
    voids = [*view.crowds, *([] if view.ignore is None else [Outline(np.array([0, 0, width, height]), view.ignore)])]
    for void in voids:
        axes.add_patch(PathPatch(_path(void), **_VOID))
    markers = {
        kind: [_draw_outline(axes, outline, kind, view.size, unit) for outline in view.outlines[kind]]
        for kind in _KINDS
    }
    for outline in view.found:
        axes.add_patch(PathPatch(_path(outline), fill=False, **_FOUND))
    _draw_labels(axes, view, markers, unit)
    axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])
    axes.set_title(plain(title, int(11 * room[0])), fontsize=10)

    legend: dict[str, Any] = {"ncols": 6 if room[0] > 8 else 3, "frameon": False, "columnspacing": 1, "fontsize": 9}
    if ax is None:
        figure.legend(handles=_handles(view, bool(voids)), loc="outside lower center", **legend)
    else:
        axes.legend(handles=_handles(view, bool(voids)), loc="upper center", bbox_to_anchor=(0.5, 0), **legend)
    return figure


def _handles(view: FrameView, has_void: bool) -> list[Any]:
    handles: list[Any] = []
    for kind in ("hit", "false alarm", "miss", "dropped"):
        count, shown = view.counts[kind], len(view.outlines[kind])
        label = f"{kind}: {count}" + (f" ({shown} shown)" if shown < count else "")
        handles.append(
            Line2D([], [], label=label, markeredgecolor="black", markersize=9, path_effects=_HALO, **_KINDS[kind])
        )
    if view.found:
        handles.insert(1, Line2D([], [], label="its object", path_effects=_HALO, **_FOUND))
    if has_void:
        handles.append(Patch(label="void", facecolor="0.25", edgecolor="0.7", hatch=_VOID["hatch"]))
    return handles


def _draw_outline(axes: Axes, outline: Outline, kind: str, size: tuple[int, int], unit: float) -> Floats:
    """Draw an outline with its marker, and give the marker's place."""
    style, path = _KINDS[kind], _path(outline)
    colour, points = style["color"], np.asarray(path.vertices)
    axes.add_patch(
        PathPatch(path, fill=False, color=colour, linestyle=style["linestyle"], linewidth=1.5, path_effects=_HALO)
    )
    # A marker of fixed size, and a ring around what is small, keep an object of a few pixels easy to find.
    # Objects have theirs above and other predictions below, so that a duplicate's does not hide its hit's.
    side = -1 if kind in ("hit", "miss") else 1
    x, y, w, h = outline.box
    if max(abs(w), abs(h)) < 1.5 * unit or not len(points):
        ring = {"markersize": 17, "markerfacecolor": "none", "markeredgecolor": colour, "path_effects": _HALO}
        axes.plot(x + w / 2, y + h / 2, "o", **ring)
        x, y = x + w / 2, y + h / 2 + side * 1.3 * unit
    else:
        edge = points[side * points[:, 1] == (side * points[:, 1]).max()]
        x, y = (edge.min(axis=0) + edge.max(axis=0)) / 2
    place: Floats = np.clip([x, y + side * unit], unit, [size[1] - unit, size[0] - unit])
    axes.plot(*place, marker=style["marker"], color=colour, markeredgecolor="black", markersize=9, zorder=3)
    return place


def _draw_labels(axes: Axes, view: FrameView, markers: Mapping[str, list[Floats]], unit: float) -> None:
    """Put each label beside its marker where there is room, beginning with those that matter most."""
    point, frame = unit / 7.2, Bbox([(0, 0), view.size[::-1]])
    objects = [Bbox.from_bounds(*each.box) for each in (*view.found, *view.outlines["miss"])]
    # Only the markers of objects stay clear from the start. Those of leftover queries could leave no room at all.
    taken = [_around(place, unit / 2) for place in (*markers["hit"], *markers["miss"])]
    for kind in reversed(_KINDS):
        directions = np.array([(1, 0), (-1, 0), (0, -1 if kind in ("hit", "miss") else 1)])
        plate = {"facecolor": (0, 0, 0, 0.75), "edgecolor": _KINDS[kind]["color"], "linewidth": 0.6, "pad": 1.3}
        for outline, marker in zip(view.outlines[kind], markers[kind], strict=True):
            text = _label(outline)
            half = point * _LABEL["fontsize"] * np.array([0.29 * len(text) + 0.3, 0.75])
            boxes = [_around(marker + shift, half) for shift in (half + 0.75 * unit) * directions]
            free = [box for box in boxes if frame.count_contains(box.corners()) == 4 and not box.count_overlaps(taken)]
            if text and free:
                box = min(free, key=lambda box: _covered_share(box, objects))
                x, y = (box.get_points().mean(axis=0) - marker) / point
                axes.annotate(text, tuple(marker), (x, -y), bbox=plate, **_LABEL).set_in_layout(False)
                taken += [box, _around(marker, unit / 2)]


def _around(centre: Floats, half: Floats | float) -> Bbox:
    return Bbox([centre - half, centre + half])


def _covered_share(label: Bbox, objects: Iterable[Bbox]) -> float:
    """How many objects' worth a label would hide."""
    overlaps = ((Bbox.intersection(label, each), each) for each in objects)
    return sum(part.width * part.height / (each.width * each.height or 1) for part, each in overlaps if part)


def _label(outline: Outline) -> str:
    parts = [] if outline.score is None else [f"{outline.score:.3g}"]
    return ", ".join([*parts, f"IoU {outline.iou:.2f}"] if outline.iou >= 0.005 else parts)


def _path(outline: Outline) -> Path:
    x, y, w, h = outline.box
    if outline.mask is None:
        return Path([(x, y), (x + w, y), (x + w, y + h), (x, y + h), (x, y)], closed=True)
    rows, columns = outline.mask.shape
    xs, ys = x + (np.arange(columns + 2) - 0.5) * w / columns, y + (np.arange(rows + 2) - 0.5) * h / rows
    contours = contour_generator(xs, ys, np.pad(outline.mask, 1), fill_type="ChunkCombinedCode")
    (points,), (codes,) = contours.filled(0.5, 2)  # type: ignore[misc]
    return Path(np.empty((0, 2))) if points is None else Path(points, codes)
