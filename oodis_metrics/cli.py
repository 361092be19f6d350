"""The ``oodis-metrics`` command. Each subcommand imports what it needs, so that it starts fast."""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oodis_metrics.tables import comparison_table, printable, score_table

if TYPE_CHECKING:
    from oodis_metrics.evaluation import InstanceEvaluation
    from oodis_metrics.io.frames import Task
    from oodis_metrics.io.source import Source

_OFFICIAL_SCORES = {"segm": ("ap", "ap50"), "bbox": ("ap", "ap50", "ar1", "ar10", "ar100")}
_SUBMISSION = "a zip or folder of masks or boxes, or one JSON file of boxes"
_LABELS = "a folder or zip with *_instanceIds.png or <set>_label.json at any depth"


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(sys.argv[1:] if argv is None else argv)
    # Frames are spread over the cores, so threads within torch or BLAS would only compete.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    try:
        with warnings.catch_warnings(record=True) as caught:
            status: int = args.run(args)
    except BrokenPipeError:
        sys.stdout = None
        return 1
    except (ValueError, OSError) as error:
        _tell(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        _tell(f"warning: {message}")
    return status


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="oodis-metrics", description="Score and check OoDIS submissions.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    evaluate = commands.add_parser("evaluate", help="score a submission")
    evaluate.add_argument("submission", metavar="SUBMISSION", help=_SUBMISSION)
    evaluate.add_argument("labels", metavar="LABELS", help=_LABELS)
    evaluate.add_argument("output", metavar="OUTPUT", nargs="?", type=Path, help="a folder to write scores.txt to")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    evaluate.add_argument("--report", metavar="FILE.html", type=Path, help="write a self-contained report")
    evaluate.add_argument("--images", metavar="FOLDER", help="photographs for the report's overlays")
    evaluate.set_defaults(run=_evaluate)

    compare = commands.add_parser("compare", help="test whether one submission beats another")
    compare.add_argument("a", metavar="SUBMISSION_A", help=_SUBMISSION)
    compare.add_argument("b", metavar="SUBMISSION_B", help="another of the same kind")
    compare.add_argument("labels", metavar="LABELS", help=_LABELS)
    compare.add_argument("--samples", type=int, default=1000, help="resamples of the frames (default: 1000)")
    compare.add_argument("--level", type=float, default=0.95, help="confidence level (default: 0.95)")
    compare.add_argument("--seed", type=int, default=0, help="seed of the resamples (default: 0)")
    compare.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    compare.set_defaults(run=_compare)

    verify = commands.add_parser("verify", help="list all that the leaderboard would refuse")
    verify.add_argument("submission", metavar="SUBMISSION", help="the zip to upload")
    verify.add_argument("--expected-files", metavar="LIST", help="the benchmark's expected_files.txt")
    verify.set_defaults(run=_verify)
    # Only a parser without subcommands takes OUTPUT after an option.
    command = commands.choices.get(argv[0]) if argv else None
    return parser.parse_args(argv) if command is None else command.parse_intermixed_args(argv[1:])


def _evaluate(args: argparse.Namespace) -> int:
    from oodis_metrics.io.frames import find_task
    from oodis_metrics.io.source import Source

    if args.images and not args.report:
        raise ValueError("--images is for the overlays of a report. Add --report FILE.html.")
    with (
        Source(args.submission, confined=True) as submission,
        Source(args.labels) as labels,
        Source(args.images) if args.images else nullcontext() as images,
    ):
        task = find_task(submission, labels)
        evaluation = _score(task, labels)
        scores = evaluation.scores()
        print(json.dumps(_without_nan(scores), indent=2) if args.json else score_table(scores), flush=True)
        if args.output:
            lines = [f"{key.upper()}: {scores[key] * 100}\n" for key in _OFFICIAL_SCORES[task.options.iou_type]]
            args.output.mkdir(parents=True, exist_ok=True)
            (args.output / "scores.txt").write_text("".join(lines))
        if args.report:
            from oodis_metrics.report.submission import worst_overlays

            overlays = worst_overlays(task, evaluation, images)
            evaluation.to_html(args.report, title=submission.path.resolve().name, overlays=overlays)
    return 0


def _compare(args: argparse.Namespace) -> int:
    from oodis_metrics.io.frames import find_task
    from oodis_metrics.io.source import Source

    with Source(args.a, confined=True) as a, Source(args.b, confined=True) as b, Source(args.labels) as labels:
        tasks = find_task(a, labels), find_task(b, labels)
        if tasks[0].options != tasks[1].options:
            raise ValueError(f"Of {args.a} and {args.b}, one holds masks and one boxes. Compare two of a kind.")
        first, second = (_score(task, labels) for task in tasks)
    differences = first.compare(second, args.samples, args.level, args.seed)
    if args.json:
        print(json.dumps({key: _without_nan(asdict(each)) for key, each in differences.items()}, indent=2))
    else:
        print(f"A: {printable(args.a)}\nB: {printable(args.b)}\n\n{comparison_table(differences, args.level)}")
    return 0


def _verify(args: argparse.Namespace) -> int:
    from oodis_metrics.io.verify import verify_submission

    faults = verify_submission(args.submission, args.expected_files, sys.stderr.isatty())
    for fault in faults:
        print(printable(fault))
    if faults:
        print(f"Faults: {len(faults)}. Mend them before you upload.")
    else:
        print("No faults." if args.expected_files else "No faults. Add --expected-files to check for missing frames.")
    return 1 if faults else 0


def _score(task: Task, labels: Source) -> InstanceEvaluation:
    from oodis_metrics.io.scoring import score

    evaluation = score(task, labels, sys.stderr.isatty())
    for note in task.notes:
        _tell(note)
    return evaluation


def _without_nan(values: dict[str, float]) -> dict[str, Any]:
    return {key: None if math.isnan(value) else value for key, value in values.items()}


def _tell(message: str) -> None:
    print(printable(message), file=sys.stderr)
