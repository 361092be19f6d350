"""The result that users hold."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from oodis_metrics.analysis import curves, errors, frames, sizes
from oodis_metrics.evaluation.base import Evaluation
from oodis_metrics.options import InstanceOptions
from oodis_metrics.records.table import FrameKey
from oodis_metrics.scoring.instances import InstanceDataSets

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class InstanceEvaluation(Evaluation):
    """All frames of a run, frozen. ``OoDISInstanceAP.evaluate()`` makes it, and no method communicates.

    Every method takes ``dataset`` to look at one data set. Without it, AP and AR are the weighted
    means of the benchmark, while counts and curves pool the frames of all data sets.

    >>> from oodis_metrics import OoDISInstanceAP, synthetic
    >>> metric = OoDISInstanceAP()
    >>> metric.update(*synthetic.batch(20))
    >>> errors = metric.evaluate().errors()
    >>> sum(kind.misses for kind in errors.kinds.values()) == errors.misses
    True
    """

    __slots__ = ()
    _datasets: InstanceDataSets

    @property
    def options(self) -> InstanceOptions:
        return self._datasets.options

    def pr_curve(self, iou: float = 0.5, dataset: str | None = None) -> curves.PRCurve:
        """Precision, recall and false alarms per frame at each distinct score, without interpolation."""
        return curves.pr_curve(self._datasets.narrowed(dataset).pooled, iou)

    def operating_point(
        self, iou: float = 0.5, dataset: str | None = None, max_false_alarms_per_frame: float | None = None
    ) -> curves.OperatingPoint:
        """The score threshold with the best F1, or the best recall within the budget; the highest on a tie."""
        return curves.operating_point(self._datasets.narrowed(dataset).pooled, iou, max_false_alarms_per_frame)

    def by_size(self, edges: Iterable[float] | None = None, dataset: str | None = None) -> dict[str, sizes.SizeScores]:
        """AP and AR of the size classes between ``edges``, in pixels. Two edges give small, medium and large."""
        return sizes.by_size(self._datasets.narrowed(dataset), edges)

    def recall_by_size(
        self, iou: float = 0.5, dataset: str | None = None, edges: Iterable[float] | None = None
    ) -> sizes.RecallBySize:
        """The share of objects found, in bins of area; by default two bins to a decade."""
        return sizes.recall_by_size(self._datasets.narrowed(dataset).pooled, iou, edges)

    def errors(self, iou: float = 0.5, dataset: str | None = None) -> errors.Errors:
        """The false alarms and misses of each kind, and the AP at ``iou`` that fixing the kind would gain."""
        return errors.errors(self._datasets.narrowed(dataset), iou)

    def frames(self, iou: float = 0.5, dataset: str | None = None) -> list[frames.FrameResult]:
        """Hits, false alarms, misses and dropped predictions of each frame, worst first."""
        rankings = self._datasets.narrowed(dataset).rankings.values()
        return frames.worst_first([result for ranking in rankings for result in frames.frame_results(ranking, iou)])

    def to_html(
        self,
        path: str | os.PathLike[str],
        dataset: str | None = None,
        title: str = "OoDIS evaluation",
        overlays: Mapping[FrameKey, Figure] | None = None,
    ) -> None:
        """Write a report that needs no other file. ``overlays`` are figures by (data set, image id)."""
        from oodis_metrics.report.page import render

        narrowed = InstanceEvaluation(self._datasets.narrowed(dataset))
        page = render(narrowed, title if dataset is None else f"{title}: {dataset}", overlays or {})
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(page, encoding="utf-8", errors="replace")
