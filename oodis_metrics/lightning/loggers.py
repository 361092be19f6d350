"""Pictures and tables, which each logger takes in a way of its own."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Mapping
from typing import Any

import lightning.pytorch
import numpy as np
import pytorch_lightning
from PIL import Image

_TENSORBOARD = lightning.pytorch.loggers.TensorBoardLogger, pytorch_lightning.loggers.TensorBoardLogger
_WANDB = lightning.pytorch.loggers.WandbLogger, pytorch_lightning.loggers.WandbLogger
_MLFLOW = lightning.pytorch.loggers.MLFlowLogger, pytorch_lightning.loggers.MLFlowLogger


def shows_pictures(trainer: Any) -> bool:
    """Whether any logger of this rank can show a picture."""
    return any(isinstance(logger, _TENSORBOARD + _WANDB + _MLFLOW) for logger in trainer.loggers)


def log_picture(trainer: Any, key: str, png: bytes, step: int) -> None:
    """Give a picture to each logger that can show it. Only rank 0 may call it."""
    image = Image.open(io.BytesIO(png)).convert("RGB")
    for logger in trainer.loggers:
        if isinstance(logger, _TENSORBOARD):
            logger.experiment.add_image(_prefixed(logger, key), np.asarray(image), step, dataformats="HWC")
        elif isinstance(logger, _WANDB):
            logger.log_image(key, [image], step)
        elif isinstance(logger, _MLFLOW):
            # MLflow refuses other characters, which its logger drops from the keys of the scores too.
            allowed = re.sub("[^a-zA-Z0-9_/. -]", "", _prefixed(logger, key))
            logger.experiment.log_image(logger.run_id, image, key=allowed, step=step, synchronous=True)


def log_table(trainer: Any, key: str, rows: Mapping[str, Mapping[str, float]], step: int) -> None:
    """Give W&B the scores of each data set as a table, in which an undefined or missing score is an empty cell."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    cells = [
        [dataset, *(None if math.isnan(row.get(column, math.nan)) else row[column] for column in columns)]
        for dataset, row in rows.items()
    ]
    for logger in trainer.loggers:
        if isinstance(logger, _WANDB):
            logger.log_table(key, ["data set", *columns], cells, step=step)


def _prefixed(logger: Any, key: str) -> str:
    return f"{logger._prefix}{logger.LOGGER_JOIN_CHAR}{key}" if logger._prefix else key
