"""The encoder of COCO's run-length encoding (RLE), which never makes pixels.

An RLE holds the lengths of runs, column by column, which alternate from an unset one. In a compressed string, a number
is signed base-32 digits, least significant first, as characters from "0", with 32 added to all but the last. From the
fourth number on, each is the difference to the run two before.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from oodis_metrics.arrays import Ints, Size
from oodis_metrics.geometry.compiled import INT, INTS, kernel
from oodis_metrics.geometry.regions import Regions
from oodis_metrics.geometry.runs import Runs, from_runs, words_of_runs

# Enough for any number within a frame, and few enough that no sum overflows.
_MOST_BITS = 35


def from_strings(strings: list[bytes], size: Size) -> tuple[Regions, int]:
    """A region for each compressed string, and the first string that is damaged or does not fill the frame, or -1."""
    lengths = np.array(list(map(len, strings)), np.int64)
    starts, index, bits, damaged = _decode(np.frombuffer(b"".join(strings), np.uint8), lengths, size[0] * size[1])
    return Regions(size, True, starts, index, bits), damaged


def from_lengths(lengths: list[int], size: Size) -> Regions:
    """One region, from the checked lengths of an uncompressed RLE."""
    ends = np.cumsum(lengths)
    set_runs = len(ends) // 2
    return from_runs(Runs(ends[::2][:set_runs], ends[1::2], np.zeros(set_runs, np.int64)), 1, size, by_columns=True)


@kernel(types.Array(types.uint8, 1, "C", readonly=True), INTS, INT)
def _decode(characters: Any, lengths: Ints, pixels: int) -> tuple[Any, Any, Any, int]:
    room = len(characters) // 2
    start, end, region = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int64)
    runs, first, damaged = 0, 0, -1
    for string in range(len(lengths)):
        text = characters[first : first + lengths[string]]
        first += len(text)
        number = bits = numbers = pixel = last = last_but_one = 0
        is_damaged = False
        for place in range(len(text)):
            digit = int(text[place]) - 48
            number |= (digit & 31) << bits
            bits += 5
            if not 0 <= digit < 64 or bits > _MOST_BITS:
                is_damaged = True
                break
            if digit < 32:
                length = number - ((digit & 16) << (bits - 4)) + (last_but_one if numbers > 2 else 0)
                if not 0 <= length <= pixels - pixel:
                    is_damaged = True
                    break
                if numbers & 1:
                    start[runs], end[runs], region[runs] = pixel, pixel + length, string
                    runs += 1
                number, bits, numbers, pixel, last, last_but_one = 0, 0, numbers + 1, pixel + length, length, last
        if is_damaged or bits or pixel != pixels:
            damaged = string
            break
    starts, index, words = words_of_runs(start[:runs], end[:runs], region[:runs], len(lengths))
    return starts, index, words, damaged
