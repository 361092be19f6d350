"""The migration of a pickled state of format version 1, which names this module. Today's is in `metrics/`."""

from __future__ import annotations

from torch import Tensor

from oodis_metrics.distributed import to_buffer
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.records.packing import unpack


def State(_options: object, chunks: list[Tensor]) -> InstanceRecords:
    return unpack(InstanceRecords, map(to_buffer, chunks), version=1)
