"""Seeded frames made to hit the hard cases.

Rectangles on a coarse grid put IoUs exactly on thresholds and tie them; scores come from a short list.
"""

import numpy as np
import torch
from pycocotools import mask as coco_mask

from oodis_metrics import OoDISInstanceAP

SIZES = [(24, 40), (21, 37), (16, 128), (30, 30)]


def rectangle(size, x, y, w, h):
    mask = np.zeros(size, bool)
    mask[max(y, 0) : max(y + h, 0), max(x, 0) : max(x + w, 0)] = True
    return mask


def random_box(rng, size, scale=1):
    w, h = rng.choice([1, 2, 3, 4, 5, 8, 10, 20]), rng.choice([2, 4, 5, 10])
    return scale * np.array([2 * rng.integers(size[1] // 2 - 1), 2 * rng.integers(size[0] // 2 - 1), w, h])


def predicted_boxes(rng, size, objects, many, scale=1):
    count = rng.integers(101, 130) if many else rng.integers(0, 9)
    boxes = [
        objects[rng.integers(len(objects))] + scale * rng.choice([0, 0, 0, 0, 1, -1, 2], 4)
        if len(objects) and rng.random() < 0.7
        else random_box(rng, size, scale)
        for _ in range(count)
    ]
    boxes = np.array(boxes, int).reshape(-1, 4)
    boxes[:, 2:] = boxes[:, 2:].clip(0)
    return boxes


def scores(rng, count, tied=True):
    return rng.choice([-1.5, 0.0, 0.25, 0.5, 0.75, 0.9, 30.0], count) if tied else rng.normal(size=count)


def image_ids(rng, count):
    numbers = rng.permutation(count * 20)[:count].tolist()
    return numbers if rng.random() < 0.5 else [f"{number}.png" for number in numbers]


def cityscapes_frames(seed, count=6, tied=True):
    """Disjoint objects, tiny ones, void of several ids, a group, and other inliers."""
    rng = np.random.default_rng(seed)
    preds, target = [], []
    for index, image_id in enumerate(image_ids(rng, count)):
        size = SIZES[rng.integers(len(SIZES))]
        ids = np.full(size, 7, np.int32)
        others = [random_box(rng, size) + np.array([0, 0, 4, 4]) for _ in range(3)]
        for box, value in zip(others, (rng.choice([0, 3, 29]), rng.choice([26, 8]), rng.choice([1, 23])), strict=True):
            ids[rectangle(size, *box)] = value
        if np.count_nonzero(ids == 26) < 100:
            ids[ids == 26] = 8  # the reference counts a group twice once objects leave under 10 pixels of it
        objects = [random_box(rng, size) for _ in range(rng.integers(0, 5))] + [np.array([2, 2, 5, 4])] * (index == 0)
        for number, box in enumerate(objects):
            ids[rectangle(size, *box)] = 26000 + number
        if np.count_nonzero(ids == 26) < 10:
            ids[ids == 26] = 8
        boxes = predicted_boxes(rng, size, objects + others[:2], many=seed % 5 == 0 and index == 1)
        masks = np.array([rectangle(size, *box) for box in boxes], bool).reshape(-1, *size)
        preds.append({"masks": torch.from_numpy(masks), "scores": torch.from_numpy(scores(rng, len(masks), tied))})
        target.append({"cityscapes_ids": torch.from_numpy(ids), "image_id": image_id})
    return preds, target


def coco_frames(seed, key, count=6, ignore=False, tied=True, scale=1):
    """Objects that overlap or are equal, and crowds, as `key`: "masks", or "boxes" in xywh."""
    rng = np.random.default_rng(seed)
    preds, target = [], []
    for index, image_id in enumerate(image_ids(rng, count)):
        grid = SIZES[rng.integers(len(SIZES))]
        size = grid[0] * scale, grid[1] * scale
        objects = [random_box(rng, grid, scale) for _ in range(rng.integers(0, 5))]
        objects += [box + scale * rng.choice([0, 0, 2], 4) for box in objects if rng.random() < 0.4]
        crowd = [rng.random() < 0.2 for _ in objects]
        if index == 0:
            objects, crowd = [*objects, scale * np.array([2, 2, 5, 4])], [*crowd, False]
        boxes = predicted_boxes(rng, grid, objects, seed % 5 == 0 and index == 1, scale)

        def geometry(boxes, size=size):
            if key == "masks":
                return torch.from_numpy(np.array([rectangle(size, *box) for box in boxes], bool).reshape(-1, *size))
            return torch.from_numpy(np.array(boxes).reshape(-1, 4) * (0.1 if seed % 3 == 0 and not ignore else 1.0))

        preds.append({key: geometry(boxes), "scores": torch.from_numpy(scores(rng, len(boxes), tied))})
        target.append({key: geometry(objects), "iscrowd": torch.tensor(crowd, dtype=torch.int64), "image_id": image_id})
        if ignore:
            planes = [rectangle(size, *(random_box(rng, grid, scale) + np.array([0, 0, 6, 6]))) for _ in range(3)]
            target[-1]["ignore"] = torch.from_numpy(np.any(planes, axis=0))
    return preds, target


def to_rles(masks):
    return [coco_mask.encode(np.asfortranarray(mask, np.uint8)) for mask in np.asarray(masks)]


def in_datasets(target, names=("a", "b")):
    return [{**frame, "dataset": names[index % len(names)]} for index, frame in enumerate(target)]


def filled(preds, target, batch=None, **options):
    metric = OoDISInstanceAP(**options)
    step = batch or max(1, len(preds))
    for first in range(0, len(preds), step):
        metric.update(preds[first : first + step], target[first : first + step])
    return metric


def floats(result):
    return {key: value.item() for key, value in result.items()}


def score(preds, target, **options):
    return floats(filled(preds, target, **options).compute())


def bits(result):
    """Keys in order with their exact values, NaN included."""
    return [(key, float(value).hex()) for key, value in result.items()]


def records(preds, target, **options):
    """What the metric reduces a batch to, as an update hook sees it."""
    metric, seen = OoDISInstanceAP(**options), []
    metric.register_update_hook(lambda _preds, _target, batch: seen.append(batch))
    metric.update(list(preds), list(target))
    return seen[0]
