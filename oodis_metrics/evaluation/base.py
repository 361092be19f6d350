"""What the evaluations of all metrics share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from oodis_metrics.analysis import bootstrap
from oodis_metrics.analysis.arguments import FilePath, datasets_of
from oodis_metrics.analysis.frames import frame_ids
from oodis_metrics.evaluation.writing import save_all
from oodis_metrics.options import Options
from oodis_metrics.records.table import FrameKey
from oodis_metrics.scoring.datasets import DataSets

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Self = TypeVar("_Self", bound="Evaluation")


class Evaluation:
    """All frames of a run, frozen. A metric's `evaluate()` or `oodis_metrics.load` makes it.

    It holds no pixels, and no method communicates, so one rank alone may use it. `len()` gives its number of frames.
    """

    __slots__ = ("_datasets",)

    def __init__(self, datasets: DataSets[Any, Any]) -> None:
        self._datasets = datasets

    def __repr__(self) -> str:
        return f"{type(self).__name__}(frames={len(self)}, datasets={self.datasets})"

    def __len__(self) -> int:
        return len(self._datasets.records)

    @property
    def datasets(self) -> tuple[str, ...]:
        """The names of the data sets, sorted."""
        return tuple(name for name in self._datasets.weights if name is not None and self._datasets.is_named)

    @property
    def options(self) -> Options:
        """The options of the metric that made it."""
        options: Options = self._datasets.options
        return options

    def scores(self, dataset: str | None = None) -> dict[str, float]:
        """Give the scores.

        Args:
            dataset: One data set to look at alone. Its scores then have keys without its name.

        Returns:
            The result of the metric's `compute()`, as floats.

        Raises:
            ValueError: If there is no such data set.
        """
        datasets = self._datasets.narrowed(dataset)
        datasets.warn_of_undefined_scores()
        return dict(datasets.scores)

    def confidence_intervals(
        self, samples: int = 1000, level: float = 0.95, seed: int = 0, dataset: str | None = None
    ) -> dict[str, bootstrap.Interval]:
        """Find how far the scores depend on the choice of frames, by resampling the frames within each data set.

        Args:
            samples: The number of resamples.
            level: The share of the resampled scores that an interval holds.
            seed: The same seed gives the same resamples.
            dataset: One data set to look at alone.

        Returns:
            A percentile interval for each key of `scores()` but `frames`.

        Raises:
            ValueError: If an argument is out of range, or there is no such data set.
        """
        return bootstrap.confidence_intervals(self._datasets.narrowed(dataset), samples, level, seed)

    def compare(
        self,
        other: Evaluation,
        samples: int = 1000,
        level: float = 0.95,
        seed: int = 0,
        dataset: str | None = None,
    ) -> dict[str, bootstrap.Difference]:
        """Subtract another model's scores, with intervals from the same resamples of the same frames.

        Args:
            other: The evaluation of the other model.
            samples: The number of resamples.
            level: The share of the resampled differences that an interval holds.
            seed: The same seed gives the same resamples.
            dataset: One data set to look at alone.

        Returns:
            A difference for each key of `scores()` but `frames`.

        Raises:
            TypeError: If `other` is no evaluation.
            ValueError: If the two differ in their frames, ground truth or rules, or an argument is out of range.
        """
        theirs = datasets_of(other, "`other`").narrowed(dataset)
        return bootstrap.compare(self._datasets.narrowed(dataset), theirs, samples, level, seed)

    def subset(self: _Self, keep: Callable[[Any, Any], object]) -> _Self:
        """Take some of the frames.

        Args:
            keep: It is called as `keep(dataset, image_id)` for each frame, and returns whether to take it. A frame
                without a data set has None, and one without an id has its index within the data set.

        Returns:
            The evaluation that a run on those frames alone gives. `dataset_weights` apply to the data sets that are
            left. Component scores are those of a run that is given the whole run's `thresholds()`, since finding
            others would need the pixels.

        Raises:
            TypeError: If `keep` is no function of two arguments.

        Examples:
            >>> from oodis_metrics import OoDISInstanceAP, synthetic
            >>> metric = OoDISInstanceAP()
            >>> metric.update(*synthetic.batch(10), dataset="roadanomaly")
            >>> metric.evaluate().subset(lambda dataset, image_id: image_id < 3)
            InstanceEvaluation(frames=3, datasets=('roadanomaly',))
        """
        try:
            inspect.signature(keep).bind("dataset", "image_id")
        except (TypeError, ValueError):
            raise TypeError(
                "`keep` must be a function of a frame's data set and image id, such as "
                f'`lambda dataset, image_id: "night" in image_id`, but is {keep!r:.80}.'
            ) from None
        records = self._datasets.records
        is_kept = np.zeros(len(records), bool)
        for name, frames in self._datasets.frames.items():
            image_ids = frame_ids(records.keys[frame] for frame in frames.tolist())
            is_kept[frames] = [bool(keep(name, image_id)) for image_id in image_ids]
        return type(self)(type(self._datasets)(records.select(is_kept.nonzero()[0]), self.options, is_whole=False))

    def save(self, path: FilePath) -> None:
        """Write one file that `oodis_metrics.load` opens, in this and every later release.

        Args:
            path: The file, usually `<name>.oodis`. An older one is replaced only once the new one is whole.

        Raises:
            TypeError: If `path` is no path.
            OSError: If the file cannot be written.
        """
        save_all(self, path)

    def to_html(
        self,
        path: FilePath,
        dataset: str | None = None,
        title: str = "OoDIS evaluation",
        overlays: Mapping[FrameKey, Figure] | None = None,
    ) -> None:
        """Write a report: one page that needs no other file and runs no script.

        Args:
            path: The file. An older one is replaced only once the new one is whole.
            dataset: One data set to report on alone.
            title: The heading of the page.
            overlays: Figures of single frames, as `plot_frame` draws them, by `(data set, image id)`.

        Raises:
            ValueError: If there are no frames, or there is no such data set.
            TypeError: If an argument has a wrong type.
            OSError: If the file cannot be written.
        """
        # Only now, as matplotlib takes longer to import than most evaluations take.
        from oodis_metrics.report.page import write_report

        write_report(self, path, dataset, title, overlays)
