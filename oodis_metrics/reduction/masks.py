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


class _Frame(NamedTuple):
    regions: RegionRows
    scores: list[Floats]
    """In parts, as are the areas."""
    areas: list[Ints]
    pairs: list[tuple[int, int, Ints]]
    """Results of `overlaps`, each after the frame's first region and first prediction that it is about."""
    clues: int
    sole_id: int
    scattered_pieces: int


def mask_records(batch: Batch, options: InstanceOptions) -> InstanceRecords:
    """The structure of all frames is checked first. Then each is encoded, measured and let go."""
    predicted, keeps_empty = read_predicted_masks(batch), options.rules.keeps_empty_masks
    given = [read_truth(batch, index, each.masks) for index, each in enumerate(predicted)]

    def measure(index: int) -> _Frame:
        truth, masks = given[index].encode(), predicted[index].masks
        instances, ignore, rows = scored_regions(truth, batch, index, options)
        # Those that have any pixel, by their first row and by the order of their pixels.
        firsts = (0, instances), (len(rows.areas) - 1, ignore)
        groups = {row: {regions.by_columns: regions} for row, regions in firsts if len(regions.bits)}

        def measure_part(first: int) -> tuple[Floats, Ints, dict[int, Ints]]:
            part, scores, pixels = predicted[index].counted(first, truth.size, keeps_empty)
            pairs = {}
            for row, by_order in groups.items():
                # The truth has fewer regions, so it is the side that changes its order.
                if part.by_columns not in by_order:
                    by_order[part.by_columns] = in_order(by_order[not part.by_columns], part.by_columns)
                pairs[row] = overlaps(by_order[part.by_columns], part)
            return scores, pixels, pairs

        frame, earlier = _Frame(rows, [], [], [], truth.clues, truth.sole_id, truth.scattered_pieces), 0
        for scores, pixels, pairs in spread(measure_part, list(masks.parts), masks.nbytes):
            frame.scores.append(scores)
            frame.areas.append(pixels)
            frame.pairs.extend([(row, earlier, each) for row, each in pairs.items()])
            earlier += len(scores)
        return frame

    nbytes = sum([each.masks.nbytes for each in predicted] + [each.nbytes for each in given])
    return _as_records(batch.keys, spread(measure, range(len(given)), nbytes))


def _as_records(keys: list[FrameKey], frames: list[_Frame]) -> InstanceRecords:
    rows, scores, pixels, frame_pairs, clues, sole_id, scattered_pieces = zip(*frames, strict=True)
    region_areas, region_sizes, is_ignored, fingerprint = zip(*rows, strict=True)
    prediction_count, region_count = [sum(map(len, each)) for each in scores], list(map(len, region_areas))
    # Each result of `overlaps` numbers its regions and predictions from 0, and the records through all frames.
    parts, shifts, regions, predictions = [np.empty((3, 0), np.int64)], [0, 0, 0], 0, 0
    for index, own_pairs in enumerate(frame_pairs):
        for first_region, first_prediction, part in own_pairs:
            parts.append(part)
            shifts += regions + first_region, predictions + first_prediction, 0
        regions, predictions = regions + region_count[index], predictions + prediction_count[index]
    pairs = np.concatenate(parts, axis=1)
    pairs += np.array(shifts).reshape(-1, 3).T.repeat([part.shape[1] for part in parts], axis=1)
    return InstanceRecords(
        keys=keys,
        fingerprint=np.array(fingerprint, np.uint32),
        clues=np.array(clues, np.uint16),
        origin=np.zeros(len(keys), np.uint32),
        sole_id=np.array(sole_id, np.int64),
        scattered_pieces=np.array(scattered_pieces, np.int32),
        prediction_count=np.array(prediction_count),
        region_count=np.array(region_count),
        score=np.concatenate([np.empty(0), *chain(*scores)]),
        area=np.concatenate([np.empty(0), *chain(*pixels)]),
        region_area=np.fromiter(chain(*region_areas), np.float64),
        region_size=np.fromiter(chain(*region_sizes), np.float64),
        region_ignored=np.fromiter(chain(*is_ignored), bool),
        pair_prediction=pairs[1],
        pair_region=pairs[0],
        pair_overlap=pairs[2].astype(np.float64),
    )


def scored_regions(
    truth: Truth, batch: Batch, index: int, options: InstanceOptions
) -> tuple[Regions, Regions, RegionRows]:
    """The objects and crowds of this frame of the batch, and its ignore pixels. An empty instance is padding."""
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
    return (
        instances,
        ignore,
        RegionRows([*pixels, ignored_pixels], [*sizes, ignored_pixels], [*is_crowd, True], fingerprint),
    )
