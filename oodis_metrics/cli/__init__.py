"""The `oodis-metrics` command."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from oodis_metrics.cli.arguments import parse
from oodis_metrics.cli.output import tell

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line.

    Args:
        argv: The arguments after the program's name. By default they are those of this process.

    Returns:
        The exit status: 0, or 1 if a file cannot be used or `verify` finds a fault.

    Raises:
        SystemExit: After `--help`, or with the status 2 if the arguments are not valid.
    """
    args = parse(sys.argv[1:] if argv is None else argv)
    if argv is None:
        # Looking for garbage among the objects of Numba's modules, now and at exit, is a good part of a short run.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    # Frames are spread over the cores, so threads within BLAS would only compete.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Each command is a module of its own, so that it imports only what it needs.
        with warnings.catch_warnings(record=True) as caught:
            status: int = import_module(f"{__name__}.{args.command}").run(args)
    except BrokenPipeError:
        sys.stdout = None
        return 1
    except OSError as error:
        tell(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
        return 1
    except ValueError as error:
        tell(f"error: {error}")
        return 1
    except MemoryError:
        tell("error: There is not enough free memory for these files.")
        return 1
    except KeyboardInterrupt:
        return 130
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        tell(f"warning: {message}")
    return status
