"""What differs between, or is shared by, the two packages that a Trainer may come from."""

from __future__ import annotations

import io
from typing import Any

import lightning.pytorch
import numpy as np
import pytorch_lightning
import torch
from PIL import Image

from oodis_metrics.distributed import exchange
from oodis_metrics.records.packing import Buffer

_TENSORBOARD = lightning.pytorch.loggers.TensorBoardLogger, pytorch_lightning.loggers.TensorBoardLogger
_WANDB = lightning.pytorch.loggers.WandbLogger, pytorch_lightning.loggers.WandbLogger


class Callback(lightning.pytorch.Callback, pytorch_lightning.Callback):  # type: ignore[misc]
    """Each package's Trainer accepts only callbacks of its own base class."""


def shows_pictures(trainer: Any) -> bool:
    return any(isinstance(logger, _TENSORBOARD + _WANDB) for logger in trainer.loggers)


def log_picture(trainer: Any, tag: str, png: bytes) -> None:
    """Log at the step of the validation's scalars, which within ``fit`` is one before ``global_step``."""
    step = int(trainer.callback_metrics.get("step", trainer.fit_loop.epoch_loop._batches_that_stepped))
    image = Image.open(io.BytesIO(png)).convert("RGB")
    for logger in trainer.loggers:
        if isinstance(logger, _TENSORBOARD):
            logger.experiment.add_image(tag, np.asarray(image), step, dataformats="HWC")
        elif isinstance(logger, _WANDB):
            logger.log_image(tag, [image], step)


def rewind_validation(trainer: Any) -> None:
    """Make a validation that is resumed halfway run whole.

    Lightning would run only the remaining number of batches, from the start of the loaders.
    """
    loop = trainer.fit_loop.epoch_loop.val_loop
    if trainer.validating and loop.restarting and (done := loop.batch_progress.current.ready):
        loop._data_fetcher.fetched -= done
        loop.batch_progress.reset_on_run()


def share(trainer: Any, header: dict[str, Any], buffers: list[Buffer]) -> list[tuple[dict[str, Any], memoryview]]:
    """Every rank's header and bytes."""
    if trainer.world_size > 1 and torch.distributed.is_initialized():
        return exchange(header, buffers, trainer.strategy.root_device)
    return [(header, memoryview(b"".join(buffers)))]
