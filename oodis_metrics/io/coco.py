"""Boxes in COCO's JSON formats, as the dicts that the metric takes."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from oodis_metrics.inputs.boxes import MAX_COORDINATE
from oodis_metrics.io.layout import CATEGORY, MAX_PIXELS, composed
from oodis_metrics.io.mask_lists import Report, refuse
from oodis_metrics.io.source import Source

_NUMBERS = (int, float)


@dataclass
class BoxFile:
    frames: dict[int | str, dict[str, Any]]
    """By image id."""
    categories: set[Any]
    """None stands for entries without a ``category_id``."""


def read_results(source: Source, name: str, report: Report = refuse) -> BoxFile:
    entries, where = source.json(name), source.where(name)
    if not isinstance(entries, list):
        refuse(f"{where}: is no list of COCO results, each with image_id, category_id, bbox and score.")
    file = BoxFile(defaultdict(lambda: {"boxes": [], "scores": []}), set())
    for index, entry in _boxes(entries, f"{where}, result", file, report):
        score = entry.get("score")
        if type(score) not in _NUMBERS or not abs(score) <= sys.float_info.max:
            report(f"{where}, result {index}: the score is {score!r:.50}, but must be a finite number.")
            continue
        frame = file.frames[entry["image_id"]]
        frame["boxes"].append(entry["bbox"])
        frame["scores"].append(float(score))
    return BoxFile(dict(file.frames), file.categories)


def read_labels(source: Source, name: str) -> BoxFile:
    labels, where = source.json(name), source.where(name)
    if not (isinstance(labels, dict) and all(isinstance(labels.get(key), list) for key in ("images", "annotations"))):
        refuse(f'{where}: is no COCO label file, which holds the lists "images" and "annotations".')
    file = BoxFile({}, set())
    for index, image in enumerate(labels["images"]):
        if not isinstance(image, dict) or type(image.get("id")) not in (int, str):
            refuse(f'{where}, image {index}: needs an "id" that is text or an integer.')
        size = image.get("height"), image.get("width")
        is_size = all(type(length) is int and 0 < length < MAX_PIXELS for length in size)
        file.frames[_id(image["id"])] = {"boxes": [], "iscrowd": [], "area": [], "size": size if is_size else None}
    for index, entry in _boxes(labels["annotations"], f"{where}, annotation", file, refuse):
        frame, crowd, area = file.frames.get(entry["image_id"]), entry.get("iscrowd", 0), entry.get("area", 0)
        if frame is None:
            refuse(f'{where}, annotation {index}: its image_id {entry["image_id"]!r} is not among the "images".')
        if crowd not in (0, 1) or type(area) not in _NUMBERS or not abs(area) <= sys.float_info.max:
            refuse(f"{where}, annotation {index}: iscrowd must be 0 or 1, and area a number.")
        frame["boxes"].append(entry["bbox"])
        frame["iscrowd"].append(int(crowd))
        frame["area"].append(float(area))
    file.categories = file.categories - {None} or {CATEGORY}
    if len(file.categories) > 1:
        refuse(f"{where}: has the categories {sorted(file.categories)[:8]}, and OoDIS scores one. Keep the anomalies.")
    return file


def _boxes(entries: list[Any], where: str, file: BoxFile, report: Report) -> Iterator[tuple[int, Any]]:
    """The entries with a usable image id and box. Their categories are noted in ``file``."""
    for index, entry in enumerate(entries):
        if type(entry) is not dict or type(entry.get("image_id")) not in (int, str):
            report(f'{where} {index}: needs an "image_id" that is text or an integer.')
        elif not _is_box(entry.get("bbox")):
            report(f"{where} {index}: bbox is {entry.get('bbox')!r:.80}, not finite x, y, w, h with w, h >= 0.")
        elif type(category := entry.get("category_id")) not in (*_NUMBERS, type(None)):
            report(f"{where} {index}: category_id is {category!r:.50}, but must be a number.")
        else:
            file.categories.add(category)
            entry["image_id"] = _id(entry["image_id"])
            yield index, entry


def _id(image_id: int | str) -> int | str:
    return composed(image_id) if isinstance(image_id, str) else image_id


def _is_box(box: Any) -> bool:
    if type(box) is not list or len(box) != 4:
        return False
    return all(type(value) in _NUMBERS and abs(value) < MAX_COORDINATE for value in box) and min(box[2:]) >= 0
