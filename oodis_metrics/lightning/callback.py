"""The callback that resets, computes and logs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from oodis_metrics.evaluation import InstanceEvaluation
from oodis_metrics.lightning.trainers import Callback, log_picture, rewind_validation, share, shows_pictures
from oodis_metrics.lightning.worst_frames import WorstFrames
from oodis_metrics.metrics.base import as_tensors
from oodis_metrics.metrics.instance import OoDISInstanceAP
from oodis_metrics.options import is_integer
from oodis_metrics.report.plots import plot_curves, plot_errors
from oodis_metrics.report.style import encoded


class OoDISCallback(Callback):
    """Resets, computes and logs every :class:`~oodis_metrics.OoDISInstanceAP` of the module.

    Scores go to ``val/ap``, ``val/<data set>/ap``, ``test/ap`` and so on; with several metrics, to
    ``val/<name>/ap``. A metric is reset when a loop starts and keeps its frames afterwards, for
    ``evaluate()``. One that the loop does not update, such as a training metric, is left as it was.

    Args:
        plots: Whether to log pictures to TensorBoard and W&B: the curves, the errors and the worst frames.
        images: A function from a batch to its images, one for each frame passed to ``update``. Without
            it, no frame is drawn and no image reaches a logger.
        worst_frames: How many frames to draw.
    """

    def __init__(
        self, plots: bool = True, images: Callable[[Any], Sequence[Any]] | None = None, worst_frames: int = 4
    ) -> None:
        if images is not None and not callable(images):
            raise TypeError("`images` must be a function from a batch to its images, such as `lambda batch: batch[0]`.")
        if not (is_integer(worst_frames) and worst_frames >= 0):
            raise ValueError(f"`worst_frames` must be an integer, 0 or more, but is {worst_frames!r}.")
        self.plots = plots
        self.images = images
        self.worst_frames = worst_frames
        self._forget()

    def _forget(self) -> None:
        self._metrics: dict[str, OoDISInstanceAP] = {}
        self._earlier_states: dict[str, dict[str, Any]] = {}
        self._worst: dict[str, WorstFrames] = {}
        self._evaluations: dict[str, InstanceEvaluation] = {}
        self._ran_a_batch = False

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        _find_metrics(pl_module)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._stop()

    def _stop(self) -> None:
        for worst in self._worst.values():
            worst.close()
        for name, metric in self._metrics.items():
            if name not in self._evaluations and not metric.update_called:
                metric.merge_state(self._earlier_states[name])
        self._forget()

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        rewind_validation(trainer)
        self._metrics = _find_metrics(pl_module)
        for name, metric in self._metrics.items():
            self._earlier_states[name] = metric.metric_state
            metric.reset()
        # Rank 0 decides for all, as it may be the only one with a logger.
        wanted = self.plots and self.worst_frames and not trainer.sanity_checking
        if wanted and self.images and share(trainer, {"draws": shows_pictures(trainer)}, [])[0][0]["draws"]:
            self._worst = {
                name: WorstFrames(each, self.worst_frames, self.images) for name, each in self._metrics.items()
            }

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._ran_a_batch = True
        for worst in self._worst.values():
            worst.begin_step(batch)

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        for name, metric in self._metrics.items():
            # Rank 0 writes the checkpoints, so it gets all frames.
            evaluation = metric.consolidate()
            if not len(evaluation):
                continue
            self._evaluations[name] = evaluation
            scores = as_tensors(evaluation.scores(), metric.device)
            # The ranks agree already. Lightning warns without sync_dist, and a mean would change the last digit.
            agreed = metric.sync_on_compute and metric.process_group is None
            named = {_prefix(trainer, name) + key: value for key, value in scores.items()}
            pl_module.log_dict(named, sync_dist=agreed, reduce_fx="max")
        if self._ran_a_batch and not self._evaluations:
            warnings.warn("OoDISCallback has nothing to log. Call the metric's `update` in each step.", stacklevel=1)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        # Each rank takes part in the gather of frames, whether or not it has any.
        for name, worst in self._worst.items():
            for place, png in enumerate(worst.pictures(trainer), start=1):
                log_picture(trainer, f"{_prefix(trainer, name)}worst_frames/{place}", png)
        if self.plots and trainer.is_global_zero and shows_pictures(trainer):
            for name, evaluation in self._evaluations.items():
                for tag, plot in (("curves", plot_curves), ("errors", plot_errors)):
                    log_picture(trainer, _prefix(trainer, name) + tag, encoded(plot(evaluation, compact=True)))
        if trainer.sanity_checking:
            for metric in self._metrics.values():
                metric.reset()
        self._stop()

    on_test_start = on_validation_start
    on_test_batch_start = on_validation_batch_start
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end


def _find_metrics(module: Any) -> dict[str, OoDISInstanceAP]:
    """The module's metrics by the shortest names that tell them apart."""
    found = {path: each for path, each in module.named_modules() if isinstance(each, OoDISInstanceAP)}
    if not found:
        raise ValueError(
            f"OoDISCallback found no metric in {type(module).__name__}. Assign one in `__init__`, as in "
            "`self.oodis = OoDISInstanceAP()`; several go in a MetricCollection or ModuleDict, not a plain dict."
        )
    names = [path.rpartition(".")[2] for path in found] if len(found) > 1 else [""]
    return dict(zip(names, found.values(), strict=True)) if len(set(names)) == len(names) else found


def _prefix(trainer: Any, name: str) -> str:
    return ("test/" if trainer.testing else "val/") + (f"{name}/" if name else "")
