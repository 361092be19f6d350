"""The arguments of all commands."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

_SUBMISSION = "a zip or folder of mask lists or COCO results, or one JSON file of COCO results"
_LABELS = "a folder or zip with label PNGs or COCO labels at any depth, or one JSON file of COCO labels"
_TASKS = ("segmentation", "detection")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="oodis-metrics", description="Score and check OoDIS submissions.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, add_arguments, purpose in (
        ("evaluate", _evaluate, "score masks, boxes or score maps"),
        ("compare", _compare, "test whether one submission beats another"),
        ("verify", _verify, "list all that the leaderboard would refuse or misread"),
        ("table", _table, "lay out saved evaluations for a paper"),
    ):
        subparser = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        subparser.set_defaults(command=name)
        add_arguments(subparser)
    # Only a parser without subcommands takes OUTPUT after an option.
    command = commands.choices.get(argv[0]) if argv else None
    return parser.parse_args(argv) if command is None else command.parse_intermixed_args(argv[1:])


def _evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("submission", metavar="SUBMISSION", help=f"{_SUBMISSION}; or a zip or folder of score maps")
    parser.add_argument("labels", metavar="LABELS", help=_LABELS)
    parser.add_argument("output", metavar="OUTPUT", nargs="?", type=Path, help="a folder to write scores.txt to")
    _scoring(parser)
    parser.add_argument("--save", metavar="FILE", type=Path, help="save the evaluation, for `table` and for Python")
    parser.add_argument("--report", metavar="FILE.html", type=Path, help="write a self-contained report")
    parser.add_argument("--images", metavar="FOLDER", help="photographs for the report's overlays")
    maps = parser.add_argument_group("for score maps")
    maps.add_argument("--threshold", metavar="T", type=float, help="anomalous above T (default: the best pixel F1)")
    maps.add_argument(
        "--track", choices=("anomaly", "obstacle"), help="for component scores (default: by a set's name)"
    )
    maps.add_argument("--resize", action="store_true", help="enlarge maps that are smaller than their labels")
    maps.add_argument("--pixel-protocol", choices=("exact", "smiyc"), help="for pixel scores (default: exact)")


def _compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="SUBMISSION_A", help=_SUBMISSION)
    parser.add_argument("b", metavar="SUBMISSION_B", help="another of the same kind")
    parser.add_argument("labels", metavar="LABELS", help=_LABELS)
    _scoring(parser)
    parser.add_argument("--samples", type=int, default=1000, help="resamples of the frames (default: 1000)")
    parser.add_argument("--level", type=float, default=0.95, help="confidence level (default: 0.95)")
    parser.add_argument("--seed", type=int, default=0, help="seed of the resamples (default: 0)")


def _verify(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("submission", metavar="SUBMISSION", help="the zip to upload")
    parser.add_argument("--task", choices=_TASKS, help="the leaderboard that it is for (default: as its files tell)")
    parser.add_argument(
        "--expected-files", "--expected_files", metavar="LIST", help="the benchmark's expected_files.txt"
    )


def _table(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", metavar="FILE", nargs="+", type=Path, help="a saved evaluation, or a folder of one run's"
    )
    parser.add_argument("--format", choices=("latex", "markdown", "csv"), default="latex", help="(default: latex)")
    parser.add_argument("--names", metavar="NAME", nargs="+", help="each file's method (default: the file's name)")
    parser.add_argument("--scores", metavar="KEY", nargs="+", help="the scores to show, such as ap ar100 auroc")
    parser.add_argument(
        "--datasets", metavar="NAME", nargs="+", help="the data sets to show (default: all, and the mean)"
    )
    parser.add_argument("--intervals", action="store_true", help="add 95%% confidence intervals")
    parser.add_argument("--digits", type=int, default=2, help="digits after the point (default: 2)")


def _scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", choices=_TASKS, help="score masks or boxes, where the results hold both")
    parser.add_argument("--protocol", choices=("cityscapes", "coco"), help="the rules for masks (default: cityscapes)")
    parser.add_argument("--category", metavar="ID", type=int, nargs="+", help="the COCO categories that are anomalies")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
