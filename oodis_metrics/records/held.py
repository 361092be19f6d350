"""Frames that cannot be reduced to records yet. They wait on disk, so that memory does not grow with the epoch."""

from __future__ import annotations

import hashlib
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from threading import Lock
from typing import Any, NamedTuple

from oodis_metrics.records.packing import Buffer


class _Spool:
    """A file that only grows. It has no name, so the system frees it when the process ends, however that happens."""

    def __init__(self) -> None:
        self.writer = os.getpid()
        self._lock = Lock()
        self._end = 0
        self._file = tempfile.TemporaryFile(prefix="oodis-metrics-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, content: Buffer) -> _Place:
        with self._lock:
            start = self._file.seek(self._end)
            self._file.write(content)
            self._file.flush()
            self._end += len(content)
        return _Place(self, start, len(content))

    def read(self, start: int, length: int) -> bytes:
        # A forked process shares the file's position with its parent. A mapping does not use it.
        skipped = start % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(self._file.fileno(), skipped + length, access=mmap.ACCESS_READ, offset=start - skipped) as view:
            return view[skipped:]


class _Place(NamedTuple):
    spool: _Spool
    start: int
    length: int


class HeldFrames:
    """The bytes of frames, each under a ticket that records can name. Threads may share it.

    A ticket is a hash of the bytes. It therefore means the same on every rank and in every copy, and bytes that no
    record names do no harm. A copy shares the file, while a pickle holds the bytes themselves.

    A frame is written while its batch is still being checked. It is stored or merged only once it has been accepted.
    """

    def __init__(self, contents: Iterable[Buffer] = ()) -> None:
        self._places: dict[int, _Place] = {}
        self._accepted: dict[int, _Place] = {}
        self._spool: _Spool | None = None
        self.accept(map(self.add, contents))

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, ticket: int) -> bool:
        return ticket in self._places

    def __getitem__(self, ticket: int) -> bytes:
        spool, start, length = self._places[ticket]
        return spool.read(start, length)

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldFrames, (list(self.contents()),)

    def __deepcopy__(self, memo: object) -> HeldFrames:
        copy = HeldFrames()
        copy._places, copy._accepted, copy._spool = dict(self._places), dict(self._accepted), self._spool
        return copy

    def length(self, ticket: int) -> int:
        return self._places[ticket].length

    def contents(self) -> Iterator[bytes]:
        return map(self.__getitem__, list(self._accepted))

    def add(self, content: Buffer) -> int:
        """Hold these bytes, and return their ticket, which is never 0."""
        ticket = int.from_bytes(hashlib.sha256(content).digest()[:8], "little") or 1
        if ticket not in self._places:
            try:
                if self._spool is None or self._spool.writer != os.getpid():
                    self._spool = _Spool()
                self._places[ticket] = self._spool.append(content)
            except OSError as error:
                raise OSError(
                    error.errno,
                    f"A score map could not be held in a temporary file: {error.strerror}. Set TMPDIR to a folder with "
                    "room for a little over 2 bytes a pixel, or give the metric a `threshold`.",
                ) from error
        return ticket

    def accept(self, tickets: Iterable[int]) -> None:
        """Mark frames that were added as part of the state."""
        self._accepted.update({ticket: self._places[ticket] for ticket in tickets})

    def add_all(self, other: HeldFrames) -> None:
        """Copy what another holds. Sharing its file would keep one file open for each metric ever merged."""
        self.accept(self.add(other[ticket]) for ticket in list(other._accepted) if ticket not in self._accepted)
