"""What the commands print."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Mapping
from typing import Any


def tell(*messages: str) -> None:
    """Print to standard error, where no program that reads the results looks."""
    from oodis_metrics.tables import printable

    for message in messages if sys.stderr else ():
        print(printable(message), file=sys.stderr)


def is_watched() -> bool:
    """Whether someone would see a progress bar."""
    return bool(sys.stderr and sys.stderr.isatty())


def caption(task: str, protocol: str) -> str:
    """The line above a table."""
    return f"Task: {task} ({'masks' if task == 'segmentation' else 'boxes'}). Protocol: {protocol}."


def as_json(values: Mapping[str, Any]) -> str:
    """Numbers, or dicts of them, with `null` for NaN, which JSON does not have."""
    return json.dumps(_without_nan(values), indent=2)


def _without_nan(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_nan(each) for key, each in value.items()}
    return None if math.isnan(value) else value
