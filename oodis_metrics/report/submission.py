"""Overlays of a submission's worst frames, for which their files are read once more."""

from __future__ import annotations

import io
import warnings
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from oodis_metrics.evaluation import InstanceEvaluation
from oodis_metrics.io.frames import Task
from oodis_metrics.io.layout import IMAGE_EXTENSION, MAX_IMAGE_BYTES, MAX_PIXELS, dataset_in, image_id_of
from oodis_metrics.io.source import FileError, Source, reading
from oodis_metrics.records.table import FrameKey
from oodis_metrics.report.outlines import view_frame
from oodis_metrics.report.overlay import draw

_OVERLAYS = 6


def worst_overlays(task: Task, evaluation: InstanceEvaluation, images: Source | None) -> dict[FrameKey, Figure]:
    """The worst frames; where there are photographs of only some frames, also the worst of those."""
    keys: list[FrameKey] = [(frame.dataset, frame.image_id) for frame in evaluation.frames()]
    photographs = {} if images is None else _photographs(images, keys)
    figures = {}
    for key in dict.fromkeys([*keys[:_OVERLAYS], *photographs]):
        pred, target = task.frames[key]()
        view = view_frame(pred, target, task.options, photographs.get(key), size=target.get("size"))
        figures[key] = draw(view, "")
    return figures


def _photographs(source: Source, keys: list[FrameKey]) -> dict[FrameKey, Any]:
    """The photographs of the first frames that have one."""
    candidates = [name for name in source.names if IMAGE_EXTENSION.search(name) and "_instanceIds" not in name]
    names = {(dataset, image_id_of(name)): name for name in candidates for dataset in (None, dataset_in(name))}
    found = ((key, names.get((key[0], str(key[1]))) or names.get((None, str(key[1])))) for key in keys)
    chosen = [(key, name) for key, name in found if name and (key[0] is None or dataset_in(name) in (None, key[0]))]
    if not chosen:
        warnings.warn(f"{source.path}: holds no image named like a scored frame, such as {keys[0][1]}.", stacklevel=1)
    return {key: _decoded(source, name) for key, name in chosen[:_OVERLAYS]}


def _decoded(source: Source, name: str) -> Any:
    with reading(source.where(name), "an image"):
        image = Image.open(
            io.BytesIO(source.read(name, MAX_IMAGE_BYTES)), formats=["PNG", "JPEG", "WEBP", "BMP", "TIFF"]
        )
        if image.width * image.height > MAX_PIXELS:
            raise FileError(f"{source.where(name)}: has over {MAX_PIXELS:,} pixels.")
        return np.asarray(image.convert("RGB"))
