"""A state as the one tensor of a `state_dict()`: a header, the records, and any held frames that they wait for."""

from __future__ import annotations

from itertools import accumulate, pairwise

import torch
from torch import Tensor

from oodis_metrics.distributed import to_buffer, to_tensor
from oodis_metrics.metrics.state import State
from oodis_metrics.options import Options
from oodis_metrics.records.held import HeldFrames
from oodis_metrics.records.packing import pack, seal, unpack, unseal
from oodis_metrics.records.table import AnyRecords, Records


def to_stored(state: State[AnyRecords], options: Options, rank: int) -> Tensor:
    """A state, with the held frames that it still needs."""
    held = state.held_to_store()
    # The rank gives each rank's state a checksum of its own, even where their frames look the same.
    header = options.as_json() | {"rank": rank} | ({"held": list(map(len, held))} if held else {})
    return to_tensor(seal(header, [*state.buffers(), *held]))


def from_stored(stored: object, kind: type[AnyRecords], options: Options) -> tuple[AnyRecords, HeldFrames, int]:
    """The records of a stored state, its held frames and its checksum."""
    if not (isinstance(stored, Tensor) and stored.dtype == torch.uint8 and stored.ndim == 1):
        raise ValueError("The state is damaged: it must be one uint8 vector. Do not cast or reshape it.")
    header, content, version, checksum = unseal(to_buffer(stored))
    if content and (differing := options.differences(header, options.RECORDING)):
        raise ValueError(f"The stored frames were recorded with other options: {differing}. Use the same ones.")
    lengths = header.get("held", [])
    edges = list(accumulate(lengths, initial=len(content) - sum(lengths)))
    held = HeldFrames(content[start:end] for start, end in pairwise(edges))
    return unpack(kind, [content[: edges[0]]], version), held, checksum


def as_chunks(records: Records) -> list[Tensor]:
    """Records as the chunks of a `State`."""
    return [to_tensor(pack(records))] if len(records) else []
