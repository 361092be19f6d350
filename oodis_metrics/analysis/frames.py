"""What happened in each frame."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from oodis_metrics.records.table import ImageId
from oodis_metrics.scoring.matching import match_at
from oodis_metrics.scoring.ranking import Ranking


class FrameResult(NamedTuple):
    dataset: str | None
    image_id: ImageId
    hits: int
    false_alarms: int
    misses: int
    dropped: int
    """Predictions on a region to ignore or, under the COCO rules, beyond the cap."""

    @property
    def badness(self) -> tuple[int, int]:
        """What "worst" means: most false alarms and misses together, then most misses."""
        return self.false_alarms + self.misses, self.misses


def frame_results(ranking: Ranking, iou: float) -> list[FrameResult]:
    """One result per frame, in the order of the records. A frame without an id gets its index there."""
    records, outcome = ranking.records, match_at(ranking, iou)
    hits, false_alarms, objects = (
        np.bincount(frames, minlength=len(records))
        for frames in (
            ranking.frame[outcome.hits],
            ranking.frame[outcome.false_alarms],
            ranking.region_frame[outcome.objects],
        )
    )
    counts = np.array([hits, false_alarms, objects - hits, records.prediction_count - hits - false_alarms]).T.tolist()
    return [
        FrameResult(dataset, index if image_id is None else image_id, *row)
        for index, ((dataset, image_id), row) in enumerate(zip(records.keys, counts, strict=True))
    ]


def worst_first(results: list[FrameResult]) -> list[FrameResult]:
    return sorted(results, key=lambda result: result.badness, reverse=True)
