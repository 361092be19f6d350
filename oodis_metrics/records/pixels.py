"""The records from which the pixel scores follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Floats, Ints
from oodis_metrics.records.table import Column, Records


class ScoreTable(NamedTuple):
    """The scores of one class of pixels. Within a frame they rise, and the lowest and the highest have a row.

    The tables of several frames, laid end to end, are the table of all their pixels.
    """

    score: Floats
    at: NDArray[Any]
    """How many pixels have exactly this score."""
    between: NDArray[Any]
    """How many pixels lie between this score and the next row's. Their own scores were not kept."""

    @property
    def pixels(self) -> int:
        return int(self.at.sum(dtype=np.int64) + self.between.sum(dtype=np.int64))


NO_SCORES = ScoreTable(np.empty(0), np.empty(0, np.uint32), np.empty(0, np.uint16))


@dataclass(frozen=True, eq=False)
class PixelRecords(Records):
    """For each frame, one `ScoreTable` of its anomaly pixels and one of its inlier pixels."""

    COLUMNS: ClassVar[dict[str, Column]] = Records.COLUMNS | {
        "anomaly_rows": Column("frames", "<i4", counts="anomalies"),
        "inlier_rows": Column("frames", "<i4", counts="inliers"),
        "anomaly_score": Column("anomalies", "<f8"),
        "anomaly_at": Column("anomalies", "<u4"),
        "anomaly_between": Column("anomalies", "<u2"),
        "inlier_score": Column("inliers", "<f8"),
        "inlier_at": Column("inliers", "<u4"),
        "inlier_between": Column("inliers", "<u2"),
    }

    anomaly_rows: Ints
    inlier_rows: Ints
    anomaly_score: Floats
    anomaly_at: NDArray[np.uint32]
    anomaly_between: NDArray[np.uint16]
    inlier_score: Floats
    inlier_at: NDArray[np.uint32]
    inlier_between: NDArray[np.uint16]

    @property
    def tables(self) -> tuple[ScoreTable, ScoreTable]:
        """The tables of the anomaly pixels and of the inlier pixels of all frames."""
        return (
            ScoreTable(self.anomaly_score, self.anomaly_at, self.anomaly_between),
            ScoreTable(self.inlier_score, self.inlier_at, self.inlier_between),
        )

    def frame_tables(self) -> list[tuple[ScoreTable, ScoreTable]]:
        """The same two tables for each frame."""
        anomalies, inliers = (
            [
                ScoreTable(*(column[end - count : end] for column in table))
                for count, end in zip(rows, rows.cumsum(), strict=True)
            ]
            for table, rows in zip(self.tables, (self.anomaly_rows, self.inlier_rows), strict=True)
        )
        return list(zip(anomalies, inliers, strict=True))


def table_columns(anomalies: ScoreTable, inliers: ScoreTable) -> dict[str, Any]:
    """The columns that hold the two tables of one frame."""
    columns: dict[str, Any] = {"anomaly_rows": [len(anomalies.score)], "inlier_rows": [len(inliers.score)]}
    for kind, table in (("anomaly", anomalies), ("inlier", inliers)):
        columns |= {f"{kind}_{name}": column for name, column in table._asdict().items()}
    return columns
