"""The pixel scores of a score map."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from typing_extensions import Unpack

from oodis_metrics.evaluation.pixel import PixelEvaluation
from oodis_metrics.inputs import Predictions, Targets
from oodis_metrics.map_options import PixelOptions, PixelProtocol, pixel_options
from oodis_metrics.metrics.base import FrameMetric
from oodis_metrics.metrics.keywords import MetricKeywords
from oodis_metrics.metrics.safe_loading import allow_in_checkpoints
from oodis_metrics.records.pixels import PixelRecords
from oodis_metrics.reduction.score_maps import pixel_records
from oodis_metrics.scoring.pixels import PixelDataSets

__all__ = ["AnomalyPixelAP"]


class AnomalyPixelAP(FrameMetric[PixelOptions, PixelRecords, PixelEvaluation]):
    """Pixel AP, FPR95, AUROC and the best pixel F1 of a `score_map`, whose scores may have any finite range.

    `compute()` returns `pixel_ap`, `fpr95`, `auroc`, `pixel_f1` and `frames`, weighted over the data sets, and the same
    under `<data set>/` for each named one. Void is dropped, and the pixels of a data set pool into one curve. Lower is
    better for `fpr95`, and higher for the others. A frame leaves at most 256 KiB of state.

    Args:
        protocol: `"exact"` gives a point to each distinct score, as scikit-learn and Fishyscapes do. It is exact where
            no frame has over 8,192 distinct scores in a class, and else measured to lie within 1e-4. `"smiyc"` first
            coarsens the scores as SegmentMeIfYouCan does, and gives that benchmark's numbers.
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
        >>> from oodis_metrics import AnomalyPixelAP
        >>> preds = [{"score_map": torch.tensor([[4.0, 2.5, 1.0], [-3.0, -7.0, 9.0]])}]
        >>> target = [{"semantic_map": torch.tensor([[1, 0, 1], [0, 0, 255]])}]
        >>> {key: round(value.item(), 3) for key, value in AnomalyPixelAP()(preds, target).items()}
        {'pixel_ap': 0.833, 'fpr95': 0.333, 'auroc': 0.833, 'pixel_f1': 0.8, 'frames': 1.0}
    """

    _records_type = PixelRecords
    _datasets_type = PixelDataSets
    _evaluation_type = PixelEvaluation

    def __init__(
        self,
        protocol: PixelProtocol = "exact",
        anomaly_labels: int | Iterable[int] | None = None,
        ignore_index: int | None = 255,
        dataset_weights: Mapping[str, float] | None = None,
        deduplicate: bool = True,
        **kwargs: Unpack[MetricKeywords],
    ) -> None:
        options = pixel_options(
            protocol,
            anomaly_labels=anomaly_labels,
            ignore_index=ignore_index,
            dataset_weights=dataset_weights,
            deduplicate=deduplicate,
        )
        super().__init__(options, **kwargs)

    def _read(self, preds: Predictions, target: Targets, dataset: str | None) -> PixelRecords:
        return pixel_records(preds, target, dataset, self.options)

    def extra_repr(self) -> str:
        """Describe the metric in its `repr`.

        Returns:
            The option that decides which rules apply.
        """
        return f"protocol={self.options.protocol!r}"


allow_in_checkpoints(AnomalyPixelAP, PixelOptions, PixelRecords)
