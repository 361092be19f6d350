"""Lets `torch.load(weights_only=True)` open our metrics, which Lightning's `save_hyperparameters` pickles."""

from __future__ import annotations

import torch
from torchmetrics import MetricCollection
from torchmetrics.metric import jit_distributed_available
from torchmetrics.utilities.data import dim_zero_cat

from oodis_metrics.metrics.state import State


def allow_in_checkpoints(*classes: type) -> None:
    """Put a metric's classes, and what every metric refers to, on torch's list of what a checkpoint may hold.

    A checkpoint can call whatever is on that list with arguments of its choice. So nothing may be named here whose
    constructor or `__setstate__` takes a path, imports, or runs what it is given. Users' subclasses stay off the list.
    """
    # Before 2.4, torch has no such list, and Lightning opens a checkpoint without restriction.
    if hasattr(torch.serialization, "add_safe_globals"):
        shared = State, MetricCollection, dim_zero_cat, jit_distributed_available
        torch.serialization.add_safe_globals([*classes, *shared])
