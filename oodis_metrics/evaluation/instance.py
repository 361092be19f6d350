"""The evaluation of `OoDISInstanceAP`."""

from __future__ import annotations

from collections.abc import Iterable

from oodis_metrics.analysis import curves, errors, frames, rows, sizes
from oodis_metrics.evaluation.base import Evaluation
from oodis_metrics.options import InstanceOptions
from oodis_metrics.scoring.instances import InstanceDataSets


class InstanceEvaluation(Evaluation):
    """The evaluation of `OoDISInstanceAP`, which can say why a model scores as it does.

    Every method takes `dataset` to look at one data set. Without it, AP and AR are the weighted means of the
    benchmark, while counts and curves pool the frames of all data sets.

    Examples:
        >>> from oodis_metrics import OoDISInstanceAP, synthetic
        >>> metric = OoDISInstanceAP()
        >>> metric.update(*synthetic.batch(20))
        >>> evaluation = metric.evaluate()
        >>> sum(row.outcome == "miss" for row in evaluation.objects()) == evaluation.errors().misses
        True
    """

    __slots__ = ()
    _datasets: InstanceDataSets

    @property
    def options(self) -> InstanceOptions:
        """The options of the metric that made it."""
        return self._datasets.options

    def pr_curve(self, iou: float = 0.5, dataset: str | None = None) -> curves.PRCurve:
        """Give precision, recall and false alarms per frame at each score threshold.

        Args:
            iou: The IoU that a match needs, in (0, 1].
            dataset: One data set to look at alone.

        Returns:
            The raw curve, with a point for each distinct score of a hit or false alarm.

        Raises:
            ValueError: If `iou` is out of range, or there is no such data set.
        """
        return curves.pr_curve(self._datasets.narrowed(dataset).pooled, iou)

    def operating_point(
        self,
        iou: float = 0.5,
        dataset: str | None = None,
        max_false_alarms_per_frame: float | None = None,
        threshold: float | None = None,
    ) -> curves.OperatingPoint:
        """Find the best score threshold, or apply a given one.

        Args:
            iou: The IoU that a match needs, in (0, 1].
            dataset: One data set to look at alone.
            max_false_alarms_per_frame: A budget, within which the best recall is sought in place of the best F1.
            threshold: A threshold to apply, such as one that was found on validation data.

        Returns:
            The counts and rates of keeping `score >= threshold`. Of equally good thresholds, it has the highest.

        Raises:
            ValueError: If an argument is out of range, if both a budget and a threshold are given, or if there is no
                such data set.
        """
        ranking = self._datasets.narrowed(dataset).pooled
        return curves.operating_point(ranking, iou, max_false_alarms_per_frame, threshold)

    def by_size(self, edges: Iterable[float] | None = None, dataset: str | None = None) -> dict[str, sizes.SizeScores]:
        """Score each class of object size.

        Args:
            edges: The areas between the classes, in pixels. By default, the two of the protocol.
            dataset: One data set to look at alone.

        Returns:
            The classes by name: `small`, `medium` and `large` for two edges, and else names such as `0-500`.

        Raises:
            ValueError: If the edges are not different areas above 0, or there is no such data set.
        """
        return sizes.by_size(self._datasets.narrowed(dataset), edges)

    def recall_by_size(
        self, iou: float = 0.5, dataset: str | None = None, edges: Iterable[float] | None = None
    ) -> sizes.RecallBySize:
        """Give the share of objects found, in bins of area.

        Args:
            iou: The IoU that a match needs, in (0, 1].
            dataset: One data set to look at alone.
            edges: The areas between the bins, in pixels. By default, there are two bins to a decade.

        Returns:
            The bins with their objects and recall.

        Raises:
            ValueError: If an argument is out of range, or there is no such data set.
        """
        return sizes.recall_by_size(self._datasets.narrowed(dataset).pooled, iou, edges)

    def errors(self, iou: float = 0.5, dataset: str | None = None) -> errors.Errors:
        """Sort the false alarms and misses into kinds.

        Args:
            iou: The IoU that a match needs, in (0, 1].
            dataset: One data set to look at alone.

        Returns:
            The counts of each kind, and the AP at `iou` that fixing the kind would gain.

        Raises:
            ValueError: If `iou` is out of range, or there is no such data set.
        """
        return errors.errors(self._datasets.narrowed(dataset), iou)

    def frames(
        self, iou: float = 0.5, dataset: str | None = None, min_score: float | None = None
    ) -> list[frames.FrameResult]:
        """List the frames, worst first.

        Args:
            iou: The IoU that a match needs, in (0, 1].
            dataset: One data set to look at alone.
            min_score: Only predictions with `score >= min_score` count, and the worst frame has the most false alarms
                plus misses. Without it all predictions count, and the worst frame has the most errors at the
                threshold that suits that frame best, and then the false alarm with the highest score.

        Returns:
            The hits, false alarms, misses and dropped predictions of each frame, as rows that `pandas.DataFrame` takes.

        Raises:
            ValueError: If an argument is out of range, or there is no such data set.
        """
        return frames.worst_first(self._datasets.narrowed(dataset).rankings.values(), iou, min_score, min_score)

    def objects(self, iou: float = 0.5, dataset: str | None = None) -> list[rows.ObjectRow]:
        """List what became of each object.

        Args:
            iou: The IoU that a match needs, in (0, 1].
            dataset: One data set to look at alone.

        Returns:
            Rows that `pandas.DataFrame` takes, frame by frame. Their counts are those of `errors()`.

        Raises:
            ValueError: If `iou` is out of range, or there is no such data set.
        """
        rankings = self._datasets.narrowed(dataset).rankings.values()
        return rows.all_rows(rows.objects(ranking, iou) for ranking in rankings)

    def predictions(self, iou: float = 0.5, dataset: str | None = None) -> list[rows.PredictionRow]:
        """List what became of each prediction.

        Args:
            iou: The IoU that a match needs, in (0, 1].
            dataset: One data set to look at alone.

        Returns:
            Rows that `pandas.DataFrame` takes, frame by frame. Their counts are those of `errors()`.

        Raises:
            ValueError: If `iou` is out of range, or there is no such data set.
        """
        rankings = self._datasets.narrowed(dataset).rankings.values()
        return rows.all_rows(rows.predictions(ranking, iou) for ranking in rankings)
