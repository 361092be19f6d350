"""Would the leaderboard accept this submission, and score it as it was meant?

Its scripts are much stricter than our readers. A fault is what they refuse, crash on or misread.
"""

from __future__ import annotations

import posixpath
from typing import get_args

from oodis_metrics.io.layout import DATASETS, LIST_SUFFIX, Task
from oodis_metrics.io.messages import FileError, Notes, collecting
from oodis_metrics.io.source import PathLike, Source, normalised
from oodis_metrics.io.verify_boxes import box_faults
from oodis_metrics.io.verify_masks import mask_faults
from oodis_metrics.options import choose


def verify_submission(
    submission: PathLike, expected_files: PathLike | None = None, progress: bool = False, *, task: Task | None = None
) -> list[str]:
    """List all that the leaderboard would refuse, crash on or misread, as `oodis-metrics verify` does.

    What is unusual but does no harm there is told in a warning.

    Args:
        submission: The zip to upload.
        expected_files: The benchmark's `expected_files.txt`, which lists its frames. Without it, the frames of each
            data set are only counted.
        progress: Whether to show a progress bar while masks are read.
        task: The leaderboard that the zip is for. By default it follows from the zip's files.

    Returns:
        One line for each fault, which names the file and the cause. It is empty for a sound zip.

    Raises:
        FileError: If `expected_files` cannot be used.
        ValueError: If `task` is not valid.
    """
    notes = Notes()
    faults = find_faults(submission, expected_files, task, notes, progress)
    notes.warn()
    return faults


def find_faults(
    submission: PathLike, expected_files: PathLike | None, task: Task | None, notes: Notes, progress: bool
) -> list[str]:
    choose("task", task, (None, *get_args(Task)))
    expected = None if expected_files is None else _expected(expected_files)
    faults: list[str] = []
    with collecting(faults), Source(submission, confined=True) as source:
        if source.archive is None:
            faults.append(f"{source.path}: is not a zip, which is what the leaderboard takes.")
        if source.is_single:
            return [f"{faults[0]} Zip {', '.join(f'{dataset}.json' for dataset in DATASETS)} together."]
        has_lists, has_json = (
            any(name.lower().endswith(end) for name in source.names) for end in ("_pred.txt", ".json")
        )
        if task == "detection" or (task is None and has_json and not has_lists):
            faults += box_faults(source, expected, notes)
        else:
            faults += mask_faults(source, expected, notes, progress)
    return faults


def _expected(path: PathLike) -> list[str]:
    with Source(path, single=True) as source:
        names = [normalised(line.strip()) for line in source.text(source.path.name).splitlines() if line.strip()]
    odd = [name for name in names if not name.endswith(LIST_SUFFIX) or posixpath.dirname(name) not in DATASETS]
    if odd or not names:
        found = f"has the line {odd[0][:200]!r}" if odd else "is empty"
        raise FileError(f"{path}: {found}. Give one `<data set>/<frame>{LIST_SUFFIX}` on each line.")
    return list(dict.fromkeys(names))
