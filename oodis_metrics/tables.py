"""Scores as text tables."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, SupportsFloat

if TYPE_CHECKING:
    from oodis_metrics.analysis.bootstrap import Difference


def score_table(scores: Mapping[str, SupportsFloat]) -> str:
    """A result of ``compute()`` as a table, with a row per data set and AP and AR in percent.

    >>> print(score_table({"ap": 0.5, "frames": 3, "a/ap": 0.25, "a/frames": 2, "b/ap": 1, "b/frames": 1}))
    data set      AP  frames
    a          25.00       2
    b         100.00       1
    weighted   50.00       3
    """
    groups = by_dataset(scores)
    rows = [[label, *(number(key, float(scores[prefix + key])) for key in groups[0][2])] for label, prefix, _ in groups]
    return _aligned([["data set", *map(heading, groups[0][2])], *rows])


def comparison_table(differences: Mapping[str, Difference], level: float) -> str:
    rows = [["data set", "score", "A", "B", "A - B", f"{100 * level:g}% interval", ""]]
    for label, prefix, keys in by_dataset(differences):
        for key in keys:
            each = differences[prefix + key]
            change, low, high = (number(key, value, "+") for value in (each.difference, each.low, each.high))
            cells = [number(key, each.a), number(key, each.b), change, f"{low} to {high}"]
            rows.append([label if key == keys[0] else "", heading(key), *cells, "*" * each.significant])
    return f"{_aligned(rows)}\n\n* The interval leaves out 0."


def by_dataset(scores: Mapping[str, object]) -> list[tuple[str, str, list[str]]]:
    """The label, key prefix and keys of each data set, and then of the overall scores."""
    keys = [key for key in scores if "/" not in key]
    names = dict.fromkeys(key.rpartition("/")[0] for key in scores if "/" in key)
    return [*((name, f"{name}/", keys) for name in names), ("weighted" if names else "all", "", keys)]


def heading(key: str) -> str:
    return key if key == "frames" else key.upper()


def number(key: str, value: float, sign: str = "") -> str:
    if math.isnan(value):
        return "n/a"
    return f"{value:.0f}" if key == "frames" else f"{value if key == 'ppf' else 100 * value:{sign}.2f}"


def printable(text: str) -> str:
    """Text from users' files, with nothing in it that a terminal would act on."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _aligned(rows: list[list[str]]) -> str:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )
