"""SegmentMeIfYouCan rounds scores to float16. Rounding keeps their order, so a bound can be moved in place of a map."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

# Where the next float16 would lie, were it not infinite.
_BEYOND = 65536.0


def rounded(values: ArrayLike) -> NDArray[np.float16]:
    """The nearest float16 numbers, which are infinite for values that are too large."""
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(np.float16)


def least_reaching(levels: float | NDArray[np.float64], dtype: DTypeLike) -> NDArray[Any]:
    """For each level, the least float32 or float64 number that is not below the level once it is rounded."""
    nearest, infinity = rounded(levels), np.float16(np.inf)
    with np.errstate(over="ignore"):
        reaching = np.where(nearest.astype(np.float64) < levels, np.nextafter(nearest, infinity), nearest)
        neighbours = np.stack([np.nextafter(reaching, -infinity), reaching]).astype(dtype)
    halfway = neighbours.clip(-_BEYOND, _BEYOND).mean(axis=0)
    beyond: NDArray[Any] = np.nextafter(halfway, halfway + _BEYOND, dtype=dtype)
    return np.where(rounded(halfway) >= reaching, halfway, beyond)


def check_fits(lowest: float, highest: float, where: str) -> None:
    """Refuse scores that rounding would make infinite."""
    if np.isinf(rounded([lowest, highest])).any():
        raise ValueError(
            f"{where} has scores from {lowest:.6g} to {highest:.6g}. SegmentMeIfYouCan's rules round them to float16, "
            "which ends at 65504. Scale the scores of all frames down by one factor."
        )
