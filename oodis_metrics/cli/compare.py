"""`oodis-metrics compare`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict

from oodis_metrics.cli.output import as_json, caption, is_watched, tell
from oodis_metrics.io.contents import read_labels, read_submission
from oodis_metrics.io.jobs import plan
from oodis_metrics.io.messages import Notes
from oodis_metrics.io.scoring import score
from oodis_metrics.io.source import Source
from oodis_metrics.tables import comparison_table, printable


def run(args: Namespace) -> int:
    notes = Notes(), Notes()
    with Source(args.a, confined=True) as a, Source(args.b, confined=True) as b, Source(args.labels) as labelled:
        labels = read_labels(labelled)
        first, second = (
            plan(read_submission(source), labels, own, args.task, args.protocol, args.category)
            for source, own in zip((a, b), notes, strict=True)
        )
        if first.task != second.task:
            raise ValueError(
                f"Of {args.a} and {args.b}, one holds masks and one boxes. Compare two of a kind, or add "
                "--task detection to take the boxes around the masks."
            )
        evaluations = score(first, is_watched()), score(second, is_watched())
    tell(*(f"{name}: {note}" for name, own in zip("AB", notes, strict=True) for note in own))
    differences = evaluations[0].compare(evaluations[1], args.samples, args.level, args.seed)
    if args.json:
        print(as_json({key: asdict(each) for key, each in differences.items()}), flush=True)
    else:
        print(f"A: {printable(args.a)}\nB: {printable(args.b)}\n{caption(first.task, first.options.protocol)}\n")
        print(comparison_table(differences, args.level), flush=True)
    return 0
