"""How a frame is cut into runs, and how the pixels of runs are counted."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from oodis_metrics.arrays import Bools, Ints

# torch reduces what is left over of 128 bytes one by one. A sum of up to 127 words of 0/1 bytes holds a count in
# each byte, and leaves its high bit clear.
_BEST, _LONG, _SHORT = 384, 512, 256
_EVEN_BYTES = 0x00FF00FF00FF00FF


@dataclass(frozen=True)
class Grid:
    """Each row is ``per_row`` runs of ``length`` pixels, which are whole 8-byte words unless the row is shorter.

    Where those exceed the width, a row's last run is read from further left, so that it ends with the
    row. Its first ``excess`` pixels then belong to the run before it.
    """

    height: int
    width: int
    per_row: int
    length: int

    @cached_property
    def runs(self) -> int:
        return self.height * self.per_row

    @cached_property
    def excess(self) -> int:
        return self.per_row * self.length - self.width

    def start(self, run: Ints) -> Ints:
        """The pixel that each run is read from, with both counted row by row, through any number of frames."""
        return run * self.length - (run + 1) // self.per_row * self.excess

    def is_last(self, run: Ints) -> Bools:
        """Which of these runs end their row."""
        # NumPy divides several times faster than it takes a remainder.
        is_last: Bools = run // self.per_row * self.per_row + (self.per_row - 1) == run
        return is_last

    def run_at(self, pixel: Ints) -> Ints:
        """The run of each pixel, with both counted row by row, through any number of frames."""
        row = pixel // self.width
        return row * self.per_row + (pixel - row * self.width) // self.length


@lru_cache(maxsize=64)
def grid_of(height: int, width: int, by_rows: bool) -> Grid:
    """Unless ``by_rows``, rows that divide badly are taken as one long row."""
    for length in (_BEST, _LONG, _SHORT):
        # With fewer runs to a row, nearly all hold an edge of void and need a second look.
        if width % length == 0 and (width >= 4 * length or length == _SHORT):
            return Grid(height, width, width // length, length)
    if height > 1 and not by_rows:
        return grid_of(1, height * width, by_rows)
    length = min(_BEST, width // 8 * 8 or width)
    return Grid(height, width, -(-width // length), length)


def add_bytes(sums: Ints) -> Ints:
    """The pixels of runs, from the sums of their words."""
    pairs = sums >> 8
    pairs += sums
    pairs &= _EVEN_BYTES
    pairs *= 0x0001000100010001
    pairs >>= 48
    return pairs.astype(np.int16)
