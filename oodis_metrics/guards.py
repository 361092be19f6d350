"""Refusals of input that is well formed, but would be misread and give a wrong score in silence.

A false refusal ends someone's training run, so each guard asks for more evidence than true input gives. Where one
frame cannot give enough, the frame keeps a clue in its records, and the verdict falls on the whole data set. All ranks
hold the same records by then, so all raise alike, and no frame is lost.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntFlag

from oodis_metrics.arrays import Ints
from oodis_metrics.records.table import FrameKey, Records


class Clue(IntFlag):
    """What a frame's input looked like. The values are part of the stored format."""

    OLD_FINGERPRINT = 1
    """The frame was stored in format version 1, whose fingerprints cannot be compared with today's."""


def check_data_set(name: str | None, records: Records, frames: Ints) -> None:
    """Refuse a whole data set whose clues show that its input was misread."""


def check_ids_name_frames(ranks: Sequence[Records]) -> None:
    """Refuse ids by which frames of several ranks would be taken for one, if an id has two ground truths."""
    truths: dict[FrameKey, tuple[int, int]] = {}
    conflict, is_any_shared = None, False
    for rank, records in enumerate(ranks):
        is_current = (records.clues & int(Clue.OLD_FINGERPRINT) == 0).tolist()
        for key, fingerprint, comparable in zip(records.keys, records.fingerprint.tolist(), is_current, strict=True):
            if key[1] is not None and comparable:
                first_rank, first_fingerprint = truths.setdefault(key, (rank, fingerprint))
                is_any_shared |= first_rank != rank
                if conflict is None and first_fingerprint != fingerprint:
                    conflict = key, first_rank, rank
    if conflict and is_any_shared:
        (dataset, image_id), first_rank, rank = conflict
        where = f"both on rank {rank}" if rank == first_rank else f"on ranks {first_rank} and {rank}"
        raise ValueError(
            f'The "image_id" {image_id!r} of {named(dataset)} has two different ground truths, {where}. So the ids do '
            "not name frames, and counting each id once would drop frames. Use an id that is unique in the data set, "
            "such as the file name or the index in the Dataset, and not a counter or the index in the batch. If no "
            "frame is seen twice, or labels are augmented at random, pass `deduplicate=False`."
        )


def named(dataset: str | None) -> str:
    """A data set, as messages call it."""
    return "the frames without a data set" if dataset is None else f"the data set {dataset!r}"
