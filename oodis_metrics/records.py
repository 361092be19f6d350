"""The column table that every frame is reduced to, and from which every result is computed."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]
ImageId = int | str | None
FrameKey = tuple[str | None, ImageId]

# Each column's table and type. Their order is part of the stored format.
COLUMNS: dict[str, tuple[str, np.dtype[Any]]] = {
    "fingerprint": ("frames", np.dtype("<u4")),
    "prediction_count": ("frames", np.dtype("<i4")),
    "region_count": ("frames", np.dtype("<i4")),
    "score": ("predictions", np.dtype("<f8")),
    "area": ("predictions", np.dtype("<f8")),
    "region_area": ("regions", np.dtype("<f8")),
    "region_size": ("regions", np.dtype("<f8")),
    "region_ignored": ("regions", np.dtype("?")),
    "pair_prediction": ("pairs", np.dtype("<i4")),
    "pair_region": ("pairs", np.dtype("<i4")),
    "pair_overlap": ("pairs", np.dtype("<f8")),
}


@dataclass
class Records:
    """Frames, their predictions, their regions, and the pairs of the two that overlap.

    A region is an object or an area to ignore. Predictions and regions lie frame by frame, in the
    order given. Pairs point into both tables and have no order. Nothing changes a column in place.
    """

    keys: list[FrameKey]
    """Data set and image id of each frame."""
    fingerprint: NDArray[np.uint32]
    """Hash of the frame's ground truth."""
    prediction_count: Ints
    region_count: Ints
    score: Floats
    area: Floats
    region_area: Floats
    region_size: Floats
    """The area that decides the size class: the target's ``area`` where it has one."""
    region_ignored: Bools
    pair_prediction: Ints
    pair_region: Ints
    pair_overlap: Floats

    def __len__(self) -> int:
        return len(self.keys)

    def select(self, frames: Ints) -> Records:
        """The given frames, each at most once, in the given order."""
        if len(frames) == len(self) and np.array_equal(frames, np.arange(len(self))):
            return self
        predictions, prediction_shift = _rows(self.prediction_count, frames)
        regions, region_shift = _rows(self.region_count, frames)
        place = np.full(len(self), -1)
        place[frames] = np.arange(len(frames))
        pair_place = place.repeat(self.region_count)[self.pair_region]
        pairs = np.flatnonzero(pair_place >= 0)
        rows = {"frames": frames, "predictions": predictions, "regions": regions, "pairs": pairs}
        columns = {name: getattr(self, name)[rows[table]] for name, (table, _) in COLUMNS.items()}
        columns["pair_prediction"] -= prediction_shift[pair_place[pairs]]
        columns["pair_region"] -= region_shift[pair_place[pairs]]
        return Records([self.keys[frame] for frame in frames.tolist()], **columns)


def _rows(counts: Ints, frames: Ints) -> tuple[Ints, Ints]:
    """The rows of the chosen frames in one table, and how far each frame's rows move up."""
    chosen = counts[frames]
    firsts = starts(counts)[frames]
    return ranges(firsts, chosen), firsts - starts(chosen)


def ranges(firsts: Ints, counts: Ints) -> Ints:
    """``range(first, first + count)`` for each first and count, end to end."""
    indices = (firsts - starts(counts)).repeat(counts)
    indices += np.arange(len(indices))
    return indices


def starts(counts: Sequence[int] | Ints | Bools) -> Ints:
    """Where each group begins when groups of these lengths lie end to end."""
    lengths = np.asarray(counts, dtype=np.int64)
    firsts: Ints = lengths.cumsum() - lengths
    return firsts


def blocks(first: int, end: int, size: int) -> Iterator[slice]:
    """A range in slices of at most this size."""
    return (slice(start, min(start + size, end)) for start in range(first, end, size))


def hashes(rows: NDArray[Any], counts: Ints) -> NDArray[np.uint32]:
    """A hash of each group of so many rows."""
    data, ends = rows.tobytes(), (counts.cumsum() * (rows.shape[1] * rows.itemsize)).tolist()
    return np.array([zlib.crc32(data[start:end]) for start, end in zip([0, *ends], ends, strict=False)], np.uint32)


def join(parts: Sequence[Records], copy: bool = False) -> Records:
    """All frames of ``parts``, one part after the other."""
    if len(parts) == 1 and not copy:
        return parts[0]
    columns = {
        name: np.concatenate([np.empty(0, dtype), *(getattr(part, name) for part in parts)], dtype=dtype)
        for name, (_, dtype) in COLUMNS.items()
    }
    pairs = np.array([len(part.pair_region) for part in parts], np.int64)
    columns["pair_prediction"] += starts([len(part.score) for part in parts]).repeat(pairs)
    columns["pair_region"] += starts([len(part.region_area) for part in parts]).repeat(pairs)
    return Records(list(chain.from_iterable(part.keys for part in parts)), **columns)


class GrowingRecords:
    """As :func:`join`, for parts that come one by one, so that they need not be kept until the end."""

    def __init__(self) -> None:
        self.keys: list[FrameKey] = []
        self._room = {name: np.empty(0, dtype) for name, (_, dtype) in COLUMNS.items()}
        self._filled = dict(self._room)

    def add(self, part: Records) -> None:
        filled = {}
        for name, earlier in self._filled.items():
            rows = len(earlier) + len(getattr(part, name))
            if rows > len(self._room[name]):
                # Room takes no memory before it is written to.
                room = np.empty(8 * rows, earlier.dtype)
                room[: len(earlier)] = earlier
                self._room[name] = room
            filled[name] = self._room[name][:rows]
            filled[name][len(earlier) :] = getattr(part, name)
        for name, target in (("pair_prediction", "score"), ("pair_region", "region_area")):
            filled[name][len(self._filled[name]) :] += len(self._filled[target])
        self._filled = filled
        self.keys += part.keys

    def records(self) -> Records:
        """The frames so far, which later parts leave as they are."""
        return Records(list(self.keys), **self._filled)


def join_ranks(ranks: Sequence[Records], deduplicate: bool) -> Records:
    """The frames of all ranks in the order in which ``DistributedSampler`` dealt them.

    With ``deduplicate``, the n-th copy of a frame on one rank and its n-th copy on another are the
    same frame, and the first one dealt stays.
    """
    joined = join(ranks)
    dealt = np.concatenate([np.arange(len(rank)) for rank in ranks]).argsort(kind="stable")
    if not deduplicate:
        return joined.select(dealt)
    identities: list[object] = []
    for rank in ranks:
        copies: Counter[object] = Counter()
        for frame in zip(rank.keys, rank.fingerprint.tolist(), strict=True):
            copies[frame] += 1
            identities.append(object() if frame[0][1] is None else (frame, copies[frame]))
    first: dict[object, int] = {}
    for index in dealt.tolist():
        first.setdefault(identities[index], index)
    return joined.select(np.fromiter(first.values(), np.int64, len(first)))
