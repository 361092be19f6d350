"""The names that the leaderboard gives its files, and the limits on any file that is read."""

from __future__ import annotations

import unicodedata
from typing import Literal

from oodis_metrics.records.table import IMAGE_EXTENSION

Task = Literal["segmentation", "detection"]

DATASETS = ("fishyscapes", "roadanomaly", "roadobstacle")
FRAMES_OF_A_SUBMISSION = dict(zip(DATASETS, (2_239, 100, 412), strict=True))
LOST_AND_FOUND_SIZE = (1024, 2048)
# No frame of the benchmark is higher or wider than this.
LARGEST_SIZE = (1080, 2048)
LABEL_SUFFIX = "_instanceIds.png"
LIST_SUFFIX = "_instanceIds_pred.txt"
DESCRIPTION = "description.txt"
CATEGORY = 1

MAX_PIXELS = 1 << 26
MAX_MASKS_PER_FRAME = 10_000
MAX_BOXES_PER_FRAME = 100_000
MAX_PAIRS_PER_FRAME = 10_000_000
MAX_NUMBERS_PER_FRAME = 4_000_000
MAX_FRAMES_PER_FILE = 500_000
MAX_JSON_OBJECTS = 4_000_000
MAX_TEXT_BYTES = 8 << 20
MAX_IMAGE_BYTES = 128 << 20
MAX_JSON_BYTES = 512 << 20
MAX_ARRAY_BYTES = 512 << 20


def image_id_of(path: str) -> str:
    """The leaderboard's id of the frame that an image, a label or a mask list belongs to."""
    name = path.rpartition("/")[2]
    suffix = next((suffix for suffix in (LABEL_SUFFIX, LIST_SUFFIX) if name.endswith(suffix)), None)
    stem = name.removesuffix(suffix) if suffix else IMAGE_EXTENSION.sub("", name)
    return composed(stem.replace("_gtCoarse", "_leftImg8bit")) + ".png"


def stem_of(image_id: str) -> str:
    """What a frame's label, mask list and masks begin with."""
    return image_id.removesuffix(".png").replace("_leftImg8bit", "_gtCoarse")


def composed(name: str) -> str:
    """macOS stores a letter and its accent apart in file names."""
    return unicodedata.normalize("NFC", name)
