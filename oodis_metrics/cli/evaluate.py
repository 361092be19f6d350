"""`oodis-metrics evaluate`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from contextlib import nullcontext

from oodis_metrics.cli.output import as_json, caption, is_watched, tell
from oodis_metrics.io.contents import read_labels, read_submission
from oodis_metrics.io.jobs import plan
from oodis_metrics.io.layout import Task
from oodis_metrics.io.messages import Notes
from oodis_metrics.io.scoring import score
from oodis_metrics.io.source import Source
from oodis_metrics.tables import score_table
from oodis_metrics.whole_files import whole_file

_OFFICIAL_SCORES = {"segmentation": ("ap", "ap50"), "detection": ("ap", "ap50", "ar1", "ar10", "ar100")}


def run(args: Namespace) -> int:
    if args.images and not args.report:
        raise ValueError("--images is for the overlays of a report. Add --report FILE.html.")
    notes = Notes()
    with (
        Source(args.submission, confined=True) as submitted,
        Source(args.labels) as labelled,
        Source(args.images) if args.images else nullcontext() as images,
    ):
        job = plan(read_submission(submitted), read_labels(labelled), notes, args.task, args.protocol, args.category)
        evaluation = score(job, is_watched())
        scores = evaluation.scores()
        table = f"{caption(job.task, job.options.protocol)}\n{score_table(scores)}"
        try:
            tell(*notes)
            print(as_json(scores) if args.json else table, flush=True)
        finally:
            # The files are written even where nobody reads what is printed.
            if args.output:
                _write_scores(args, job.task, scores)
            if args.save:
                evaluation.save(args.save)
            if args.report:
                from oodis_metrics.cli.overlays import worst_overlays

                overlays = worst_overlays(job.pairs, job.reader.read, evaluation, images)
                evaluation.to_html(args.report, title=submitted.path.resolve().name, overlays=overlays)
    return 0


def _write_scores(args: Namespace, task: Task, scores: Mapping[str, float]) -> None:
    with whole_file(args.output / "scores.txt") as file:
        file.writelines(f"{key.upper()}: {scores[key] * 100}\n".encode() for key in _OFFICIAL_SCORES[task])
