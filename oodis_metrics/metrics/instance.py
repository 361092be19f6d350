"""The metric of the OoDIS benchmark."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from typing_extensions import Unpack

from oodis_metrics.evaluation import InstanceEvaluation
from oodis_metrics.inputs import Predictions, Targets
from oodis_metrics.metrics.base import FrameMetric
from oodis_metrics.metrics.keywords import MetricKeywords
from oodis_metrics.metrics.safe_loading import allow_in_checkpoints
from oodis_metrics.options import BoxFormat, InstanceOptions, IouType, ProtocolName, instance_options
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.table import CheckedFrames
from oodis_metrics.reduction import checked_frames
from oodis_metrics.scoring.instances import InstanceDataSets


class OoDISInstanceAP(FrameMetric[InstanceOptions, InstanceRecords, InstanceEvaluation]):
    """AP, AP50, AP75, AR@k and predictions per frame, by the rules of the OoDIS benchmark.

    `compute()` returns `ap`, `ap50`, `ap75`, `ar1`, `ar10`, `ar100`, `ppf` and `frames`, weighted over the data sets,
    and the same under `<data set>/` for each named one.

    Args:
        iou_type: `"segm"` to score masks, or `"bbox"` to score boxes.
        protocol: The scoring rules: `"cityscapes"` (the default for masks; a match needs IoU > t) or `"coco"`
            (the only rules for boxes; a match needs IoU >= t).
        box_format: How the four numbers of a box, in pixels, are to be read.
        iou_thresholds: The thresholds t that AP and AR average over; by default 0.5, 0.55, ..., 0.95.
        max_detection_thresholds: The k of AR@k. Under `"coco"`, AP uses each frame's top `max(k)` predictions.
        min_area: Objects with fewer pixels are ignored; by default 10 under `"cityscapes"`, else 0.
        anomaly_labels: The `labels`, and the values of a `semantic_map`, that mean an anomaly. By default a batch may
            hold only one label, and the anomaly of a `semantic_map` is 1.
        ignore_index: The value of void in an `instance_map` or `semantic_map`, or None.
        dataset_weights: Each data set's weight in the overall scores; by default its number of frames.
        deduplicate: Whether a frame that several ranks saw counts once. It needs each target's `image_id`.
        **kwargs: The keywords of `torchmetrics.Metric`, which `MetricKeywords` lists.

    Raises:
        ValueError: If an option is unknown or has a wrong value.

    Examples:
        >>> from oodis_metrics import OoDISInstanceAP, synthetic
        >>> preds, target = synthetic.batch(8)
        >>> metric = OoDISInstanceAP()
        >>> metric.update(preds, target, dataset="roadanomaly")
        >>> list(metric.compute())[:9]
        ['ap', 'ap50', 'ap75', 'ar1', 'ar10', 'ar100', 'ppf', 'frames', 'roadanomaly/ap']
    """

    _records_type = InstanceRecords
    _datasets_type = InstanceDataSets
    _evaluation_type = InstanceEvaluation

    def __init__(
        self,
        iou_type: IouType = "segm",
        protocol: ProtocolName | None = None,
        box_format: BoxFormat = "xyxy",
        iou_thresholds: Iterable[float] | None = None,
        max_detection_thresholds: Iterable[int] | None = (1, 10, 100),
        min_area: float | None = None,
        anomaly_labels: int | Iterable[int] | None = None,
        ignore_index: int | None = 255,
        dataset_weights: Mapping[str, float] | None = None,
        deduplicate: bool = True,
        **kwargs: Unpack[MetricKeywords],
    ) -> None:
        options = instance_options(
            iou_type,
            protocol,
            box_format,
            iou_thresholds,
            max_detection_thresholds,
            min_area,
            anomaly_labels,
            ignore_index,
            dataset_weights,
            deduplicate,
        )
        super().__init__(options, **kwargs)

    def _read(self, preds: Predictions, target: Targets, dataset: str | None) -> CheckedFrames:
        return checked_frames(preds, target, dataset, self.options)

    def extra_repr(self) -> str:
        """Describe the metric in its `repr`.

        Returns:
            The two options that decide which rules apply.
        """
        return f"iou_type={self.options.iou_type!r}, protocol={self.options.protocol!r}"


allow_in_checkpoints(OoDISInstanceAP, InstanceOptions, InstanceRecords)
