"""The guards that judge the keys, ids, labels and boxes of one batch."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from oodis_metrics.arrays import Floats
from oodis_metrics.records.table import ImageId

_NAMES_OF_VOID = re.compile(r"(ignored?|void)_?((mask|map|region|area|pixel)s?)?", re.IGNORECASE)
_IMAGE_EXTENSION = re.compile(r"\.(png|jpe?g|webp|bmp|tiff?)$", re.IGNORECASE)


def check_void_key(target: Mapping[Any, Any], where: str) -> None:
    """Refuse void under another key than `ignore`, where it would be passed over."""
    for key, value in target.items() if target.get("ignore") is None else ():
        is_mask = getattr(value, "ndim", 0) >= 2 or (isinstance(value, Mapping) and "counts" in value)
        if is_mask and _NAMES_OF_VOID.fullmatch(str(key)):
            raise ValueError(
                f'{where} has a mask under "{key}", which no metric reads. Give void under the key "ignore", or leave '
                "it out."
            )


def check_same_frame(predicted: ImageId, labelled: ImageId, where: str) -> None:
    """Refuse a prediction for another frame. One side may name the image's file, and the other only its stem."""
    if predicted is None or labelled is None or predicted == labelled:
        return
    paths = (_IMAGE_EXTENSION.sub("", f"/{name}".replace("\\", "/")) for name in (predicted, labelled))
    short, long = sorted(paths, key=len)
    if not long.endswith(short):
        raise ValueError(
            f"{where} is {predicted!r}, but its target's is {labelled!r}. Give both lists in the same order, or drop "
            "the key from the predictions."
        )


def check_box_precision(boxes: Any, where: str) -> None:
    """Refuse target boxes of a 16-bit float type."""
    if "float" in str(boxes.dtype) and len(boxes):
        raise TypeError(
            f"{where} is {boxes.dtype}, which has rounded the coordinates by up to several pixels. Lightning's "
            '"bf16-true" and "16-true" cast the whole batch: use "bf16-mixed", or keep target boxes in the batch as '
            "integers or NumPy arrays."
        )


def look_like_another_format(boxes: Floats) -> bool:
    """Whether most of these predicted `(4, n)` boxes, read as xyxy, end far before they begin.

    A width in place of a right edge does that. A model's stray box is one of few, or is inverted by little.
    """
    is_far_inverted = (boxes[2:] < -1e-3 - abs(boxes[:2]) / 10).any(axis=0)
    return bool(2 * is_far_inverted.sum() > boxes.shape[1])
