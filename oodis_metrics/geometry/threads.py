"""Reading large inputs in several threads."""

from __future__ import annotations

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CALLING_THREAD_ONLY = -math.inf
"""In place of a number of bytes, for input that other threads must not touch: it outweighs any that it is added to."""

# Below this, an item is mostly Python, for which threads only wait on each other.
_FEWEST_BYTES_OF_AN_ITEM = 1 << 21
# These fill the memory's bandwidth.
_MOST_THREADS = 8


def spread(work: Callable[[Item], Result], items: Sequence[Item], nbytes: float) -> list[Result]:
    """`work` on each item, which have so many bytes in all, in no more threads than torch may use.

    The calling thread takes items too, and waits only for those that another has begun. So busy cores do not hold it
    up, and calls may be nested. If several items fail, the error is that of the first.
    """
    torch = sys.modules.get("torch")
    if len(items) < 2 or nbytes < len(items) * _FEWEST_BYTES_OF_AN_ITEM or not torch or torch.get_num_threads() < 2:
        return list(map(work, items))
    helpers = min(torch.get_num_threads(), _MOST_THREADS) - 1
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    waiting = enumerate(items)

    def take_items() -> None:
        for index, item in waiting:
            try:
                results[index] = work(item)
            except Exception as error:
                errors[index] = error
                deque(waiting, maxlen=0)

    futures = [_pool(helpers).submit(take_items) for _ in range(min(helpers, len(items) - 1))]
    take_items()
    for future in futures:
        if not future.cancel():
            future.result()
    if errors:
        raise errors[min(errors)]
    return results


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "oodis-metrics")


if hasattr(os, "register_at_fork"):
    # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
