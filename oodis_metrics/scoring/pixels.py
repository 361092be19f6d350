"""Data sets whose pixels each pool into one curve."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from oodis_metrics.arrays import Bools, Ints, blocks
from oodis_metrics.guards import named
from oodis_metrics.map_options import PixelOptions
from oodis_metrics.records.pixels import PixelRecords
from oodis_metrics.scoring.datasets import DataSets, Scores
from oodis_metrics.scoring.pixel_counts import SCORE_NAMES, Counts, count, scored_counts, summarise, thresholds_of

# A resample is scored at fewer thresholds than the data set itself, so that a thousand cost a product of matrices.
_RESAMPLED_QUANTILES = np.concatenate(
    [np.linspace(0, 0.2, 600), np.linspace(0.2, 1, 1200), 1 - np.geomspace(1e-6, 1e-2, 200)]
)
_SAMPLES_AT_ONCE = 128


class PixelDataSets(DataSets[PixelRecords, PixelOptions]):
    @property
    def score_names(self) -> list[str]:
        return SCORE_NAMES

    def score(self, name: str | None) -> Scores:
        _, hits, false_alarms = scored_counts(*self.parts[name].tables)
        return summarise(hits, false_alarms)

    def resampler(self, name: str | None) -> Callable[[Ints], Scores]:
        records = self.parts[name]
        thresholds = thresholds_of(records.tables[0], _RESAMPLED_QUANTILES)
        by_frame = np.empty((2, len(records), 2 * len(thresholds) + 1))
        for frame, tables in enumerate(records.frame_tables()):
            by_frame[:, frame] = [np.concatenate(count(table, thresholds)) for table in tables]

        def summarised(repeats: Ints) -> Scores:
            hits, false_alarms = (
                Counts(*np.split(repeats @ counts, [len(thresholds), 2 * len(thresholds)], axis=1))
                for counts in by_frame
            )
            return summarise(hits, false_alarms)

        def resampled(repeats: Ints) -> Scores:
            scores = [summarised(repeats[part]) for part in blocks(0, len(repeats), _SAMPLES_AT_ONCE)]
            return {key: np.concatenate([each[key] for each in scores]) for key in SCORE_NAMES}

        return resampled

    def truth_differs(self, other: PixelDataSets, name: str | None) -> Bools:
        return np.not_equal(self.parts[name].fingerprint, other.parts[name].fingerprint)

    def undefined_scores(self) -> str:
        sentences = []
        for name, frames in self.frames.items():
            if not self.records.anomaly_rows[frames].any():
                sentences.append(f"There are no anomaly pixels in {named(name)}, so every score is NaN there.")
            elif not self.records.inlier_rows[frames].any():
                sentences.append(f"There are no inlier pixels in {named(name)}, so FPR95 and AUROC are NaN there.")
        return " ".join([*sentences, "The weighted means leave NaN out."]) if sentences else ""
