"""Each metric in one call, for frames that one process holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from oodis_metrics.inputs import Predictions, Targets
from oodis_metrics.map_options import PixelProtocol, Track
from oodis_metrics.metrics.base import FrameMetric, never_compiled
from oodis_metrics.metrics.component import AnomalyComponentF1
from oodis_metrics.metrics.instance import OoDISInstanceAP
from oodis_metrics.metrics.pixel import AnomalyPixelAP
from oodis_metrics.options import BoxFormat, IouType, ProtocolName

__all__ = ["anomaly_component_f1", "anomaly_pixel_ap", "oodis_instance_ap"]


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

    Examples:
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


@never_compiled
def anomaly_pixel_ap(
    preds: Predictions,
    target: Targets,
    dataset: str | None = None,
    *,
    protocol: PixelProtocol = "exact",
    anomaly_labels: int | Iterable[int] | None = None,
    ignore_index: int | None = 255,
    dataset_weights: Mapping[str, float] | None = None,
    deduplicate: bool = True,
) -> dict[str, Tensor]:
    """Score these frames as `AnomalyPixelAP` does. Nothing is gathered from other ranks.

    Args:
        preds: One dict for each frame, with a `score_map` `(H, W)` or `(1, H, W)`.
        target: One dict for each frame, with a label map `(H, W)` or `masks` `(M, H, W)`.
        dataset: The name of the data set, for the frames whose target has no `"dataset"` of its own.
        protocol: `"exact"` for a point at each distinct score, or `"smiyc"` for SegmentMeIfYouCan's coarser scores.
        anomaly_labels: The values of a `semantic_map`, and the targets' `labels`, that mean an anomaly.
        ignore_index: The value of void in a `semantic_map` or `instance_map`, or None.
        dataset_weights: Each data set's weight in the overall scores; by default its number of frames.
        deduplicate: Has no effect in one process. It is taken so that one set of options serves both forms.

    Returns:
        The result of the metric's `compute()`, on the device of the score maps.

    Raises:
        ValueError: If an option or an input has a wrong value.
        TypeError: If an input has a wrong type.

    Examples:
        >>> import torch
        >>> preds = [{"score_map": torch.tensor([[4.0, 2.5, 1.0, -3.0]])}]
        >>> target = [{"semantic_map": torch.tensor([[1, 0, 1, 0]])}]
        >>> anomaly_pixel_ap(preds, target)["auroc"].item()
        0.75
    """
    metric = AnomalyPixelAP(
        protocol=protocol,
        anomaly_labels=anomaly_labels,
        ignore_index=ignore_index,
        dataset_weights=dataset_weights,
        deduplicate=deduplicate,
        sync_on_compute=False,
    )
    return _scores_of(metric, preds, target, dataset, device_key="score_map")


@never_compiled
def anomaly_component_f1(
    preds: Predictions,
    target: Targets,
    dataset: str | None = None,
    *,
    track: Track | Mapping[str, Track],
    threshold: float | Mapping[str, float | None] | None = None,
    anomaly_labels: int | Iterable[int] | None = None,
    ignore_index: int | None = 255,
    dataset_weights: Mapping[str, float] | None = None,
    deduplicate: bool = True,
) -> dict[str, Tensor]:
    """Score these frames as `AnomalyComponentF1` does. Nothing is gathered from other ranks.

    Args:
        preds: One dict for each frame, with a `score_map` `(H, W)` or `(1, H, W)`.
        target: One dict for each frame, with a label map `(H, W)` or `masks` `(M, H, W)`.
        dataset: The name of the data set, for the frames whose target has no `"dataset"` of its own.
        track: `"anomaly"` or `"obstacle"`, whose floors decide which components count, or `{data set: track}`.
        threshold: The score above which pixels are predicted, or `{data set: threshold}`. By default it is that of
            each data set's best pixel F1.
        anomaly_labels: The values of a `semantic_map`, and the targets' `labels`, that mean an anomaly.
        ignore_index: The value of void in a `semantic_map` or `instance_map`, or None.
        dataset_weights: Each data set's weight in the overall scores; by default its number of frames.
        deduplicate: Has no effect in one process. It is taken so that one set of options serves both forms.

    Returns:
        The result of the metric's `compute()`, on the device of the score maps.

    Raises:
        ValueError: If an option or an input has a wrong value.
        TypeError: If an input has a wrong type.

    Examples:
        >>> import torch
        >>> label = torch.zeros(40, 40, dtype=torch.uint8)
        >>> label[:10, :10] = 1
        >>> preds, target = [{"score_map": label.float()}], [{"semantic_map": label}]
        >>> anomaly_component_f1(preds, target, track="obstacle")["component_f1"].item()
        1.0
    """
    metric = AnomalyComponentF1(
        track=track,
        threshold=threshold,
        anomaly_labels=anomaly_labels,
        ignore_index=ignore_index,
        dataset_weights=dataset_weights,
        deduplicate=deduplicate,
        sync_on_compute=False,
    )
    return _scores_of(metric, preds, target, dataset, device_key="score_map")


def _scores_of(
    metric: FrameMetric[Any, Any, Any], preds: Predictions, target: Targets, dataset: str | None, device_key: str
) -> dict[str, Tensor]:
    """The scores of a new metric, on the device of what the first prediction has under `device_key`."""
    try:
        metric.update(preds, target, dataset)
        given = preds[0].get(device_key) if preds and isinstance(preds[0], Mapping) else None
        return metric.to(given.device if isinstance(given, Tensor) else "cpu").compute()
    finally:
        # A metric refers to itself, so its held maps would wait for the garbage collector.
        metric.reset()
