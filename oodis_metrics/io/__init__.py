"""Labels, submissions and score maps as files. Only `read_target` imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oodis_metrics.io.labels import read_target
from oodis_metrics.io.messages import FileError
from oodis_metrics.io.scoring import evaluate_submission
from oodis_metrics.io.verify import verify_submission
from oodis_metrics.io.writer import SubmissionWriter

if TYPE_CHECKING:
    from oodis_metrics.io.map_scoring import ScoreMapEvaluations, evaluate_score_maps

__all__ = [
    "FileError",
    "ScoreMapEvaluations",
    "SubmissionWriter",
    "evaluate_score_maps",
    "evaluate_submission",
    "read_target",
    "verify_submission",
]


def __getattr__(name: str) -> Any:
    # The names for score maps are loaded on first use, so that boxes and `verify` start without Numba.
    if name in __all__:
        return getattr(import_module(f"{__name__}.map_scoring"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
