"""How TorchMetrics sees, copies, merges and stores a `State`."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from oodis_metrics.distributed import rank_in
from oodis_metrics.metrics.state import State, held_by
from oodis_metrics.metrics.stored import as_chunks, from_stored, to_stored
from oodis_metrics.options import AnyOptions
from oodis_metrics.records.held import HeldFrames
from oodis_metrics.records.table import AnyRecords

_STORED_KEY = "records"


class StatefulMetric(Metric, Generic[AnyOptions, AnyRecords]):
    """The half of `FrameMetric` that keeps the frames of one process.

    Attributes:
        options: The metric's options, checked and frozen.
    """

    _records_type: type[AnyRecords]
    _state: State[AnyRecords]

    def __init__(self, options: AnyOptions, **kwargs: Any) -> None:
        try:
            super().__init__(**kwargs)
        except ValueError as error:
            known = ", ".join(options.names())
            raise ValueError(f"{error}. The options are {known} and those of torchmetrics.Metric.") from None
        self.options = options
        # MetricCollection lets metrics share a state if it has the same name and looks alike after one batch.
        self._state_name = f"records_{hashlib.sha256(repr(options).encode()).hexdigest()[:12]}"
        self.add_state(self._state_name, default=[], dist_reduce_fx="cat")

    def reset(self) -> None:
        """Forget all frames."""
        self._state = State(self._records_type, [])
        super().reset()

    def set_aside(self) -> Callable[[], None]:
        """Reset the metric in a way that can be undone.

        Returns:
            A function that puts the earlier frames back, in place of any added since.
        """
        state, updates = self._state, self._update_count
        self.reset()

        def put_back() -> None:
            self._state, self._update_count = state, updates

        return put_back

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the frames of another metric.

        Args:
            incoming_state: A metric of this class with the same options, its `metric_state`, or its `state_dict()`.

        Raises:
            ValueError: If it is none of these.
        """
        self._refuse_if_synced()
        if isinstance(incoming_state, StatefulMetric):
            if differing := self.options.differences(incoming_state.options.as_json()):
                raise ValueError(f"Only metrics with the same options can be merged, but {differing}.")
            incoming_state = incoming_state.metric_state
        if isinstance(incoming_state, Mapping) and self._state_name in incoming_state:
            incoming = incoming_state[self._state_name]
            chunks, held = [chunk.cpu() for chunk in incoming], held_by(incoming)
        elif isinstance(incoming_state, Mapping) and _STORED_KEY in incoming_state:
            records, held, _ = from_stored(incoming_state[_STORED_KEY], self._records_type, self.options)
            chunks = as_chunks(records)
        else:
            raise ValueError(
                f"`merge_state` takes an {self.options.METRIC} with the same options, its `metric_state`, or its "
                f"`state_dict()` after `persistent(True)`. This {type(incoming_state).__name__} is none of them."
            )
        self._held.add_all(held)
        self._set_chunks([*self._state.chunks(), *chunks])
        self._update_count += bool(chunks)

    def state_dict(  # type: ignore[override]
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Store this rank's frames, if `persistent(True)` was called.

        Args:
            destination: A dict to add to.
            prefix: What the key begins with.
            keep_vars: Has no effect, as the state has no gradients.

        Returns:
            A dict with one uint8 tensor under `"records"`, which every later release opens. Score maps that wait
            for their threshold are part of it, unless `consolidate()` came after the last frame.
        """
        stored = super().state_dict(destination, prefix, keep_vars=True)
        if stored.pop(prefix + self._state_name, None) is not None:
            rank = 0 if self._is_synced else rank_in(None) or 0
            with self._state.lock:
                stored[prefix + _STORED_KEY] = to_stored(self._state, self.options, rank)
        return stored

    @property
    def _held(self) -> HeldFrames:
        """This rank's frames that wait on disk. They stay until `reset()`, and never go to another rank."""
        return self._state.held

    def _refuse_if_synced(self) -> None:
        if self._is_synced:
            raise TorchMetricsUserError("The metric is synced, and new frames would be lost. Call `unsync()` first.")

    def _set_chunks(self, chunks: list[Tensor], is_complete: bool = False) -> None:
        self._state = State(self._records_type, chunks, self._held, is_complete)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if prefix + _STORED_KEY in state_dict:
            records, held, checksum = from_stored(
                state_dict.pop(prefix + _STORED_KEY), self._records_type, self.options
            )
            # Lightning loads a checkpoint on every rank. By their origin, its frames count once even without ids.
            origin = np.where(records.origin, records.origin, np.uint32(checksum or 1))
            self.reset()
            self._state = State(self._records_type, as_chunks(replace(records, origin=origin)), held)
            self._update_count = min(1, len(records))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _apply(self, fn: Callable[..., Any], exclude_state: Sequence[str] = "") -> torch.nn.Module:
        # No cast or move of a parent module reaches the state.
        return super()._apply(fn, exclude_state=[self._state_name])

    def __getattr__(self, name: str) -> Any:
        # TorchMetrics reads and assigns the state by its name, as a list of tensors.
        return self._state.as_list() if name == self.__dict__.get("_state_name") else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == self.__dict__.get("_state_name"):
            # A list without held frames may be the copy that `unsync` puts back, which still needs the present ones.
            held = held_by(value) or (self._held if "_state" in self.__dict__ else None)
            name, value = "_state", State(self._records_type, value, held)
        super().__setattr__(name, value)

    def __hash__(self) -> int:
        # The stock hash reads the state, and changes with it.
        return id(self)
