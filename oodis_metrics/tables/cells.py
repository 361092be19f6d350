"""How scores and names are written, in every table."""

from __future__ import annotations

import math
from collections.abc import Mapping

_HEADINGS = {
    "frames": "frames",
    "pixel_ap": "Pixel AP",
    "pixel_f1": "Pixel F1",
    "siou": "sIoU",
    "component_f1": "Component F1",
}


def by_dataset(scores: Mapping[str, object]) -> list[tuple[str, str, list[str]]]:
    """The label, key prefix and keys of each data set, and then of the overall scores."""
    # Where the results of several metrics are merged, `frames` lies between them.
    keys = sorted((key for key in scores if "/" not in key), key=lambda key: key == "frames")
    names = dict.fromkeys(key.rpartition("/")[0] for key in scores if "/" in key)
    return [*((name, f"{name}/", keys) for name in names), ("weighted" if names else "all", "", keys)]


def heading(key: str) -> str:
    """A score's key, as papers print it."""
    return _HEADINGS.get(key, key.upper())


def number(key: str, value: float, sign: str = "", digits: int = 2) -> str:
    """A score as text. All but `frames` and `ppf` are in percent."""
    if math.isnan(value):
        return "n/a"
    return f"{value:.0f}" if key == "frames" else f"{value if key == 'ppf' else 100 * value:{sign}.{digits}f}"


def printable(text: str) -> str:
    """Text from users' files, with nothing in it that a terminal would act on."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
