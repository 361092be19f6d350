"""The few worst frames of a loop, kept small until they are drawn."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oodis_metrics.analysis.frames import badness
from oodis_metrics.inputs import Predictions, Targets
from oodis_metrics.lightning.ranks import share
from oodis_metrics.metrics.base import FrameMetric
from oodis_metrics.options import InstanceOptions
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.report.outlines import FrameView, view_frame
from oodis_metrics.report.overlay import draw, frame_title
from oodis_metrics.report.photographs import channels_last
from oodis_metrics.report.style import encoded

_Place = tuple[Any, ...]
"""A frame's sort key, the worst frame's first. A frame that padding repeated has the same one on each rank."""


class _Frame(NamedTuple):
    place: _Place
    title: str
    pred: Any
    target: Any


class WorstFrames:
    """Watches the updates of one metric until it is closed."""

    @staticmethod
    def can_draw(metric: FrameMetric[Any, Any, Any]) -> bool:
        """A frame is drawn with its hits, false alarms and misses, which only scored instances have."""
        return isinstance(metric.options, InstanceOptions)

    def __init__(
        self, metric: FrameMetric[Any, Any, Any], count: int, images_of: Callable[[Any], Sequence[Any]]
    ) -> None:
        self._options = metric.options
        self._count = count
        self._images_of = images_of
        self._kept: dict[_Place, tuple[FrameView, str]] = {}
        self._step: list[_Frame] = []
        self._batch: Any = None
        self._handle = metric.register_update_hook(self._note)

    def close(self) -> None:
        """Stop watching."""
        self._handle.remove()

    def _note(self, preds: Predictions, target: Targets, records: InstanceRecords) -> None:
        for index, how_bad in enumerate(badness(records, self._options)):
            dataset, image_id = records.keys[index]
            # Ties go as in `evaluation.frames()`: no id comes first, then numbers, then text.
            id_order = image_id is not None, isinstance(image_id, str), 0 if image_id is None else image_id
            place = *(-each for each in how_bad), dataset or "", *id_order, int(records.fingerprint[index])
            self._step.append(_Frame(place, frame_title(records.keys[index]), preds[index], target[index]))

    def begin_step(self, batch: Any) -> None:
        """Keep those of the last step's frames that are among the worst so far. Only now are all its hooks done."""
        frames, last_batch, self._step, self._batch = self._step, self._batch, [], batch
        if not frames or last_batch is None:
            return
        images = self._images_of(last_batch)
        if len(images) != len(frames):
            raise ValueError(
                f"`images` of OoDISCallback gave {len(images)} images for a step that passed {len(frames)} frames "
                "to `update`. It must give one image for each frame, in the same order."
            )
        worst = sorted({*self._kept, *(frame.place for frame in frames)})[: self._count]
        self._kept = {place: kept for place, kept in self._kept.items() if place in worst}
        for (place, title, pred, target), image in zip(frames, images, strict=True):
            if place in worst and place not in self._kept:
                self._kept[place] = self._view(pred, target, channels_last(image)), title

    def _view(self, pred: Any, target: Any, image: Any) -> FrameView:
        try:
            return view_frame(pred, target, self._options, image)
        except ValueError as error:
            # Whether padding can be found depends on each image, and one picture is not worth a training run.
            warnings.warn(f"OoDISCallback refuses an image, and draws its frame without it. {error}", stacklevel=1)
            return view_frame(pred, target, self._options)

    def pictures(self, trainer: Any) -> dict[str, bytes]:
        """On rank 0, the worst frames of all ranks as PNGs, by name. Every rank must call it."""
        self.begin_step(None)
        owners: dict[_Place, int] = {}
        for rank, (header, _) in enumerate(share(trainer, {"places": list(self._kept)}, [])):
            for place in header["places"]:
                owners.setdefault(tuple(place), rank)
        worst = sorted(owners)[: self._count]
        ours = {p: encoded(draw(*self._kept[p], compact=True)) for p in worst if owners[p] == trainer.global_rank}
        pictures = [bytes(share(trainer, {}, [ours.get(place, b"")])[owners[place]][1]) for place in worst]
        return {f"worst_frames/{n}": png for n, png in enumerate(pictures, start=1) if trainer.is_global_zero}
