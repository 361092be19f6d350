"""Drawn road scenes with anomalies, void and an imperfect model's predictions. The same seed gives the same scene."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.arrays import Floats, Ints

VOID = 255
_HORIZON = 0.35


@dataclass(frozen=True)
class Scene:
    """Objects and predictions are ellipses, given as rows of centre x, centre y and two radii."""

    seed: int
    size: tuple[int, int]
    objects: Floats
    detections: Floats
    scores: Floats

    def image(self) -> Tensor:
        """The picture: float32 ``(3, H, W)`` in [0, 1]."""
        rng = np.random.default_rng([self.seed, 1])
        ids = self._instance_map()
        colours = np.zeros((max(VOID, len(self.objects)) + 2, 3))
        colours[1:] = rng.permuted(rng.uniform([0.75, 0.1, 0.0], [1.0, 0.9, 0.2], (len(colours) - 1, 3)), axis=1)
        colours[0], colours[VOID] = (0.38, 0.38, 0.4), (0.33, 0.43, 0.3)
        pixels = colours.astype(np.float32)[ids]
        pixels[: int(_HORIZON * self.size[0])] = (0.62, 0.72, 0.84)
        pixels += 0.03 * rng.standard_normal(pixels.shape, np.float32)
        return torch.from_numpy(pixels.clip(0, 1).transpose(2, 0, 1).copy())

    def target(self, form: str = "instance_map") -> dict[str, Any]:
        """The ground truth as ``"instance_map"``, ``"cityscapes_ids"``, ``"masks"`` or ``"boxes"``."""
        if form == "boxes":
            return {"boxes": _boxes(self.objects), "image_id": self.seed}
        ids = self._instance_map()
        numbers = ids - (ids > VOID)
        if form == "instance_map":
            arrays = {form: ids}
        elif form == "cityscapes_ids":
            arrays = {form: np.where(ids == VOID, 0, np.where(ids == 0, 7, 25_999 + numbers))}
        elif form == "masks":
            visible = np.setdiff1d(ids, [0, VOID])
            arrays = {form: ids == visible[:, None, None].astype(ids.dtype), "ignore": ids == VOID}
        else:
            raise ValueError(f'`form` must be "instance_map", "cityscapes_ids", "masks" or "boxes", but is {form!r}.')
        return {key: torch.from_numpy(array) for key, array in arrays.items()} | {"image_id": self.seed}

    def prediction(self, form: str = "masks") -> dict[str, Tensor]:
        """The model's output, with ``"masks"`` or ``"boxes"``."""
        scores = torch.from_numpy(self.scores.astype(np.float32))
        if form == "boxes":
            return {"boxes": _boxes(self.detections), "scores": scores}
        if form != "masks":
            raise ValueError(f'`form` must be "masks" or "boxes", but is {form!r}.')
        masks = torch.zeros(len(scores), *self.size, dtype=torch.bool, device="cpu")
        for mask, ellipse in zip(masks.numpy(), self.detections, strict=True):
            _paint(mask, ellipse, True)
        return {"masks": masks, "scores": scores}

    def _instance_map(self) -> Ints:
        height, width = self.size
        depth = (np.arange(height)[:, None] + 0.5) / height
        off_road = np.abs((np.arange(width) + 0.5) / width - 0.5) > _half_road(depth)
        ids = np.where(off_road | (depth < _HORIZON), VOID, 0).astype(np.int32)
        for number, ellipse in enumerate(self.objects, start=1):
            _paint(ids, ellipse, number + (number >= VOID))
        return ids


def scene(
    seed: int,
    size: tuple[int, int] = (128, 256),
    objects: int | None = None,
    predictions: int | None = None,
    noise: float = 0.1,
) -> Scene:
    """One scene. Counts that are left out vary with the seed; ``noise`` is the model's sloppiness.

    The model misses some objects, repeats or breaks up others, and fires on road and void.
    """
    rng = np.random.default_rng(seed)
    truth = _on_road(rng, int(rng.integers(1, 5)) if objects is None else objects, size)
    found = truth[rng.random(len(truth)) > 1.5 * noise]
    repeats = found[rng.random(len(found)) < 0.25]
    fragments = truth[rng.random(len(truth)) < 0.15] * [1, 1, 0.55, 0.55]
    near = np.concatenate([found, repeats, fragments])
    near += rng.normal(0, noise, near.shape).clip(-0.8, 0.8) * near[:, [2, 3, 2, 3]]
    scores = np.concatenate([rng.beta(5, 2, len(found)), rng.beta(3, 3, len(near) - len(found))])

    count = len(near) + int(rng.integers(0, 4)) if predictions is None else predictions
    stray = _on_road(rng, max(0, count - len(near)), size)
    stray[:, 0] += rng.normal(0, 0.15 * size[1], len(stray))
    stray[:, 0] = stray[:, 0].clip(0, size[1])
    detections = np.concatenate([near, stray])[:count]
    return Scene(seed, size, truth, detections, np.append(scores, rng.beta(2, 4, len(stray)))[:count])


def batch(
    frames: int, seed: int = 0, iou_type: str = "segm", **options: Any
) -> tuple[list[dict[str, Tensor]], list[dict[str, Any]]]:
    """``preds`` and ``target`` of the scenes ``seed``, ``seed + 1``, ..., with the options of :func:`scene`.

    >>> preds, target = batch(2, predictions=5)
    >>> preds[0]["masks"].shape, list(target[0])
    (torch.Size([5, 128, 256]), ['instance_map', 'image_id'])
    """
    scenes = [scene(seed + index, **options) for index in range(frames)]
    pred_form, target_form = ("boxes", "boxes") if iou_type == "bbox" else ("masks", "instance_map")
    return [each.prediction(pred_form) for each in scenes], [each.target(target_form) for each in scenes]


def _half_road(depth: Floats) -> Floats:
    return 0.08 + 0.5 * (depth - _HORIZON) / (1 - _HORIZON)


def _on_road(rng: np.random.Generator, count: int, size: tuple[int, int]) -> Floats:
    height, width = size
    depth = rng.uniform(0.5, 0.9, count)
    x = 0.5 + rng.uniform(-0.85, 0.85, count) * _half_road(depth)
    radii = (depth * height * rng.uniform(0.03, 0.1, count))[:, None] * rng.uniform(0.7, 1.3, (count, 2))
    return np.column_stack([x * width, depth * height, radii])


def _paint(plane: np.ndarray, ellipse: Floats, value: int) -> None:
    x, y, x_radius, y_radius = ellipse
    rows = np.arange(max(0, int(y - y_radius)), min(plane.shape[0], int(y + y_radius) + 1))[:, None]
    columns = np.arange(max(0, int(x - x_radius)), min(plane.shape[1], int(x + x_radius) + 1))
    inside = ((columns + 0.5 - x) / x_radius) ** 2 + ((rows + 0.5 - y) / y_radius) ** 2 <= 1
    plane[rows, columns] = np.where(inside, value, plane[rows, columns])


def _boxes(ellipses: Floats) -> Tensor:
    centres, radii = ellipses[:, :2], ellipses[:, 2:]
    return torch.from_numpy(np.hstack([centres - radii, centres + radii]).astype(np.float32))
