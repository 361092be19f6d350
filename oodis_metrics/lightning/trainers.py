"""What the callbacks need of a Trainer and its public interface does not give."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Mapping
from typing import Any

import lightning.pytorch
import pytorch_lightning
from torch.utils.data import DistributedSampler


class Callback(lightning.pytorch.Callback, pytorch_lightning.Callback):  # type: ignore[misc]
    """Each package's Trainer accepts only callbacks of its own base class."""


def stage_of(trainer: Any) -> str:
    """The word that the keys of the running loop begin with."""
    return "test" if trainer.testing else "val"


def loop_outputs(trainer: Any) -> Mapping[str, Any]:
    """A view of all that the running validation or test hands to the loggers at its end.

    Take it in the hook at the epoch's end. It is complete in the hook at the loop's end.
    """
    return ChainMap(*trainer._evaluation_loop._logged_outputs)


def step_of(trainer: Any, outputs: Mapping[str, Any]) -> int:
    """The step at which the loggers get `loop_outputs`. Within `fit`, it is one before `global_step`."""
    return int(outputs.get("step", trainer.fit_loop.epoch_loop._batches_that_stepped))


def print_once(trainer: Any, keys: Collection[str]) -> None:
    """Have the table that Lightning is about to print show these keys once, and not under every data loader."""
    loop = trainer._evaluation_loop

    def print_results(results: list[dict[str, Any]], stage: str) -> None:
        del loop._print_results
        others = [{key: value for key, value in each.items() if key not in keys} for each in results[1:]]
        loop._print_results(results[:1] + others if any(others) else results[:1], stage)

    if loop.verbose and trainer.is_global_zero:
        loop._print_results = print_results


def rewind_validation(trainer: Any) -> None:
    """Make a validation that is resumed halfway run whole.

    Lightning would run only the remaining number of batches, from the start of the loaders.
    """
    loop = trainer.fit_loop.epoch_loop.val_loop
    if trainer.validating and loop.restarting and (done := loop.batch_progress.current.ready):
        loop._data_fetcher.fetched -= done
        loop.batch_progress.reset_on_run()


def is_spawned(trainer: Any) -> bool:
    """Whether the module is a copy in a process that will hand its `state_dict()` back and exit."""
    return hasattr(trainer.strategy.launcher, "_start_method")


def prediction_loaders(trainer: Any) -> list[Any]:
    """The data loaders of `trainer.predict`, with the samplers that Lightning has put in."""
    return list(trainer.predict_loop._combined_loader.flattened)


def dealt_indices(trainer: Any, dataloader_idx: int, batch_idx: int) -> list[int]:
    """The indices of a predicted batch in a Dataset that all ranks share; none unless a DistributedSampler dealt it."""
    batches: Any = getattr(prediction_loaders(trainer)[dataloader_idx], "batch_sampler", None)
    if isinstance(getattr(batches, "sampler", None), DistributedSampler):
        return list(batches.seen_batch_indices[batch_idx])
    return []
