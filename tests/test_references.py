"""Agreement with the official scorers, and with the oracle where they are silent."""

import json

import cases
import numpy as np
import pytest
import references
import torch
from pycocotools import mask as coco_mask
from references import assert_agree


@pytest.mark.parametrize("seed", range(40))
def test_masks_agree_with_cityscapesscripts(seed, tmp_path):
    preds, target = cases.cityscapes_frames(seed, tied=seed % 4 > 0)
    ap = references.cityscapes(preds, target, tmp_path)
    assert_agree(cases.score(preds, target), {"ap": ap.mean(), "ap50": ap[0], "ap75": ap[5]})


@pytest.mark.parametrize("key", ["boxes", "masks"])
@pytest.mark.parametrize("seed", range(60))
def test_coco_rules_agree_with_pycocotools(seed, key):
    preds, target = cases.coco_frames(seed, key, tied=seed % 4 > 0, scale=8 if seed % 2 else 1)
    thresholds, limits = ([0.1, 0.25, 1 / 3, 0.5, 1.0], (2, 3, 5, 120)) if seed % 7 < 3 else (None, (1, 10, 100))
    metric = cases.filled(
        preds,
        target,
        iou_type="bbox" if key == "boxes" else "segm",
        protocol="coco",
        box_format="xywh",
        iou_thresholds=thresholds,
        max_detection_thresholds=limits,
    )
    scores, sizes = references.coco(preds, target, key, thresholds=thresholds, limits=limits)
    assert_agree(cases.floats(metric.compute()), scores)
    assert_agree({name: (size.ap, size.ar) for name, size in metric.evaluate().by_size().items()}, sizes)


@pytest.mark.parametrize("protocol", ["cityscapes", "coco"])
@pytest.mark.parametrize("seed", range(25))
def test_overlapping_objects_and_ignore_regions_agree_with_the_oracle(seed, protocol):
    preds, target = cases.coco_frames(seed, "masks", ignore=True)
    thresholds = [0.2, 0.5, 0.75]
    ours = cases.score(preds, target, protocol=protocol, iou_thresholds=thresholds)
    assert_agree(ours, references.oracle(preds, target, protocol, thresholds))


@pytest.mark.parametrize("seed", range(20))
def test_boxes_on_ignore_pixels_agree_with_the_oracle(seed):
    """The oracle draws boxes with half-pixel corners at twice the size, on a canvas with a margin."""
    preds, target = cases.coco_frames(seed, "boxes", ignore=True)
    rng = np.random.default_rng(seed)
    drawn_preds, drawn_target = [], []
    for pred, frame in zip(preds, target, strict=True):
        pred["boxes"] += torch.from_numpy(rng.choice([0, 0, 0.5], pred["boxes"].shape))
        ignore = np.pad(frame["ignore"].numpy().repeat(2, 0).repeat(2, 1), (8, 60))

        def draw(boxes, size=ignore.shape):
            masks = [cases.rectangle(size, *box) for box in (2 * boxes.numpy() + [8, 8, 0, 0]).astype(int)]
            return torch.from_numpy(np.array(masks, bool).reshape(-1, *size))

        drawn_preds.append({**pred, "masks": draw(pred["boxes"])})
        drawn_target.append({**frame, "masks": draw(frame["boxes"]), "ignore": torch.from_numpy(ignore)})
    thresholds = [0.25, 0.5, 0.8]
    ours = cases.score(preds, target, iou_type="bbox", box_format="xywh", iou_thresholds=thresholds)
    assert_agree(ours, references.oracle(drawn_preds, drawn_target, "coco", thresholds))


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_coco100(shared_data, iou_type):
    labels = json.loads((shared_data / "coco100/instances_val2014_100.json").read_text())
    results = json.loads((shared_data / f"coco100/instances_val2014_fake{iou_type}100_results.json").read_text())
    for entry in labels["annotations"] + results:
        entry["category_id"] = 1
    preds, target = [], []
    for image in labels["images"]:
        objects, found = (
            [e for e in entries if e["image_id"] == image["id"]] for entries in (labels["annotations"], results)
        )
        polygons = [each["segmentation"] for each in objects]
        size = image["height"], image["width"]
        masks = [m if isinstance(m, dict) else coco_mask.merge(coco_mask.frPyObjects(m, *size)) for m in polygons]
        target.append({"image_id": image["id"], "masks": masks, "boxes": [each["bbox"] for each in objects]})
        target[-1] |= {key: [each[key] for each in objects] for key in ("iscrowd", "area")}
        key, field = ("boxes", "bbox") if iou_type == "bbox" else ("masks", "segmentation")
        preds.append({key: [each[field] for each in found], "scores": [each["score"] for each in found]})
    metric = cases.filled(preds, target, batch=7, iou_type=iou_type, protocol="coco", box_format="xywh")
    scores, sizes = references.coco_json({key: labels[key] for key in ("images", "annotations")}, results, iou_type)
    assert_agree(cases.floats(metric.compute()), scores)
    assert_agree({name: (size.ap, size.ar) for name, size in metric.evaluate().by_size().items()}, sizes)
