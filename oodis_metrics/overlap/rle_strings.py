"""COCO's compressed RLE strings, decoded and checked many at a time.

A string holds the lengths of runs, which alternate from an unset one. A number is signed base-32 digits, least
significant first, as characters from "0", with 32 added to all but the last. From a string's fourth number on,
each is the difference to the run two before.
"""

from __future__ import annotations

import numpy as np

from oodis_metrics.arrays import Bools, Ints, starts

# pycocotools decodes six 5-bit digits safely, one bit of them the sign.
_MAX_DIGITS = 6
MAX_PIXELS = 1 << (5 * _MAX_DIGITS - 1)


class DamagedRle(ValueError):
    """pycocotools trusts its input, and loops for ever on runs that do not fill the frame."""


def decode(strings: list[bytes], pixels: Ints) -> tuple[Ints, Ints, list[int]]:
    """Start and end of each set run, with frames of so many ``pixels`` end to end, and each string's number of them.

    A string that ends with an unset run gets an empty set one after it. Last come the strings that have empty runs
    of their own, other than a first one.
    """
    pairs, counts, is_padded = _numbers(strings)
    # A row of unset runs and one of set runs, since NumPy adds along contiguous memory several times as fast.
    runs, firsts = pairs.T.astype(np.int64, order="C"), starts(counts)
    # The third number becomes a difference too, and each string's first two a difference to the string before.
    long = firsts[counts > 1]
    runs[0, long + 1] -= runs[0, long]
    runs[:, firsts[1:]] -= np.add.reduceat(runs, firsts, axis=1)[:, :-1]
    runs.cumsum(axis=1, out=runs)
    lasts = firsts + counts - 1
    runs[1, pads := lasts[is_padded]] = 0
    ends = (runs[0] + runs[1]).cumsum()
    spans = np.stack([ends - runs[1], ends], axis=1)
    # The runs that may be empty are made odd, which keeps their signs.
    runs[0, firsts] |= 1
    runs[1, pads] = 1
    shortest = runs.min()
    if shortest < 0 or (ends[lasts] != pixels.cumsum()).any():
        raise DamagedRle
    untidy = [] if shortest else (np.minimum.reduceat(runs.min(axis=0), firsts) == 0).nonzero()[0].tolist()
    return spans, counts, untidy


def _numbers(strings: list[bytes]) -> tuple[Ints, Ints, Bools]:
    """All numbers in pairs, each string's count of pairs, and which strings needed a 0 to complete their last."""
    digits = np.frombuffer(b"0".join([*strings, b""]), np.uint8) - np.uint8(48)
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    pads = (lengths + 1).cumsum() - 1
    if not lengths.all() or digits.max() > 63 or digits[pads - 1].max() > 31:
        raise DamagedRle
    is_last = digits < 32
    lower = (~is_last).nonzero()[0]
    lower_counts = lower.searchsorted(pads) - lower.searchsorted(pads - lengths)
    counts = lengths - lower_counts
    is_last[pads] = is_padded = (counts & 1).astype(bool)
    numbers = ((digits[is_last].view(np.int8) ^ 16) - 16).astype(np.int32)

    # Few numbers have lower digits. Each round appends one more to those that do.
    highest = (digits[1:].take(lower) < 32).nonzero()[0]
    place, dropped_pads = lower.take(highest), starts(~is_padded).repeat(lower_counts).take(highest)
    owner = place - highest - dropped_pads
    for _ in range(_MAX_DIGITS - 1):
        numbers[owner] = (numbers.take(owner) << 5) + (digits.take(place) & 31)
        more = (digits.take(place - 1) >= 32).nonzero()[0]
        owner, place = owner.take(more), place.take(more) - 1
    if len(owner):
        raise DamagedRle
    return numbers.reshape(-1, 2), (counts + 1) >> 1, is_padded
