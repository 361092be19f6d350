"""Tables for a terminal."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import SupportsFloat

from oodis_metrics.analysis.bootstrap import Difference
from oodis_metrics.tables.cells import by_dataset, heading, number, printable


def score_table(scores: Mapping[str, SupportsFloat]) -> str:
    """Lay out one model's scores, with a row for each data set.

    Args:
        scores: A result of `compute()` or `scores()`, or those of several metrics in one dict.

    Returns:
        Aligned text, with all scores but `ppf` and `frames` in percent.

    Raises:
        TypeError: If `scores` is no dict.

    Examples:
        >>> print(score_table({"ap": 0.5, "frames": 3, "a/ap": 0.25, "a/frames": 2, "b/ap": 1, "b/frames": 1}))
        data set      AP  frames
        a          25.00       2
        b         100.00       1
        weighted   50.00       3
    """
    if not isinstance(scores, Mapping):
        raise TypeError(f"`scores` is of type {type(scores).__name__}. Give the result of `compute()` or `scores()`.")
    groups = by_dataset(scores)
    rows = [
        [label, *(number(key, float(scores.get(prefix + key, math.nan))) for key in keys)]
        for label, prefix, keys in groups
    ]
    return _aligned([["data set", *map(heading, groups[0][2])], *rows])


def comparison_table(differences: Mapping[str, Difference], level: float) -> str:
    """Lay out the differences between two models.

    Args:
        differences: A result of `Evaluation.compare`.
        level: The level that it was given, for the heading.

    Returns:
        Aligned text, with a row for each data set and score.
    """
    rows = [["data set", "score", "A", "B", "A - B", f"{100 * level:g}% interval", ""]]
    for label, prefix, keys in by_dataset(differences):
        for key in keys:
            each = differences[prefix + key]
            change, low, high = (number(key, value, "+") for value in (each.difference, each.low, each.high))
            cells = [number(key, each.a), number(key, each.b), change, f"{low} to {high}"]
            rows.append([label if key == keys[0] else "", heading(key), *cells, "*" * each.significant])
    return f"{_aligned(rows)}\n\n* The interval leaves out 0."


def _aligned(rows: list[list[str]]) -> str:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )
