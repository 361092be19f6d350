"""A label PNG as a target."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.inputs.label_ids import from_cityscapes_ids
from oodis_metrics.io.layout import image_id_of
from oodis_metrics.io.png import Png
from oodis_metrics.io.source import FileError, PathLike, Source


def read_target(path: PathLike, dataset: str | None = None) -> dict[str, Any]:
    """The target dict of a ``*_instanceIds.png``: its ``cityscapes_ids`` and the leaderboard's ``image_id``."""
    import torch

    source = Source(path, single=True)
    ids = checked_ids(source, source.path.name)
    target = {"cityscapes_ids": torch.from_numpy(ids.astype(np.int32)), "image_id": image_id_of(source.path.name)}
    return target if dataset is None else target | {"dataset": dataset}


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
