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
        TypeError: If `scores` is no dict of numbers.

    Examples:
        >>> print(score_table({"ap": 0.5, "frames": 3, "a/ap": 0.25, "a/frames": 2, "b/ap": 1, "b/frames": 1}))
        data set      AP  frames
        a          25.00       2
        b         100.00       1
        weighted   50.00       3
    """
    _check_dict("scores", scores, SupportsFloat, "`compute()` or `scores()`")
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

    Raises:
        TypeError: If `differences` is no dict of differences.
    """
    _check_dict("differences", differences, Difference, "`compare()`")
    rows = [["data set", "score", "A", "B", "A - B", f"{100 * level:g}% interval", ""]]
    for label, prefix, keys in by_dataset(differences):
        for key in keys:
            each = differences[prefix + key]
            change, low, high = (number(key, value, "+") for value in (each.difference, each.low, each.high))
            cells = [number(key, each.a), number(key, each.b), change, f"{low} to {high}"]
            rows.append([label if key == keys[0] else "", heading(key), *cells, "*" * each.significant])
    return f"{_aligned(rows)}\n\n* The interval leaves out 0."


def _check_dict(name: str, given: object, kind: type, source: str) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"`{name}` is of type {type(given).__name__}. Give the result of {source}.")
    for key, value in given.items():
        if not (isinstance(key, str) and isinstance(value, kind)):
            raise TypeError(f"`{name}` has {value!r:.60} under {key!r}. Give the result of {source}.")


def _aligned(rows: list[list[str]]) -> str:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )
