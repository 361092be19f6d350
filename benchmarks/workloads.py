"""Synthetic frames in the forms that are timed."""

import numpy as np
import torch
from pycocotools import mask as coco_mask

from oodis_metrics import synthetic

FULL = (1024, 2048)


def cycled(preds, target, frames):
    """More frames from a few, each with an id of its own."""
    picks = [index % len(preds) for index in range(frames)]
    return [preds[pick] for pick in picks], [{**target[pick], "image_id": index} for index, pick in enumerate(picks)]


def to(frames, device):
    return [{k: v.to(device) if torch.is_tensor(v) else v for k, v in frame.items()} for frame in frames]


def dense(count, size, frames=16, form="masks", convert=None, enlarge=1, device="cpu", distinct=4, **options):
    """A few distinct frames, repeated. Four large ones do not fit in a cache."""
    preds, target = [], []
    for seed in range(min(distinct, frames)):
        scene = synthetic.scene(seed, size, predictions=count, **options)
        scene.detections[:, 2:] *= enlarge
        preds += to([scene.prediction()], device)
        target += to([scene.target(form)], device)
        if convert:
            convert(preds[-1], target[-1])
    return cycled(preds, target, frames)


def rle(count, size, frames=64):
    def encode(mask):
        return coco_mask.encode(np.asfortranarray(mask.numpy().view(np.uint8)))

    def convert(pred, frame):
        pred["masks"], frame["masks"] = ([encode(mask) for mask in side["masks"]] for side in (pred, frame))
        frame["ignore"] = encode(frame["ignore"])

    return dense(count, size, frames, convert=convert)


def boxes(frames, count=100, device="cpu", **options):
    preds, target = synthetic.batch(min(frames, 2000), iou_type="bbox", size=FULL, predictions=count, **options)
    preds, target = cycled(to(preds, device), to(target, device), frames)
    # Repeated frames must not tie in score, which would flatter a sort.
    jitter = torch.rand(frames, count, generator=torch.Generator().manual_seed(0)).to(device) * 1e-3
    return [{**pred, "scores": pred["scores"] + noise} for pred, noise in zip(preds, jitter, strict=True)], target


def in_batches(preds, target, size):
    return [(preds[first : first + size], target[first : first + size]) for first in range(0, len(preds), size)]
