"""A batch as frames that each have a checked score map and a label of the same size."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from oodis_metrics.geometry.regions import Regions
from oodis_metrics.geometry.threads import spread
from oodis_metrics.inputs import Predictions, Targets
from oodis_metrics.inputs.batch import read_batch
from oodis_metrics.inputs.masks import shared_bytes
from oodis_metrics.inputs.planes import read_plane
from oodis_metrics.inputs.score_maps import read_score_map
from oodis_metrics.inputs.truths import read_pixel_labels
from oodis_metrics.options import Options
from oodis_metrics.records.table import AnyRecords, FrameKey


class MapFrame(NamedTuple):
    key: FrameKey
    where: str
    """How a message names the score map."""
    scores: Any
    """As `read_score_map` returns them."""
    anomaly: Regions
    void: Regions
    fingerprint: int
    clues: int

    def as_records(self, kind: type[AnyRecords], columns: Mapping[str, Any]) -> AnyRecords:
        """The records of this frame alone, from the columns that `kind` adds."""
        given = {"fingerprint": [self.fingerprint], "clues": [self.clues], "origin": [0], **columns}
        return kind([self.key], **{name: np.asarray(given[name], each.dtype) for name, each in kind.COLUMNS.items()})


def reduce_frames(
    reduced: Callable[[MapFrame], AnyRecords],
    preds: Predictions,
    target: Targets,
    dataset: str | None,
    options: Options,
) -> list[AnyRecords]:
    """Check a batch and reduce each frame. A map is converted only in its turn, so no batch is ever copied whole."""
    batch = read_batch(preds, target, dataset, options)
    maps = batch.preds.values("score_map")
    planes = [read_plane(value, batch.preds.where(index, "score_map")) for index, value in enumerate(maps)]
    labels = read_pixel_labels(batch)

    def read_and_reduce(index: int) -> AnyRecords:
        where, label = batch.preds.where(index, "score_map"), labels[index]
        height, width = planes[index].shape
        if (height, width) != label.size:
            raise ValueError(
                f"{where} is {height} x {width}, but the label of {batch.target.where(index)} is "
                f"{label.anomaly.size[0]} x {label.anomaly.size[1]}. Crop any padding, and enlarge the map to the "
                "label's size, as `from_score_map(..., size=...)` does. Shrinking the label would change the scores."
            )
        scores = read_score_map(planes[index], where)
        return reduced(
            MapFrame(batch.keys[index], where, scores, label.anomaly, label.void, label.fingerprint, label.clues)
        )

    return spread(read_and_reduce, range(len(planes)), sum(map(shared_bytes, planes)))
