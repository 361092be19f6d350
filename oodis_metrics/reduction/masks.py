"""Masks to records, whatever form each side has."""

from __future__ import annotations

import zlib
from itertools import chain
from typing import NamedTuple

import numpy as np

from oodis_metrics.arrays import Floats, Ints
from oodis_metrics.geometry.regions import Regions, areas, checksum, empty_regions, overlaps, select, union
from oodis_metrics.geometry.runs import in_order, joined
from oodis_metrics.geometry.threads import spread
from oodis_metrics.inputs.batch import Batch
from oodis_metrics.inputs.predicted import read_predicted_masks
from oodis_metrics.inputs.truths import Truth, read_truth
from oodis_metrics.options import InstanceOptions
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.table import FrameKey


class RegionRows(NamedTuple):
    """What the records keep of a frame's regions: its objects and crowds in the order given, then its ignore pixels."""

    areas: list[int]
    sizes: list[float]
    is_ignored: list[bool]
    fingerprint: int


class _Part(NamedTuple):
    """Some predictions of one frame, and their `overlaps` with its regions."""

    scores: Floats
    areas: Ints
    pairs: Ints


class _Frame(NamedTuple):
    regions: RegionRows
    parts: list[_Part]
    clues: int
    sole_id: int
    scattered_pieces: int


_NO_PREDICTIONS = _Part(np.empty(0), np.empty(0, np.int64), np.empty((3, 0), np.int64))


def mask_records(batch: Batch, options: InstanceOptions) -> InstanceRecords:
    """The structure of all frames is checked first. Then each is encoded, measured and let go."""
    predicted, keeps_empty = read_predicted_masks(batch), options.rules.keeps_empty_masks
    given = [read_truth(batch, index, each.masks) for index, each in enumerate(predicted)]

    def measure(index: int) -> _Frame:
        truth, masks = given[index].encode(), predicted[index].masks
        regions, rows = scored_regions(truth, batch, index, options)
        by_order = {regions.by_columns: regions}

        def measure_part(first: int) -> _Part:
            part, scores, pixels = predicted[index].counted(first, truth.size, keeps_empty)
            if truth.size is None:
                return _Part(scores, pixels, _NO_PREDICTIONS.pairs)
            # The truth has fewer regions, so it is the side that changes its order.
            if part.by_columns not in by_order:
                by_order[part.by_columns] = in_order(regions, part.by_columns)
            return _Part(scores, pixels, overlaps(by_order[part.by_columns], part))

        parts = spread(measure_part, list(masks.parts), masks.nbytes)
        return _Frame(rows, parts, truth.clues, truth.sole_id, truth.scattered_pieces)

    nbytes = sum([each.masks.nbytes for each in predicted] + [each.nbytes for each in given])
    return _as_records(batch.keys, spread(measure, range(len(given)), nbytes))


def _as_records(keys: list[FrameKey], frames: list[_Frame]) -> InstanceRecords:
    # A part numbers its pairs from 0, and the records through all frames.
    parts, shifts, prediction_count, predictions, regions = [_NO_PREDICTIONS], [(0, 0, 0)], [], 0, 0
    for frame in frames:
        earlier = predictions
        for part in frame.parts:
            parts.append(part)
            shifts.append((regions, predictions, 0))
            predictions += len(part.scores)
        prediction_count.append(predictions - earlier)
        regions += len(frame.regions.areas)
    scores, pixels, pair_parts = zip(*parts, strict=True)
    pairs = np.concatenate(pair_parts, axis=1)
    pairs += np.array(shifts).T.repeat([each.shape[1] for each in pair_parts], axis=1)
    rows, _, clues, sole_id, scattered_pieces = zip(*frames, strict=True)
    region_areas, region_sizes, is_ignored, fingerprint = zip(*rows, strict=True)
    return InstanceRecords(
        keys=keys,
        fingerprint=np.array(fingerprint, np.uint32),
        clues=np.array(clues, np.uint16),
        origin=np.zeros(len(keys), np.uint32),
        sole_id=np.array(sole_id, np.int64),
        scattered_pieces=np.array(scattered_pieces, np.int32),
        prediction_count=np.array(prediction_count),
        region_count=np.array(list(map(len, region_areas))),
        score=np.concatenate(scores),
        area=np.concatenate(pixels, dtype=np.float64),
        region_area=np.fromiter(chain(*region_areas), np.float64),
        region_size=np.fromiter(chain(*region_sizes), np.float64),
        region_ignored=np.fromiter(chain(*is_ignored), bool),
        pair_prediction=pairs[1],
        pair_region=pairs[0],
        pair_overlap=pairs[2].astype(np.float64),
    )


def scored_regions(truth: Truth, batch: Batch, index: int, options: InstanceOptions) -> tuple[Regions, RegionRows]:
    """Give each instance of this frame of the batch its role. One without pixels is padding, and has none."""
    instances = joined(truth.instances) if truth.instances else empty_regions(0, truth.size or (1, 1))
    pixels: list[int] = areas(instances).tolist()
    is_crowd, sizes = [False] * len(pixels), pixels
    if batch.target.entries:
        frame, counts = batch.part(slice(index, index + 1)), [len(pixels)]
        crowd, is_anomaly, stated = frame.crowd(counts), frame.anomalies(frame.target, counts), frame.sizes(counts)
        is_crowd = is_crowd if crowd is None else crowd.tolist()
        sizes = sizes if stated is None else np.where(stated > 0, stated, pixels).tolist()
        pixels = pixels if is_anomaly is None else (is_anomaly * pixels).tolist()

    own: list[int] = []
    pooled: list[int] = []
    for number, area in enumerate(pixels):
        if area:
            is_pooled = options.rules.pools_ignore if is_crowd[number] else area < options.min_area
            (pooled if is_pooled else own).append(number)
    voids = [*truth.void, select(instances, pooled)] if pooled else truth.void
    ignore = voids[0] if voids else empty_regions(1, instances.size, instances.by_columns)
    if pooled or len(voids) > 1:
        ignore = union(joined(voids))
    if len(own) < len(pixels):
        instances = select(instances, own)
        pixels, sizes, is_crowd = [pixels[n] for n in own], [sizes[n] for n in own], [is_crowd[n] for n in own]
    ignored_pixels = areas(ignore).item()
    fingerprint = zlib.crc32(bytes(is_crowd) + ignored_pixels.to_bytes(8, "little"), checksum(instances))
    regions = joined([instances, ignore]) if own else ignore
    return regions, RegionRows([*pixels, ignored_pixels], [*sizes, ignored_pixels], [*is_crowd, True], fingerprint)
