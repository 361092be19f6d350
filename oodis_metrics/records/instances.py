"""The records from which AP and AR follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from oodis_metrics.arrays import Bools, Floats, Ints
from oodis_metrics.records.table import Column, Records


@dataclass(frozen=True, eq=False)
class InstanceRecords(Records):
    """Each frame's predictions, the regions of its ground truth, and the pairs of the two that overlap.

    A region here is an object or an ignore region. Predictions and regions lie frame by frame, in the order given.
    Pairs point into both tables and have no order.
    """

    COLUMNS: ClassVar[dict[str, Column]] = Records.COLUMNS | {
        "sole_id": Column("frames", "<i8", since=2),
        "scattered_pieces": Column("frames", "<i4", since=2),
        "prediction_count": Column("frames", "<i4", counts="predictions"),
        "region_count": Column("frames", "<i4", counts="regions"),
        "score": Column("predictions", "<f8"),
        "area": Column("predictions", "<f8"),
        "region_area": Column("regions", "<f8"),
        "region_size": Column("regions", "<f8"),
        "region_ignored": Column("regions", "?"),
        "pair_prediction": Column("pairs", "<i4", points_to="predictions"),
        "pair_region": Column("pairs", "<i4", points_to="regions"),
        "pair_overlap": Column("pairs", "<f8"),
    }

    sole_id: Ints
    """The id of the only object of an `instance_map`, or 0. The guards read it and the next."""
    scattered_pieces: Ints
    """How many pieces that object has besides its first, if they lie far apart."""
    prediction_count: Ints
    region_count: Ints
    score: Floats
    area: Floats
    region_area: Floats
    region_size: Floats
    """The area that decides the size class: the target's `area` where it has one."""
    region_ignored: Bools
    pair_prediction: Ints
    pair_region: Ints
    pair_overlap: Floats
