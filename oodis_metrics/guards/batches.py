"""The guards that judge the keys, ids, labels and boxes of one batch."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from oodis_metrics.arrays import Bools, Floats
from oodis_metrics.records.table import IMAGE_EXTENSION, ImageId

_NAMES_OF_VOID = re.compile(r"(ignored?|void)_?((mask|map|region|area|pixel)s?)?", re.IGNORECASE)


def check_void_key(target: Mapping[Any, Any], where: str) -> None:
    """Refuse void under another key than `ignore`, where it would be passed over."""
    for key, value in target.items() if target.get("ignore") is None else ():
        first = value[0] if isinstance(value, list | tuple) and value else value
        is_mask = getattr(first, "ndim", 0) >= 2 or (isinstance(first, Mapping) and "counts" in first)
        if is_mask and _NAMES_OF_VOID.fullmatch(str(key)):
            raise ValueError(
                f'{where} has a mask under "{key}", which no metric reads. Give void under the key "ignore", or leave '
                "it out."
            )


def check_same_frame(predicted: ImageId, labelled: ImageId, where: str) -> None:
    """Refuse a prediction for another frame. One side may name the image's file, and the other only its stem."""
    if predicted is None or labelled is None or predicted == labelled:
        return
    paths = (IMAGE_EXTENSION.sub("", f"/{name}".replace("\\", "/")) for name in (predicted, labelled))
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


def far_inverted(boxes: Floats) -> Bools:
    """Which of these `(4, n)` boxes end far before they begin, as they do if a width is read as a right edge."""
    is_far: Bools = np.any(boxes[2:] < -1 - abs(boxes[:2]) / 10, axis=0)
    return is_far


def look_like_another_format(boxes: Floats) -> bool:
    """Whether several of a batch's predicted boxes, and most, are far inverted. Fewer may be a model's strays."""
    count = np.count_nonzero(far_inverted(boxes))
    return bool(count >= 3 and 2 * count > boxes.shape[1])
