"""What all figures share. They are made without pyplot, so they need no display and nothing keeps them alive."""

from __future__ import annotations

import io
import warnings
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oodis_metrics.options import choose
from oodis_metrics.tables import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION, YELLOW = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#F0E442",
)

# Inches. A compact figure stays legible in the small tiles of TensorBoard and W&B.
WIDE, COMPACT = 9.6, 4.2

Panels = Axes | Collection[Axes] | None
"""Where a plot goes: on new axes, or on the user's, one for each panel."""


def colours() -> Iterator[str]:
    return cycle([BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION, "0.45"])


def new_figure(width: float, height: float) -> Figure:
    dpi = 120 if width == WIDE else 170
    return with_true_type(Figure(figsize=(width, height), dpi=dpi, layout="constrained", facecolor="white"))


def with_true_type(figure: Figure) -> Figure:
    """The figure, whose `savefig` now embeds TrueType fonts. Publishers refuse matplotlib's default, Type 3.

    Matplotlib reads that choice from its global settings while it saves, and those are the user's to keep.
    """
    figure.savefig = partial(_save_with_true_type, figure)  # type: ignore[method-assign]
    return figure


def _save_with_true_type(figure: Figure, fname: Any, **options: Any) -> None:
    # A PdfPages writes its fonts later, by the user's settings, and the text of each page must agree with them.
    is_page = hasattr(fname, "get_pagecount")
    with matplotlib.rc_context({} if is_page else {"pdf.fonttype": 42, "ps.fonttype": 42}):
        type(figure).savefig(figure, fname, **options)


def panels(ax: Panels, count: int, compact: bool = False, height: float = 4.0) -> tuple[Figure, list[Axes]]:
    """A figure with `count` new axes, or the figure of the user's axes, of which there may be fewer."""
    choose("compact", compact, (False, True))
    if ax is None:
        figure = new_figure(COMPACT, 3.1 * count) if compact else new_figure(WIDE, height)
        return figure, list(figure.subplots(*((count, 1) if compact else (1, count)), squeeze=False).flat)
    given = list(ax) if isinstance(ax, Collection) else [ax]
    if not (1 <= len(given) <= count and all(isinstance(each, Axes) for each in given)):
        several = f", or a list of {count} for all panels" if count > 1 else ""
        raise TypeError(f"`ax` must be None or a matplotlib Axes{several}, but is {ax!r:.80}.")
    # The axes may lie in a subfigure.
    return with_true_type(given[0].figure.figure), given


def add_legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str], is_own: bool) -> None:
    """A legend below a figure of our own, or else on the user's axes."""
    # A leading space keeps matplotlib from hiding a name that begins with an underscore.
    labels = [f" {label}" for label in labels]
    if is_own:
        inches = axes.figure.figure.get_figwidth()
        columns = max(1, int(inches / (0.7 + 0.08 * max(map(len, labels)))))
        axes.figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    else:
        axes.legend(handles, labels, edgecolor="none", fontsize="small")


def tidy(axes: Axes, grid: str = "both") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, color="0.9")  # type: ignore[arg-type]
    axes.set_axisbelow(True)


def plain(text: object, limit: int = 70) -> str:
    """A user's name as text that matplotlib does not take for a formula."""
    shown = printable(str(text))
    return (shown if len(shown) <= limit else f"{shown[: limit - 3]}...").replace("$", r"\$")


def encoded(figure: Figure, image_format: str = "png") -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        # A name in a script that the font lacks shows as boxes, and is spelled out beside the picture.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=image_format, dpi="figure")
    return file.getvalue()
