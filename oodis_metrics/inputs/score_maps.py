"""Score maps of any real dtype, as finite floats."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

# float64 holds every integer up to here.
_LARGEST_INTEGER = 2**53


def read_score_map(plane: Any, where: str) -> Any:
    """The result of `read_plane` as finite scores in float32 or float64, whichever holds them all.

    They are a contiguous array if they lay on the host, and else a tensor that stays on its device.
    """
    scores = widened(plane, where)
    lowest, highest = extremes(scores)
    if not (math.isfinite(lowest) and math.isfinite(highest)):
        raise ValueError(
            f"{where} holds {highest if math.isfinite(lowest) else lowest}, but scores must be finite. Look for an "
            "overflow or the logarithm of 0 in the model, and mark pixels that are not to count as void in the label."
        )
    return scores


def widened(values: Any, where: str) -> Any:
    """An array or tensor of any real dtype in the form that `read_score_map` describes."""
    is_array = isinstance(values, np.ndarray)
    is_float = values.dtype.kind == "f" if is_array else values.is_floating_point()
    is_wide = values.dtype.itemsize > (4 if is_float else 2)
    if is_array:
        floats = np.ascontiguousarray(values, np.float64 if is_wide else np.float32)
    else:
        floats = (values.detach().double() if is_wide else values.detach().float()).contiguous()
        floats = floats.numpy(force=True) if floats.device.type == "cpu" else floats
    if is_wide and not is_float and max(map(abs, extremes(floats))) >= _LARGEST_INTEGER:
        raise ValueError(f"{where} holds integers of 2**53 or more, which float64 would merge. Subtract their offset.")
    return floats


def extremes(values: Any) -> tuple[float, float]:
    """The least and the greatest value of an array or a tensor. Both are NaN if any value is."""
    if 0 in values.shape:
        return 0.0, 0.0
    if isinstance(values, np.ndarray):
        return float(values.min()), float(values.max())
    import torch

    lowest, highest = torch.stack([values.amin(), values.amax()]).tolist()
    return lowest, highest


def on_host(scores: Any) -> Any:
    """Checked scores as an array."""
    return scores if isinstance(scores, np.ndarray) else scores.numpy(force=True)


def float_type(scores: Any) -> type[np.floating[Any]]:
    """The NumPy dtype of checked scores."""
    return np.float64 if scores.dtype.itemsize == 8 else np.float32
