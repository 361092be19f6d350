"""The metric in one call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from oodis_metrics.inputs import Frames, Predictions, to_records
from oodis_metrics.options import resolve
from oodis_metrics.scoring.datasets import DataSets

Function = TypeVar("Function", bound=Callable[..., Any])


def never_compiled(function: Function) -> Function:
    """Within compiled code, each new number of frames would cause a recompilation."""
    return cast(Function, cast(Any, torch.compiler).disable(function))


@never_compiled
def oodis_instance_ap(
    preds: Predictions, target: Frames, dataset: str | None = None, **options: Any
) -> dict[str, Tensor]:
    """Score these frames as :class:`~oodis_metrics.OoDISInstanceAP` does, with the same options.

    The result is on the device of the predictions' scores. Nothing is gathered from other ranks.

    >>> import torch
    >>> preds = [{"boxes": torch.tensor([[0.0, 0.0, 10.0, 8.2]]), "scores": torch.tensor([0.9])}]
    >>> target = [{"boxes": torch.tensor([[0.0, 0.0, 10.0, 10.0]])}]
    >>> round(oodis_instance_ap(preds, target, iou_type="bbox")["ap"].item(), 6)
    0.7
    """
    resolved = resolve(**options)
    datasets = DataSets(to_records(preds, target, dataset, resolved), resolved)
    datasets.warn_of_undefined_scores(stacklevel=4)
    scores = preds[0].get("scores") if preds and isinstance(preds[0], dict) else None
    return as_tensors(datasets.scores, scores.device if isinstance(scores, Tensor) else torch.device("cpu"))


def as_tensors(scores: dict[str, float], device: torch.device) -> dict[str, Tensor]:
    dtype = torch.float32 if device.type == "mps" else torch.float64
    values = torch.tensor(list(scores.values()), dtype=dtype, device=device)
    return dict(zip(scores, values.unbind(), strict=True))
