"""Bad input is named, with a remedy, and changes nothing."""

import subprocess
import sys
from enum import Enum

import cases
import numpy as np
import pytest
import torch

from oodis_metrics import OoDISInstanceAP, synthetic
from oodis_metrics.functional import oodis_instance_ap

H, W = 128, 256
NAN = float("nan")
DROP = object()


def ids(*values):
    return torch.tensor(values).repeat(H * W)[: H * W].view(H, W)


def rles(counts, size=(H, W)):
    return [{"size": size, "counts": counts}] * 3


def boxes(*row):
    return torch.tensor([[0, 0, 5, 5], row, [0, 0, 5, 5]])


class XywhBoxes(np.ndarray):
    """What torchvision's BoundingBoxes add to a tensor."""

    canvas_size, format = (H, W), Enum("BoundingBoxFormat", "XYWH").XYWH


MASKS = torch.zeros(3, H, W, dtype=torch.bool)
AS_CITYSCAPES = {"instance_map": DROP}

BAD_MASKS = [
    ("preds", {"scores": torch.tensor([0.1, NAN, 0.2])}, r'preds\[1\]\["scores"\]\[1\] is nan.*finite'),
    ("preds", {"scores": torch.tensor([0.1, 0.2, -torch.inf]).half()}, r'\["scores"\]\[2\] is -inf'),
    ("preds", {"scores": torch.ones(2)}, r'preds\[1\]\["masks"\] has 3 entries.*2 scores'),
    ("preds", {"scores": torch.ones(3, 3)}, r'preds\[1\]\["scores"\] has shape \(3, 3\)'),
    ("preds", {"scores": torch.tensor(1.0)}, r'preds\[1\]\["scores"\] has shape \(\)'),
    ("preds", {"scores": ["a", "b", "c"]}, r'preds\[1\]\["scores"\] holds \[.a.'),
    ("preds", {"scores": DROP}, r'preds\[1\] has no "scores"'),
    ("preds", {"masks": DROP}, r'preds\[1\] has no "masks".*iou_type="bbox"'),
    ("preds", {"masks": MASKS[:, :64]}, r'preds\[1\]\["masks"\] is 64x256.*128x256.*Resize'),
    ("preds", {"masks": MASKS.mT}, r"is 256x128"),
    ("preds", {"masks": MASKS[0]}, r"mask\[None\]"),
    ("preds", {"masks": MASKS.expand(3, 3, H, W)}, r"multimask_output"),
    ("preds", {"masks": MASKS + 0.3}, r'preds\[1\]\["masks"\] holds probabilities.*masks > 0.5'),
    ("preds", {"masks": MASKS + -4.0}, r"holds logits.*masks > 0`"),
    ("preds", {"masks": MASKS + 255.0}, r"holds logits or other floats"),
    ("preds", {"masks": MASKS + NAN}, r"from nan"),
    ("preds", {"masks": [MASKS[0], MASKS[0], MASKS[0, :5]]}, r'\["masks"\]\[2\] is 5x256'),
    ("preds", {"masks": [[0, 0, 5, 5, 0, 5]] * 3}, r'\["masks"\]\[0\] is no list of polygons'),
    ("preds", {"masks": [[[0, 0, 5, 5, 0]]] * 3}, r"is no list of polygons"),
    ("preds", {"masks": [[[0, 0, NAN, 5, 0, 5]]] * 3}, r"not finite"),
    ("preds", {"masks": [[[0, 0, 1e9, 5, 0, 5]]] * 3}, r"millions of pixels"),
    ("preds", {"masks": [[[0.1, 0.1, 0.5, 0.5, 0.1, 0.5]]] * 3}, r"from 0 to 1"),
    ("preds", {"masks": [[[5, 5], [30, 5], [30, 20]]] * 3}, r"is a list of points"),
    ("target", {"ignore": (255 * ids(0, 1)).tolist()}, r"rows of pixels"),
    ("preds", {"masks": (~MASKS).tolist()}, r"from 0 to 1"),
    ("preds", {"masks": [{"size": [5, 5], "polygons": []}] * 3}, r"is 5x5"),
    ("preds", {"masks": ids(0, 100, 255).byte().expand(3, H, W)}, r"several values from 0 to 255.*masks > 127"),
    ("preds", {"masks": ids(-3, 4).expand(3, H, W)}, r"several values from -3 to 4"),
    ("preds", {"masks": ids(0, 1, 2)[None], "scores": [1.0]}, r'map of ids as "instance_map"'),
    ("target", {"ignore": ids(0, 1, 255)}, r'target\[1\]\["ignore"\] has a mask with several values.*label == 255'),
    ("preds", {"instance_map": ids(0, 1)}, r'has "masks" and "instance_map"'),
    ("preds", {"masks": DROP, "instance_map": ids(0, 4)}, r'\["instance_map"\] holds 4, but the frame has 3 scores'),
    ("preds", {"masks": DROP, "instance_map": ids(-1, 1)}, r"holds -1"),
    ("preds", {"masks": DROP, "instance_map": ids(0, 1)[:9]}, r"is 9x256"),
    ("preds", {"masks": DROP, "instance_map": ids(0, 1).float()}, r"is torch.float32"),
    ("preds", {"masks": "mask.png"}, r"is a str"),
    ("preds", {"masks": MASKS.to_sparse()}, r"dense"),
    ("preds", {"masks": rles([5, 5])}, r'\["masks"\]\[0\] is no RLE'),
    ("preds", {"masks": rles(b"")}, r"is no RLE"),
    ("preds", {"masks": rles("é")}, r"is no RLE"),
    ("preds", {"masks": rles([[1], [2, 3]])}, r"is no RLE"),
    ("preds", {"masks": rles([16], (4, 4))}, r"is 4x4"),
    ("preds", {"masks": [{"counts": b"0"}] * 3}, r'has the keys \[.counts.\].*"size"'),
    ("preds", {"labels": torch.tensor([1, 1, 2])}, r'preds\[1\]\["labels"\]\[2\] is 2.*anomaly_labels.*drop'),
    ("preds", {"labels": torch.tensor([1])}, r'preds\[1\]\["labels"\] has 1 entries'),
    ("target", {"instance_map": DROP}, r'target\[1\] has only.*"cityscapes_ids"'),
    ("target", {"masks": MASKS}, r'has "masks" and "instance_map"'),
    ("target", {"instance_map": ids(0, 7, 26000)}, r'target\[1\]\["instance_map"\].*as "cityscapes_ids"'),
    ("target", {"instance_map": ids(*range(300))}, r"through ignore_index=255"),
    ("target", {"instance_map": ids(*range(256))}, r"through ignore_index=255"),
    ("target", {"instance_map": ids(0, 1).float()}, r"is torch.float32"),
    ("target", {"instance_map": ids(0, 1).bool()}, r"is torch.bool"),
    ("target", {"instance_map": ids(0, 1).expand(3, H, W)}, r"has shape \(3, 128, 256\)"),
    ("target", {**AS_CITYSCAPES, "cityscapes_ids": ids(0, 1, 255)}, r'holds 0, 1, 255.*"instance_map"'),
    ("target", {**AS_CITYSCAPES, "cityscapes_ids": ids(*range(9))}, r'"instance_map"'),
    ("target", {**AS_CITYSCAPES, "cityscapes_ids": ids(0, 2, 5)}, r'"instance_map"'),
    ("target", {**AS_CITYSCAPES, "cityscapes_ids": ids(0, 7, 26000).byte()}, r"16-bit"),
    ("target", {"ignore": MASKS[0, :9]}, r'target\[1\]\["ignore"\] is 9x256'),
    ("target", {"ignore": MASKS[0] + 0.5}, r'target\[1\]\["ignore"\] holds probabilities'),
    ("target", {"iscrowd": torch.zeros(9)}, r'target\[1\]\["iscrowd"\] has 9 entries'),
    ("target", {"image_id": 1.5}, r'target\[1\]\["image_id"\] is 1.5'),
    ("target", {"image_id": torch.tensor([1, 2])}, r"one element"),
    ("target", {"dataset": 0}, r'target\[1\]\["dataset"\] is 0'),
]
BAD_BOXES = [
    ("target", {"boxes": np.ones((1, 4)).view(XywhBoxes)}, r'target\[1\]\["boxes"\] are xywh, not xyxy'),
    (
        "preds",
        {"boxes": boxes(0, 0, NAN, 5)},
        r'preds\[1\]\["boxes"\]\[1\] is \[0.0, 0.0, nan, 5.0\].*finite',
    ),
    ("target", {"boxes": boxes(0, 0, torch.inf, 5)}, r'target\[1\]\["boxes"\]\[1\].*finite'),
    ("target", {"boxes": boxes(-1e16, 0, 5, 5)}, r'target\[1\]\["boxes"\]\[1\].*finite'),
    ("target", {"boxes": boxes(9, 9, 5, 5)}, r'target\[1\]\["boxes"\]\[1\].*negative width.*box_format'),
    ("preds", {"boxes": torch.ones(3, 5)}, r"has shape \(3, 5\).*\(N, 4\)"),
    ("preds", {"boxes": torch.ones(4)}, r"has shape \(4,\)"),
    ("preds", {"boxes": torch.ones(2, 4)}, r'preds\[1\]\["boxes"\] has 2 entries'),
    ("preds", {"boxes": [[1, 2], [3]]}, r"cannot be read as numbers"),
    ("preds", {"boxes": DROP}, r'preds\[1\] has no "boxes"'),
    ("target", {"boxes": DROP}, r'target\[1\] has no "boxes"'),
    (
        "target",
        {"boxes": torch.ones(1, 4).bfloat16()},
        r'target\[1\]\["boxes"\] is torch.bfloat16.*bf16-true',
    ),
    ("target", {"boxes": np.ones((1, 4), np.float16)}, r"is float16"),
    ("target", {"labels": [1, 2], "boxes": torch.ones(2, 4)}, r"anomaly_labels"),
    ("preds", {"boxes": DROP, "masks": MASKS + 0.3}, r"probabilities"),
]


@pytest.mark.parametrize("call", ["update", "forward"])
@pytest.mark.parametrize(
    ("iou_type", "side", "change", "message"),
    [("segm", *case) for case in BAD_MASKS] + [("bbox", *case) for case in BAD_BOXES],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_and_nothing_lost(call, iou_type, side, change, message):
    preds, target = synthetic.batch(2, iou_type=iou_type, predictions=3)
    metric = cases.filled(preds, target, iou_type=iou_type)
    expected = cases.score(preds, target, iou_type=iou_type)
    frames = {"preds": preds, "target": target}
    frames[side][1] = {key: value for key, value in (frames[side][1] | change).items() if value is not DROP}
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(metric, call)(**frames)
    assert cases.floats(metric.compute()) == expected
    assert metric.update_count == 1


def test_the_structure_of_a_batch():
    preds, target = synthetic.batch(2)
    for arguments, message in [
        ((preds[0], target), "`preds` must be a list"),
        ((preds, target[:1]), "2 frames and `target` has 1"),
        (([preds[0], MASKS], target), r"preds\[1\] is a Tensor"),
        ((preds, [target[0], None]), r"target\[1\] is a NoneType"),
        ((preds, target, 0), "`dataset` is 0"),
        ((preds, target, ""), "`dataset` is empty"),
        (([{"segmentation": [[1, 2]], "segments_info": [{}]}] * 2, target), "return_binary_maps"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            OoDISInstanceAP().update(*arguments)


def test_labels_must_agree_between_the_sides():
    preds, target = synthetic.batch(1, iou_type="bbox", predictions=2, objects=1)
    with pytest.raises(ValueError, match=r'target\[0\]\["labels"\]\[0\] is 1.*\[0, 1\]'):
        oodis_instance_ap([preds[0] | {"labels": [0, 0]}], [target[0] | {"labels": [1]}], iou_type="bbox")


@pytest.mark.parametrize("boxes", [{}, {"boxes": [[0, 0, 9, 9]]}])
@pytest.mark.parametrize("form", ["masks", "instance_map"])
def test_tight_boxes_need_masks_of_the_targets_size(form, boxes):
    with pytest.raises(ValueError, match="is 64x64"):
        oodis_instance_ap(
            [synthetic.scene(0, (64, 64)).prediction()],
            [{form: synthetic.scene(0).target(form)[form], **boxes}],
            iou_type="bbox",
        )


@pytest.mark.parametrize(
    "options",
    [
        {"iou_type": ("bbox", "segm")},
        {"protocol": "voc"},
        {"iou_type": "bbox", "protocol": "cityscapes"},
        {"box_format": "yxyx"},
        {"iou_thresholds": [50]},
        {"iou_thresholds": [0]},
        {"iou_thresholds": []},
        {"iou_thresholds": 0.5},
        {"iou_thresholds": [0.5, 0.5]},
        {"max_detection_thresholds": [0]},
        {"max_detection_thresholds": [1.5]},
        {"min_area": -1},
        {"anomaly_labels": "anomaly"},
        {"ignore_index": 0},
        {"dataset_weights": {"a": -1}},
        {"dataset_weights": {"a": 0}},
        {"dataset_weights": [1, 2]},
        {"deduplicate": "no"},
        {"class_metrics": True},
    ],
    ids=str,
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        OoDISInstanceAP(**options)
    with pytest.raises(TypeError if "class_metrics" in options else ValueError, match=list(options)[-1]):
        oodis_instance_ap([], [], **options)


def test_damaged_rles_are_refused_or_are_other_valid_masks():
    from pycocotools import mask as coco_mask

    rng = np.random.default_rng(0)
    scene = synthetic.scene(0, size=(32, 48), predictions=1)
    original, target, accepted = cases.to_rles(scene.prediction()["masks"])[0], [scene.target("masks")], 0
    for _ in range(1500):
        counts = bytearray(original["counts"])
        for _ in range(rng.integers(0, 3)):
            place = rng.integers(len(counts))
            counts[place : place + rng.integers(2)] = bytes(rng.integers(44, 116, rng.integers(3)).tolist())
        rle = {"size": original["size"], "counts": bytes(counts)}
        try:
            ours = cases.score([{"masks": [rle], "scores": [1.0]}], target)
        except ValueError as error:
            assert "is no RLE" in str(error)
        else:
            accepted += 1
            assert ours == cases.score([{"masks": coco_mask.decode(rle)[None], "scores": [1.0]}], target)
    assert 0 < accepted < 1500


def test_runs_that_would_overrun_the_buffer_of_pycocotools_are_refused():
    """In a process of its own, which the damaged heap would abort."""
    script = """
import pytest
from oodis_metrics.functional import oodis_instance_ap

rle = {"size": [8, 8], "counts": [20_000_000, 20_000_000, 20_000_000, 60_000_000]}
with pytest.raises(ValueError, match="is no RLE"):
    oodis_instance_ap([{"masks": [rle] * 5000, "scores": [1.0] * 5000}], [{"masks": []}])
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
