"""The frames that one process has seen."""

from __future__ import annotations

from torch import Tensor

from oodis_metrics.distributed import to_buffer, to_tensor
from oodis_metrics.options import Options
from oodis_metrics.overlap.boxes import BoxBatch, as_records
from oodis_metrics.packing import Buffer, pack, unpack
from oodis_metrics.records import Records

_WAITING_ROWS = 1 << 15
_ROWS_PER_BATCH = 128


class State:
    """Packed records as uint8 tensors on the CPU, which no cast can alter.

    A batch of boxes is too small to pay for its NumPy calls, so the newest checked batches wait and are
    reduced together. The list of chunks is replaced, never changed, as a MetricCollection may share it.
    """

    def __init__(self, options: Options, chunks: list[Tensor]) -> None:
        self._options = options
        self._chunks = chunks
        self._waiting: list[Records | BoxBatch] = []
        self._waiting_rows = 0

    def add(self, batch: Records | BoxBatch) -> None:
        self._waiting.append(batch)
        self._waiting_rows += _ROWS_PER_BATCH + len(batch.score)
        if self._waiting_rows >= _WAITING_ROWS:
            self.chunks()

    def chunks(self) -> list[Tensor]:
        if self._waiting:
            self._chunks = [*self._chunks, to_tensor(pack(as_records(self._waiting, self._options)))]
            self._waiting, self._waiting_rows = [], 0
        return self._chunks

    def unpacked(self) -> Records:
        return unpack(self.buffers()) if self._chunks else as_records(self._waiting, self._options)

    def buffers(self) -> list[Buffer]:
        return [to_buffer(chunk) for chunk in self.chunks()]
