"""Would the leaderboard accept this submission? Its scripts are much stricter than our readers."""

from __future__ import annotations

import codecs
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from oodis_metrics.io import coco
from oodis_metrics.io.layout import (
    CATEGORY,
    DATASETS,
    DESCRIPTION,
    LIST_SUFFIX,
    MAX_JSON_BYTES,
    MAX_TEXT_BYTES,
    dataset_in,
    image_id_of,
)
from oodis_metrics.io.mask_lists import Report, is_placeholder, read_mask_list
from oodis_metrics.io.png import Png, shown
from oodis_metrics.io.scoring import on_all_cores
from oodis_metrics.io.source import FileError, PathLike, Source, normalised


def verify_submission(
    submission: PathLike, expected_files: PathLike | None = None, progress: bool = False
) -> list[str]:
    """All faults of a submission, one line each. ``expected_files`` is the benchmark's list of mask lists."""
    expected = None if expected_files is None else _expected(expected_files)
    faults: list[str] = []
    with _noting(faults.append), Source(submission, confined=True) as source:
        if source.archive is None:
            faults.append(f"{source.path}: is not a zip, which is what the leaderboard takes.")
        entries = source.archive.namelist() if source.archive else source.names
        has_lists = any(name.endswith(LIST_SUFFIX) for name in source.names)
        if has_lists or not any(name.endswith(".json") for name in source.names):
            _check_masks(source, entries, expected, faults.append, progress)
        else:
            _check_boxes(source, entries, expected, faults.append)
    return faults


@contextmanager
def _noting(report: Report) -> Iterator[None]:
    try:
        yield
    except FileError as error:
        report(str(error))


def _expected(path: PathLike) -> list[str]:
    with Source(path, single=True) as source:
        names = [normalised(line.strip()) for line in source.text(source.path.name).splitlines() if line.strip()]
    odd = [name for name in names if not name.endswith(LIST_SUFFIX) or posixpath.dirname(name) not in DATASETS]
    if odd or not names:
        found = f"has the line {odd[0][:200]!r}" if odd else "is empty"
        raise FileError(f"{path}: {found}. Give one `<data set>/<frame>{LIST_SUFFIX}` on each line.")
    return list(dict.fromkeys(names))


def _check_masks(
    source: Source, entries: list[str], expected: list[str] | None, report: Report, progress: bool
) -> None:
    folders = {entry.partition("/")[0] for entry in entries if entry.endswith("/")}
    for folder in sorted(folders ^ set(DATASETS)) if source.archive else ():
        fault = "is not allowed at the top of the zip" if folder in folders else "is not a folder entry of the zip"
        report(f"{source.path}: {folder}/ {fault}. Make it with `zip -r submission.zip {' '.join(DATASETS)}`.")
    for entry in entries:
        if entry not in source and entry.endswith((".png", ".txt")):
            report(f"{source.where(entry)}: is hidden, or its path is not plain. Remove it or zip it anew.")
    if DESCRIPTION in source:
        with _noting(report):
            if not all(":" in line for line in source.text(DESCRIPTION).strip().split("\n")):
                report(f"{source.where(DESCRIPTION)}: each line must be `key: value`, with no blank lines.")

    lists = [name for name in source.names if name.endswith(".txt") and name != DESCRIPTION]
    if not lists:
        report(f"{source.path}: holds neither mask lists (*{LIST_SUFFIX}) nor COCO results (*.json).")
    elif expected is None:
        for dataset in sorted(set(DATASETS) - {dataset_in(name) for name in lists}):
            report(f"{source.path}: has no frame of {dataset}. The leaderboard needs all three data sets.")
    for name in expected or ():
        if name not in source:
            report(f"{source.where(name)}: is missing.")
    listed: set[str] = set()
    for masks, faults in on_all_cores(partial(_check_frame, source), lists, progress):
        listed |= masks
        for fault in faults:
            report(fault)
    for name in source.names:
        if name.endswith(".png") and name not in listed:
            report(f"{source.where(name)}: is in no mask list. List it or remove it.")


def _check_frame(source: Source, name: str) -> tuple[set[str], list[str]]:
    """The masks that a list names, and the faults of the list and of those masks."""
    masks: dict[str, float] = {}
    faults: list[str] = []
    where = source.where(name)
    if not name.endswith(LIST_SUFFIX) or posixpath.dirname(name) not in DATASETS:
        faults.append(f"{where}: is not named `<data set>/<frame>{LIST_SUFFIX}`, for one of {', '.join(DATASETS)}.")
    with _noting(faults.append):
        masks = read_mask_list(source, name, faults.append)
        faults += [f"{where}{fault}" for fault in _strict_list_faults(source.read(name, MAX_TEXT_BYTES), name)]
    sizes = {}
    for mask in masks:
        with _noting(faults.append):
            png = Png(source, mask)
            if not png.is_read_alike(png.mask()):
                faults.append(f"{png.where}: loses pixels when the leaderboard makes it grey. Save it as greyscale.")
            if not is_placeholder(png):
                sizes[png.size] = mask
    if len(sizes) > 1:
        found = ", ".join(f"{posixpath.basename(mask)} is {shown(size)}" for size, mask in sizes.items())
        faults.append(f"{where}: its masks differ in size: {found}.")
    return set(masks), faults


def _strict_list_faults(data: bytes, name: str) -> Iterator[str]:
    if data.startswith(codecs.BOM_UTF8):
        yield ": begins with a byte order mark. Save it as UTF-8 without one."
    text = data.decode("utf-8-sig").strip()
    if not text:
        yield ": is empty. List one mask with no pixels for a frame without predictions."
        return
    stem = posixpath.basename(name).removesuffix(LIST_SUFFIX)
    for number, line in enumerate(text.split("\n"), start=1):
        fields = line.removesuffix("\r").split(" ")
        if not fields[0] or not fields[-1] or not "".join(fields).isprintable() or len(line.split()) > 3:
            yield f", line {number}: must be three fields with spaces between, and no tab or blank line."
        elif not re.fullmatch(rf"{re.escape(stem)}_instanceIds_\d+_{CATEGORY}\.png", fields[0]):
            # The scorer finds and renames masks by these parts, and would mix up others.
            yield f", line {number}: the mask must lie beside the list, named {stem}_instanceIds_<n>_1.png."


def _check_boxes(source: Source, entries: list[str], expected: list[str] | None, report: Report) -> None:
    wanted = [f"{dataset}.json" for dataset in DATASETS]
    for entry in sorted(set(entries) ^ set(wanted)):
        fault = "is missing" if entry in wanted else "is not allowed"
        report(f"{source.where(entry)}: {fault}. The zip must hold just {', '.join(wanted)}.")
    for name in source.names:
        if posixpath.basename(name) in wanted or (name.endswith(".json") and len(source.names) == 1):
            with _noting(report):
                _check_results(source, name, expected, report)


def _check_results(source: Source, name: str, expected: list[str] | None, report: Report) -> None:
    file, where = coco.read_results(source, name, report), source.where(name)
    if not source.read(name, MAX_JSON_BYTES).lstrip().startswith(b"["):
        report(f"{where}: begins with a byte order mark. Save it as UTF-8 without one.")
    if not file.frames:
        report(f"{where}: has no result. Each frame needs a box, if only a placeholder.")
    for category in sorted(file.categories - {CATEGORY}, key=str):
        report(f"{where}: has results with category_id {category}, which must be {CATEGORY}.")
    for frame in file.frames:
        if not (isinstance(frame, str) and frame.endswith(".png")):
            report(f"{where}: image_id {frame!r} must be the image's name as text, ending in .png.")
    if expected is None:
        return
    dataset = posixpath.basename(name).removesuffix(".json")
    frames = {image_id_of(each) for each in expected if posixpath.dirname(each) == dataset}
    for frame in sorted(frames - set(file.frames)):
        report(f"{where}: has no box for {frame}. A frame without predictions needs a placeholder.")
    # Only for Fishyscapes does the scorer filter out frames that it has no label for.
    for frame in sorted(set(file.frames) - frames, key=str) if dataset != DATASETS[0] else ():
        report(f"{where}: image_id {frame!r} is not among the expected frames.")
