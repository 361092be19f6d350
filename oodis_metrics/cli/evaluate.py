"""`oodis-metrics evaluate`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from oodis_metrics.cli.output import as_json, caption, is_watched, tell
from oodis_metrics.evaluation import Evaluation, InstanceEvaluation, save_all
from oodis_metrics.io.contents import Labels, Submission, read_labels, read_submission
from oodis_metrics.io.jobs import Job, plan
from oodis_metrics.io.messages import Notes
from oodis_metrics.io.pairing import Pair
from oodis_metrics.io.scoring import score
from oodis_metrics.io.source import Source
from oodis_metrics.tables import printable, score_table
from oodis_metrics.whole_files import whole_file

_OFFICIAL_SCORES = {"segmentation": ("ap", "ap50"), "detection": ("ap", "ap50", "ar1", "ar10", "ar100")}


class _Outcome(NamedTuple):
    job: Job
    instances: InstanceEvaluation
    evaluations: list[Evaluation]
    numbers: dict[str, float]
    """What --json prints."""
    table: str
    read: Callable[[Pair], tuple[Any, dict[str, Any]]]
    """Gives a frame's prediction and target once more, for its overlay."""


def run(args: Namespace) -> int:
    if args.images and not args.report:
        raise ValueError("--images is for the overlays of a report. Add --report FILE.html.")
    notes = Notes()
    with (
        Source(args.submission, confined=True) as submitted,
        Source(args.labels) as labelled,
        Source(args.images) if args.images else nullcontext() as images,
    ):
        submission, labels = read_submission(submitted), read_labels(labelled)
        has_map_options = args.threshold is not None or args.track or args.resize or args.pixel_protocol
        is_maps = has_map_options or (submission.score_maps and not submission.has_instances)
        outcome = (_score_maps if is_maps else _score_instances)(args, submission, labels, notes)
        try:
            tell(*notes)
            print(as_json(outcome.numbers) if args.json else outcome.table, flush=True)
        finally:
            # The files are written even where nobody reads what is printed.
            _write_files(args, outcome, submitted.path.resolve().name, images)
    return 0


def _score_instances(args: Namespace, submission: Submission, labels: Labels, notes: Notes) -> _Outcome:
    job = plan(submission, labels, notes, args.task, args.protocol, args.category)
    evaluation = score(job, is_watched())
    scores = evaluation.scores()
    table = f"{caption(job.task, job.options.protocol)}\n{score_table(scores)}"
    return _Outcome(job, evaluation, [evaluation], scores, table, job.reader.read)


def _score_maps(args: Namespace, submission: Submission, labels: Labels, notes: Notes) -> _Outcome:
    from oodis_metrics.io.map_jobs import plan_maps
    from oodis_metrics.io.map_scoring import instances_of, score_maps_of

    options = {name: getattr(args, name) for name in ("threshold", "track", "resize", "protocol", "category")}
    options |= {"pixel_protocol": args.pixel_protocol or "exact", "task": args.task or "segmentation"}
    job = plan_maps(submission, labels, notes, **options)
    result = score_maps_of(job, is_watched())
    scores = result.scores()
    heading = f"{caption(job.task, job.options.protocol)} Pixel protocol: {job.pixel_options.protocol}."
    lines = [heading, score_table(scores), ""]
    for dataset, threshold in result.thresholds.items():
        kept = f">= {threshold:.6g}, the best pixel F1" if job.threshold is None else f"> {threshold:.6g}, as given"
        line = f"{printable(dataset or 'all')}: instances are the components of score {kept}."
        if result.components:
            own_threshold = result.components.thresholds()[dataset]
            line += f" Component scores: {job.tracks[dataset]} track, threshold {own_threshold:.6g}."
        lines.append(line)
    thresholds = {f"{name}/threshold" if name else "threshold": value for name, value in result.thresholds.items()}

    def read(pair: Pair) -> tuple[Any, dict[str, Any]]:
        score_map, target = job.read(pair)
        return instances_of(job, score_map, result.thresholds[pair.dataset]), target

    return _Outcome(job, result.instances, result.evaluations, scores | thresholds, "\n".join(lines), read)


def _write_files(args: Namespace, outcome: _Outcome, title: str, images: Source | None) -> None:
    if args.output:
        with whole_file(args.output / "scores.txt") as file:
            for key in _OFFICIAL_SCORES[outcome.job.task]:
                file.write(f"{key.upper()}: {outcome.numbers[key] * 100}\n".encode())
    if args.save:
        save_all(outcome.evaluations, args.save)
    if args.report:
        from oodis_metrics.cli.overlays import worst_overlays
        from oodis_metrics.report import write_report

        overlays = worst_overlays(outcome.job.pairs, outcome.read, outcome.instances, images)
        write_report(outcome.evaluations, args.report, title=title, overlays=overlays)
