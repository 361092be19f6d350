"""The HTML report."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any

import jinja2
from matplotlib.figure import Figure

from oodis_metrics import tables
from oodis_metrics.analysis.arguments import Evaluations, FilePath, by_task, checked_path, datasets_of
from oodis_metrics.analysis.frames import worst_first
from oodis_metrics.analysis.rows import top_false_alarms
from oodis_metrics.records.table import FrameKey
from oodis_metrics.report.curves import plot_curves
from oodis_metrics.report.overlay import frame_title
from oodis_metrics.report.plots import plot_errors, plot_recall_by_size
from oodis_metrics.report.style import encoded
from oodis_metrics.report.subjects import INSTANCES
from oodis_metrics.whole_files import whole_file

_LISTED_FRAMES = 15
_LISTED_FALSE_ALARMS = 10


def write_report(
    evaluations: Evaluations,
    path: FilePath,
    dataset: str | None = None,
    title: str = "OoDIS evaluation",
    overlays: Mapping[FrameKey, Figure] | None = None,
) -> None:
    """Write one page on the evaluations of a run. It needs no other file and runs no script.

    Args:
        evaluations: An evaluation, or a list with one for each metric. Each gets a part of the page.
        path: The file. An older one is replaced only once the new one is whole.
        dataset: One data set to report on alone.
        title: The heading of the page.
        overlays: Figures of single frames, as `plot_frame` draws them, by `(data set, image id)`.

    Raises:
        ValueError: If an evaluation has no frames or no such data set, or a metric is there twice.
        TypeError: If an argument has a wrong type.
        OSError: If the file cannot be written.
    """
    path, overlays = checked_path(path), {} if overlays is None else overlays
    if not isinstance(title, str):
        raise TypeError(f"`title` must be text, but is {title!r:.80}.")
    if not (isinstance(overlays, Mapping) and all(map(_is_overlay, overlays.items()))):
        raise TypeError("`overlays` must be a dict from (data set, image id) to a figure, as `plot_frame` draws it.")
    narrowed = {task: type(each)(datasets_of(each).narrowed(dataset)) for task, each in by_task(evaluations).items()}
    if not all(map(len, narrowed.values())):
        raise ValueError("There are no frames to report on. Call `update` before `evaluate`.")

    parts = [_part(task, evaluation) for task, evaluation in narrowed.items()]
    # Overlays show instances, so their places are those in the list of the worst frames by instances.
    ranked = next((part for part in parts if part["task"] in INSTANCES), parts[0])["frames"]
    places = {(frame.dataset, frame.image_id): place for place, frame in enumerate(ranked, start=1)}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("oodis_metrics", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.globals.update(number=tables.number, heading=tables.heading, listed_frames=_LISTED_FRAMES)
    page = environment.get_template("page.html").render(
        title=title if dataset is None else f"{title}: {dataset}",
        parts=parts,
        overlays=[(places.get(key), frame_title(key), _uri(figure, "jpeg")) for key, figure in overlays.items()],
    )
    with whole_file(path) as file:
        file.write(page.encode(errors="replace"))


def _is_overlay(item: tuple[object, object]) -> bool:
    return isinstance(item[0], tuple) and len(item[0]) == 2 and isinstance(item[1], Figure)


def _part(task: str, evaluation: Any) -> dict[str, Any]:
    """What the templates show of one evaluation."""
    scores = evaluation.scores()
    part = {
        "task": task,
        "options": evaluation.options,
        "scores": scores,
        "groups": tables.by_dataset(scores),
        "intervals": evaluation.confidence_intervals(),
        "curves_image": _uri(plot_curves(evaluation)),
    }
    if task != "pixels":
        part["sizes_image"] = _uri(plot_recall_by_size(evaluation))
    if task == "components":
        return part | {"frames": evaluation.frames(), "thresholds": evaluation.thresholds()}
    points = {name: evaluation.operating_point(dataset=name) for name in (*evaluation.datasets, None)}
    if task == "pixels":
        return part | {"frames": evaluation.frames(), "points": points}
    rankings, threshold = evaluation._datasets.rankings.values(), points[None].threshold if points[None].hits else None
    return part | {
        "points": points,
        "errors": evaluation.errors(),
        "errors_image": _uri(plot_errors(evaluation)),
        "sizes": evaluation.by_size(),
        "frames": worst_first(rankings, 0.5, order_at=None, count_at=threshold),
        "false_alarms": top_false_alarms(rankings, _LISTED_FALSE_ALARMS),
    }


def _uri(figure: Figure, image_format: str = "png") -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(encoded(figure, image_format)).decode()}"
