"""Moving bytes between ranks: one gather, whatever the data, and no pickle."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor

from oodis_metrics.options import Options, differences
from oodis_metrics.records.packing import Buffer, seal, unpack, unseal
from oodis_metrics.records.table import AnyRecords

Gather = Callable[..., list[Tensor]]

# Whoever lets go of a collective last frees its tensors, which takes the GIL. A thread of gloo's that does so aborts a
# process that is exiting, or deadlocks `destroy_process_group`. So each group's latest are held here, without content.
_finished: WeakKeyDictionary[Any, deque[Any]] = WeakKeyDictionary()
_FINISHED_HELD = 16


def to_tensor(buffer: bytearray) -> Tensor:
    return torch.frombuffer(buffer, dtype=torch.uint8)


def to_buffer(tensor: Tensor) -> memoryview:
    return tensor.contiguous().numpy(force=True).data


def _has_process_group() -> bool:
    """Without one, ranks may still talk through a user's ``dist_sync_fn``."""
    return dist.is_available() and dist.is_initialized()


def is_alone(group: Any) -> bool:
    return _has_process_group() and dist.get_world_size(group) == 1


def rank_in(group: Any) -> int | None:
    return dist.get_rank(group) if _has_process_group() else None


def exchange(
    header: dict[str, Any],
    buffers: list[Buffer],
    device: torch.device,
    group: Any = None,
    gather: Gather | None = None,
) -> list[tuple[dict[str, Any], memoryview]]:
    """Every rank's header and content. The message is never empty, so all ranks take the same steps."""
    # Gloo fills the received tensors in a thread of its own, which older torch forbids for those of inference mode.
    with torch.inference_mode(False):
        message = to_tensor(seal(header, buffers)).to(_transport(group, device))
        return [unseal(to_buffer(received))[:2] for received in (gather or _gather)(message, group=group)]


def gather_records(
    kind: type[AnyRecords],
    buffers: list[Buffer],
    options: Options,
    device: torch.device,
    group: Any,
    gather: Gather | None,
) -> list[AnyRecords]:
    """The records of each rank. Every rank sees the same messages, so all raise or none does."""
    messages = exchange(options.as_json(), buffers, device, group, gather)
    for rank, (header, _) in enumerate(messages):
        if differing := differences(messages[0][0], header, messages[0][0]):
            raise ValueError(
                f"The metric has different options on rank 0 and rank {rank}: {differing}. "
                "Construct it with the same options on every rank."
            )
    return [unpack(kind, [content]) for _, content in messages]


def _gather(message: Tensor, group: Any) -> list[Tensor]:
    """TorchMetrics' own gather adds a barrier and, before 1.9, trims uneven tensors in a way that torch deprecates."""
    lengths = torch.cat(_all_gather(torch.tensor([len(message)], device=message.device), group)).tolist()
    padded = _all_gather(torch.nn.functional.pad(message, (0, max(lengths) - len(message))), group)
    return [each[:length] for each, length in zip(padded, lengths, strict=True)]


def _all_gather(tensor: Tensor, group: Any) -> list[Tensor]:
    received = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]
    aliases = [each.detach() for each in (tensor, *received)]
    work = dist.all_gather(aliases[1:], aliases[0], group, async_op=True)
    work.wait()
    if tensor.is_cpu:
        _finished.setdefault(group or dist.group.WORLD, deque(maxlen=_FINISHED_HELD)).append(work)
        for alias in aliases:
            alias.data = alias.new_empty(0)
    return received


def _transport(group: Any, device: torch.device) -> torch.device:
    """A device that the group can gather from. The metric's own may be the CPU under NCCL."""
    if not _has_process_group():
        return device
    kinds = [backend.split(":")[0] for backend in dist.get_backend_config(group).split(",")]
    if "cpu" in kinds:
        return torch.device("cpu")
    return device if device.type in kinds else torch.device(kinds[0])
