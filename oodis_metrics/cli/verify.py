"""`oodis-metrics verify`."""

from __future__ import annotations

from argparse import Namespace

from oodis_metrics.cli.output import is_watched, tell
from oodis_metrics.io.messages import Notes
from oodis_metrics.io.verify import find_faults
from oodis_metrics.tables import printable


def run(args: Namespace) -> int:
    notes = Notes()
    faults = find_faults(args.submission, args.expected_files, args.task, notes, is_watched())
    tell(*notes)
    for fault in faults:
        print(printable(fault))
    if faults:
        print(f"Faults: {len(faults)}. Mend them before you upload.", flush=True)
        return 1
    print(
        "No faults." if args.expected_files else "No faults. Add --expected-files to check the frames' names.",
        flush=True,
    )
    return 0
