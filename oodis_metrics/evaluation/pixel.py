"""The result of `AnomalyPixelAP`."""

from __future__ import annotations

from oodis_metrics.analysis import pixels
from oodis_metrics.analysis.pixels import PixelCurve, PixelFrameResult, PixelOperatingPoint
from oodis_metrics.evaluation.base import Evaluation
from oodis_metrics.map_options import PixelOptions
from oodis_metrics.scoring.pixel_counts import best_threshold
from oodis_metrics.scoring.pixels import PixelDataSets

__all__ = ["PixelCurve", "PixelEvaluation", "PixelFrameResult", "PixelOperatingPoint"]


class PixelEvaluation(Evaluation):
    """All frames of a run of `AnomalyPixelAP`, frozen. Its `evaluate()` makes it, and no method communicates.

    Without a `dataset`, scores are weighted means, while the curve and the operating point pool all pixels.

    Examples:
        >>> from oodis_metrics import AnomalyPixelAP, synthetic
        >>> metric = AnomalyPixelAP()
        >>> metric.update(*synthetic.map_batch(8))
        >>> evaluation = metric.evaluate()
        >>> evaluation.operating_point().f1 == evaluation.scores()["pixel_f1"]
        True
    """

    __slots__ = ()
    _datasets: PixelDataSets

    @property
    def options(self) -> PixelOptions:
        """The options of the metric."""
        return self._datasets.options

    def pr_curve(self, dataset: str | None = None) -> PixelCurve:
        """Trace the precision-recall curve and the ROC curve.

        Args:
            dataset: The data set to look at; by default all pixels pooled.

        Returns:
            A point for each distinct score. A class with over 2,000 distinct scores gives 2,000 of them at most.

        Raises:
            ValueError: If there is no such data set.
        """
        return pixels.curve(self._datasets.narrowed(dataset).records)

    def operating_point(self, dataset: str | None = None, threshold: float | None = None) -> PixelOperatingPoint:
        """Count what keeping the pixels with `score >= threshold` gives.

        The counts are exact where the scores are, and else within the metric's error bound. Under the protocol
        `"smiyc"`, they are those of the coarsened scores.

        Args:
            dataset: The data set to look at; by default all pixels pooled.
            threshold: The lowest score to keep; by default the highest one that gives the best F1.

        Returns:
            The threshold, with its rates and its counts of pixels.

        Raises:
            ValueError: If there is no such data set, or the threshold is not a number.
        """
        return pixels.operating_point(self._datasets.narrowed(dataset).records, threshold)

    def thresholds(self) -> dict[str | None, float]:
        """Find each data set's threshold of the best F1, for keeping `score >= threshold`.

        `from_score_map` keeps `score > threshold`, so where scores tie, as with 8 bits, give it a slightly lower one.

        Returns:
            The thresholds by data set, with `None` for the frames without one. A set without anomalies has infinity.
        """
        return {name: best_threshold(*records.tables) for name, records in self._datasets.parts.items()}

    def frames(self, dataset: str | None = None, threshold: float | None = None) -> list[PixelFrameResult]:
        """List the frames, worst first: those with the most false alarms and misses together, then the most misses.

        Args:
            dataset: The data set to look at; by default all.
            threshold: The lowest score to keep; by default that of each data set's best F1.

        Returns:
            One row for each frame, which `pandas.DataFrame` takes.

        Raises:
            ValueError: If there is no such data set, or the threshold is not a number.
        """
        parts = self._datasets.narrowed(dataset).parts.values()
        results = [result for records in parts for result in pixels.frame_results(records, threshold)]
        return sorted(results, key=lambda each: (each.false_alarms + each.misses, each.misses), reverse=True)
