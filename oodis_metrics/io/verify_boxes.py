"""The faults of a submission of boxes."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterator

from oodis_metrics.io import coco, coco_frames
from oodis_metrics.io.coco import CocoFile
from oodis_metrics.io.layout import (
    CATEGORY,
    DATASETS,
    FRAMES_OF_A_SUBMISSION,
    LARGEST_SIZE,
    MAX_JSON_BYTES,
    image_id_of,
)
from oodis_metrics.io.messages import Notes, collecting, first_faults, reading
from oodis_metrics.io.source import Source


def box_faults(source: Source, expected: list[str] | None, notes: Notes) -> list[str]:
    wanted = [f"{dataset}.json" for dataset in DATASETS]
    entries = source.archive.namelist() if source.archive else source.names
    faults = [
        f"{source.where(entry)}: is {'missing' if entry in wanted else 'not allowed'}. "
        f"The zip must hold just {', '.join(wanted)}."
        for entry in sorted({entry for entry in entries if not entry.endswith("/")} ^ set(wanted))
    ]
    for name in source.names:
        if posixpath.basename(name) in wanted:
            with collecting(faults):
                faults += _file_faults(source, name, expected, notes)
    return faults


def _file_faults(source: Source, name: str, expected: list[str] | None, notes: Notes) -> list[str]:
    data, where, faults = source.read(name, MAX_JSON_BYTES), source.where(name), []
    if (encoding := json.detect_encoding(data)) != "utf-8":
        found = "begins with a byte order mark" if encoding == "utf-8-sig" else f"is in {encoding.upper()}"
        faults.append(f"{where}: {found}. Save it as UTF-8, without a byte order mark.")
    elif not data.isascii():
        # Our decoder does not look into the fields that it skips.
        with reading(where, "UTF-8 text"):
            data.decode()
    with collecting(faults):
        file = coco.decode_results(coco.as_utf8(data, where), where, strict=True)
        faults += first_faults(_result_faults(file, notes), where)
        faults += first_faults(_frame_faults(file, posixpath.basename(name).removesuffix(".json"), expected), where)
    return faults


def _result_faults(file: CocoFile, notes: Notes) -> Iterator[str]:
    if not file.annotations:
        yield f"{file.where}: has no result. Each frame needs a box, if only a placeholder."
    for category in sorted({each.category_id for each in file.annotations} - {CATEGORY}, key=str):
        yield f"{file.where}: has results with category_id {category}, which must be {CATEGORY}."
    runs_far_past, may_be_corners = False, True
    for positions in file.frames.values():
        # pycocotools looks at the first result of a labelled frame, and any frame may be that one.
        if file.annotations[positions[0]].caption:
            yield str(file.refusal(positions[0], 'has the key "caption", on which the scorer crashes. Remove it.'))
        faults: list[str] = []
        with collecting(faults):
            boxes = coco_frames.annotated_boxes(file, positions)
            runs_far_past |= coco_frames.runs_far_past(boxes, LARGEST_SIZE)
            may_be_corners &= all(width >= x and height >= y for x, y, width, height in boxes)
            if any(min(box[2:]) < 0 for box in boxes):
                notes.add("Boxes in {} have a negative width or height, and match nothing.", [file.where])
        yield from faults
    if runs_far_past and may_be_corners:
        yield f"{file.where}: its boxes {coco_frames.FAR_PAST}"
    elif runs_far_past:
        notes.add(f"Boxes in {{}} {coco_frames.FAR_PAST}", [file.where])


def _frame_faults(file: CocoFile, dataset: str, expected: list[str] | None) -> Iterator[str]:
    for frame in file.frames:
        if not (isinstance(frame, str) and frame.endswith(".png")):
            yield f"{file.where}: image_id {frame!r} must be the image's name as text, ending in .png."
    if expected is None:
        if len(file.frames) != (needed := FRAMES_OF_A_SUBMISSION[dataset]):
            yield f"{file.where}: has boxes for {len(file.frames):,} frames. The leaderboard needs just its {needed:,}."
        return
    frames = {image_id_of(each) for each in expected if posixpath.dirname(each) == dataset}
    for frame in sorted(frames - file.frames.keys()):
        yield f"{file.where}: has no box for {frame}. A frame without predictions needs a placeholder."
    for frame in sorted(file.frames.keys() - frames, key=str):
        yield f"{file.where}: image_id {frame!r} is not among the expected frames."
