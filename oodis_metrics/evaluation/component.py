"""The result of `AnomalyComponentF1`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from oodis_metrics.analysis import components
from oodis_metrics.analysis.components import ComponentCurve, ComponentFrameResult, ComponentObject, ComponentPrediction
from oodis_metrics.evaluation.base import Evaluation
from oodis_metrics.map_options import ComponentOptions
from oodis_metrics.options import known_threshold
from oodis_metrics.records.components import ComponentRecords
from oodis_metrics.scoring.components import TAUS, ComponentDataSets

__all__ = ["ComponentCurve", "ComponentEvaluation", "ComponentFrameResult", "ComponentObject", "ComponentPrediction"]

Row = TypeVar("Row")


class ComponentEvaluation(Evaluation):
    """All frames of a run of `AnomalyComponentF1`, frozen. Its `evaluate()` makes it, and no method communicates.

    It holds the components at each data set's threshold. Subsets and the resamples behind a confidence interval keep
    that threshold, also where it was found from the whole run.

    Examples:
        >>> from oodis_metrics import AnomalyComponentF1, synthetic
        >>> metric = AnomalyComponentF1(track="obstacle")
        >>> metric.update(*synthetic.map_batch(8))
        >>> evaluation = metric.evaluate()
        >>> sum(row.found for row in evaluation.objects(tau=0.25)) == int(evaluation.f1_curve().hits[0])
        True
    """

    __slots__ = ()
    _datasets: ComponentDataSets

    @property
    def options(self) -> ComponentOptions:
        """The options of the metric."""
        return self._datasets.options

    def thresholds(self) -> dict[str | None, float]:
        """Say at which thresholds the components were measured, whether those were given or found.

        Returns:
            The thresholds by data set, with `None` for the frames without one, before they are rounded to float16.
            Given to the metric as its `threshold`, each yields the same components. A found one is infinite if its
            data set has no anomalies.
        """
        thresholds = components.thresholds(self._datasets.records)
        return {name: float(thresholds[rows[0]]) for name, rows in self._datasets.frames.items()}

    def f1_curve(self, dataset: str | None = None) -> ComponentCurve:
        """Count hits, false alarms and misses at each of the benchmark's 11 taus.

        Args:
            dataset: The data set to look at; by default the components of all are pooled.

        Returns:
            The counts, and the F1 that they give.

        Raises:
            ValueError: If there is no such data set.
        """
        return components.curve(self._datasets.narrowed(dataset).records)

    def frames(self, tau: float = 0.5, dataset: str | None = None) -> list[ComponentFrameResult]:
        """List the frames, worst first: those with the most false alarms and misses together, then the most misses.

        Args:
            tau: The least sIoU of a hit, and the least PPV of a prediction that is no false alarm.
            dataset: The data set to look at; by default all.

        Returns:
            One row for each frame, which `pandas.DataFrame` takes.

        Raises:
            ValueError: If there is no such data set, or `tau` is not in (0, 1].
        """
        results = self._rows(components.frame_results, tau, dataset)
        return sorted(results, key=lambda each: (each.false_alarms + each.misses, each.misses), reverse=True)

    def objects(self, tau: float = 0.5, dataset: str | None = None) -> list[ComponentObject]:
        """List the objects that reach the track's floor, by data set and image id.

        Args:
            tau: The least sIoU of an object that is found.
            dataset: The data set to look at; by default all.

        Returns:
            One row for each object, which `pandas.DataFrame` takes.

        Raises:
            ValueError: If there is no such data set, or `tau` is not in (0, 1].
        """
        return self._rows(components.objects, tau, dataset)

    def predictions(self, tau: float = 0.5, dataset: str | None = None) -> list[ComponentPrediction]:
        """List the predicted components that reach the track's floor, by data set and image id.

        Args:
            tau: The least PPV of a prediction that is no false alarm.
            dataset: The data set to look at; by default all.

        Returns:
            One row for each prediction, which `pandas.DataFrame` takes.

        Raises:
            ValueError: If there is no such data set, or `tau` is not in (0, 1].
        """
        return self._rows(components.predictions, tau, dataset)

    def _rows(
        self, rows_of: Callable[[ComponentRecords, float], list[Row]], tau: float, dataset: str | None
    ) -> list[Row]:
        tau = known_threshold("tau", tau, TAUS)
        return [row for records in self._datasets.narrowed(dataset).parts.values() for row in rows_of(records, tau)]
