"""The keywords of TorchMetrics, spelt out so that a type checker can refuse any other."""

from collections.abc import Callable
from typing import Any, TypedDict


class MetricKeywords(TypedDict, total=False):
    """The keywords that every metric hands on to `torchmetrics.Metric`. Set them alike on all ranks.

    Attributes:
        sync_on_compute: Whether `compute()` gathers the frames of all ranks. It does by default.
        dist_sync_on_step: Whether `forward` gathers the batches of all ranks. It does not by default.
        process_group: The ranks to gather from; by default all.
        dist_sync_fn: A function to gather one tensor with, in place of `torch.distributed`.
        distributed_available_fn: A function that tells whether there are other ranks.
        compute_with_cache: Whether a single process keeps its result until the next batch. It does by default.
        compute_on_cpu: Has no effect, as the state is always on the CPU.
    """

    sync_on_compute: bool
    dist_sync_on_step: bool
    process_group: Any
    dist_sync_fn: Callable[..., Any] | None
    distributed_available_fn: Callable[[], bool] | None
    compute_with_cache: bool
    compute_on_cpu: bool
