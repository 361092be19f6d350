"""Drawn road scenes with anomalies, void and an imperfect model's predictions. The same seed gives the same scene."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.arrays import Floats, Ints
from oodis_metrics.options import IouType, choose

__all__ = ["VOID", "PredictionForm", "Scene", "TargetForm", "batch", "map_batch", "scene"]

TargetForm = Literal["instance_map", "semantic_map", "cityscapes_ids", "masks", "boxes"]
"""The key under which a scene gives its ground truth."""
PredictionForm = Literal["masks", "boxes", "score_map"]
"""The key under which a scene gives the model's output."""

VOID = 255
"""The value of void in an `instance_map` and a `semantic_map`."""
_HORIZON = 0.35


@dataclass(frozen=True)
class Scene:
    """Objects and predictions are ellipses, given as rows of centre x, centre y and two radii.

    Attributes:
        seed: The seed that it was drawn from, which is also its image id.
        size: The height and width of the frame.
        objects: `(M, 4)` the anomalies.
        detections: `(N, 4)` what the model predicts.
        scores: `(N,)` the model's confidences, in (0, 1).
    """

    seed: int
    size: tuple[int, int]
    objects: Floats
    detections: Floats
    scores: Floats

    def image(self) -> Tensor:
        """Draw the picture.

        Returns:
            float32 `(3, H, W)` in [0, 1].
        """
        rng = np.random.default_rng([self.seed, 1])
        ids = self._instance_map()
        colours = np.zeros((max(VOID, len(self.objects)) + 2, 3))
        colours[1:] = rng.permuted(rng.uniform([0.75, 0.1, 0.0], [1.0, 0.9, 0.2], (len(colours) - 1, 3)), axis=1)
        colours[0], colours[VOID] = (0.38, 0.38, 0.4), (0.33, 0.43, 0.3)
        pixels = colours.astype(np.float32)[ids]
        pixels[: int(_HORIZON * self.size[0])] = (0.62, 0.72, 0.84)
        pixels += 0.03 * rng.standard_normal(pixels.shape, np.float32)
        return torch.from_numpy(pixels.clip(0, 1).transpose(2, 0, 1).copy())

    def target(self, form: TargetForm = "instance_map") -> dict[str, Any]:
        """Give the ground truth.

        Args:
            form: The key that holds it. `"masks"` come with `"ignore"`, and `"boxes"` have no void.

        Returns:
            One frame's target, with the seed as its `image_id`.

        Raises:
            ValueError: If the form is unknown.
        """
        choose("form", form, get_args(TargetForm))
        if form == "boxes":
            return {"boxes": _boxes(self.objects), "image_id": self.seed}
        ids = self._instance_map()
        numbers = ids - (ids > VOID)
        arrays: dict[str, Any]
        if form == "instance_map":
            arrays = {form: ids}
        elif form == "cityscapes_ids":
            arrays = {form: np.where(ids == VOID, 0, np.where(ids == 0, 7, 25_999 + numbers))}
        elif form == "semantic_map":
            arrays = {form: np.where(ids == VOID, VOID, ids > 0).astype(np.uint8)}
        else:
            visible = np.setdiff1d(ids, [0, VOID])
            arrays = {form: ids == visible[:, None, None].astype(ids.dtype), "ignore": ids == VOID}
        return {key: torch.from_numpy(array) for key, array in arrays.items()} | {"image_id": self.seed}

    def prediction(self, form: PredictionForm = "masks") -> dict[str, Tensor]:
        """Give the model's output.

        Args:
            form: The key that holds it. `"masks"` `(N, H, W)` and `"boxes"` `(N, 4)` come with `"scores"`.

        Returns:
            One frame's prediction.

        Raises:
            ValueError: If the form is unknown.
        """
        choose("form", form, get_args(PredictionForm))
        if form == "score_map":
            return {form: self.score_map()}
        scores = torch.from_numpy(self.scores.astype(np.float32))
        if form == "boxes":
            return {"boxes": _boxes(self.detections), "scores": scores}
        masks = torch.zeros(len(scores), *self.size, dtype=torch.bool, device="cpu")
        for mask, ellipse in zip(masks.numpy(), self.detections, strict=True):
            _paint(mask, ellipse, True)
        return {"masks": masks, "scores": scores}

    def score_map(self) -> Tensor:
        """Draw the same model's anomaly score for each pixel: smooth noise, with a hill at each of its predictions.

        Returns:
            float32 `(H, W)` logits. They lie around -4 on the road, and pass 0 near the outline of a good prediction.
        """
        # Imported late, as boxes alone do without Numba.
        from oodis_metrics.geometry.bilinear import resized

        rng = np.random.default_rng([self.seed, 2])
        hills = np.zeros(self.size, np.float32)
        for ellipse, score in zip(self.detections, self.scores, strict=True):
            window, distance = _around(self.size, ellipse, 2)
            hills[window] = np.maximum(hills[window], 10 * score / (1 + distance**4))
        clouds = resized(rng.standard_normal((9, 17), np.float32), self.size)
        return torch.from_numpy(hills + clouds + 0.3 * rng.standard_normal(self.size, np.float32) - 4)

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
    """Draw one scene. The model misses some objects, repeats or breaks up others, and fires on road and void.

    Args:
        seed: It decides all that is random.
        size: The height and width of the frame.
        objects: How many anomalies there are; by default 1 to 4.
        predictions: How many predictions the model makes; by default a few more than it finds objects.
        noise: The model's sloppiness, from 0 up.

    Returns:
        The scene, which gives its picture, target and prediction in any form.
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
    frames: int, seed: int = 0, iou_type: IouType = "segm", **options: Any
) -> tuple[list[dict[str, Tensor]], list[dict[str, Any]]]:
    """Draw a batch for `OoDISInstanceAP`.

    Args:
        frames: How many scenes.
        seed: That of the first scene. The next has `seed + 1`, and so on.
        iou_type: `"segm"` for masks and an `instance_map`, or `"bbox"` for boxes.
        **options: Those of `scene`.

    Returns:
        `preds` and `target`.

    Examples:
        >>> preds, target = batch(2, predictions=5)
        >>> preds[0]["masks"].shape, list(target[0])
        (torch.Size([5, 128, 256]), ['instance_map', 'image_id'])
    """
    scenes = [scene(seed + index, **options) for index in range(frames)]
    if iou_type == "bbox":
        return [each.prediction("boxes") for each in scenes], [each.target("boxes") for each in scenes]
    return [each.prediction() for each in scenes], [each.target() for each in scenes]


def map_batch(frames: int, seed: int = 0, **options: Any) -> tuple[list[dict[str, Tensor]], list[dict[str, Any]]]:
    """Draw a batch for `AnomalyPixelAP` and `AnomalyComponentF1`.

    Args:
        frames: How many scenes.
        seed: That of the first scene. The next has `seed + 1`, and so on.
        **options: Those of `scene`.

    Returns:
        `preds`, each with a `score_map`, and `target`, each with a `semantic_map`.

    Examples:
        >>> preds, target = map_batch(2)
        >>> preds[0]["score_map"].shape, target[0]["semantic_map"].unique().tolist()
        (torch.Size([128, 256]), [0, 1, 255])
    """
    scenes = [scene(seed + index, **options) for index in range(frames)]
    return [each.prediction("score_map") for each in scenes], [each.target("semantic_map") for each in scenes]


def _half_road(depth: Floats) -> Floats:
    return 0.08 + 0.5 * (depth - _HORIZON) / (1 - _HORIZON)


def _on_road(rng: np.random.Generator, count: int, size: tuple[int, int]) -> Floats:
    height, width = size
    depth = rng.uniform(0.5, 0.9, count)
    x = 0.5 + rng.uniform(-0.85, 0.85, count) * _half_road(depth)
    radii = (depth * height * rng.uniform(0.03, 0.1, count))[:, None] * rng.uniform(0.7, 1.3, (count, 2))
    return np.column_stack([x * width, depth * height, radii])


def _around(size: tuple[int, ...], ellipse: Floats, reach: float) -> tuple[tuple[slice, slice], Floats]:
    """The window within so many radii of an ellipse's centre, and each pixel's squared distance from it, in radii."""
    x, y, x_radius, y_radius = ellipse
    rows, columns = (
        slice(max(0, int(centre - reach * radius)), max(0, min(length, int(centre + reach * radius) + 1)))
        for centre, radius, length in ((y, y_radius, size[0]), (x, x_radius, size[1]))
    )
    down, across = np.arange(rows.start, rows.stop)[:, None], np.arange(columns.start, columns.stop)
    return (rows, columns), ((across + 0.5 - x) / x_radius) ** 2 + ((down + 0.5 - y) / y_radius) ** 2


def _paint(plane: np.ndarray, ellipse: Floats, value: int) -> None:
    window, distance = _around(plane.shape, ellipse, 1)
    plane[window][distance <= 1] = value


def _boxes(ellipses: Floats) -> Tensor:
    centres, radii = ellipses[:, :2], ellipses[:, 2:]
    return torch.from_numpy(np.hstack([centres - radii, centres + radii]).astype(np.float32))
