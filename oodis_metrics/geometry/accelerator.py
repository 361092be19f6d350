"""Packing pixels in torch, for tensors that NumPy cannot read. Only what is not background crosses to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.arrays import Ints
from oodis_metrics.geometry.regions import Regions, words_in

_BYTES_AT_ONCE = 1 << 25
# Eight bytes of 0 and 1, times this, have their eight bits in the top byte.
_GATHER_BITS = 0x0102040810204080
# Few of torch's kernels take these types. A view as the other one has the same bytes.
_SUPPORTED = {torch.bool: torch.uint8, torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def from_tensors(stacks: Sequence[Tensor]) -> tuple[Regions, int]:
    """As `pixels.from_array`, for tensors on one device. It waits for it twice, however many masks they hold."""
    count, (height, width), device = sum(map(len, stacks)), stacks[0].shape[1:], stacks[0].device
    pixels, words, done = height * width, words_in((height, width)), 0
    packed = torch.empty(count, 8 * words, dtype=torch.uint8, device=device)
    is_mixed = torch.zeros(count, dtype=torch.int64, device=device)
    for stack in stacks:
        for block in torch.split(stack, max(1, _BYTES_AT_ONCE // (pixels * stack.element_size()))):
            values, rows = _supported(block).reshape(-1, pixels), slice(done, done := done + len(block))
            flags = values != 0
            if block.dtype != torch.bool:
                is_mixed[rows] = (values != _set_value(values)).logical_and_(flags).any(1)
            flags = torch.nn.functional.pad(flags, (0, -pixels % 64)) if pixels % 64 else flags.contiguous()
            packed[rows] = flags.view(torch.int64).mul_(_GATHER_BITS).view(torch.uint8)[:, 7::8]
    all_words = packed.view(torch.int64).view(-1)
    places = all_words.nonzero().view(-1)
    moved = torch.cat([is_mixed, places, all_words.index_select(0, places)]).cpu().numpy()
    mixed, (place, bits) = moved[:count].nonzero()[0], moved[count:].reshape(2, -1)
    starts = place.searchsorted(words * np.arange(count + 1))
    regions = Regions((height, width), False, starts, (place % words).astype(np.int32), bits.view(np.uint64))
    return regions, int(mixed[0]) if len(mixed) else -1


def changes(label_map: Tensor) -> tuple[Ints, Any]:
    """The pixels of a map, row by row, at which a new value begins, and those values."""
    flat = _supported(label_map).reshape(-1)
    flat = flat != 0 if label_map.dtype == torch.bool else flat
    is_new = torch.ones(len(flat), dtype=torch.bool, device=flat.device)
    torch.ne(flat[1:], flat[:-1], out=is_new[1:])
    places = is_new.nonzero().view(-1)
    values = flat.index_select(0, places).cpu().view(label_map.dtype)
    return places.cpu().numpy(), (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def _supported(values: Tensor) -> Tensor:
    return values.view(_SUPPORTED.get(values.dtype, values.dtype))


def _set_value(masks: Tensor) -> Tensor | int:
    """The value that each flat mask, if it is binary, has besides 0."""
    if masks.is_floating_point():
        return 1
    highest = masks.amax(1, keepdim=True)
    return highest.where(highest > 0, masks.amin(1, keepdim=True))
