"""Names for NumPy arrays, and the few steps that all code on grouped rows needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]
Size = tuple[int, int]
"""A frame's height and width."""


def starts(counts: Sequence[int] | Ints | Bools) -> Ints:
    """Where each group begins when groups of these lengths lie end to end."""
    lengths = np.asarray(counts, dtype=np.int64)
    firsts: Ints = lengths.cumsum() - lengths
    return firsts


def ranges(firsts: Ints, counts: Ints) -> Ints:
    """`range(first, first + count)` for each first and count, end to end."""
    indices = (firsts - starts(counts)).repeat(counts)
    indices += np.arange(len(indices))
    return indices


def blocks(first: int, end: int, size: int) -> Iterator[slice]:
    """A range in slices of at most this size."""
    return (slice(start, min(start + size, end)) for start in range(first, end, size))


def shown(size: Sequence[int] | Ints) -> str:
    """A size as H x W."""
    return f"{size[0]} x {size[1]}"
