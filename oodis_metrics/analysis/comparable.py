"""Whether the scores of two evaluations may stand side by side."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from oodis_metrics.scoring.datasets import DataSets


def check_same_task(a: DataSets[Any, Any], b: DataSets[Any, Any], name_a: str, name_b: str) -> None:
    """Refuse other rules, other frames and other ground truth. The names are what messages call the two."""
    if differing := a.options.differences(b.options.as_json(), a.options.SCORING):
        raise ValueError(f"Models must be scored by the same rules, but between {name_a} and {name_b}, {differing}.")
    check_same_frames(a, b, name_a, name_b)
    for name, frames in a.frames.items():
        differs = np.flatnonzero(a.truth_differs(b, name))
        if len(differs):
            raise ValueError(
                f"Models must be scored on the same frames, but between {name_a} and {name_b}, the ground truth "
                f"differs in frame {differs[0]} of data set {name!r} (image id "
                f"{a.records.keys[frames[differs[0]]][1]!r}). Use the same labels, with the same void, and give "
                "ids or the same order."
            )


def check_same_frames(a: DataSets[Any, Any], b: DataSets[Any, Any], name_a: str, name_b: str) -> None:
    """Refuse frames that only one side has."""
    if a.records.keys == b.records.keys:
        return
    ours, theirs = Counter(a.records.keys), Counter(b.records.keys)
    only_ours, only_theirs = ours - theirs, theirs - ours
    if only_ours or only_theirs:
        dataset, image_id = next(iter(only_ours or only_theirs))
        raise ValueError(
            f"Models must be scored on the same frames, but {only_ours.total()} are only in {name_a} and "
            f"{only_theirs.total()} only in {name_b}, such as image {image_id!r} of data set {dataset!r}. "
            "`subset` narrows an evaluation to the frames that both have."
        )
