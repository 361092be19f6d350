"""Which predicted frame goes with which label, and to which data set both belong."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from oodis_metrics.io.source import FileError


class Entry(NamedTuple):
    """A frame in a file. Its data set is None where no file or folder name tells."""

    dataset: str | None
    image_id: int | str
    name: str
    where: str


@dataclass
class Pairing:
    pairs: list[tuple[str | None, Entry, Entry]]
    """Data set, prediction and label."""
    unlabelled: list[Entry]
    unpredicted: list[Entry]
    """The labels of submitted data sets that no prediction goes with."""


def pair(predicted: list[Entry], labels: list[Entry], submitted: Iterable[str | None]) -> Pairing:
    """Pair by frame name. Where only one side names a data set, that name holds."""
    by_id = defaultdict(list)
    for label in labels:
        by_id[label.image_id].append(label)
    taken: dict[Entry, Entry] = {}
    unlabelled = []
    for entry in predicted:
        candidates = by_id.get(entry.image_id, [])
        fitting = [label for label in candidates if entry.dataset in (None, label.dataset)]
        fitting = fitting or [label for label in candidates if label.dataset is None]
        if len(fitting) > 1:
            raise FileError(
                f"{entry.where}: the frame has two labels, {fitting[0].where} and {fitting[1].where}. "
                "Give a LABELS folder that holds one of them."
            )
        if not fitting:
            unlabelled.append(entry)
        elif (other := taken.setdefault(fitting[0], entry)) is not entry:
            raise FileError(f"{entry.where}: frame {entry.image_id!r} is also in {other.where}. Keep one of them.")
    datasets = {name for name in submitted if name is not None} | {label.dataset for label in taken}
    return Pairing(
        [(entry.dataset or label.dataset, entry, label) for label, entry in taken.items()],
        unlabelled,
        [label for label in labels if label not in taken and label.dataset in datasets],
    )
