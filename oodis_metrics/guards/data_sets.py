"""The guards that judge a whole data set, or the frames of all ranks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oodis_metrics.arrays import Floats, Ints
from oodis_metrics.guards.batches import far_inverted
from oodis_metrics.guards.label_maps import BLENDING_REMEDY
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.table import Clue, FrameKey, Records

# Coordinates that were divided by the frame's size. A model's box may overshoot the frame.
_UNIT_RANGE = -0.5, 1.5
_UNIT_AREA = (_UNIT_RANGE[1] - _UNIT_RANGE[0]) ** 2


def check_data_set(name: str | None, records: Records, frames: Ints) -> None:
    """Refuse the data set of these frames, if their clues show that its input was misread."""
    clues = records.clues.take(frames)
    if not clues.any():
        return
    frames_with = {clue: np.count_nonzero(clues & int(clue)) for clue in Clue}
    blended, several = frames_with[Clue.SLIGHTLY_BLENDED], frames_with[Clue.SEVERAL_IDS]
    if 2 * blended > several and blended + frames_with[Clue.BLENDED] >= 2:
        raise ValueError(
            f'In {named(name)}, values of the "instance_map" form thin rims between other values, in {blended} of the '
            f"{several} frames that have several objects. {BLENDING_REMEDY}"
        )
    if not isinstance(records, InstanceRecords):
        return
    if 2 * frames_with[Clue.INVERTED] > np.count_nonzero(records.prediction_count.take(frames)):
        raise ValueError(
            f"In most frames of {named(name)}, most predicted boxes have a negative width or height. Set `box_format` "
            "to the boxes' format."
        )
    _check_not_semantic(name, records, frames[clues & int(Clue.INSTANCE_MAP) != 0])
    if bool(frames_with[Clue.UNIT_PREDICTIONS]) != bool(frames_with[Clue.UNIT_OBJECTS]):
        _check_box_units(name, records.select(frames), bool(frames_with[Clue.UNIT_PREDICTIONS]))


def have_inverted_boxes(boxes: Floats, counts: Ints) -> Ints:
    """The frames, with so many of these `(4, n)` boxes each, in which most are far inverted."""
    if boxes[2:].min(initial=0) >= 0:
        return counts[:0]
    frames = counts.cumsum().searchsorted(far_inverted(boxes).nonzero()[0], "right")
    return (2 * np.bincount(frames, minlength=len(counts)) > counts).nonzero()[0]


def have_unit_boxes(boxes: Floats, areas: Floats, counts: Ints) -> Ints:
    """The frames, with so many of these `(4, n)` boxes each, that have one within about 0..1 that is no whole pixel."""
    small = (areas <= _UNIT_AREA).nonzero()[0]
    if len(small):
        chosen = boxes[:, small]
        is_within = (chosen[:2] >= _UNIT_RANGE[0]) & (chosen[:2] + chosen[2:] <= _UNIT_RANGE[1]) & (chosen[2:] > 0)
        small = small[is_within.all(axis=0) & (chosen % 1 != 0).any(axis=0)]
    return counts.cumsum().searchsorted(small, "right")


def _check_not_semantic(name: str | None, records: InstanceRecords, mapped: Ints) -> None:
    """The public semantic labels have 0.4 or more scattered pieces a frame. One frayed object must not decide."""
    ids, pieces = records.sole_id.take(mapped), int(records.scattered_pieces.take(mapped).clip(0, 3).sum())
    if len(mapped) >= 3 and ids[0] and (ids == ids[0]).all() and pieces >= max(3, len(mapped) / 3):
        raise ValueError(
            f'In all {len(mapped)} frames of {named(name)} that have objects, the "instance_map" has the one value '
            f"{ids[0]}, often in pieces that lie far apart. That is a semantic label, and all objects of a frame would "
            'count as one. Give it as "semantic_map". If each frame really has one object, give it as "masks".'
        )


def _check_box_units(name: str | None, records: InstanceRecords, are_predictions_unit: bool) -> None:
    sides = [("predicted", records.area), ("target", records.region_area[~records.region_ignored])]
    (unit_side, unit_areas), (other_side, other_areas) = sides if are_predictions_unit else sides[::-1]
    if unit_areas.max(initial=0) <= _UNIT_AREA and len(other_areas) and np.median(other_areas) > _UNIT_AREA:
        raise ValueError(
            f"The {unit_side} boxes of {named(name)} lie between 0 and 1, but the {other_side} boxes are in pixels, so "
            "nothing can match. Multiply them by the frame's width and height (transformers: `target_sizes`)."
        )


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
    return "the unnamed data set" if dataset is None else f"the data set {dataset!r}"
