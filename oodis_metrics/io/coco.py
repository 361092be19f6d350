"""COCO's JSON files, of results or of labels, decoded and checked."""

from __future__ import annotations

import codecs
import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from oodis_metrics.arrays import Size
from oodis_metrics.io.layout import MAX_FRAMES_PER_FILE, MAX_JSON_BYTES, MAX_JSON_OBJECTS, MAX_PIXELS
from oodis_metrics.io.messages import FileError, reading
from oodis_metrics.io.source import Source

# Python writes these, though JSON has no such words. The commas and spaces asked for occur in no RLE string.
_NOT_FINITE = re.compile(rb"(?:NaN|-?Infinity)(?=[\s,}])|(?<=[\s,])(?:NaN|-?Infinity)")
_MOST_NOT_FINITE = 1_000_000
_NO_MASK = re.compile(rb"(null|[\[\]\s]*)")

_Name = Annotated[str, Meta(max_length=4096)]


class Box(Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """A `bbox`. Some tools write an empty list for none."""

    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None


class Annotation(Struct, gc=False):
    """A result or a labelled object. Its mask stays in the file's bytes until its frame is scored."""

    image_id: int | _Name
    category_id: int | float | None = None
    bbox: Box | None = None
    segmentation: Raw = Raw()
    score: float | None = None
    iscrowd: int | bool | None = None
    area: float | None = None
    file_name: _Name | None = None
    attributes: Raw = Raw()
    """CVAT adds these to every object."""
    caption: Raw = Raw()
    """With this key, pycocotools takes a result for a caption."""

    @property
    def has_mask(self) -> bool:
        return _NO_MASK.fullmatch(self.segmentation) is None

    @property
    def has_box(self) -> bool:
        """Mask2Former writes four zeros for none."""
        return self.bbox is not None and any(msgspec.structs.astuple(self.bbox))


class _UploadedResult(Annotation, gc=False):
    """A result for the leaderboard, which does not look at these fields, so that they may hold anything."""

    iscrowd: Raw = Raw()  # type: ignore[assignment]
    area: Raw = Raw()  # type: ignore[assignment]
    file_name: Raw = Raw()  # type: ignore[assignment]


class Image(Struct, gc=False):
    id: int | _Name
    file_name: _Name | None = None
    height: float | None = None
    width: float | None = None


class Category(Struct, gc=False):
    id: int | float | str | None = None
    name: str | int | None = None
    supercategory: str | int | None = None


class _Contents(Struct):
    annotations: list[Annotation]
    images: list[Image] | None = None
    categories: list[Category] | None = None


@dataclass(frozen=True)
class CocoFile:
    where: str
    noun: str
    """What messages call an annotation of this file."""
    annotations: list[Annotation]
    frames: dict[int | str, list[int]]
    """The positions of each frame's annotations, by image id. A label file has its empty frames here too."""
    images: dict[int | str, Image]
    categories: list[Category]
    has_masks: bool
    has_boxes: bool

    def refusal(self, position: int, cause: str) -> FileError:
        return FileError(f"{self.where}, {self.noun} {position}: {cause}")

    def file_name(self, image_id: int | str) -> str | None:
        """The name of a frame's photograph, if the file has it."""
        if (image := self.images.get(image_id)) is not None:
            return image.file_name
        return self.annotations[self.frames[image_id][0]].file_name

    def size(self, image_id: int | str) -> Size | None:
        image = self.images.get(image_id)
        if image is None or not (image.height and image.width and image.height >= 1 and image.width >= 1):
            return None
        if image.height * image.width > MAX_PIXELS:
            raise FileError(f"{self.where}: image {image_id!r} is over the limit of {MAX_PIXELS:,} pixels.")
        return int(image.height), int(image.width)


def read_json(source: Source, name: str) -> bytes:
    return as_utf8(source.read(name, MAX_JSON_BYTES), source.where(name))


def as_utf8(data: bytes, where: str) -> bytes:
    """A JSON file in UTF-8, whichever of JSON's encodings it was saved in."""
    encoding = json.detect_encoding(data)
    with reading(where, "JSON"):
        return data.removeprefix(codecs.BOM_UTF8) if encoding.startswith("utf-8") else data.decode(encoding).encode()


def check_total_size(source: Source, names: Sequence[str]) -> None:
    """A small zip may unpack to any number of large files, which would all be in memory at once."""
    total = sum(map(source.size, names)) if source.archive else 0
    if total > MAX_JSON_BYTES:
        raise FileError(
            f"{source.path}: its JSON files have {total:,} bytes in all, over the limit of {MAX_JSON_BYTES >> 20} MiB."
        )


def decode_results(data: bytes, where: str, strict: bool = False) -> CocoFile:
    """A list of results, or a dict that has them as `annotations`. Unless `strict`, numbers may be given as text."""
    what = "a list of COCO results, each with image_id, score, and bbox or segmentation"
    decoder = msgspec.json.Decoder(list[_UploadedResult] if strict else list[Annotation] | _Contents, strict=strict)
    file = _indexed(_decoded(data, decoder, where, what), where, "result", {})
    for position, result in enumerate(file.annotations):
        if result.score is None or not math.isfinite(result.score):
            raise file.refusal(position, "has no score, or one that is not a finite number.")
    return file


def decode_labels(data: bytes, where: str) -> CocoFile:
    what = 'COCO labels, with the lists "images" and "annotations"'
    contents = _decoded(data, msgspec.json.Decoder(_Contents, strict=False), where, what)
    if contents.images is None:
        raise FileError(f'{where}: has no "images". COCO labels have the lists "images" and "annotations".')
    ids = {str(image.id): image.id for image in contents.images}
    if len(ids) < len(contents.images):
        raise FileError(f'{where}: several of its "images" have the same id. Give each its own.')
    for position, annotation in enumerate(contents.annotations):
        if (image_id := ids.get(str(annotation.image_id))) is None:
            raise FileError(
                f'{where}, annotation {position}: its image_id {annotation.image_id!r:.200} is not among the "images".'
            )
        if annotation.iscrowd not in (None, 0, 1) or not math.isfinite(annotation.area or 0):
            raise FileError(f"{where}, annotation {position}: iscrowd must be 0 or 1, and area a number.")
        annotation.image_id = image_id
    return _indexed(contents, where, "annotation", {image_id: [] for image_id in ids.values()})


def _decoded(data: bytes, decoder: msgspec.json.Decoder[Any], where: str, what: str) -> _Contents:
    if data.count(b"{") > MAX_JSON_OBJECTS:
        raise FileError(f"{where}: is over the limit of {MAX_JSON_OBJECTS:,} JSON objects. Keep the best results.")
    with reading(where, "JSON"):
        try:
            contents = _with_nulls_for_nan(data, decoder)
        except msgspec.ValidationError as error:
            raise FileError(f"{where}: cannot be read as {what} ({error!s:.300}).") from None
    return contents if isinstance(contents, _Contents) else _Contents(contents)


def _with_nulls_for_nan(data: bytes, decoder: msgspec.json.Decoder[Any]) -> Any:
    """So a NaN in a field that is not read does no harm, and one in a score gets a message that names its result."""
    try:
        return decoder.decode(data)
    except msgspec.DecodeError as error:
        not_finite = data.count(b"NaN") + data.count(b"Infinity")
        if isinstance(error, msgspec.ValidationError) or not 0 < not_finite <= _MOST_NOT_FINITE:
            raise
    return decoder.decode(_NOT_FINITE.sub(b"null", data))


def _indexed(contents: _Contents, where: str, noun: str, empty_frames: dict[int | str, list[int]]) -> CocoFile:
    annotations, frames = contents.annotations, defaultdict(list, empty_frames)
    for position, annotation in enumerate(annotations):
        frames[annotation.image_id].append(position)
        if len(frames) > MAX_FRAMES_PER_FILE:
            break
    if len(frames) > MAX_FRAMES_PER_FILE:
        raise FileError(f"{where}: is over the limit of {MAX_FRAMES_PER_FILE:,} frames in a file.")
    has_masks = any(annotation.has_mask for annotation in annotations if annotation.segmentation)
    has_boxes = not has_masks or any(annotation.has_box for annotation in annotations)
    images = {image.id: image for image in contents.images or ()}
    return CocoFile(where, noun, annotations, dict(frames), images, contents.categories or [], has_masks, has_boxes)
