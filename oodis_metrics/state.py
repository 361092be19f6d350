"""The frames that one process has seen."""

from __future__ import annotations

from torch import Tensor

from oodis_metrics.distributed import to_buffer, to_tensor
from oodis_metrics.options import Options
from oodis_metrics.overlap.boxes import BoxBatch, as_records
from oodis_metrics.packing import Buffer, pack, unpack
from oodis_metrics.records import GrowingRecords, Records
from oodis_metrics.scoring.datasets import DataSets

_WAITING_ROWS = 1 << 15
_ROWS_PER_BATCH = 128


class State:
    """The frames as packed ``chunks``: uint8 tensors on the CPU, which no cast can alter.

    A batch of boxes is too small to pay for its NumPy calls, so the newest checked batches wait and are reduced
    together. They are packed only when the chunks are asked for. The list of chunks is replaced, never changed,
    as a MetricCollection may share it.
    """

    def __init__(self, options: Options, chunks: list[Tensor]) -> None:
        self._options = options
        self._chunks = chunks
        self._reduced = GrowingRecords()
        self._waiting: list[Records | BoxBatch] = []
        self._waiting_rows = 0
        self.scored: DataSets | None = None
        """Kept for the metric until a batch is added."""

    def __reduce__(self) -> tuple[type[State], tuple[Options, list[Tensor]]]:
        return State, (self._options, self.chunks())

    def add(self, batch: Records | BoxBatch) -> None:
        self.scored = None
        self._waiting.append(batch)
        self._waiting_rows += _ROWS_PER_BATCH + len(batch.score)
        if self._waiting_rows >= _WAITING_ROWS:
            self._reduce()

    def _reduce(self) -> None:
        if self._waiting:
            self._reduced.add(as_records(self._waiting, self._options))
            self._waiting, self._waiting_rows = [], 0

    def chunks(self) -> list[Tensor]:
        self._reduce()
        if self._reduced.keys:
            chunk = to_tensor(pack(self._reduced.records()))
            self._chunks, self._reduced = [*self._chunks, chunk], GrowingRecords()
        return self._chunks

    def unpacked(self) -> Records:
        if self._chunks:
            return unpack(self.buffers())
        if not self._reduced.keys:
            return as_records(self._waiting, self._options)
        self._reduce()
        return self._reduced.records()

    def buffers(self) -> list[Buffer]:
        return [to_buffer(chunk) for chunk in self.chunks()]
