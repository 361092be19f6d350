"""Masks in COCO's run-length encoding, overlapped by pycocotools without becoming pixels."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from pycocotools import mask as coco_mask
from torch import Tensor

from oodis_metrics.records import Floats, Ints


class Rles:
    """Regions as checked, compressed RLE dicts of one size."""

    disjoint = False
    device = torch.device("cpu")

    def __init__(self, size: tuple[int, int], rles: list[Any], areas: Ints) -> None:
        self.size = size
        self.rles = rles
        self.areas = areas

    @classmethod
    def encode(cls, size: tuple[int, int], planes: Iterable[Tensor]) -> Rles:
        # pycocotools wants columns contiguous.
        rles = [coco_mask.encode(plane.T.contiguous().view(torch.uint8).cpu().numpy().T) for plane in planes]
        return cls(size, rles, np.array([coco_mask.area(rle) for rle in rles], np.int64))

    @classmethod
    def union(cls, size: tuple[int, int], rles: list[Any]) -> Rles:
        merged = coco_mask.merge(rles)
        return cls(size, [merged], np.array([coco_mask.area(merged)], np.int64))

    def __len__(self) -> int:
        return len(self.rles)

    def plane(self, region: int) -> Tensor:
        return torch.from_numpy(coco_mask.decode(self.rles[region])).view(torch.bool)

    def shared_pixels(self, other: Rles) -> Ints:
        """``(len(self), len(other))``: the pixels that each two regions share."""
        # Against a crowd, the "IoU" is the overlap over the first mask's area, from which the count is exact.
        shares = coco_mask.iou(self.rles, other.rles, np.ones(len(other), np.uint8))
        counts: Ints = np.rint(shares * self.areas[:, None]).astype(np.int64)
        return counts

    def boxes(self) -> Floats:
        return np.asarray(coco_mask.toBbox(self.rles), np.float64).reshape(-1, 4)

    def signature(self) -> bytes:
        return b" ".join(rle["counts"] for rle in self.rles)
