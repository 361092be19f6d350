"""The predicted masks of a batch, with their scores."""

from __future__ import annotations

from typing import NamedTuple

from oodis_metrics.arrays import Bools, Floats, Ints, Size
from oodis_metrics.geometry.regions import Regions, areas, select
from oodis_metrics.inputs.batch import Batch
from oodis_metrics.inputs.masks import Masks, read_masks, read_predicted_map


class PredictedMasks(NamedTuple):
    """One frame's masks, whose structure is checked."""

    masks: Masks
    scores: Floats
    is_anomaly: Bools | None

    def counted(self, first: int, size: Size | None, keeps_empty: bool) -> tuple[Regions, Floats, Ints]:
        """The regions, scores and areas of the predictions that count, in the part that begins with this mask."""
        regions = self.masks.parts[first](size)
        pixels = areas(regions)
        part = slice(first, first + len(pixels))
        if self.is_anomaly is None and (keeps_empty or 0 not in pixels.tolist()):
            return regions, self.scores[part], pixels
        counts = pixels >= (0 if keeps_empty else 1)
        kept = (counts if self.is_anomaly is None else counts & self.is_anomaly[part]).nonzero()[0]
        return select(regions, kept), self.scores[part].take(kept), pixels.take(kept)


def read_predicted_masks(batch: Batch) -> list[PredictedMasks]:
    """The `masks` or the `instance_map` of each frame."""
    preds, frames, end = batch.preds, [], 0
    scores, counts = preds.scores()
    is_anomaly = batch.anomalies(preds, counts) if preds.entries else None
    for index, (item, count) in enumerate(zip(preds.items, counts, strict=True)):
        if item.get("instance_map") is not None:
            if item.get("masks") is not None:
                raise ValueError(f'{preds.where(index)} has "masks" and "instance_map". Give one of the two.')
            masks = read_predicted_map(item["instance_map"], count, preds.where(index, "instance_map"))
        elif item.get("masks") is None:
            raise preds.lacks("masks", index)
        else:
            masks = read_masks(item["masks"], preds.where(index, "masks"))
            if masks.total != count:
                raise preds.miscounted("masks", index, masks.total, count)
        own = slice(end, end := end + count)
        frames.append(PredictedMasks(masks, scores[own], None if is_anomaly is None else is_anomaly[own]))
    return frames
