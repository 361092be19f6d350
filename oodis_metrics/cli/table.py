"""`oodis-metrics table`."""

from __future__ import annotations

import io
import sys
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

from oodis_metrics.evaluation import Evaluation, load_all
from oodis_metrics.tables import results_table


def run(args: Namespace) -> int:
    files, names = args.files, args.names or _names(args.files)
    if len(names) != len(files):
        raise ValueError(f"There are {len(files)} files but {len(names)} names. Give --names one name for each file.")
    methods: dict[str, list[Evaluation]] = defaultdict(list)
    for name, path in zip(names, files, strict=True):
        methods[name] += load_all(path)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The table is usually sent to a file, for which Windows would choose a code page that lacks its arrows.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    print(results_table(methods, args.format, args.scores, intervals=args.intervals, digits=args.digits), flush=True)
    return 0


def _names(files: list[Path]) -> list[str]:
    """Each file's name without its extension, or its whole path where another file has that name too."""
    stems = [file.stem for file in files]
    return [file.stem if stems.count(file.stem) == 1 else file.with_suffix("").as_posix() for file in files]
