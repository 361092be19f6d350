"""The HTML report."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from importlib import resources

import jinja2
from matplotlib.figure import Figure

from oodis_metrics import tables
from oodis_metrics.evaluation import InstanceEvaluation
from oodis_metrics.records.table import FrameKey
from oodis_metrics.report.overlay import frame_title
from oodis_metrics.report.plots import plot_curves, plot_errors, plot_recall_by_size
from oodis_metrics.report.style import encoded

_LISTED_FRAMES = 15


def render(evaluation: InstanceEvaluation, title: str, overlays: Mapping[FrameKey, Figure]) -> str:
    if not len(evaluation):
        raise ValueError("There are no frames to report on. Call `update` before `evaluate`.")
    scores, frames = evaluation.scores(), evaluation.frames()
    places = {(frame.dataset, frame.image_id): place for place, frame in enumerate(frames, start=1)}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.globals.update(number=tables.number, heading=tables.heading)
    template = environment.from_string((resources.files(__package__) / "page.html").read_text(encoding="utf-8"))
    return template.render(
        title=title,
        options=evaluation.options,
        scores=scores,
        groups=tables.by_dataset(scores),
        intervals=evaluation.confidence_intervals(),
        points=[(name, evaluation.operating_point(dataset=name)) for name in (*evaluation.datasets, None)],
        errors=evaluation.errors(),
        sizes=evaluation.by_size(),
        frames=frames[:_LISTED_FRAMES],
        curves_image=_uri(plot_curves(evaluation)),
        errors_image=_uri(plot_errors(evaluation)),
        sizes_image=_uri(plot_recall_by_size(evaluation)),
        overlays=[(places.get(key), frame_title(key), _uri(figure, "jpeg")) for key, figure in overlays.items()],
    )


def _uri(figure: Figure, image_format: str = "png") -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(encoded(figure, image_format)).decode()}"
