"""A label PNG as a target."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.inputs.label_ids import from_cityscapes_ids
from oodis_metrics.io.names import innermost_known, known_set, label_image_id, label_key
from oodis_metrics.io.png import Png
from oodis_metrics.io.source import FileError, PathLike, Source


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
    if label_key(source.full_path(name)) == "semantic_map":
        target = {"semantic_map": torch.from_numpy(read_semantic_map(source, name))}
    else:
        target = {"cityscapes_ids": torch.from_numpy(checked_ids(source, name).astype(np.int32))}
    return (
        target
        | {"image_id": label_image_id(source.full_path(name))}
        | ({} if dataset is None else {"dataset": dataset})
    )


def read_semantic_map(source: Source, name: str) -> NDArray[Any]:
    """The `(H, W)` values of a semantic label, with 1 for the anomaly."""
    values = Png(source, name).label()
    folder = innermost_known(source.full_path(name).split("/")[:-1]) or ""
    is_road_anomaly_2019 = known_set(folder) == "roadanomaly" and not re.search("(?i)21|track", folder)
    if is_road_anomaly_2019 and not (values == 1).any():
        values = np.where(values == 2, 1, values)
    return values if values.dtype == np.uint8 else values.astype(np.int32)


def checked_ids(source: Source, name: str) -> NDArray[Any]:
    png = Png(source, name)
    ids = png.label()
    flat = ids.ravel()
    values = np.unique(np.append(flat[:-1][flat[:-1] != flat[1:]], flat[-1]))
    try:
        from_cityscapes_ids(values.astype(int).tolist(), f"{png.where}:")
    except ValueError as error:
        raise FileError(str(error)) from None
    return ids
