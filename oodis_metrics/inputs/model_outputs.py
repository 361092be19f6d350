"""Predictions in the layouts that Mask2Former and SAM return, as the dict that the metric takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass
class SegmentMap:
    """Predicted masks as an ``(H, W)`` map, and the value that stands for each."""

    values: Any
    ids: list[int]


def as_prediction(pred: object, where: str) -> Mapping[str, Any]:
    try:
        if isinstance(pred, Mapping):
            return _from_segments(pred, where) if "segments_info" in pred and "scores" not in pred else pred
        if isinstance(pred, list) and all(isinstance(mask, Mapping) and "predicted_iou" in mask for mask in pred):
            return {
                "masks": [mask["segmentation"] for mask in pred],
                "scores": [m["predicted_iou"] for m in pred],
            }
    except KeyError as error:
        raise ValueError(f'{where} lacks {error}. Give a dict with "scores", and "masks" or "boxes".') from None
    raise TypeError(
        f'{where} is a {type(pred).__name__}. Give one dict per frame, with "scores" and "masks" or "boxes".'
    )


def _from_segments(pred: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The result of ``post_process_instance_segmentation`` in transformers."""
    segments, masks = pred["segments_info"], pred["segmentation"]
    if not segments:
        masks = []
    elif isinstance(masks, list):
        raise ValueError(
            f'{where}["segmentation"] holds the run lengths of `return_coco_annotation=True`, which are not '
            "COCO's RLE and have no size. Post-process with `return_binary_maps=True`."
        )
    elif getattr(masks, "ndim", None) == 2:
        masks = SegmentMap(masks, [segment["id"] for segment in segments])
    return {
        **{key: pred[key] for key in ("score_map", "image_id") if key in pred},
        "masks": masks,
        "scores": [segment["score"] for segment in segments],
        "labels": [segment["label_id"] for segment in segments],
    }
