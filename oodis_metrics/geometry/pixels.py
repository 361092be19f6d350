"""The encoder of masks that are given pixel by pixel."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from oodis_metrics.geometry.compiled import INT, WORD, kernel, lane_comparison, prefetch, trailing_zeros
from oodis_metrics.geometry.regions import Regions

_BITS_OF_ONE = {"e": 0x3C00, "f": 0x3F800000, "d": 0x3FF0000000000000}
# Each edge of a mask is a branch that the processor guesses wrong. Asking ahead keeps the memory busy meanwhile.
_BYTES_AHEAD = 4096
_differ_8, _differ_16, _differ_32, _differ_64 = map(lane_comparison, (8, 16, 32, 64))


def from_plane(flags: Any) -> Regions:
    """One region, from an `(H, W)` array or tensor of bools."""
    if isinstance(flags, np.ndarray) or flags.device.type == "cpu":
        return from_array(np.asarray(flags)[None])[0]
    from oodis_metrics.geometry.accelerator import from_tensors

    return from_tensors([flags[None]])[0]


def from_array(stack: Any) -> tuple[Regions, int]:
    """The masks of an `(n, H, W)` array, and the first that is not binary, or -1.

    A mask is binary if it has one value besides 0, and that is 1 if it holds floats. In a mask of bools, any byte other
    than 0 is set.
    """
    (count, height, width), itemsize = stack.shape, stack.itemsize
    by_columns = stack.strides[1] == itemsize != stack.strides[2]
    lines = stack.transpose(0, 2, 1) if by_columns else stack
    if lines.strides[2] != itemsize or (lines.shape[2] < 64 and not lines.flags.c_contiguous):
        lines = np.ascontiguousarray(lines)
    if lines.strides[1] == lines.shape[2] * itemsize:
        lines = lines.reshape(count, 1, height * width)
    if lines.shape[2] < 64:
        lines = np.pad(lines, ((0, 0), (0, 0), (0, 64 - height * width)))
    # The sign of a float is left out, so that -0.0 is 0.
    one = _BITS_OF_ONE.get(stack.dtype.char, 0)
    significant = (1 << 8 * itemsize - bool(one)) - 1
    *arrays, mixed = _pack(lines.view(np.uint8), itemsize, significant, one, stack.dtype.char != "?")
    return Regions((height, width), by_columns, *arrays), mixed


# Without `_nrt=False`, these two would count references to the line, which takes longer than their work.
@register_jitable(_nrt=False)
def _zero_bytes(line: Any, first: int) -> int:
    """How many bytes from this one on are 0, in whole blocks of 256. Nearly all time is spent here."""
    byte, bits, zero = first, np.uint64(255), np.uint64(0)
    while byte + 256 <= len(line):
        flags = zero
        for offset in range(0, 256, 64):
            flags |= _differ_8(line, byte + offset, bits, zero)
            prefetch(line, byte + offset + _BYTES_AHEAD)
        if flags:
            break
        byte += 256
    return byte - first


@register_jitable(_nrt=False)
def _differ(line: Any, pixel: int, itemsize: int, significant: Any, value: Any) -> Any:
    """A bit for each of the 64 pixels from this one on, set where it differs from the value."""
    line[(pixel + 64) * itemsize - 1]  # It costs nothing, and lets NUMBA_BOUNDSCHECK=1 check the load below.
    prefetch(line, pixel * itemsize + _BYTES_AHEAD)
    if itemsize == 1:
        return _differ_8(line, pixel, significant, value)
    if itemsize == 2:
        return _differ_16(line, 2 * pixel, significant, value)
    if itemsize == 4:
        return _differ_32(line, 4 * pixel, significant, value)
    return _differ_64(line, 8 * pixel, significant, value)


@kernel(types.Array(types.uint8, 3, "A", readonly=True), INT, WORD, WORD, types.boolean)
def _pack(data: Any, itemsize: int, significant: Any, one: Any, checks: bool) -> tuple[Any, Any, Any, int]:
    """`data` is `(masks, lines, bytes)`, with contiguous lines of 64 pixels or more. `one` is 0 for integers."""
    masks, lines, length = data.shape[0], data.shape[1], data.shape[2] // itemsize
    room, zero = masks * ((lines * length + 63) >> 6), np.uint64(0)
    starts, index, bits = np.zeros(masks + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.uint64)
    words = 0
    for mask in range(masks):
        value, latest = one, -1
        for number in range(lines):
            line, pixel = data[mask, number], -64
            while (pixel := pixel + 64) < length:
                # The last load ends with the line, and so begins with pixels that were read before.
                loaded = min(pixel, length - 64)
                flags = _differ(line, loaded, itemsize, significant, zero)
                if flags == 0:
                    pixel += _zero_bytes(line, (pixel + 64) * itemsize) >> trailing_zeros(np.uint64(itemsize))
                    continue
                if checks:
                    if value == 0:
                        for byte in range(itemsize):
                            place = (loaded + trailing_zeros(flags)) * itemsize + byte
                            value |= np.uint64(line[place]) << np.uint64(8 * byte)
                    if flags & _differ(line, loaded, itemsize, ~zero, value):
                        return starts, index[:0], bits[:0], mask
                flags >>= np.uint64(pixel - loaded)
                # A line need not begin with a word, so its 64 pixels may fall into two.
                word, shift = (number * length + pixel) >> 6, np.uint64((number * length + pixel) & 63)
                low, high = flags << shift, flags >> np.uint64(1) >> (np.uint64(63) - shift)
                if word == latest:
                    bits[words - 1] |= low
                elif low:
                    index[words], bits[words], latest = word, low, word
                    words += 1
                if high:
                    index[words], bits[words], latest = word + 1, high, word + 1
                    words += 1
        starts[mask + 1] = words
    return starts, index[:words], bits[:words], -1
