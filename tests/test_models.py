"""The recipes of docs/models.md give a perfect model a perfect score. Most need transformers, and skip without it."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate, pad

from oodis_metrics import OoDISInstanceAP

# A wide frame and a tall one, so that each is padded in a batch. Both have two objects, given as shares of the frame.
SIZES = [(400, 800), (800, 400)]
BOXES = torch.tensor([[0.125, 0.125, 0.375, 0.5], [0.5, 0.5, 0.875, 0.875]])
SCORES = torch.tensor([0.9, 0.4])
IMAGES = [np.zeros((*size, 3), np.uint8) for size in SIZES]


@pytest.fixture(scope="module")
def recipes():
    page, names = (Path(__file__).parents[1] / "docs/models.md").read_text(encoding="utf-8"), {}
    exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)), names)
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers", minversion="5.27")


def masks_at(size):
    height, width = size
    masks = torch.zeros(len(BOXES), height, width, dtype=torch.bool)
    for mask, box in zip(masks, BOXES * torch.tensor([width, height] * 2), strict=True):
        left, top, right, bottom = box.round().int().tolist()
        mask[top:bottom, left:right] = True
    return masks


def mask_logits(input_size, padded_size):
    """What a perfect network gives: logits over the padded input, at a quarter of its size."""
    margins = 0, padded_size[1] - input_size[1], 0, padded_size[0] - input_size[0]
    return interpolate(pad(masks_at(input_size).float(), margins)[None], scale_factor=0.25, mode="area")[0] * 40 - 20


def class_logits(frames):
    """For the anomaly and for no object."""
    return torch.stack([SCORES, 1 - SCORES], dim=1).log().expand(frames, -1, -1)


def ap(preds, *options):
    metric = OoDISInstanceAP(*options)
    metric.update(preds, [{"masks": masks_at(size)} for size in SIZES[: len(preds)]])
    return metric.compute()["ap"].item()


def test_a_score_map(recipes):
    logits = -(masks_at((200, 200)) * SCORES[:, None, None]).sum(0).expand(2, 19, -1, -1)
    assert ap(recipes.semantic_predictions(logits, SIZES, threshold=0.3)) == 1


def test_mask_rcnn(recipes):
    outputs = [
        {"masks": 0.1 + 0.8 * masks_at(size)[:, None], "scores": SCORES, "labels": torch.tensor([1, 1])}
        for size in SIZES
    ]
    assert ap(recipes.mask_rcnn_predictions(outputs)) == 1


def mask2former(transformers, frames):
    processor = transformers.Mask2FormerImageProcessorPil()
    inputs = processor(IMAGES[:frames], return_tensors="pt")
    input_sizes = [processor(image, return_tensors="pt")["pixel_values"].shape[-2:] for image in IMAGES[:frames]]
    logits = torch.stack([mask_logits(size, inputs["pixel_values"].shape[-2:]) for size in input_sizes])
    kind = transformers.models.mask2former.modeling_mask2former.Mask2FormerForUniversalSegmentationOutput
    return processor, inputs, kind(class_queries_logits=class_logits(frames), masks_queries_logits=logits)


def test_mask2former_on_a_padded_batch(recipes, transformers):
    processor, inputs, outputs = mask2former(transformers, frames=2)
    assert ap(recipes.mask2former_predictions(inputs, outputs, SIZES)) == 1
    assert ap(recipes.unpadded_mask2former_predictions(processor, outputs, SIZES)) == 0


def test_mask2former_without_padding(recipes, transformers):
    processor, inputs, outputs = mask2former(transformers, frames=1)
    theirs = recipes.unpadded_mask2former_predictions(processor, outputs, SIZES[:1])
    ours = recipes.mask2former_predictions(inputs, outputs, SIZES[:1])
    assert ap(theirs) == ap(ours) == 1
    their_scores = sorted((segment["score"] for segment in theirs[0]["segments_info"]), reverse=True)
    assert ours[0]["scores"].tolist() == pytest.approx(their_scores, abs=0.01)
    assert ap(processor.post_process_instance_segmentation(outputs, target_sizes=SIZES[:1])) == 0.5


def test_detr(recipes, transformers):
    processor = transformers.DetrImageProcessorPil()
    boxes = transformers.image_transforms.corners_to_center_format(BOXES).expand(2, -1, -1)
    outputs = transformers.models.detr.modeling_detr.DetrObjectDetectionOutput(logits=class_logits(2), pred_boxes=boxes)
    assert ap(recipes.detr_predictions(processor, outputs, SIZES), "bbox") == 1
    # COCO's rules take the precision at 101 recalls.
    assert ap(processor.post_process_object_detection(outputs, target_sizes=SIZES), "bbox") == pytest.approx(51 / 101)


def test_sam(recipes, transformers):
    processor = transformers.SamImageProcessorPil()
    inputs = processor(IMAGES, return_tensors="pt")
    logits = torch.stack([mask_logits(size, (1024, 1024)) for size in inputs["reshaped_input_sizes"].tolist()])
    kind = transformers.models.sam.modeling_sam.SamImageSegmentationOutput
    outputs = kind(iou_scores=SCORES.expand(2, -1)[..., None], pred_masks=logits[:, :, None])
    assert ap(recipes.sam_predictions(processor, inputs, outputs, SIZES)) == 1
