"""How much of each box lies on the set pixels of a plane."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.arrays import Floats


def covered_area(plane: Tensor, corners: Sequence[Floats]) -> tuple[Floats, int]:
    """The exact area of each box on ``plane``, parts of pixels included, and the number of set pixels.

    Along each axis a box is a partial pixel, whole pixels and another partial pixel. A summed-area
    table counts the nine blocks in integers, and only then are they weighted.
    """
    height, width = plane.shape
    x_cuts, x_weights = _blocks(corners[0], corners[2], width)
    y_cuts, y_weights = _blocks(corners[1], corners[3], height)
    columns, x_index = np.unique(np.append(x_cuts, width), return_inverse=True)

    along_rows = torch.zeros(height + 1, width + 1, dtype=torch.int32, device=plane.device)
    along_rows[1:, 1:] = plane
    along_rows.cumsum_(1)
    table = along_rows.index_select(1, torch.from_numpy(columns).to(plane.device)).cumsum_(0)
    cells = y_cuts[:, :, None] * len(columns) + x_index[:-1].reshape(-1, 1, 4)
    sums = table.take(torch.from_numpy(np.append(cells, table.numel() - 1)).to(plane.device)).cpu().numpy()

    blocks = np.diff(np.diff(sums[:-1].reshape(-1, 4, 4), axis=1), axis=2)
    return (blocks * y_weights[:, :, None] * x_weights[:, None, :]).sum(axis=(1, 2)), int(sums[-1])


def _blocks(low: Floats, high: Floats, limit: int) -> tuple[np.ndarray, Floats]:
    """Four pixel edges that cut each interval into three blocks, and the share of each block that it covers."""
    low, high = low.clip(0, limit), high.clip(0, limit)
    inner_low = np.ceil(low)
    inner_high = np.maximum(np.floor(high), inner_low)
    cuts = np.stack([np.floor(low), inner_low, inner_high, np.ceil(high)], axis=1)
    shares = np.stack([np.minimum(inner_low, high) - low, np.ones_like(low), high - inner_high], axis=1)
    return cuts.astype(np.int64), shares.clip(0, None)
