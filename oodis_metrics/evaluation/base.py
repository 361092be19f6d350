"""What the evaluations of all metrics share."""

from __future__ import annotations

from typing import Any

from oodis_metrics.analysis import bootstrap
from oodis_metrics.options import Options
from oodis_metrics.scoring.datasets import DataSets


class Evaluation:
    """All frames of a run, frozen. A metric's `evaluate()` makes it, and no method communicates."""

    __slots__ = ("_datasets",)

    def __init__(self, datasets: DataSets[Any, Any]) -> None:
        self._datasets = datasets

    def __repr__(self) -> str:
        return f"{type(self).__name__}(frames={len(self)}, datasets={self.datasets})"

    def __len__(self) -> int:
        """The number of frames."""
        return len(self._datasets.records)

    @property
    def datasets(self) -> tuple[str, ...]:
        """The names of the data sets, sorted."""
        return tuple(name for name in self._datasets.weights if name is not None and self._datasets.is_named)

    @property
    def options(self) -> Options:
        options: Options = self._datasets.options
        return options

    def scores(self, dataset: str | None = None) -> dict[str, float]:
        """The keys of ``compute()``, as floats."""
        datasets = self._datasets.narrowed(dataset)
        datasets.warn_of_undefined_scores()
        return dict(datasets.scores)

    def confidence_intervals(
        self, samples: int = 1000, level: float = 0.95, seed: int = 0, dataset: str | None = None
    ) -> dict[str, bootstrap.Interval]:
        """Percentile intervals of all scores but ``frames``, from resampling frames within each data set."""
        return bootstrap.confidence_intervals(self._datasets.narrowed(dataset), samples, level, seed)

    def compare(
        self,
        other: Evaluation,
        samples: int = 1000,
        level: float = 0.95,
        seed: int = 0,
        dataset: str | None = None,
    ) -> dict[str, bootstrap.Difference]:
        """This model's scores minus those of ``other``, with intervals from the same resamples of the same frames."""
        if not isinstance(other, Evaluation):
            raise TypeError(f"`other` is a {type(other).__name__}. Give an Evaluation, from `metric.evaluate()`.")
        ours, theirs = self._datasets.narrowed(dataset), other._datasets.narrowed(dataset)
        return bootstrap.compare(ours, theirs, samples, level, seed)
