"""Data sets of instances, each with the ranking of its predictions."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from oodis_metrics.arrays import Bools, Floats, Ints, blocks
from oodis_metrics.options import InstanceOptions
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.table import Clue
from oodis_metrics.scoring.curves import Tally, WeightedTally
from oodis_metrics.scoring.datasets import DataSets, Scores
from oodis_metrics.scoring.ranking import Ranking
from oodis_metrics.scoring.summary import outcomes, score_names, summarise

_CELLS_AT_ONCE = 1 << 22


class InstanceDataSets(DataSets[InstanceRecords, InstanceOptions]):
    @cached_property
    def rankings(self) -> dict[str | None, Ranking]:
        return {name: Ranking(records, self.options) for name, records in self.parts.items()}

    @cached_property
    def pooled(self) -> Ranking:
        """One ranking of all frames."""
        if len(self.frames) == 1:
            return next(iter(self.rankings.values()))
        frames = np.concatenate([np.empty(0, np.int64), *self.frames.values()])
        return Ranking(self.records.select(frames), self.options)

    @property
    def score_names(self) -> list[str]:
        return score_names(self.options)

    def score(self, name: str | None) -> Scores:
        return summarise(Tally(self.rankings[name]), outcomes(self.rankings[name]))

    def resampler(self, name: str | None) -> Callable[[Ints], Scores]:
        ranking = self.rankings[name]
        matched = list(outcomes(ranking))

        def resampled(repeats: Ints) -> Scores:
            # Each block pays once for looking up the positions, which a long epoch must share among several samples.
            parts = blocks(0, len(repeats), max(8, _CELLS_AT_ONCE // max(1, len(ranking))))
            scores = [summarise(WeightedTally(ranking, repeats[part]), matched) for part in parts]
            return {key: np.concatenate([each[key] for each in scores]) for key in scores[0]}

        return resampled

    def truth_differs(self, other: InstanceDataSets, name: str | None) -> Bools:
        # Fingerprints would tell two forms of one label apart. Converting boxes in float32 moves their areas a little.
        ours, theirs = self.rankings[name], other.rankings[name]
        same_count, same_area, same_void = np.isclose(_truth_totals(ours), _truth_totals(theirs), 1e-4, 0.5)
        # Format version 1 counted padding as objects, and gave boxes the void of `cityscapes_ids`.
        is_old = (ours.records.clues | theirs.records.clues) & Clue.OLD_FINGERPRINT != 0
        is_same: Bools = same_area & (is_old | (same_count & same_void))
        return ~is_same

    def undefined_scores(self) -> str:
        empty = [name for name, ranking in self.rankings.items() if not len(ranking.objects)]
        names = ", ".join("the frames without a data set" if name is None else repr(name) for name in empty)
        return (
            names and f"There are no objects in {names}: AP and AR are NaN there, and left out of the weighted means."
        )


def _truth_totals(ranking: Ranking) -> Floats:
    """`(3, frames)`: the number of objects, their area, and the area of the ignore regions."""
    area, is_ignored = ranking.records.region_area, ranking.records.region_ignored
    columns = ~is_ignored, area * ~is_ignored, area * is_ignored
    return np.array([np.bincount(ranking.region_frame, each, len(ranking.records)) for each in columns])
