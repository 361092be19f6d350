"""What all figures share. They are made without pyplot, so they need no display and nothing keeps them alive."""

from __future__ import annotations

import io
import warnings

from matplotlib.axes import Axes
from matplotlib.figure import Figure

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


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=120 if width == WIDE else 170, layout="constrained", facecolor="white")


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
