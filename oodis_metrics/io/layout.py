"""The names and limits of the benchmark's files."""

from __future__ import annotations

import re
from collections.abc import Collection

DATASETS = ("fishyscapes", "roadanomaly", "roadobstacle")
LABEL_SUFFIX = "_instanceIds.png"
LIST_SUFFIX = "_instanceIds_pred.txt"
BOX_LABEL_SUFFIX = "_label.json"
DESCRIPTION = "description.txt"
CATEGORY = 1

MAX_PIXELS = 1 << 26
MAX_MASKS_PER_FRAME = 10_000
MAX_TEXT_BYTES = 8 << 20
MAX_IMAGE_BYTES = 128 << 20
MAX_JSON_BYTES = 512 << 20

IMAGE_EXTENSION = re.compile(r"\.(png|jpe?g|webp|bmp|tiff?)$", re.IGNORECASE)


def image_id_of(path: str) -> str:
    """The leaderboard's id of the frame that an image, a label or a mask list belongs to."""
    name = path.rpartition("/")[2]
    suffix = next((suffix for suffix in (LABEL_SUFFIX, LIST_SUFFIX) if name.endswith(suffix)), None)
    stem = name.removesuffix(suffix) if suffix else IMAGE_EXTENSION.sub("", name)
    return stem.replace("_gtCoarse", "_leftImg8bit") + ".png"


def stem_of(image_id: str) -> str:
    """What a frame's label, mask list and masks begin with."""
    return image_id.removesuffix(".png").replace("_leftImg8bit", "_gtCoarse")


def dataset_in(path: str, others: Collection[str] = ()) -> str | None:
    """The data set that the innermost such folder of ``path``, or a JSON file's own name, stands for."""
    for part in reversed(path.removesuffix(".json").split("/")):
        if part in others or part.lower() in DATASETS:
            return part if part in others else part.lower()
    return None
