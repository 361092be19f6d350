"""The life cycle of every metric. Only this class and its parent touch TorchMetrics' internals."""

from __future__ import annotations

from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, Generic, TypeVar, cast

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from oodis_metrics.distributed import gather_records, is_alone, rank_in
from oodis_metrics.evaluation import Evaluation
from oodis_metrics.inputs import Predictions, Targets
from oodis_metrics.metrics.ranks import join_ranks
from oodis_metrics.metrics.stateful import StatefulMetric
from oodis_metrics.metrics.stored import as_chunks
from oodis_metrics.options import AnyOptions
from oodis_metrics.records.packing import Buffer, pack
from oodis_metrics.records.table import AnyRecords, CheckedFrames, FrameKey, as_records
from oodis_metrics.scoring.datasets import DataSets, check_weighted

AnyEvaluation = TypeVar("AnyEvaluation", bound=Evaluation)
Function = TypeVar("Function", bound=Callable[..., Any])
UpdateHook = Callable[[Predictions, Targets, Any], None]

# While `forward` runs in a thread: its metric, and the batches that `update` has accepted but not yet added.
_forwarded: ContextVar[tuple[object, list[CheckedFrames]] | None] = ContextVar("forwarded", default=None)


def _unshared(records: AnyRecords) -> list[AnyRecords]:
    return [records]


def never_compiled(function: Function) -> Function:
    """Within compiled code, each new number of frames would cause a recompilation."""
    return cast(Function, cast(Any, torch.compiler).disable(function))


def as_tensors(scores: Mapping[str, float], device: torch.device) -> dict[str, Tensor]:
    """Scores as 0-d tensors of the widest float that the device has."""
    dtype = torch.float32 if device.type == "mps" else torch.float64
    values = torch.tensor(list(scores.values()), dtype=dtype, device=device)
    return dict(zip(scores, values.unbind(), strict=True))


class FrameMetric(StatefulMetric[AnyOptions, AnyRecords], Generic[AnyOptions, AnyRecords, AnyEvaluation]):
    """The base of all metrics here: each frame is reduced to records, and every result follows from those.

    It holds the state, stores it, gathers it from all ranks and undoes the padding of `DistributedSampler`.
    A subclass names its three types, and says in `_read` how a batch is checked and reduced. One that can reduce a
    frame only once it has seen all others puts the frame in `_held`, and finishes the work in `_completed`.

    Attributes:
        options: The metric's options, checked and frozen.
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    _datasets_type: ClassVar[type[DataSets[Any, Any]]]
    _evaluation_type: type[AnyEvaluation]

    def __init__(self, options: AnyOptions, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self._update_hooks: OrderedDict[int, UpdateHook] = OrderedDict()

    @abstractmethod
    def _read(self, preds: Predictions, target: Targets, dataset: str | None) -> CheckedFrames:
        """Check a batch, and keep nothing of it but its records or small copies."""

    def _completed(self, records: AnyRecords, share: Callable[[AnyRecords], list[AnyRecords]]) -> AnyRecords:
        """The records of a whole run, ready to be scored.

        All ranks call it with the same records. `share` gives each the records that all pass to it, so whether it is
        called may depend on the options alone.
        """
        return records

    @never_compiled
    def update(self, preds: Predictions, target: Targets, dataset: str | None = None) -> None:
        """Add a batch of frames. A batch that is refused leaves the state as it was.

        Args:
            preds: One `Prediction` dict for each frame. `OoDISInstanceAP` reads `scores` `(N,)` with `masks`
                `(N, H, W)`, an `instance_map` `(H, W)` or `boxes` `(N, 4)`. The other metrics read a `score_map`
                `(H, W)`.
            target: One `Target` dict for each frame, with a `semantic_map`, `instance_map` or `cityscapes_ids`
                `(H, W)`, `masks` `(M, H, W)` or `boxes` `(M, 4)`. On several ranks it needs an `image_id`.
            dataset: The name of the data set, for the frames whose target has no `"dataset"` of its own.

        Raises:
            ValueError: If a value has a wrong shape, is not finite or would be misread. The message names the item.
            TypeError: If a value has a wrong type.
        """
        self._refuse_if_synced()
        batch = self._read(preds, target, dataset)
        self._check_keys(batch.keys)
        for hook in self._update_hooks.values():
            batch = as_records(self._records_type, [batch])
            hook(preds, target, batch)
        forwarded = _forwarded.get()
        if forwarded and forwarded[0] is self:
            forwarded[1].append(batch)
        else:
            self._add(batch)

    @never_compiled
    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Add a batch as `update` does, and score that batch alone.

        Args:
            *args: Those of `update`.
            **kwargs: Those of `update`.

        Returns:
            The keys of `compute()`, for this batch. Scores that a batch leaves undefined are NaN, without a warning.

        Raises:
            ValueError: As `update`.
            TypeError: As `update`.
        """
        batches: list[CheckedFrames] = []
        token = _forwarded.set((self, batches))
        try:
            self.update(*args, **kwargs)
        finally:
            _forwarded.reset(token)
        records = as_records(self._records_type, batches)
        if self.dist_sync_on_step and self.distributed_available_fn():
            scored = self._gather([pack(records)])
        else:
            scored = self._completed(records, _unshared)
        scores = as_tensors(self._datasets_type(scored, self.options, is_whole=False).scores, self.device)
        self._add(records)
        self._forward_cache = scores  # type: ignore[assignment]
        return scores

    @never_compiled
    def compute(self) -> dict[str, Tensor]:
        """Score the frames of all ranks. Every rank must call it.

        Returns:
            0-d float64 tensors on the metric's device: each score weighted over the data sets, the number of `frames`,
            and the same under `<data set>/` for each named data set.

        Raises:
            ValueError: On all ranks alike, if the frames show that the input was misread or that the image ids do not
                name frames, or if the data sets are not those of `dataset_weights`. The frames are kept.
        """
        datasets = self._datasets()
        datasets.warn_of_undefined_scores(stacklevel=4)
        return as_tensors(datasets.scores, self.device)

    @never_compiled
    def evaluate(self) -> AnyEvaluation:
        """Gather the frames of all ranks for a closer look. Every rank must call it.

        Returns:
            An evaluation with the scores, curves and intervals. It never changes and never communicates.

        Raises:
            ValueError: As `compute`.
        """
        return self._evaluation_type(self._datasets())

    def consolidate(self) -> AnyEvaluation:
        """Move the frames of all ranks to the first, whose `state_dict()` then holds them all.

        Every rank must call it. It changes no later result. Score maps that a metric holds stay on their ranks, and
        a `state_dict()` or a pickle then has the results measured on them, but not the maps.

        Returns:
            What `evaluate` returns.

        Raises:
            ValueError: As `compute`.
        """
        datasets, rank = self._datasets(), rank_in(self.process_group)
        if self._gathers() and rank is not None and len(datasets.records):
            self._set_chunks([] if rank else as_chunks(datasets.records), is_complete=True)
        elif self._held and not self._gathers():
            # The completed records can be stored without the held frames.
            self._set_chunks(as_chunks(datasets.records), is_complete=True)
        return self._evaluation_type(datasets)

    def register_update_hook(self, hook: UpdateHook) -> RemovableHandle:
        """Have a function called with each accepted batch.

        Args:
            hook: It is called as `hook(preds, target, records)`.

        Returns:
            A handle whose `remove()` ends the calls.
        """
        handle = RemovableHandle(self._update_hooks)
        self._update_hooks[handle.id] = hook
        return handle

    def plot(self, val: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]] | None = None, ax: Any = None) -> Any:
        """Plot the scores that lie in [0, 1], as TorchMetrics does.

        Args:
            val: A result of `compute()` or `forward`, or a list of them over steps. By default, `compute()`.
            ax: The matplotlib axes to draw on. By default, new ones.

        Returns:
            The matplotlib figure and axes.
        """
        from oodis_metrics.report.style import plain

        def rates(scores: Mapping[str, Tensor]) -> dict[str, Tensor]:
            return {plain(key, 200): value for key, value in scores.items() if not key.endswith(("ppf", "frames"))}

        val = self.compute() if val is None else val
        return self._plot(rates(val) if isinstance(val, Mapping) else [rates(step) for step in val], ax)

    def _check_keys(self, keys: list[FrameKey]) -> None:
        if self.options.dataset_weights:
            check_weighted({dataset for dataset, _ in keys}, self.options)
        ids = [image_id for _, image_id in keys]
        needs_ids = None in ids and self.options.deduplicate and (self.sync_on_compute or self.dist_sync_on_step)
        if needs_ids and self.distributed_available_fn() and not is_alone(self.process_group):
            raise ValueError(
                f'target[{ids.index(None)}] has no "image_id". On several ranks, ids tell which frames '
                'DistributedSampler repeated as padding. Add an "image_id" to each target, or pass '
                "`deduplicate=False` if no two ranks see the same frame."
            )

    def _add(self, batch: CheckedFrames) -> None:
        with self._state.lock:
            self._state.add(batch)
            self.__dict__["_update_count"] += 1  # Module.__setattr__ would be a tenth of an update of boxes.

    def _gathers(self) -> bool:
        return bool(self.sync_on_compute and not self._is_synced and self.distributed_available_fn())

    def _datasets(self) -> DataSets[AnyRecords, AnyOptions]:
        # Whether a rank communicates must not depend on its cache.
        if self._gathers():
            return self._datasets_type(self._gather(self._state.buffers()), self.options)
        with self._state.lock:
            datasets = self._state.scored or self._datasets_type(
                self._completed(self._state.records(), _unshared), self.options
            )
            self._state.scored = datasets if self.compute_with_cache else None
        return datasets

    def _gather(self, buffers: list[Buffer], group: Any = None, gather: Any = None) -> AnyRecords:
        group, gather = group or self.process_group, gather or self.dist_sync_fn

        def gathered(ours: list[Buffer]) -> list[AnyRecords]:
            return gather_records(self._records_type, ours, self.options, self.device, group, gather)

        records = join_ranks(gathered(buffers), self.options.deduplicate)
        return self._completed(records, lambda ours: gathered([pack(ours)]))

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        records = self._gather(self._state.buffers(), process_group, dist_sync_fn)
        self._set_chunks(as_chunks(records), is_complete=True)

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        # The stock wrapper counts a refused update.
        return update

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        # The stock wrapper skips the gather when it has a cached result, and stays synced after an error.
        return compute

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_update_hooks": OrderedDict()}
