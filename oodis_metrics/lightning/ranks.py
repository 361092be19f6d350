"""Moving bytes between the ranks of a Trainer, also under a strategy without a process group, such as XLA's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from oodis_metrics.distributed import exchange
from oodis_metrics.metrics.base import FrameMetric
from oodis_metrics.records.packing import Buffer


def share(trainer: Any, header: dict[str, Any], buffers: list[Buffer]) -> list[tuple[dict[str, Any], memoryview]]:
    """Every rank's header and bytes. Every rank must call it."""
    if trainer.world_size == 1:
        return [(header, memoryview(b"".join(buffers)))]
    gather = partial(_gather_by_strategy, trainer) if _lacks_process_group(trainer) else None
    return exchange(header, buffers, trainer.strategy.root_device, gather=gather)


@contextmanager
def reaching_all_ranks(trainer: Any, metric: FrameMetric[Any, Any, Any]) -> Iterator[None]:
    """Lend the strategy's gather to a metric that would otherwise take its own rank for the only one."""
    own = metric.dist_sync_fn, metric.distributed_available_fn
    if _lacks_process_group(trainer) and metric.dist_sync_fn is None:
        metric.dist_sync_fn, metric.distributed_available_fn = partial(_gather_by_strategy, trainer), lambda: True
    try:
        yield
    finally:
        metric.dist_sync_fn, metric.distributed_available_fn = own


def _lacks_process_group(trainer: Any) -> bool:
    return bool(trainer.world_size > 1 and not torch.distributed.is_initialized())


def _gather_by_strategy(trainer: Any, message: Tensor, group: Any = None) -> list[Tensor]:
    def of_all_ranks(vector: Tensor) -> Any:
        # XLA lays the ranks' vectors end to end, and other strategies stack them.
        return trainer.strategy.all_gather(vector).cpu().reshape(trainer.world_size, -1)

    lengths = of_all_ranks(torch.tensor([len(message)], dtype=torch.int32, device=message.device))[:, 0].tolist()
    padded = of_all_ranks(torch.nn.functional.pad(message, (0, max(lengths) - len(message))))
    return [each[:length] for each, length in zip(padded, lengths, strict=True)]
