"""What the name of a file says: which kind of file it is, and to which frame and data set it belongs."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from typing import Literal

from oodis_metrics.io.layout import composed
from oodis_metrics.records.table import IMAGE_EXTENSION

LabelKey = Literal["cityscapes_ids", "semantic_map"]

INSTANCE_LABEL = re.compile(r"_instanceIds\.png$", re.IGNORECASE)
SEMANTIC_LABEL = re.compile(r"(_labels_semantic|_labels|_fishy-labels|\.labels/labels_semantic)\.png$", re.IGNORECASE)
MASK_LIST = re.compile(r"(_instanceIds)?_pred\.txt$", re.IGNORECASE)
MASK = re.compile(r"(_instanceIds)?_\d+_[a-z\d]+\.png$", re.IGNORECASE)
TEXT = re.compile(r"(_instanceIds)?(_pred)?\.txt$", re.IGNORECASE)
SCORE_MAP = re.compile(r"(_anomaly)?\.(npy|npz|hdf5|h5)$", re.IGNORECASE)
JSON = re.compile(r"\.json$", re.IGNORECASE)
BOX_LABEL = re.compile(r"_label\.json$", re.IGNORECASE)
LABEL_NAMES = "*_instanceIds.png, *_labels_semantic.png, *_labels.png, labels_masks/*.png or a COCO file"

_SEMANTIC_FOLDER = "labels_masks"
# Cityscapes and Lost&Found put one of these into each name, to tell a photograph from its labels.
_ROLE = re.compile("_(leftImg8bit|gtCoarse|gtFine)")
_SPLITS = frozenset(["train", "val", "test"])
_LOST_AND_FOUND_FRAME = r"\d\d_[^/]+_\d{6}_\d{6}"
LOST_AND_FOUND_LABEL = re.compile(rf"/{_LOST_AND_FOUND_FRAME}_gtCoarse_instanceIds\.png$")
# Fishyscapes puts a running number before the name that a frame has in Lost&Found.
_RUNNING_NUMBER = re.compile(rf"^\d{{4}}_(?={_LOST_AND_FOUND_FRAME}$)")
_PART = re.compile(r"[^/]*fishyscapes/(?:static|lost_?and_?found)(?=/|$)|[^/]+", re.IGNORECASE)
_KNOWN_SETS = {
    "fs_static": re.compile("(fs|fishyscapes)static"),
    "fishyscapes": re.compile("fishyscapes|fslost(and)?found|(fs|fishy)laf"),
    "roadanomaly": re.compile("roadanomaly|anomalytrack"),
    "roadobstacle": re.compile("roadobst[ai]cle|obstacletrack"),
}


def label_key(path: str) -> LabelKey | None:
    """The key of a target under which a PNG with this path goes, or None if it is no label."""
    if INSTANCE_LABEL.search(path):
        return "cityscapes_ids"
    folder, name = posixpath.split(path.lower())
    # SegmentMeIfYouCan keeps a coloured copy beside each label.
    in_folder = posixpath.basename(folder) == _SEMANTIC_FOLDER and not name.endswith("_color.png")
    return "semantic_map" if SEMANTIC_LABEL.search(path) or (in_folder and name.endswith(".png")) else None


def label_image_id(path: str) -> str:
    """The id of a label's frame, in the leaderboard's form: the name of the photograph, ending in `.png`."""
    suffix = next((each for each in (INSTANCE_LABEL, SEMANTIC_LABEL) if each.search(path)), IMAGE_EXTENSION)
    return image_id_without(suffix, path)


def image_id_without(suffix: re.Pattern[str], path: str) -> str:
    """The id of the frame that a file belongs to, whose name ends in `suffix`."""
    return _ROLE.sub("_leftImg8bit", composed(posixpath.basename(suffix.sub("", path)))) + ".png"


def frame_name(image: int | str) -> str:
    """What all the ways to name one frame have in common. Frames are paired by it."""
    stem = IMAGE_EXTENSION.sub("", composed(str(image)).replace("\\", "/").rpartition("/")[2])
    stem = _RUNNING_NUMBER.sub("", _ROLE.sub("", stem)).casefold()
    # Ultralytics writes the name 000042.jpg as the number 42.
    return stem.lstrip("0") if stem.isdigit() else stem


def is_cityscapes_name(name: str) -> bool:
    """Whether a name follows Cityscapes' pattern, as those of Lost&Found do."""
    return _ROLE.search(name) is not None


def known_set(part: str) -> str | None:
    """The public data set whose name a folder or file has within its own, in any spelling."""
    letters = re.sub("[^a-z]", "", part.lower())
    return next((name for name, spellings in _KNOWN_SETS.items() if spellings.search(letters)), None)


def innermost_known(parts: Sequence[str]) -> str | None:
    """The last of these parts of a path that names a public data set, as it is spelt there."""
    return next((part for part in reversed(parts) if known_set(part)), None)


def path_parts(path: str) -> list[str]:
    """A path's folders and file. `fishyscapes/Static` and `fishyscapes/LostAndFound` each name one set together."""
    return _PART.findall(path)


def set_parts(path: str) -> tuple[str, ...]:
    """The parts of a path that may name a data set: its folders and, of a JSON file, its own name.

    The folders that hold a split or a scene of Lost&Found, or just the labels of a set, are left out.
    """
    *folders, file = path_parts(path)
    if JSON.search(file):
        return (*folders, JSON.sub("", BOX_LABEL.sub("", file)))
    if is_cityscapes_name(file):
        # Its own layout is gtCoarse/<split>/<scene>/, of which people keep any part.
        depth = next((index for index, folder in enumerate(folders) if _ROLE.fullmatch(f"_{folder}")), len(folders))
        folders = [
            folder
            for index, folder in enumerate(folders)
            if known_set(folder) or (index < depth and folder not in _SPLITS and not file.startswith(folder))
        ]
    return tuple(folder for folder in folders if folder != _SEMANTIC_FOLDER and not folder.endswith(".labels"))
