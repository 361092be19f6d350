"""`oodis-metrics table`."""

from __future__ import annotations

import io
import sys
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from typing import get_args

from oodis_metrics.analysis.arguments import task_of
from oodis_metrics.evaluation import Evaluation, load_all
from oodis_metrics.evaluation.loading import EvaluationTask
from oodis_metrics.tables import results_table


def run(args: Namespace) -> int:
    files, names = args.files, args.names or _names(args.files)
    if len(names) != len(files):
        raise ValueError(f"There are {len(files)} files but {len(names)} names. Give --names one name for each file.")
    methods: dict[str, list[Evaluation]] = defaultdict(list)
    for name, path in zip(names, files, strict=True):
        methods[name] += _of_folder(path) if path.is_dir() else load_all(path)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The table is usually sent to a file, for which Windows would choose a code page that lacks its arrows.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    print(
        results_table(methods, args.format, args.scores, args.datasets, intervals=args.intervals, digits=args.digits),
        flush=True,
    )
    return 0


def _of_folder(folder: Path) -> list[Evaluation]:
    """The callback saves a file for each metric. Their columns go in the usual order, whatever the files' names."""
    evaluations = [evaluation for file in folder.glob("[!.]*.oodis") for evaluation in load_all(file)]
    by_task = {task_of(evaluation.options): evaluation for evaluation in evaluations}
    if not evaluations:
        raise ValueError(f"{folder}: holds no saved evaluation (*.oodis).")
    if len(by_task) < len(evaluations):
        raise ValueError(f"{folder}: holds several runs, such as those of several epochs. Give the files themselves.")
    return [by_task[task] for task in get_args(EvaluationTask) if task in by_task]


def _names(paths: list[Path]) -> list[str]:
    """Each path's name without a file's extension, or the whole path where another has that name too."""
    whole = [path if path.is_dir() else path.with_suffix("") for path in paths]
    names = [path.resolve().name if path.is_dir() else path.stem for path in paths]
    return [name if names.count(name) == 1 else path.as_posix() for name, path in zip(names, whole, strict=True)]
