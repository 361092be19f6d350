"""The pixels of a target, in any form, as its instances and its void."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oodis_metrics.arrays import Size
from oodis_metrics.geometry.components import components
from oodis_metrics.geometry.label_maps import as_label_map, from_label_map
from oodis_metrics.geometry.regions import Regions, areas, checksum, empty_regions, select, tight_boxes, union, without
from oodis_metrics.geometry.runs import in_order, joined
from oodis_metrics.guards import label_maps as guards
from oodis_metrics.inputs.batch import Batch
from oodis_metrics.inputs.masks import Masks, read_masks, read_one_mask, shared_bytes, unknown_size
from oodis_metrics.inputs.planes import read_plane
from oodis_metrics.options import InstanceOptions
from oodis_metrics.records.table import Clue

MAP_FORMS = ("semantic_map", "instance_map", "cityscapes_ids")
NO_MASKS = Masks(0, None, {}, 0)


class Truth(NamedTuple):
    """A target's pixels, before `labels`, `iscrowd` and `min_area` give each instance its role."""

    instances: list[Regions]
    """In parts."""
    void: list[Regions]
    """Single regions, which may overlap."""
    size: Size | None
    """None if neither side has a pixel."""
    clues: int = 0
    sole_id: int = 0
    scattered_pieces: int = 0


class GivenTruth(NamedTuple):
    """A target whose structure is checked."""

    encode: Callable[[], Truth]
    nbytes: float


class PixelLabel(NamedTuple):
    """What each pixel of a frame is. The two regions are disjoint, and numbered row by row."""

    size: Size | None
    """None for a target without any mask, which fits a frame of any size."""
    anomaly: Regions
    void: Regions
    fingerprint: int
    clues: int


def read_truth(batch: Batch, index: int, predicted: Masks = NO_MASKS, has_instances: bool = True) -> GivenTruth:
    """One target of a batch. Bare polygons take their frame's size from the `predicted` masks."""
    target, item = batch.target, batch.target.items[index]
    forms = [form for form in ("masks", *MAP_FORMS) if has_instances and item.get(form) is not None]
    if has_instances and len(forms) != 1:
        found = " and ".join(f'"{form}"' for form in forms) or f"only {list(item)}"
        raise ValueError(
            f'{target.where(index)} has {found}. Give exactly one of "semantic_map", "instance_map", "cityscapes_ids" '
            'and "masks". Boxes alone are for `OoDISInstanceAP(iou_type="bbox")`.'
        )
    ignore = NO_MASKS if item.get("ignore") is None else read_one_mask(item["ignore"], target.where(index, "ignore"))
    where = target.where(index, *forms)
    if forms and forms[0] in MAP_FORMS:
        plane = read_plane(item[forms[0]], where, kinds="biu" if forms[0] == "semantic_map" else "iu")
        return GivenTruth(
            partial(_from_label_map, plane, forms[0], ignore, batch, where), shared_bytes(plane) + ignore.nbytes
        )
    masks = read_masks(item["masks"], where) if forms else NO_MASKS
    size = masks.size or ignore.size or predicted.size
    if size is None and masks.needs_size + ignore.needs_size + predicted.needs_size > 1:
        raise unknown_size(target.where(index))
    return GivenTruth(partial(_from_masks, masks, ignore, size), masks.nbytes + ignore.nbytes)


def read_pixel_labels(batch: Batch) -> list[PixelLabel]:
    """For the metrics on score maps. No object is too small, a crowd is void, and void wins over an anomaly."""
    return [_pixel_label(batch.part(slice(index, index + 1))) for index in range(len(batch.keys))]


def _pixel_label(frame: Batch) -> PixelLabel:
    shape: Any = getattr(frame.preds.items[0].get("score_map"), "shape", ())
    truth = read_truth(frame, 0, Masks(0, (shape[-2], shape[-1]), {}, 0) if len(shape) > 1 else NO_MASKS).encode()
    nothing = empty_regions(1, truth.size or (1, 1))
    anomaly, void = joined(truth.instances or [select(nothing, [])]), truth.void
    if frame.target.entries and not frame.target.has("semantic_map"):
        kept, crowd = frame.anomalies(frame.target, [len(anomaly)]), frame.crowd([len(anomaly)])
        kept = np.ones(len(anomaly), bool) if kept is None else kept
        void = void if crowd is None else [*void, select(anomaly, (kept & crowd).nonzero()[0])]
        anomaly = select(anomaly, kept.nonzero()[0])
    all_void = in_order(union(joined(void)), by_columns=False) if void else nothing
    anomaly = without(in_order(union(anomaly), by_columns=False), all_void)
    fingerprint = (checksum(anomaly) + int(areas(all_void)[0])) % 2**32
    return PixelLabel(truth.size, anomaly, all_void, fingerprint, truth.clues)


def _from_masks(masks: Masks, ignore: Masks, size: Size | None) -> Truth:
    instances = []
    for encode in masks.parts.values():
        instances.append(encode(size))
        size = instances[-1].size
    return Truth(instances, [encode(size) for encode in ignore.parts.values()], size)


def _from_label_map(plane: Any, form: str, ignore: Masks, batch: Batch, where: str) -> Truth:
    label_map, options = as_label_map(plane), batch.options
    values, ignore_index, clues = label_map.values, options.ignore_index, 0
    is_for_instances = isinstance(options, InstanceOptions)
    void = [ignore_index] if ignore_index in values else []
    if form == "cityscapes_ids":
        guards.check_cityscapes_ids(values, where)
        objects = [value for value in values if value in guards.CITYSCAPES_ANOMALIES]
        # The leaderboard's box scorer knows no void, and one label file is to give one score.
        has_void = not (isinstance(options, InstanceOptions) and options.iou_type == "bbox")
        void = [value for value in values if value in guards.CITYSCAPES_VOID and has_void]
    elif form == "semantic_map":
        guards.check_semantic_values(values, options.anomaly_labels, ignore_index, batch.preds.has("labels"), where)
        objects = [value for value in values if value in (options.anomaly_labels or (1,))]
        void = [value for value in void if value not in objects]
    else:
        objects = [value for value in values if value != 0 and value != ignore_index]
        guards.check_instance_ids(values, objects, ignore_index, where)
        clues = guards.blending_clues(label_map, ignore_index, where) if len(objects) > 1 else 0
        clues |= Clue.INSTANCE_MAP if objects else 0

    voids = [from_label_map(label_map, dict.fromkeys(void, 0), 1)] if void else []
    voids += [encode(label_map.size) for encode in ignore.parts.values()]
    if form == "semantic_map":
        anomaly = from_label_map(label_map, dict.fromkeys(objects, 0), 1)
        return Truth([components(anomaly) if is_for_instances else anomaly], voids, label_map.size)
    instances = from_label_map(label_map, {value: number for number, value in enumerate(objects)}, len(objects))
    if form == "instance_map" and len(objects) == 1 and is_for_instances:
        pieces = guards.count_scattered(tight_boxes(components(instances)))
        return Truth([instances], voids, label_map.size, clues, objects[0] % 2**63, pieces)
    return Truth([instances], voids, label_map.size, clues)
