"""The faults of a submission of masks."""

from __future__ import annotations

import codecs
import posixpath
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from oodis_metrics.arrays import Size, shown
from oodis_metrics.io.layout import (
    CATEGORY,
    DATASETS,
    DESCRIPTION,
    FRAMES_OF_A_SUBMISSION,
    LIST_SUFFIX,
    LOST_AND_FOUND_SIZE,
    MAX_MASKS_PER_FRAME,
    MAX_TEXT_BYTES,
)
from oodis_metrics.io.mask_lists import SOFT_MASK, ListedMask, add_line, as_number
from oodis_metrics.io.messages import FileError, Notes, collecting, first_faults
from oodis_metrics.io.png import Png
from oodis_metrics.io.source import Source, normalised
from oodis_metrics.io.threads import on_all_cores

_LOST_AND_FOUND = DATASETS[0]
_MASK_NAME = re.compile(rf".*_instanceIds_\d+_{CATEGORY}\.png")


def mask_faults(source: Source, expected: list[str] | None, notes: Notes, progress: bool) -> Iterator[str]:
    yield from _archive_faults(source)
    if DESCRIPTION in source:
        yield from _description_faults(source)
    texts = [name for name in source.names if name.endswith(".txt") and name != DESCRIPTION]
    if not texts:
        yield f"{source.path}: holds no mask list (*{LIST_SUFFIX})."
        return
    lists = [name for name in texts if name.endswith(LIST_SUFFIX) and posixpath.dirname(name) in DATASETS]
    yield from _missing_frames(source, lists, expected)
    frames = set(lists if expected is None else expected)
    notes.add("The leaderboard does not score these, as they are not lists of its frames: {}.", set(texts) - frames)
    yield from _second_lists(source, texts, frames)

    # A list of one's own stands for labels of any size.
    counts = FRAMES_OF_A_SUBMISSION if expected is None else Counter(map(posixpath.dirname, expected))
    is_leaderboard = counts[_LOST_AND_FOUND] == FRAMES_OF_A_SUBMISSION[_LOST_AND_FOUND]
    checker = _ListChecker(
        source, frames, {_stem(name) for name in texts}, LOST_AND_FOUND_SIZE if is_leaderboard else None
    )
    listed: set[str] = set()
    for masks, faults in on_all_cores(checker.check, texts, progress):
        listed |= masks
        yield from faults
    for name in source.names:
        if name.endswith(".png") and name not in listed:
            yield f"{source.where(name)}: is in no mask list. List it or remove it."


def _archive_faults(source: Source) -> Iterator[str]:
    if source.archive is None:
        return
    entries = source.archive.namelist()
    folders = {entry.partition("/")[0] for entry in entries if entry.endswith("/")}
    for folder in sorted(folders ^ set(DATASETS)):
        fault = "is not allowed at the top of the zip" if folder in folders else "is not a folder entry of the zip"
        yield f"{source.path}: {folder}/ {fault}. Make it with `zip -r submission.zip {' '.join(DATASETS)}`."
    for entry in entries:
        if entry not in source and entry.rstrip("/").endswith((".png", ".txt")):
            yield f"{source.where(entry)}: is hidden or a folder, or its path is not plain. Remove or rename it."


def _description_faults(source: Source) -> list[str]:
    faults: list[str] = []
    with collecting(faults):
        source.text(DESCRIPTION)
        # The verifier strips the bytes, so to it a byte order mark or a no-break space is a line of text.
        if not all(b":" in line for line in source.read(DESCRIPTION, MAX_TEXT_BYTES).strip().split(b"\n")):
            faults.append(f"{source.where(DESCRIPTION)}: each line must be `key: value`, with no blank lines.")
    return faults


def _missing_frames(source: Source, lists: list[str], expected: list[str] | None) -> Iterator[str]:
    if expected is not None:
        yield from (f"{source.where(name)}: is missing." for name in expected if name not in source)
        return
    counts = Counter(map(posixpath.dirname, lists))
    for dataset, needed in FRAMES_OF_A_SUBMISSION.items():
        if counts[dataset] < needed:
            yield (
                f"{source.path}: has {counts[dataset] or 'no'} frame{'s' * (counts[dataset] > 1)} of {dataset}, as "
                f"{dataset}/<frame>{LIST_SUFFIX}. The leaderboard needs all {needed:,}."
            )


def _second_lists(source: Source, texts: list[str], frames: set[str]) -> Iterator[str]:
    """The scorer takes every text file that begins with the name of a Lost&Found frame for that frame's list."""
    for frame in sorted(frames):
        start, is_lost_and_found, _ = frame.partition("_gtCoarse")
        position = bisect_left(texts, start)
        for other in texts[position : position + 2] if is_lost_and_found and frame in source else ():
            if other != frame and other.startswith(start):
                yield f"{source.where(other)}: is a second list for the frame of {frame}. Remove it."


def _stem(name: str) -> str:
    """The scorer copies the PNGs that begin with a list's name, less its last two words."""
    folder, file = posixpath.split(name)
    return posixpath.join(folder, "_".join(file.split("_")[:-2]))


@dataclass(frozen=True)
class _ListChecker:
    source: Source
    frames: set[str]
    """The lists that may be scored. The others need only pass the verifier."""
    stems: set[str]
    lost_and_found_size: Size | None

    def check(self, name: str) -> tuple[set[str], list[str]]:
        """The masks that a list names, and the faults of the list and of those masks."""
        masks: set[str] = set()
        scored: dict[str, ListedMask] = {}
        faults: list[str] = []
        where = self.source.where(name)
        with collecting(faults):
            for number, line in enumerate(self._lines(name, faults), start=1):
                masks.add(normalised(posixpath.join(posixpath.dirname(name), *line.split(maxsplit=1)[:1])))
                with collecting(faults):
                    self._check_line(name, line.removesuffix("\r"), f"{where}, line {number}", scored)
        sizes = {}
        for mask in scored:
            with collecting(faults):
                if size := self._mask_size(mask):
                    sizes[size] = posixpath.basename(mask)
        found = ", ".join(f"{mask} is {shown(size)}" for size, mask in sizes.items())
        wanted = self.lost_and_found_size if posixpath.dirname(name) == _LOST_AND_FOUND else None
        if wanted and sizes.keys() - {wanted}:
            faults.append(f"{where}: the frames of Lost&Found are {shown(wanted)} pixels (H x W), but {found}.")
        elif len(sizes) > 1:
            faults.append(f"{where}: its masks differ in size: {found}.")
        return {mask for mask in masks if mask in self.source}, first_faults(faults, where)

    def _lines(self, name: str, faults: list[str]) -> list[str]:
        where, text = self.source.where(name), self.source.text(name).strip()
        if self.source.read(name, MAX_TEXT_BYTES).startswith(codecs.BOM_UTF8):
            faults.append(f"{where}: begins with a byte order mark. Save it as UTF-8 without one.")
        if not text:
            raise FileError(f"{where}: is empty. List one mask with no pixels for a frame without predictions.")
        if text.count("\n") >= MAX_MASKS_PER_FRAME:
            raise FileError(f"{where}: is over the limit of {MAX_MASKS_PER_FRAME:,} masks a frame.")
        return text.split("\n")

    def _check_line(self, name: str, line: str, where: str, scored: dict[str, ListedMask]) -> None:
        """The leaderboard splits a line at single spaces, and reads the first and the last field."""
        first, last = line.partition(" ")[0], line.rpartition(" ")[2]
        if name not in self.frames:
            if not _MASK_NAME.fullmatch(first) or " " not in line or ".." in first.split("/") or "\\" in first:
                raise FileError(f"{where}: the leaderboard reads every text file as a mask list. Remove this file.")
            return
        spacing = FileError(
            f"{where}: must be `<mask>.png <label> <score>`, with no tab, blank line or space at an end."
        )
        if not first or not last or not first.isprintable() or "\r" in line:
            raise spacing
        mask, _, score = add_line(scored, self.source, name, line, where)
        if as_number(last) != score:
            raise spacing
        is_beside = re.sub(r"^(\./+)+", "", first) == posixpath.basename(mask)
        is_copied = any(mask[:end] in self.stems for end in range(len(mask)))
        if not (is_beside and is_copied and _MASK_NAME.fullmatch(first)):
            # The scorer finds and renames masks by these parts, and would lose or mix up others.
            stem = posixpath.basename(name).removesuffix(LIST_SUFFIX)
            raise FileError(f"{where}: the mask must lie beside the list, named {stem}_instanceIds_<n>_{CATEGORY}.png.")

    def _mask_size(self, name: str) -> Size | None:
        """The size of a sound mask, or None if it has no pixels, for then the leaderboard takes any size."""
        png = Png(self.source, name)
        mask, is_soft = png.mask()
        if is_soft:
            raise FileError(f"{png.where}: holds {SOFT_MASK}. Threshold it.")
        if not png.is_read_alike(mask):
            raise FileError(f"{png.where}: loses pixels when the leaderboard makes it grey. Save it as greyscale.")
        return png.size if mask.any() else None
