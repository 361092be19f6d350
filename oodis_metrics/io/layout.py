"""The names and limits of the benchmark's files."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections.abc import Collection, Sequence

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
    return composed(stem.replace("_gtCoarse", "_leftImg8bit")) + ".png"


def stem_of(image_id: str) -> str:
    """What a frame's label, mask list and masks begin with."""
    return image_id.removesuffix(".png").replace("_leftImg8bit", "_gtCoarse")


def composed(name: str) -> str:
    """macOS stores a letter and its accent apart in file names."""
    return unicodedata.normalize("NFC", name)


def is_lost_and_found(name: str) -> bool:
    return "_leftImg8bit" in name or "_gtCoarse" in name


def dataset_in(path: str, own: Collection[str] = ()) -> str | None:
    """The data set that the folders of ``path``, or a JSON file's own name, stand for.

    The benchmark's names come first, in any spelling such as ``RoadAnomaly21``, and the innermost of them.
    """
    parts = name_parts(path)[::-1]
    spelled = (re.sub("[^a-z]", "", part.lower()) for part in parts)
    return next((name for name in spelled if name in DATASETS), None) or next((p for p in parts if p in own), None)


def name_parts(path: str) -> list[str]:
    *folders, file = path.split("/")
    return [*folders, file.removesuffix(BOX_LABEL_SUFFIX).removesuffix(".json")] if file.endswith(".json") else folders


def own_datasets(submission: Sequence[str], labels: Sequence[str]) -> set[str]:
    """Data sets beyond the benchmark's: those of ``<set>_label.json``, and top folders that both sides name.

    The folders of Lost&Found are splits and scenes of one data set.
    """
    files = {name_parts(name)[-1] for name in labels if name.endswith(BOX_LABEL_SUFFIX)}
    folders = [
        posixpath.dirname(name) for name in labels if name.endswith(LABEL_SUFFIX) and not is_lost_and_found(name)
    ]
    wrapper = posixpath.commonpath([folder.lstrip("/") for folder in folders] or [""])
    tops = {folder.removeprefix(wrapper).strip("/").partition("/")[0] for folder in folders}
    return (files | tops & {part for name in submission for part in name_parts(name)}) - {""}
