"""Overlays of a submission's worst frames, for which their files are read once more."""

from __future__ import annotations

import io
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from oodis_metrics.evaluation import InstanceEvaluation
from oodis_metrics.io.layout import MAX_IMAGE_BYTES, MAX_PIXELS
from oodis_metrics.io.messages import FileError, reading
from oodis_metrics.io.names import frame_name, innermost_known, known_set, label_key, set_parts
from oodis_metrics.io.pairing import Pair
from oodis_metrics.io.source import Source
from oodis_metrics.records.table import IMAGE_EXTENSION, FrameKey
from oodis_metrics.report.outlines import view_frame
from oodis_metrics.report.overlay import draw

_OVERLAYS = 6


def worst_overlays(
    pairs: Sequence[Pair],
    read: Callable[[Pair], tuple[dict[str, Any], dict[str, Any]]],
    evaluation: InstanceEvaluation,
    images: Source | None,
) -> dict[FrameKey, Figure]:
    """The worst frames; where there are photographs of only some frames, also the worst of those."""
    by_key: dict[FrameKey, Pair] = {(pair.dataset, pair.label.image_id): pair for pair in pairs}
    worst_first = [by_key[frame.dataset, frame.image_id] for frame in evaluation.frames()]
    photographs = {} if images is None else _photographs(images, worst_first)
    figures: dict[FrameKey, Figure] = {}
    for pair in dict.fromkeys([*worst_first[:_OVERLAYS], *photographs]):
        pred, target = read(pair)
        view = view_frame(pred, target, evaluation.options, photographs.get(pair), size=target.get("size"))
        figures[pair.dataset, pair.label.image_id] = draw(view, "")
    return figures


def _photographs(source: Source, pairs: list[Pair]) -> dict[Pair, Any]:
    """The photographs of the first frames that have one."""
    by_frame = defaultdict(list)
    for name in source.names:
        if IMAGE_EXTENSION.search(name) and not label_key(name):
            by_frame[frame_name(name)].append(name)
    found = ((pair, _of_data_set(by_frame[pair.label.name], pair.dataset)) for pair in pairs)
    chosen = [(pair, name) for pair, name in found if name]
    if not chosen:
        example = pairs[0].label.image_id
        warnings.warn(f"{source.path}: holds no image named like a scored frame, such as {example}.", stacklevel=1)
    return {pair: _decoded(source, name) for pair, name in chosen[:_OVERLAYS]}


def _of_data_set(names: list[str], dataset: str | None) -> str | None:
    """Of the photographs with a frame's name, the one in its data set's folder, or else the only one in no set's."""
    sets = {name: known_set(innermost_known(set_parts(name)) or "") for name in names}
    own = [name for name in names if dataset in set_parts(name)] or [name for name in names if sets[name] == dataset]
    fitting = own or [name for name in names if None in (dataset, sets[name])]
    return fitting[0] if len({name.rpartition("/")[0] for name in fitting}) == 1 else None


def _decoded(source: Source, name: str) -> Any:
    with reading(source.where(name), "an image"):
        image = Image.open(
            io.BytesIO(source.read(name, MAX_IMAGE_BYTES)), formats=["PNG", "JPEG", "WEBP", "BMP", "TIFF"]
        )
        if image.width * image.height > MAX_PIXELS:
            raise FileError(f"{source.where(name)}: has over {MAX_PIXELS:,} pixels.")
        return np.asarray(image.convert("RGB"))
