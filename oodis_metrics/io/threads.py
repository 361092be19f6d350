"""Work on frames in several threads."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# The PNG decoder holds the GIL, so more threads than this would only add frames to memory.
_MOST_THREADS = 8
_LARGE_BLOCK = 31 << 20


def on_all_cores(work: Callable[[Item], Result], frames: Sequence[Item], progress: bool) -> Iterator[Result]:
    """`map` on the cores that this process may use, with a progress bar if asked for."""
    # glibc returns freed memory to the system unless it has seen a larger block, up to 32 MiB. Without this one, the
    # pages of every decoded mask are faulted in anew, which takes longer than decoding it.
    bytes(_LARGE_BLOCK)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPoolExecutor(min(_MOST_THREADS, cores)) as pool:
        results: Iterable[Result] = pool.map(work, frames)
        if progress:
            from tqdm import tqdm

            results = tqdm(results, total=len(frames), unit="frame", leave=False)
        yield from results
