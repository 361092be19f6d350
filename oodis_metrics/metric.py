"""The TorchMetrics metric: its state and life cycle."""

from __future__ import annotations

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from oodis_metrics.distributed import gather_records, is_alone, rank_in, to_buffer, to_tensor
from oodis_metrics.evaluation import Evaluation
from oodis_metrics.functional import as_tensors, never_compiled
from oodis_metrics.inputs import Frames, Predictions, read
from oodis_metrics.options import NAMES, RECORDING, differences, resolve
from oodis_metrics.overlap.boxes import as_records
from oodis_metrics.packing import Buffer, pack, seal, unseal
from oodis_metrics.records import FrameKey, Records
from oodis_metrics.scoring.datasets import DataSets
from oodis_metrics.state import State

UpdateHook = Callable[[Predictions, Frames, Records], None]

_STORED_KEY = "records"


class OoDISInstanceAP(Metric):
    """AP, AP50, AP75, AR@k and predictions per frame, by the rules of the OoDIS benchmark.

    Args:
        iou_type: ``"segm"`` for masks or ``"bbox"`` for boxes.
        protocol: ``"cityscapes"`` (the default for masks; a match needs IoU > t) or ``"coco"`` (IoU >= t).
        box_format: ``"xyxy"``, ``"xywh"`` or ``"cxcywh"``, in pixels.
        iou_thresholds: The thresholds that AP and AR average over; by default 0.5, 0.55, ..., 0.95.
        max_detection_thresholds: The k of AR@k. Under ``"coco"``, AP uses each frame's top ``max(k)``.
        min_area: Objects with fewer pixels are ignored; by default 10 under ``"cityscapes"``, else 0.
        anomaly_labels: The ``labels`` to keep. Needed where a batch holds several.
        ignore_index: The value of void in an ``instance_map``, or None.
        dataset_weights: Each data set's weight in the overall scores; by default its number of frames.
        deduplicate: Count a frame that several ranks saw once. Needs each target's ``image_id``.
        kwargs: The keywords of :class:`torchmetrics.Metric`.

    Example:
        >>> from oodis_metrics import OoDISInstanceAP, synthetic
        >>> preds, target = synthetic.batch(8)
        >>> metric = OoDISInstanceAP()
        >>> metric.update(preds, target, dataset="roadanomaly")
        >>> list(metric.compute())[:9]
        ['ap', 'ap50', 'ap75', 'ar1', 'ar10', 'ar100', 'ppf', 'frames', 'roadanomaly/ap']
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def __init__(
        self,
        iou_type: str = "segm",
        protocol: str | None = None,
        box_format: str = "xyxy",
        iou_thresholds: Iterable[float] | None = None,
        max_detection_thresholds: Iterable[int] | None = (1, 10, 100),
        min_area: float | None = None,
        anomaly_labels: int | Iterable[int] | None = None,
        ignore_index: int | None = 255,
        dataset_weights: Mapping[str, float] | None = None,
        deduplicate: bool = True,
        **kwargs: Any,
    ) -> None:
        try:
            super().__init__(**kwargs)
        except ValueError as error:
            raise ValueError(f"{error}. The options are {', '.join(NAMES)} and those of torchmetrics.Metric.") from None
        self.options = resolve(
            iou_type,
            protocol,
            box_format,
            iou_thresholds,
            max_detection_thresholds,
            min_area,
            anomaly_labels,
            ignore_index,
            dataset_weights,
            deduplicate,
        )
        # MetricCollection lets metrics share a state if it has the same name and looks alike after one batch.
        self._state_name = f"records_{hashlib.sha256(repr(self.options).encode()).hexdigest()[:12]}"
        self.add_state(self._state_name, default=[], dist_reduce_fx="cat")
        self._update_hooks: OrderedDict[int, UpdateHook] = OrderedDict()

    def __getattr__(self, name: str) -> Any:
        # TorchMetrics reads and assigns the state by its name, as a list of tensors.
        return self._state.chunks() if name == self.__dict__.get("_state_name") else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == self.__dict__.get("_state_name"):
            name, value = "_state", State(self.options, value)
        super().__setattr__(name, value)

    def _set_chunks(self, chunks: list[Tensor], updates: int) -> None:
        self._state: State = State(self.options, chunks)
        self._update_count = updates

    @never_compiled
    def update(self, preds: Predictions, target: Frames, dataset: str | None = None) -> None:
        """Add a batch: two lists with one dict per frame. A refused batch leaves the state as it was.

        ``dataset`` names the data set of the frames whose target has no ``"dataset"`` of its own.
        """
        self._refuse_if_synced()
        batch = read(preds, target, dataset, self.options)
        if self.options.deduplicate and (self.sync_on_compute or self.dist_sync_on_step):
            self._require_ids(batch.keys)
        for hook in self._update_hooks.values():
            batch = as_records([batch], self.options)
            hook(preds, target, batch)
        self._state.add(batch)
        self.__dict__["_update_count"] += 1  # Module.__setattr__ would be a twentieth of an update of boxes.

    @never_compiled
    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Add a batch with :meth:`update`, and return the scores of that batch alone."""
        state, updates, self._state = self._state, self._update_count, State(self.options, [])
        try:
            self.update(*args, **kwargs)
            records = scored = self._state.unpacked()
        finally:
            self._state, self._update_count = state, updates
        if self.dist_sync_on_step and self.distributed_available_fn():
            scored = self._gather([pack(records)])
        scores = as_tensors(DataSets(scored, self.options, is_batch=True).scores, self.device)
        state.add(records)
        self._update_count, self._forward_cache = updates + 1, scores  # type: ignore[assignment]
        return scores

    @never_compiled
    def compute(self) -> dict[str, Tensor]:
        """The scores of all frames on all ranks, as 0-d float64 tensors. Every rank must call it."""
        datasets = self._datasets()
        datasets.warn_of_undefined_scores(stacklevel=4)
        return as_tensors(datasets.scores, self.device)

    @never_compiled
    def evaluate(self) -> Evaluation:
        """Gather as :meth:`compute` does, and return the frames' curves, errors, intervals and report."""
        return Evaluation(self._datasets())

    def consolidate(self) -> Evaluation:
        """Move the frames of all ranks to the first, whose ``state_dict()`` then holds them all.

        Every rank must call it. It changes no later result, and returns what :meth:`evaluate` does.
        """
        datasets, rank = self._datasets(), rank_in(self.process_group)
        if self._gathers() and rank is not None and len(datasets.records):
            self._set_chunks([] if rank else [to_tensor(pack(datasets.records))], self._update_count)
        return Evaluation(datasets)

    def _require_ids(self, keys: list[FrameKey]) -> None:
        ids = [image_id for _, image_id in keys]
        if None in ids and self.distributed_available_fn() and not is_alone(self.process_group):
            raise ValueError(
                f'target[{ids.index(None)}] has no "image_id". On several ranks, ids tell which frames '
                'DistributedSampler repeated as padding. Add an "image_id" to each target, or pass '
                "`deduplicate=False` if no two ranks see the same frame."
            )

    def _gathers(self) -> bool:
        return bool(self.sync_on_compute and not self._is_synced and self.distributed_available_fn())

    def _datasets(self) -> DataSets:
        # Whether a rank communicates must not depend on its cache.
        if self._gathers():
            return DataSets(self._gather(self._state.buffers()), self.options)
        datasets = self._state.scored or DataSets(self._state.unpacked(), self.options)
        self._state.scored = datasets if self.compute_with_cache else None
        return datasets

    def _gather(self, buffers: list[Buffer]) -> Records:
        return gather_records(buffers, self.options, self.device, self.process_group, self.dist_sync_fn)

    def _refuse_if_synced(self) -> None:
        if self._is_synced:
            raise TorchMetricsUserError("The metric is synced, and new frames would be lost. Call `unsync()` first.")

    def register_update_hook(self, hook: UpdateHook) -> RemovableHandle:
        """Call ``hook(preds, target, records)`` with each accepted batch, until the handle is removed."""
        handle = RemovableHandle(self._update_hooks)
        self._update_hooks[handle.id] = hook
        return handle

    def reset(self) -> None:
        """Forget all frames."""
        self._set_chunks([], 0)
        super().reset()

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the frames of a metric with the same options, or of its ``metric_state`` or ``state_dict()``."""
        self._refuse_if_synced()
        if isinstance(incoming_state, OoDISInstanceAP):
            if differing := differences(self.options.as_json(), incoming_state.options.as_json()):
                raise ValueError(f"Only metrics with the same options can be merged, but {differing}.")
            incoming_state = incoming_state.metric_state
        if isinstance(incoming_state, Mapping) and self._state_name in incoming_state:
            chunks = [chunk.cpu() for chunk in incoming_state[self._state_name]]
        elif isinstance(incoming_state, Mapping) and _STORED_KEY in incoming_state:
            chunks = self._opened(incoming_state[_STORED_KEY])
        else:
            raise ValueError(
                "`merge_state` takes an OoDISInstanceAP with the same options, its `metric_state`, or its "
                f"`state_dict()` after `persistent(True)`. This {type(incoming_state).__name__} is none of them."
            )
        self._set_chunks([*self._state.chunks(), *chunks], self._update_count + bool(chunks))

    def state_dict(  # type: ignore[override]
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """After ``persistent(True)``, this rank's frames as one uint8 tensor under ``"records"``."""
        stored = super().state_dict(destination, prefix, keep_vars=True)
        if stored.pop(prefix + self._state_name, None) is not None:
            stored[prefix + _STORED_KEY] = to_tensor(seal(self.options.as_json(), self._state.buffers()))
        return stored

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if prefix + _STORED_KEY in state_dict:
            chunks = self._opened(state_dict.pop(prefix + _STORED_KEY))
            self.reset()
            self._set_chunks(chunks, len(chunks))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _opened(self, stored: object) -> list[Tensor]:
        if not (isinstance(stored, Tensor) and stored.dtype == torch.uint8 and stored.ndim == 1):
            raise ValueError("The state is damaged: it must be one uint8 vector. Do not cast or reshape it.")
        header, content = unseal(to_buffer(stored))
        if not content:
            return []
        if differing := differences(self.options.as_json(), header, RECORDING):
            raise ValueError(f"The stored frames were recorded with other options: {differing}. Use the same ones.")
        return [to_tensor(bytearray(content))]

    def plot(self, val: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]] | None = None, ax: Any = None) -> Any:
        """Plot the APs and ARs of a result, by default of ``compute()``, or of a list of results over steps.

        Returns the matplotlib figure and axes.
        """

        def rates(scores: Mapping[str, Tensor]) -> dict[str, Tensor]:
            return {key: value for key, value in scores.items() if not key.endswith(("ppf", "frames"))}

        val = self.compute() if val is None else val
        return self._plot(rates(val) if isinstance(val, Mapping) else [rates(step) for step in val], ax)

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        group = process_group or self.process_group
        records = gather_records(self._state.buffers(), self.options, self.device, group, dist_sync_fn)
        self._set_chunks([to_tensor(pack(records))], self._update_count)

    def _apply(self, fn: Callable[..., Any], exclude_state: Sequence[str] = "") -> torch.nn.Module:
        # No cast or move of a parent module reaches the state.
        return super()._apply(fn, exclude_state=[self._state_name])

    def _wrap_update(self, update: Callable[..., Any]) -> Callable[..., Any]:
        # The stock wrapper counts a refused update.
        return update

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        # The stock wrapper skips the gather when it has a cached result, and stays synced after an error.
        return compute

    def __hash__(self) -> int:
        # The stock hash reads the state, and changes with it.
        return id(self)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_update_hooks": OrderedDict()}

    def extra_repr(self) -> str:
        return f"iou_type={self.options.iou_type!r}, protocol={self.options.protocol!r}"
