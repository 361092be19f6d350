"""The files in which the callback keeps evaluations."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from oodis_metrics.evaluation import Evaluation
from oodis_metrics.lightning.trainers import stage_of

Save = Literal["all", "best"]


class SavedEvaluations:
    """Writes one file for each metric and loop, on rank 0. It replaces no file, and deletes only a former best.

    Attributes:
        latest: The files written last, by the name of their metric.
    """

    def __init__(self, save: Save, folder: str | os.PathLike[str] | None) -> None:
        self.latest: dict[str, Path] = {}
        self._save = save
        self._given_folder = folder
        self._folder = Path()
        self._best_merit: float | None = None
        self._best_files: dict[str, str] = {}

    def choose_folder(self, trainer: Any) -> None:
        """Every rank must call it, as the ranks agree on the log's folder."""
        folder = os.fspath(self._given_folder or f"{trainer.log_dir or trainer.default_root_dir}/evaluations")
        if "://" in folder:
            raise ValueError(f"OoDISCallback saves to a local disk, not to {folder}. Give it a local `save_dir`.")
        if (resolved := Path(folder).expanduser().resolve()) != self._folder:
            self._folder, self._best_merit, self._best_files = resolved, None, {}
        if trainer.is_global_zero:
            # Now, and not after the first epoch, is the time to learn that it cannot be made.
            self._folder.mkdir(parents=True, exist_ok=True)

    def add(self, trainer: Any, evaluations: Mapping[str, Evaluation], logged: Mapping[str, float]) -> None:
        """Save the evaluations of a loop that logged `logged`, unless an earlier validation of the fit was better."""
        if self._save == "all" or trainer.state.fn != "fit":
            self._write(trainer, evaluations)
            return
        merit = _merit(trainer, logged)
        if self._best_merit is None or merit > self._best_merit:
            self._write(trainer, evaluations)
            former, self._best_files = self._best_files, {name: path.name for name, path in self.latest.items()}
            self._best_merit = merit
            for file in set(former.values()) - set(self._best_files.values()):
                (self._folder / file).unlink(missing_ok=True)

    def state_dict(self) -> dict[str, Any]:
        """What a resumed fit needs to know of the best validation so far."""
        state = {"folder": str(self._folder), "merit": self._best_merit, "files": self._best_files}
        return {} if self._best_merit is None else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A fit that is resumed into another folder starts anew, and leaves the files of the first alone."""
        if state["folder"] == str(self._folder):
            self._best_merit = state["merit"]
            self._best_files = {name: f"{Path(file).stem}.oodis" for name, file in state["files"].items()}
            self.latest = {name: self._folder / file for name, file in self._best_files.items()}

    def _write(self, trainer: Any, evaluations: Mapping[str, Evaluation]) -> None:
        loop = f"{stage_of(trainer)}-epoch={trainer.current_epoch}-step={trainer.global_step}"
        self.latest = {}
        for name, evaluation in evaluations.items():
            stem = re.sub(r"[^\w.=-]", "_", f"{name}-{loop}")
            paths = (self._folder / f"{stem}{f'-v{version}' if version else ''}.oodis" for version in itertools.count())
            self.latest[name] = next(path for path in paths if not path.exists())
            evaluation.save(self.latest[name])


def _merit(trainer: Any, logged: Mapping[str, float]) -> float:
    """Higher is better. It follows the checkpoint's monitor, so that the best evaluation is the best checkpoint's."""
    watching = (each for each in trainer.checkpoint_callbacks if getattr(each, "monitor", None) in logged)
    if checkpoint := next(watching, None):
        merit = float(logged[checkpoint.monitor]) * (1 if checkpoint.mode == "max" else -1)
    else:
        # A metric's first score is its main one, and higher is better for each of those.
        merit = float(logged[min(logged, key=lambda key: not key.endswith("/ap"))])
    return -math.inf if math.isnan(merit) else merit
