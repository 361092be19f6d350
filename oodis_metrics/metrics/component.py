"""SegmentMeIfYouCan's component scores of a score map."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from typing_extensions import Unpack

from oodis_metrics.evaluation.component import ComponentEvaluation
from oodis_metrics.inputs import Predictions, Targets
from oodis_metrics.map_options import ComponentOptions, Track, component_options
from oodis_metrics.metrics.base import FrameMetric
from oodis_metrics.metrics.keywords import MetricKeywords
from oodis_metrics.metrics.safe_loading import allow_in_checkpoints
from oodis_metrics.records.components import ComponentRecords
from oodis_metrics.records.table import CheckedFrames
from oodis_metrics.reduction.score_maps.components import at_found_thresholds, component_records
from oodis_metrics.scoring.components import ComponentDataSets

__all__ = ["AnomalyComponentF1"]


class AnomalyComponentF1(FrameMetric[ComponentOptions, ComponentRecords, ComponentEvaluation]):
    """sIoU, PPV and the mean F1 of the connected components of a thresholded `score_map`, as SegmentMeIfYouCan's.

    `compute()` returns `siou`, `ppv`, `component_f1` and `frames`, weighted over the data sets, and the same under
    `<data set>/` for each named one.

    Args:
        track: The floors under which components do not count: `"anomaly"` (500 pixels for a prediction and 100 for an
            object) or `"obstacle"` (50 and 10). It may also be `{data set: track}`.
        threshold: Pixels with a score above it are predicted, after both are rounded to float16. It may also be
            `{data set: threshold}`. With None, it is that of the data set's best pixel F1 over all ranks. Each rank
            then holds its own maps until `reset()`, in a temporary file without a name, at 2.25 bytes a pixel.
        anomaly_labels: The values of a `semantic_map`, and the targets' `labels`, that mean an anomaly. By default the
            anomaly of a `semantic_map` is 1.
        ignore_index: The value of void in a `semantic_map` or `instance_map`, or None.
        dataset_weights: Each data set's weight in the overall scores; by default its number of frames.
        deduplicate: Whether a frame that several ranks saw counts once. It needs each target's `image_id`.
        **kwargs: The keywords of `torchmetrics.Metric`, which `MetricKeywords` lists.

    Raises:
        ValueError: If an option is unknown or has a wrong value.

    Examples:
        >>> import torch
        >>> from oodis_metrics import AnomalyComponentF1
        >>> label, score_map = torch.zeros(40, 40, dtype=torch.uint8), torch.zeros(40, 40)
        >>> label[:10, :10], score_map[:10, :16] = 1, 0.9
        >>> metric = AnomalyComponentF1(track="obstacle", threshold=0.5)
        >>> metric.update([{"score_map": score_map}], [{"semantic_map": label}])
        >>> {key: round(value.item(), 3) for key, value in metric.compute().items()}
        {'siou': 0.625, 'ppv': 0.625, 'component_f1': 0.727, 'frames': 1.0}
    """

    _records_type = ComponentRecords
    _datasets_type = ComponentDataSets
    _evaluation_type = ComponentEvaluation

    def __init__(
        self,
        track: Track | Mapping[str, Track],
        threshold: float | Mapping[str, float | None] | None = None,
        anomaly_labels: int | Iterable[int] | None = None,
        ignore_index: int | None = 255,
        dataset_weights: Mapping[str, float] | None = None,
        deduplicate: bool = True,
        **kwargs: Unpack[MetricKeywords],
    ) -> None:
        options = component_options(
            track,
            threshold,
            anomaly_labels=anomaly_labels,
            ignore_index=ignore_index,
            dataset_weights=dataset_weights,
            deduplicate=deduplicate,
        )
        super().__init__(options, **kwargs)

    def _read(self, preds: Predictions, target: Targets, dataset: str | None) -> ComponentRecords:
        return component_records(preds, target, dataset, self.options, held=self._held)

    def _add(self, batch: CheckedFrames) -> None:
        assert isinstance(batch, ComponentRecords)
        self._held.accept(batch.ticket[batch.ticket != 0].tolist())
        super()._add(batch)

    def _completed(
        self, records: ComponentRecords, share: Callable[[ComponentRecords], list[ComponentRecords]]
    ) -> ComponentRecords:
        if not self.options.finds_thresholds:
            return records
        return at_found_thresholds(records, self.options, self._held, share)

    def extra_repr(self) -> str:
        """Describe the metric in its `repr`.

        Returns:
            The options that decide which pixels and components count.
        """
        given = {"track": self.options.track, "threshold": self.options.threshold}
        return ", ".join(f"{name}={dict(each) if isinstance(each, tuple) else each!r}" for name, each in given.items())


allow_in_checkpoints(AnomalyComponentF1, ComponentOptions, ComponentRecords)
