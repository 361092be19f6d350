"""The guards that judge the values and shapes in one label map."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from oodis_metrics.arrays import Floats
from oodis_metrics.records.table import Clue

if TYPE_CHECKING:
    from oodis_metrics.geometry.label_maps import LabelMap

CITYSCAPES_ANOMALIES = range(26_000, 27_000)
# 26, a group of anomalies, is ignored as void is.
CITYSCAPES_VOID = frozenset([*range(7), 9, 10, 14, 15, 16, 18, 26, 29, 30])
_CITYSCAPES_CLASSES, _CITYSCAPES_INSTANCES = range(-1, 34), range(1_000, 34_000)
_HIGHEST_OF_A_TYPE = (2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1, 2**63 - 1, 2**64 - 1)
_RIMS_THAT_LEAVE_NO_DOUBT = 32

BLENDING_REMEDY = (
    "Resizing a map of ids with interpolation does that, and each rim would count as an object. Resize labels with "
    '"nearest", or resize the predictions to the labels. If the objects really are so thin, give them as "masks".'
)


def check_instance_ids(values: list[int], objects: list[int], ignore_index: int | None, where: str) -> None:
    """Refuse an `instance_map` with these sorted values, if some that would be objects are something else."""
    if any(value in CITYSCAPES_ANOMALIES for value in objects) and _are_cityscapes_ids(objects):
        raise ValueError(
            f"{where} holds {_listed(values)}, which are Cityscapes ids: there 0 is void and the road has an id. "
            'Give this map as "cityscapes_ids".'
        )
    _check_no_other_void(objects, ignore_index, where)
    if ignore_index is not None and ignore_index in values:
        before, after = ignore_index - 1, ignore_index + 1
        counts_up_to_it = before in objects and 1 < before == objects.index(before) + 1
        if counts_up_to_it or (before in objects and after in objects):
            raise ValueError(
                f"{where} numbers its objects through ignore_index={ignore_index}, so that value may be an object or "
                'void. Set `ignore_index` to a value that no object has, or to None and give void as "ignore". '
                'If the values come from interpolation, resize the map with "nearest".'
            )


def check_cityscapes_ids(values: list[int], where: str) -> None:
    """Refuse `cityscapes_ids` with these sorted values, if they are of another kind of map."""
    nonzero = [value for value in values if value]
    counts_up = nonzero == list(range(1, len(nonzero) + 1))
    if not _are_cityscapes_ids(values) or (nonzero and (counts_up or set(values) <= CITYSCAPES_VOID - {26})):
        raise ValueError(
            f"{where} holds {_listed(values)}, not the benchmark's ids (26000 and up for anomalies, 7 for road, "
            "0 for void). Those come from a 16-bit *_instanceIds.png read without conversion. A 0/1/255 label is a "
            '"semantic_map", and a map with 0 as background and a value for each object is an "instance_map".'
        )


def check_semantic_values(
    values: list[int], anomalies: tuple[int, ...] | None, ignore_index: int | None, filters_labels: bool, where: str
) -> None:
    """Refuse a `semantic_map` with values that nothing explains, or whose inliers would become anomalies."""
    _check_no_other_void(
        [value for value in values if value not in (ignore_index, *(anomalies or ()))], ignore_index, where
    )
    is_usual = set(values) <= {0, 1, ignore_index}
    if anomalies is None and not is_usual:
        raise ValueError(
            f"{where} holds {_listed(values)}, but may hold only 0 (inlier), 1 (anomaly) and `ignore_index`, which is "
            f"{ignore_index} (void). Name the anomaly's values in `anomaly_labels`, which makes the rest inliers, or "
            'set `ignore_index`. Resize labels only with "nearest". A value for each object makes an "instance_map".'
        )
    if anomalies and 0 in anomalies and 0 in values and is_usual and filters_labels:
        raise ValueError(
            f"{where} holds {_listed(values)}, where 0 is usually the inlier. But `anomaly_labels`, which also chooses "
            'among the predictions\' "labels", has 0. Filter the predictions yourself, and drop their "labels".'
        )


def blending_clues(label_map: LabelMap, ignore_index: int | None, where: str) -> Clue:
    """For several objects: how much of their outline is one pixel thin, between a lower and a higher value.

    That is a clue, since true objects can be so by chance. A map in which dozens of values are so is refused.
    """
    (height, width), edges = label_map.size, label_map.edges
    value = np.array(label_map.values, np.float64).take(label_map.value_index)
    run = ((value != 0) & (value != (ignore_index or 0))).nonzero()[0]
    own, length = value.take(run), edges.take(run + 1) - edges.take(run)
    middle = edges.take(run) + length // 2
    pixels = (middle + np.array([[[-1], [-width]], [[1], [width]]])).clip(0, height * width - 1)
    before, after = value.take(edges.searchsorted(pixels, "right") - 1)
    is_between = (before - own) * (own - after) > 0
    # Thin objects side by side are often numbered in order. Blending gives such steps both up and down.
    are_steps = [is_between & (after - before == step) for step in (2, -2)]
    if min(map(np.count_nonzero, are_steps)) * 4 < max(map(np.count_nonzero, are_steps)):
        is_between &= ~(are_steps[0] | are_steps[1])
    is_rim, weight = is_between.any(axis=0), np.where(is_between[1], length, 1)
    share = weight[is_rim].sum() / weight.sum()
    if share <= 1 / 8:
        return Clue.SEVERAL_IDS
    rims = len(np.unique(own[is_rim]))
    if rims >= _RIMS_THAT_LEAVE_NO_DOUBT and 2 * is_rim.sum() > len(run):
        raise ValueError(f"{where} has {rims} values that form thin rims between other values. {BLENDING_REMEDY}")
    return Clue.SEVERAL_IDS | Clue.SLIGHTLY_BLENDED | (Clue.BLENDED if rims >= 2 and share > 1 / 4 else 0)


def count_scattered(boxes: Floats) -> int:
    """How many pieces an object has besides its first, if their `(n, 4)` boxes fill under half of the box around all.

    The pieces of an occluded object lie closer together.
    """
    around = (boxes[:, :2] + boxes[:, 2:]).max(axis=0) - boxes[:, :2].min(axis=0)
    return len(boxes) - 1 if around.prod() > 2 * boxes[:, 2:].prod(axis=1).sum() else 0


def _check_no_other_void(values: list[int], ignore_index: int | None, where: str) -> None:
    """Refuse the usual marks of void among these sorted values, which are not taken for void."""
    for value in {*values[:1], *values[-1:]}:
        if value < 0 or (value in _HIGHEST_OF_A_TYPE and value - 1 not in values):
            raise ValueError(
                f"{where} holds {value}, which looks like void, but `ignore_index` is {ignore_index}. Set "
                f"`ignore_index={value}` if it is void, or else give those pixels a small number, 0 or more."
            )


def _are_cityscapes_ids(values: list[int]) -> bool:
    return all(value in _CITYSCAPES_CLASSES or value in _CITYSCAPES_INSTANCES for value in values)


def _listed(values: list[int]) -> str:
    return ", ".join(map(str, values if len(values) <= 8 else [*values[:4], "...", *values[-3:]]))
