"""The frames that one process has seen."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from threading import RLock
from typing import Any, Generic

from torch import Tensor

from oodis_metrics.distributed import to_buffer, to_tensor
from oodis_metrics.records.held import HeldFrames
from oodis_metrics.records.packing import Buffer, pack, unpack
from oodis_metrics.records.table import AnyRecords, CheckedFrames, GrowingRecords, as_records

_MOST_WAITING_BYTES = 1 << 20
_BYTES_AROUND_A_BATCH = 1 << 12


class ChunksWithFrames(list[Tensor]):
    """A state as TorchMetrics sees it, a list of tensors, which takes its held frames along wherever it is handed."""

    def __init__(self, chunks: Iterable[Tensor], held: HeldFrames) -> None:
        super().__init__(chunks)
        self.held = held

    def __add__(self, later: Any) -> Any:
        # Wrappers such as Running join states so.
        held = deepcopy(self.held)
        held.add_all(held_by(later))
        return ChunksWithFrames([*self, *later], held)

    def __radd__(self, earlier: Iterable[Tensor]) -> ChunksWithFrames:
        return ChunksWithFrames([*earlier, *self], self.held)


def held_by(chunks: Iterable[Tensor]) -> HeldFrames:
    """The held frames that came with these chunks."""
    return chunks.held if isinstance(chunks, ChunksWithFrames) else HeldFrames()


class State(Generic[AnyRecords]):
    """The frames as packed chunks: uint8 tensors on the CPU, which no cast can alter. Threads may share it.

    A small batch does not pay for its NumPy calls, so the newest batches wait and are joined together. They are packed
    only when the chunks are asked for. The list of chunks is replaced, never changed, as a MetricCollection may share
    it.
    """

    def __init__(
        self, kind: type[AnyRecords], chunks: list[Tensor], held: HeldFrames | None = None, is_complete: bool = False
    ) -> None:
        self.lock = RLock()
        self.held = HeldFrames() if held is None else held
        self.scored: Any = None
        """The metric's cache, which is emptied when a batch is added."""
        self._is_complete = is_complete
        self._kind = kind
        self._chunks = list(chunks)
        self._joined = GrowingRecords(kind)
        self._waiting: list[CheckedFrames] = []
        self._waiting_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        with self.lock:
            return State, (self._kind, self.chunks()), self.held_to_store() or None

    def __setstate__(self, contents: list[bytes]) -> None:
        self.held = HeldFrames(contents)

    def __deepcopy__(self, memo: dict[int, Any]) -> State[AnyRecords]:
        with self.lock:
            return State(self._kind, deepcopy(self.chunks(), memo), deepcopy(self.held, memo), self._is_complete)

    def held_to_store(self) -> list[bytes]:
        """The held frames for a checkpoint or a pickle. Complete records give their result without these gigabytes."""
        return [] if self._is_complete else list(self.held.contents())

    def as_list(self) -> list[Tensor]:
        """The state for TorchMetrics."""
        return ChunksWithFrames(self.chunks(), self.held) if self.held else self.chunks()

    def add(self, batch: CheckedFrames) -> None:
        with self.lock:
            self.scored = None
            self._is_complete = False
            self._waiting.append(batch)
            self._waiting_bytes += _BYTES_AROUND_A_BATCH + batch.nbytes
            if self._waiting_bytes >= _MOST_WAITING_BYTES:
                self._join_waiting()

    def chunks(self) -> list[Tensor]:
        with self.lock:
            self._join_waiting()
            if self._joined.keys:
                chunk = to_tensor(pack(self._joined.records()))
                self._chunks, self._joined = [*self._chunks, chunk], GrowingRecords(self._kind)
            return self._chunks

    def buffers(self) -> list[Buffer]:
        return [to_buffer(chunk) for chunk in self.chunks()]

    def records(self) -> AnyRecords:
        with self.lock:
            if self._chunks:
                return unpack(self._kind, self.buffers())
            if not self._joined.keys:
                return as_records(self._kind, self._waiting)
            self._join_waiting()
            return self._joined.records()

    def _join_waiting(self) -> None:
        if self._waiting:
            self._joined.add(as_records(self._kind, self._waiting))
            self._waiting, self._waiting_bytes = [], 0
