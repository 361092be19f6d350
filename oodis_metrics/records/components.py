"""The records from which the component scores follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Bools, Floats, Ints
from oodis_metrics.records.pixels import PixelRecords
from oodis_metrics.records.table import Column

MEASURED_COLUMNS = {
    "threshold": Column("frames", "<f8"),
    "is_inclusive": Column("frames", "?"),
    "object_count": Column("frames", "<i4", counts="objects"),
    "prediction_count": Column("frames", "<i4", counts="predictions"),
    "object_area": Column("objects", "<i4"),
    "object_covered": Column("objects", "<i4"),
    "object_spill": Column("objects", "<i4"),
    "prediction_area": Column("predictions", "<i4"),
    "prediction_on_objects": Column("predictions", "<i4"),
}
"""The columns that depend on the threshold."""


@dataclass(frozen=True, eq=False)
class ComponentRecords(PixelRecords):
    """Each frame's objects and predicted components at a threshold, in raster order, without those under the floors.

    A frame whose threshold is found also has the tables that it is found from, and the ticket of its held map. It has
    no components until then. The tables of a frame with a given threshold are empty.
    """

    COLUMNS: ClassVar[dict[str, Column]] = (
        PixelRecords.COLUMNS
        | {"ticket": Column("frames", "<u8"), "anomaly_area": Column("frames", "<i4")}
        | MEASURED_COLUMNS
    )

    ticket: NDArray[np.uint64]
    """The name of the frame in `HeldFrames`, or 0 if its threshold was given."""
    anomaly_area: Ints
    threshold: Floats
    """The threshold at which the components were measured, or NaN if they have not been."""
    is_inclusive: Bools
    """Whether pixels on the threshold were predicted too."""
    object_count: Ints
    prediction_count: Ints
    object_area: Ints
    object_covered: Ints
    """How many of the object's pixels are predicted."""
    object_spill: Ints
    """The inlier pixels of all predictions that touch the object."""
    prediction_area: Ints
    prediction_on_objects: Ints
