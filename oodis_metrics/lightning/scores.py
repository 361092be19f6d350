"""The scores of all metrics of one loop, under the shortest keys that tell them apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from oodis_metrics.evaluation import Evaluation

_FRAMES = "frames"


class _Score(NamedTuple):
    scope: str
    """The metric's name and a slash, or nothing."""
    dataset: str | None
    name: str
    value: float


class LoopScores:
    """A metric's name is part of its keys only if another metric of the loop has a score of the same name.

    Every metric counts its frames, so `frames` is no reason for a name. Metrics that agree on it share one key.

    Args:
        evaluations: The result of each metric that the loop updated, by its path in the module.

    Attributes:
        names: For each path, the shortest name that tells the metrics apart.
        scopes: For each path, what its keys begin with: its name and a slash, or nothing.
    """

    def __init__(self, evaluations: Mapping[str, Evaluation]) -> None:
        self.names = _short_names(evaluations)
        scores = {path: evaluation.scores() for path, evaluation in evaluations.items()}
        users = Counter(key for own in scores.values() for key in own if key.rpartition("/")[2] != _FRAMES)
        self.scopes = {
            path: f"{self.names[path]}/" if any(users[key] > 1 for key in own) else "" for path, own in scores.items()
        }
        unnamed = [own for path, own in scores.items() if not self.scopes[path]]
        self._scores = []
        for path, own in scores.items():
            for key, value in own.items():
                dataset, slash, name = key.rpartition("/")
                is_disputed = name == _FRAMES and any(other.get(key, value) != value for other in unnamed)
                scope = f"{self.names[path]}/" if is_disputed else self.scopes[path]
                self._scores.append(_Score(scope, dataset if slash else None, name, value))

    def by_key(self) -> dict[str, float]:
        """The scores as `[<metric>/][<data set>/]<score>`."""
        return {
            scope + ("" if dataset is None else f"{dataset}/") + name: value
            for scope, dataset, name, value in self._scores
        }

    def by_dataset(self) -> dict[str, dict[str, float]]:
        """A row of scores for each data set, and a last one for all of them, with the frames at the end of each."""
        rows: dict[str | None, dict[str, float]] = {}
        for scope, dataset, name, value in sorted(self._scores, key=lambda score: score.name == _FRAMES):
            rows.setdefault(dataset, {})[scope + name] = value
        named = {dataset: row for dataset, row in rows.items() if dataset is not None}
        return named | {"all data sets": rows[None]}


def _short_names(paths: Collection[str]) -> dict[str, str]:
    names = {path: path.rpartition(".")[2] for path in paths}
    return names if len(set(names.values())) == len(names) else {path: path for path in paths}
