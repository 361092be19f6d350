"""The callback that resets, computes and logs."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from torchmetrics import MetricCollection

from oodis_metrics.evaluation import Evaluation
from oodis_metrics.lightning import trainers
from oodis_metrics.lightning.loggers import log_picture, log_table, shows_pictures
from oodis_metrics.lightning.ranks import reaching_all_ranks, share
from oodis_metrics.lightning.saved_evaluations import Save, SavedEvaluations
from oodis_metrics.lightning.scores import LoopScores
from oodis_metrics.lightning.worst_frames import WorstFrames
from oodis_metrics.metrics.base import FrameMetric, as_tensors
from oodis_metrics.options import is_integer
from oodis_metrics.report import summary_figures
from oodis_metrics.report.style import encoded

_Metrics = dict[str, FrameMetric[Any, Any, Any]]


@dataclass
class _Loop:
    """What is held from the start of one validation or test to its end. Metrics go by their path in the module."""

    metrics: _Metrics = field(default_factory=dict)
    put_back: dict[str, Callable[[], None]] = field(default_factory=dict)
    cleanup: ExitStack = field(default_factory=ExitStack)
    worst: dict[str, WorstFrames] = field(default_factory=dict)
    evaluations: dict[str, Evaluation] = field(default_factory=dict)
    scores: LoopScores | None = None
    outputs: Mapping[str, Any] = field(default_factory=dict)
    ran_a_batch: bool = False


class OoDISCallback(trainers.Callback):
    """Resets, computes and logs every metric of this package that the module holds.

    Scores go to `val/ap`, `val/pixel_ap`, `val/siou`, `val/<data set>/ap`, `test/ap` and so on. Where two metrics that
    a loop updated have a score of the same name, their names go in between, as in `val/boxes/ap`.

    A metric is reset when a loop starts and keeps its frames afterwards, for `evaluate()`. One that the loop does not
    update, such as a training metric, is left as it was. So is every metric after the sanity check.

    Args:
        plots: Whether to log pictures to TensorBoard, W&B and MLflow: the curves, the errors and the worst frames.
        images: A function from a batch to its images, one for each frame passed to `update`. Without it, no frame is
            drawn and no image reaches a logger.
        worst_frames: How many frames to draw.
        save: Which evaluations to keep as files for `oodis_metrics.load`: those of `"all"` validations, or those of
            the `"best"`. The best is the one that `ModelCheckpoint` picks, if it monitors something that the validation
            logs. Else it has the highest AP or, without that metric, the highest first score. `trainer.validate` and
            `trainer.test` always save.
        save_dir: The folder for these files; by default `evaluations` in the Trainer's `log_dir`.

    Raises:
        ValueError: If an option has a wrong value.
        TypeError: If `images` is not a function.

    Examples:
        >>> callback = OoDISCallback(images=lambda batch: batch[0], save="best")
        >>> callback.saved
        {}
    """

    def __init__(
        self,
        plots: bool = True,
        images: Callable[[Any], Sequence[Any]] | None = None,
        worst_frames: int = 4,
        save: Save | None = None,
        save_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if images is not None and not callable(images):
            raise TypeError("`images` must be a function from a batch to its images, such as `lambda batch: batch[0]`.")
        if not (is_integer(worst_frames) and worst_frames >= 0):
            raise ValueError(f"`worst_frames` must be an integer, 0 or more, but is {worst_frames!r}.")
        if save not in (None, *get_args(Save)):
            raise ValueError(f'`save` must be "all", "best" or None, but is {save!r}. A folder goes in `save_dir`.')
        if save_dir is not None and save is None:
            raise ValueError('`save_dir` is given, but nothing would be saved. Add `save="all"` or `save="best"`.')
        self.plots = plots
        self.images = images
        self.worst_frames = worst_frames
        self._files = SavedEvaluations(save, save_dir) if save else None
        self._loop = _Loop()
        self._last_logged: list[str] = []

    @property
    def saved(self) -> dict[str, Path]:
        """On rank 0, the files that were saved last, by their metric's name. After a fit, those of the best."""
        return dict(self._files.latest) if self._files else {}

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Choose the folder for saved evaluations."""
        if self._files and stage != "predict" and not trainer.fast_dev_run:
            self._files.choose_folder(trainer)

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        """Refuse a module without a metric before it trains."""
        _find_metrics(pl_module)
        self._last_logged = []

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        """Reset the metrics."""
        trainers.rewind_validation(trainer)
        loop = self._loop = _Loop(_find_metrics(pl_module))
        wanted = self.plots and self.images and self.worst_frames and not trainer.sanity_checking
        # Rank 0 decides for all, as it may be the only one with a logger.
        draws = wanted and share(trainer, {"draws": shows_pictures(trainer)}, [])[0][0]["draws"]
        for path, metric in loop.metrics.items():
            loop.put_back[path] = metric.set_aside()
            loop.cleanup.enter_context(reaching_all_ranks(trainer, metric))
            if draws and self.images and WorstFrames.can_draw(metric):
                loop.worst[path] = WorstFrames(metric, self.worst_frames, self.images)
                loop.cleanup.callback(loop.worst[path].close)

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Note the batch, whose images the worst frames may need."""
        loop = self._loop
        loop.ran_a_batch = True
        for worst in loop.worst.values():
            worst.begin_step(batch)
        if not trainer.sanity_checking:
            # The earlier frames of an updated metric will not come back, and may be gigabytes of score maps.
            loop.put_back = {path: each for path, each in loop.put_back.items() if not loop.metrics[path].update_called}

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Gather the frames of all ranks, and log the scores."""
        if trainer.sanity_checking:
            return
        loop = self._loop
        for path, metric in loop.metrics.items():
            # Rank 0 writes the checkpoints, so it gets all frames.
            if len(evaluation := metric.consolidate()):
                loop.evaluations[path] = evaluation
        self._last_logged = list(loop.evaluations)
        if not loop.evaluations:
            if loop.ran_a_batch:
                warnings.warn(
                    "OoDISCallback has nothing to log. Call the metric's `update` in each step.", stacklevel=1
                )
            return
        loop.scores, loop.outputs = LoopScores(loop.evaluations), trainers.loop_outputs(trainer)
        scores = as_tensors(_keyed(trainer, loop.scores), pl_module.device)
        updated = [loop.metrics[path] for path in loop.evaluations]
        ranks_agree = all(metric.sync_on_compute and metric.process_group is None for metric in updated)
        # `rank_zero_only` leaves each rank's value as it is, and `sync_dist` tells Lightning that this is right.
        pl_module.log_dict(scores, sync_dist=ranks_agree, rank_zero_only=True)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        """Save the evaluations, and log the table and the pictures at the step of the scores."""
        loop = self._loop
        if loop.scores:
            logged = _keyed(trainer, loop.scores)
            if self._files and trainer.is_global_zero and not trainer.fast_dev_run:
                named = {loop.scores.names[path]: evaluation for path, evaluation in loop.evaluations.items()}
                self._files.add(trainer, named, {**logged, **loop.outputs})
            self._show(trainer, loop.scores)
            trainers.print_once(trainer, logged)
        self._end_loop(keeps_frames=not trainer.sanity_checking)

    on_test_start = on_validation_start
    on_test_batch_start = on_validation_batch_start
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Leave each metric with the frames that the loop gave it, or else with its earlier ones."""
        self._end_loop(keeps_frames=True)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Have a spawned process hand the frames of the last validation back with the weights."""
        if stage == "fit" and trainers.is_spawned(trainer):
            for path in self._last_logged:
                pl_module.get_submodule(path).persistent(True)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Keep the frames, which may be gigabytes of score maps, out of metrics that are hyperparameters."""
        hyperparameters = checkpoint.get(pl_module.CHECKPOINT_HYPER_PARAMS_KEY, {})
        for name, value in pl_module.hparams.items() if isinstance(pl_module.hparams, dict) else ():
            if isinstance(value, FrameMetric | MetricCollection):
                hyperparameters[name] = value.clone()
                hyperparameters[name].reset()

    def state_dict(self) -> dict[str, Any]:
        """Which saved evaluation is the best so far, for a checkpoint."""
        return self._files.state_dict() if self._files else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take a result of `state_dict` back."""
        if self._files:
            self._files.load_state_dict(state_dict)

    def _show(self, trainer: Any, scores: LoopScores) -> None:
        loop, stage = self._loop, trainers.stage_of(trainer)
        step = trainers.step_of(trainer, loop.outputs)
        for path, evaluation in loop.evaluations.items():
            # Each rank takes part in the gather of the worst frames, whether or not it has any.
            pictures = loop.worst[path].pictures(trainer) if path in loop.worst else {}
            if self.plots and trainer.is_global_zero and shows_pictures(trainer):
                pictures |= {name: encoded(figure) for name, figure in summary_figures(evaluation).items()}
            for name, png in pictures.items():
                log_picture(trainer, f"{stage}/{scores.scopes[path]}{name}", png, step)
        if trainer.is_global_zero:
            log_table(trainer, f"{stage}/scores", scores.by_dataset(), step)

    def _end_loop(self, keeps_frames: bool) -> None:
        loop, self._loop = self._loop, _Loop()
        loop.cleanup.close()
        for path, put_back in loop.put_back.items():
            if not (keeps_frames and (path in loop.evaluations or loop.metrics[path].update_called)):
                put_back()


def _find_metrics(module: Any) -> _Metrics:
    found = {path: each for path, each in module.named_modules() if isinstance(each, FrameMetric)}
    if not found:
        raise ValueError(
            f"OoDISCallback found no metric in {type(module).__name__}. Assign one in `__init__`, as in "
            "`self.oodis = OoDISInstanceAP()`; several go in a MetricCollection or ModuleDict, not a plain dict."
        )
    return found


def _keyed(trainer: Any, scores: LoopScores) -> dict[str, float]:
    return {f"{trainers.stage_of(trainer)}/{key}": value for key, value in scores.by_key().items()}
