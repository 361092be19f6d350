"""A batch's masks, label maps and ignore pixels, checked and in tables of a few frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np
import torch

from oodis_metrics.inputs import label_ids
from oodis_metrics.inputs.batch import Batch
from oodis_metrics.inputs.sources import (
    check_size,
    checked_table,
    device_of,
    is_strided,
    read_in_parts,
    read_one,
    read_segments,
)
from oodis_metrics.overlap.label_map import LabelMap
from oodis_metrics.overlap.masks import MaskFrames, MaskPart
from oodis_metrics.overlap.tables import FULL_WEIGHT, Origin, Size, Source, Table, alike, numbered
from oodis_metrics.overlap.truth import Truth

_FORMS = ("masks", "instance_map", "cityscapes_ids")
_FRAMES_AT_ONCE = 16
_WEIGHT_OF_A_PAIR = 64


class FrameTarget(NamedTuple):
    sources: Sequence[Source] = ()
    instances: int = 0
    """How many of their regions are instances. The rest are void."""
    by_rows: bool = False

    @property
    def size(self) -> Size | None:
        return self.sources[0].size if self.sources else None


def read_masks(batch: Batch, by_rows: bool = False) -> Iterator[MaskFrames]:
    """The frames, a few at a time. Their predicted masks are checked as they are read."""
    targets: list[FrameTarget] = []
    weight = 0
    for index, masks in enumerate(batch.preds.values("masks")):
        item = batch.target.items[index]
        # Both sides must be cut into the same runs. The target is the smaller one, so it is the one that moves.
        strided = by_rows or any(map(is_strided, (masks, item.get("masks"), item.get("ignore"))))
        target = read_target(batch, index, len(targets), device_of(masks), strided)
        targets.append(target)
        weight += sum(source.weight for source in target.sources)
        if weight >= FULL_WEIGHT or len(targets) == _FRAMES_AT_ONCE or index + 1 == len(batch.keys):
            yield _mask_frames(batch.part(index + 1 - len(targets), index + 1), targets)
            targets, weight = [], 0


def _mask_frames(frames: Batch, targets: list[FrameTarget]) -> MaskFrames:
    truth, counts = as_truth(targets), [target.instances for target in targets]
    instances = truth.instance.nonzero()[0]
    crowd, keep = frames.crowd(counts), frames.anomalies(frames.target, counts)
    truth.crowd[instances], truth.instance[instances], truth.sizes[instances] = crowd, ~crowd, frames.sizes(counts)
    if keep is not None:
        truth.crowd[instances[~keep]] = truth.instance[instances[~keep]] = False
    return MaskFrames(frames.keys, read_predicted_masks(frames, targets), truth)


def read_predicted_masks(frames: Batch, targets: Sequence[FrameTarget]) -> Iterator[MaskPart]:
    """The predicted masks in parts, each with those of its masks that count as predictions."""
    scores, counts = frames.preds.scores()
    is_anomaly = frames.anomalies(frames.preds, counts)
    for masks, part in numbered(read_mask_tables(frames, counts, targets)):
        counted = masks.areas >= (0 if frames.options.rules.keeps_empty_masks else 1)
        kept = (counted if is_anomaly is None else counted & is_anomaly[part]).nonzero()[0]
        yield MaskPart(masks, kept, scores[part][kept])


def read_mask_tables(frames: Batch, counts: list[int], targets: Sequence[FrameTarget]) -> Iterator[Table[Any]]:
    """All predicted masks. Each frame's must be as many as ``counts`` says, and of its target's size."""
    preds = frames.preds

    def sources() -> Iterator[Source]:
        for index, (masks, target) in enumerate(zip(preds.values("masks"), targets, strict=True)):
            length, parts = read_in_parts(masks, Origin(index, preds.where(index, "masks"), target.by_rows))
            preds.check_count("masks", index, length, counts[index])
            for part in parts:
                check_size(part.size, target.size, part.origin.where)
                yield part

    most_objects = max(target.instances for target in targets)
    return map(checked_table, alike(sources(), per_region=_WEIGHT_OF_A_PAIR * most_objects))


def read_target(
    batch: Batch, index: int, frame: int, device: torch.device | None, by_rows: bool, has_objects: bool = True
) -> FrameTarget:
    """The pixels of one target, which is to be this ``frame`` of those that are measured together."""
    sources, instances = _objects(batch, index, frame, device, by_rows) if has_objects else ([], 0)
    if (given := batch.target.items[index].get("ignore")) is not None:
        sources.append(read_one(given, Origin(frame, batch.target.where(index, "ignore"), by_rows), device))
        check_size(sources[-1].size, sources[0].size, sources[-1].origin.where)
    return FrameTarget(sources, instances, by_rows)


def as_truth(targets: list[FrameTarget]) -> Truth:
    """The regions of the targets, before any of the optional keys."""
    sources = [source for target in targets for source in target.sources]
    flags = [region < target.instances for target in targets for region in range(sum(map(len, target.sources)))]
    tables, instance = list(map(checked_table, alike(sources, inf))), np.array(flags, bool)
    return Truth(tables, instance, np.zeros(len(flags), bool), ~instance, np.zeros(len(flags)))


def _objects(
    batch: Batch, index: int, frame: int, device: torch.device | None, by_rows: bool
) -> tuple[list[Source], int]:
    """A target's masks or label map, and how many of those regions are instances."""
    target, item = batch.target, batch.target.items[index]
    forms = [form for form in _FORMS if item.get(form) is not None]
    if len(forms) != 1:
        found = " and ".join(f'"{form}"' for form in forms) or f"only {list(item)}"
        raise ValueError(
            f'{target.where(index)} has {found}. Give exactly one of "masks", "instance_map" and "cityscapes_ids", '
            'or use iou_type="bbox" to score boxes.'
        )
    value, origin = item[forms[0]], Origin(frame, target.where(index, forms[0]), by_rows)
    if forms[0] == "masks":
        count, parts = read_in_parts(value, origin, device)
        return list(parts), count
    segments = read_segments(value, origin, device)
    if forms[0] == "instance_map":
        objects, void = label_ids.from_instance_map(segments.values, batch.options.ignore_index, origin.where)
    else:
        objects, void = label_ids.from_cityscapes_ids(segments.values, origin.where)
    return [LabelMap(segments, objects + void)], len(objects)
