"""Each metric in one call, for frames that one process holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from oodis_metrics.inputs import Predictions, Targets
from oodis_metrics.metrics.base import FrameMetric, never_compiled
from oodis_metrics.metrics.instance import OoDISInstanceAP
from oodis_metrics.options import BoxFormat, IouType, ProtocolName

__all__ = ["oodis_instance_ap"]


@never_compiled
def oodis_instance_ap(
    preds: Predictions,
    target: Targets,
    dataset: str | None = None,
    *,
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
) -> dict[str, Tensor]:
    """Score these frames as `OoDISInstanceAP` does. Nothing is gathered from other ranks.

    Args:
        preds: One dict for each frame, with `scores` `(N,)` and `masks` `(N, H, W)`, an `instance_map` or `boxes`.
        target: One dict for each frame, with a label map `(H, W)`, `masks` `(M, H, W)` or `boxes` `(M, 4)`.
        dataset: The name of the data set, for the frames whose target has no `"dataset"` of its own.
        iou_type: `"segm"` to score masks, or `"bbox"` to score boxes.
        protocol: The scoring rules; by default `"cityscapes"` for masks and `"coco"` for boxes.
        box_format: How the four numbers of a box, in pixels, are to be read.
        iou_thresholds: The thresholds that AP and AR average over; by default 0.5, 0.55, ..., 0.95.
        max_detection_thresholds: The k of AR@k.
        min_area: Objects with fewer pixels are ignored; by default 10 under `"cityscapes"`, else 0.
        anomaly_labels: The `labels`, and the values of a `semantic_map`, that mean an anomaly.
        ignore_index: The value of void in an `instance_map` or `semantic_map`, or None.
        dataset_weights: Each data set's weight in the overall scores; by default its number of frames.
        deduplicate: Has no effect in one process. It is taken so that one set of options serves both forms.

    Returns:
        The result of the metric's `compute()`, on the device of the predictions' scores.

    Raises:
        ValueError: If an option or an input has a wrong value.
        TypeError: If an input has a wrong type.

    Example:
        >>> import torch
        >>> preds = [{"boxes": torch.tensor([[0.0, 0.0, 10.0, 8.2]]), "scores": torch.tensor([0.9])}]
        >>> target = [{"boxes": torch.tensor([[0.0, 0.0, 10.0, 10.0]])}]
        >>> round(oodis_instance_ap(preds, target, iou_type="bbox")["ap"].item(), 6)
        0.7
    """
    metric = OoDISInstanceAP(
        iou_type=iou_type,
        protocol=protocol,
        box_format=box_format,
        iou_thresholds=iou_thresholds,
        max_detection_thresholds=max_detection_thresholds,
        min_area=min_area,
        anomaly_labels=anomaly_labels,
        ignore_index=ignore_index,
        dataset_weights=dataset_weights,
        deduplicate=deduplicate,
        sync_on_compute=False,
    )
    return _scores_of(metric, preds, target, dataset, device_key="scores")


def _scores_of(
    metric: FrameMetric[Any, Any, Any], preds: Predictions, target: Targets, dataset: str | None, device_key: str
) -> dict[str, Tensor]:
    """The scores of a new metric, on the device of what the first prediction has under `device_key`."""
    metric.update(preds, target, dataset)
    given = preds[0].get(device_key) if preds and isinstance(preds[0], Mapping) else None
    return metric.to(given.device if isinstance(given, Tensor) else "cpu").compute()
