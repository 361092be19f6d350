"""Scores and recall by object size."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from oodis_metrics.arrays import Bools, Floats, Ints
from oodis_metrics.options import is_number, sorted_numbers
from oodis_metrics.scoring.curves import Tally
from oodis_metrics.scoring.instances import InstanceDataSets
from oodis_metrics.scoring.matching import Scope, match_at
from oodis_metrics.scoring.ranking import Ranking
from oodis_metrics.scoring.summary import outcomes, summarise

_RECALL_EDGES = [30.0, 100.0, 300.0, 1e3, 3e3, 1e4, 3e4, 1e5]


@dataclass(frozen=True)
class SizeScores:
    """The scores of one size class, which are NaN where it has no objects.

    Attributes:
        low: The least area of the class, in pixels.
        high: The greatest.
        objects: How many objects it has.
        ap: Its AP.
        ap50: Its AP at an IoU of 0.5.
        ar: Its AR at the largest k.
    """

    low: float
    high: float
    objects: int
    ap: float
    ap50: float
    ar: float


@dataclass(frozen=True, eq=False)
class RecallBySize:
    """The share of objects found, in bins of area.

    Attributes:
        edges: `(B + 1,)` Bin i holds the objects with `edges[i] <= area < edges[i + 1]`.
        objects: `(B,)` How many objects each bin has.
        recall: `(B,)` The share of them that is found; NaN in an empty bin.
    """

    edges: Floats
    objects: Ints
    recall: Floats


def by_size(datasets: InstanceDataSets, edges: Iterable[float] | None) -> dict[str, SizeScores]:
    options = datasets.options
    bounds = list(pairwise([0.0, *_checked(options.rules.size_edges if edges is None else edges), math.inf]))
    names = ["small", "medium", "large"] if len(bounds) == 3 else [f"{low:g}-{high:g}" for low, high in bounds]
    areas = {name: ranking.records.area.take(ranking.order) for name, ranking in datasets.rankings.items()}

    def scores(low: float, high: float) -> SizeScores:
        def inside(sizes: Floats) -> Bools:
            return (sizes >= low) & (sizes <= high if options.rules.inclusive else sizes < high)

        by_dataset, objects = {}, 0
        for name, ranking in datasets.rankings.items():
            scope = Scope(inside(ranking.records.region_size), inside(areas[name]))
            by_dataset[name] = summarise(Tally(ranking), outcomes(ranking, scope))
            objects += int(scope.regions[ranking.objects].sum())
        overall = datasets.weigh(by_dataset)
        keys = "ap", "ap50", f"ar{max(options.max_detection_thresholds)}"
        return SizeScores(low, high, objects, *(float(overall[key]) for key in keys))

    return {name: scores(low, high) for name, (low, high) in zip(names, bounds, strict=True)}


def recall_by_size(ranking: Ranking, iou: float, edges: Iterable[float] | None) -> RecallBySize:
    outcome, areas = match_at(ranking, iou), ranking.records.region_size
    return binned_recall(areas[outcome.objects], areas[outcome.found], edges)


def binned_recall(areas: Floats, found_areas: Floats, edges: Iterable[float] | None) -> RecallBySize:
    """From the areas of all objects, and of those that were found."""
    inner = _RECALL_EDGES if edges is None else _checked(edges)
    objects, found = (
        np.bincount(np.searchsorted(inner, each, "right"), minlength=len(inner) + 1) for each in (areas, found_areas)
    )
    return RecallBySize(np.array([0, *inner, np.inf]), objects, found / np.where(objects, objects, np.nan))


def _checked(edges: Iterable[float]) -> list[float]:
    areas = sorted_numbers("edges", edges, lambda edge: is_number(edge) and edge > 0, "areas above 0")
    return list(map(float, areas))
