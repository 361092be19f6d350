"""A label PNG as a target."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.io.messages import FileError
from oodis_metrics.io.names import (
    LOST_AND_FOUND_LABEL,
    LabelKey,
    innermost_known,
    known_set,
    label_image_id,
    label_key,
)
from oodis_metrics.io.png import Png
from oodis_metrics.io.source import PathLike, Source
from oodis_metrics.options import instance_options
from oodis_metrics.reduction import to_records

# An instance's id is 1000 times its class, plus its number.
_IDS_OF_A_CLASS, _ANOMALY_CLASS = 1_000, 26


def read_target(path: PathLike, dataset: str | None = None) -> dict[str, Any]:
    """Read a label PNG as the target dict that `update()` takes.

    The file's name tells its kind. `<id>_labels_semantic.png`, `<id>_labels.png`, `<id>_fishy-labels.png` and
    `labels_masks/<id>.png` are semantic labels, with 0 for inliers, 1 for anomalies and 255 for void. In a folder of
    RoadAnomaly (2019), the anomaly's value 2 becomes 1. Any other file, such as `<id>_instanceIds.png`, must hold the
    benchmark's Cityscapes ids.

    Args:
        path: The PNG file.
        dataset: The name of the frame's data set, which the target then holds as `"dataset"`.

    Returns:
        A dict with an `(H, W)` integer tensor as `"semantic_map"` or `"cityscapes_ids"`, and with `"image_id"`, which
        is `<id>.png`.

    Raises:
        FileError: If the file is missing, damaged, too large or in colour, or if it should hold Cityscapes ids and
            does not.
    """
    import torch

    source = Source(path, single=True)
    name = source.path.name
    key = label_key(source.full_path(name)) or "cityscapes_ids"
    values = read_label(source, name, key)
    if key == "cityscapes_ids":
        _check_ids(values, source.where(name))
    # torch has few operations for 16-bit unsigned integers.
    is_byte_map = key == "semantic_map" and values.dtype == np.uint8
    tensor = torch.from_numpy(values.astype(np.uint8 if is_byte_map else np.int32))
    target = {key: tensor, "image_id": label_image_id(source.full_path(name))}
    return target if dataset is None else target | {"dataset": dataset}


def read_label(source: Source, name: str, key: LabelKey) -> NDArray[Any]:
    """The `(H, W)` values of a label, as a target holds them under this key."""
    values, path = Png(source, name).label(), source.full_path(name)
    if key == "semantic_map" and _is_of_road_anomaly_2019(path) and not (values == 1).any():
        return np.where(values == 2, 1, values)
    if LOST_AND_FOUND_LABEL.search(path) and _has_ids_of_lost_and_found(values):
        raise FileError(
            f"{source.where(name)}: has Lost&Found's own ids, with 1 for the road and a class for each kind of "
            "obstacle, of which only class 26 would count. Use the benchmark's labels, or save it as <id>_labels.png "
            "with 0 for the road, 1 for obstacles and 255 for the rest."
        )
    return values


def _has_ids_of_lost_and_found(ids: NDArray[Any]) -> bool:
    """Its labels are named like the benchmark's, but hold only 0, 1 and instances, few of which are of class 26."""
    # A few rows are enough to tell most of the benchmark's labels.
    if any(((rows > 1) & (rows < _IDS_OF_A_CLASS)).any() for rows in (ids[::64], ids)):
        return False
    return bool((ids[ids > 1] // _IDS_OF_A_CLASS != _ANOMALY_CLASS).any())


def _is_of_road_anomaly_2019(path: str) -> bool:
    folder = innermost_known(path.split("/")[:-1]) or ""
    return known_set(folder) == "roadanomaly" and not re.search("21|track", folder, re.IGNORECASE)


def _check_ids(ids: NDArray[Any], where: str) -> None:
    """The metric would refuse the same values, but later and without the file's name."""
    try:
        to_records([{"masks": [], "scores": []}], [{"cityscapes_ids": ids}], None, instance_options())
    except ValueError as error:
        cause = str(error).removeprefix('target[0]["cityscapes_ids"] ')
        raise FileError(f"{where}: {cause} A file is read as a semantic label if it is named *_labels.png.") from None
