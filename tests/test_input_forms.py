"""Every form of the same frames gives the same bits."""

import copy

import cases
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask

from oodis_metrics import OoDISInstanceAP, synthetic


def cropped(masks):
    return torch.nn.functional.pad(masks, (3, 2, 1, 4), value=1)[:, 1:-4, 3:-2]


def read_only(masks):
    array = masks.numpy().copy()
    array.flags.writeable = False
    return array


def uncompressed(masks):
    rles = []
    for mask in masks.numpy():
        edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
        rles.append({"size": mask.shape, "counts": np.diff([0, *edges, mask.size]).tolist()})
    return rles


TENSOR_FORMS = {
    "bool": lambda m: m,
    "bytes of 255": lambda m: (m.byte() * 255).view(torch.bool),
    "uint8 255": lambda m: m.byte() * 255,
    "int8 negative": lambda m: m.char() * -128,
    "int16 256": lambda m: m.short() * 256,
    "uint16": lambda m: (m.int() * 40_000).to(torch.uint16),
    "int64": lambda m: m.long() << 40,
    "float16": lambda m: m.half(),
    "bfloat16": lambda m: m.bfloat16(),
    "negative zeros": lambda m: torch.where(m, 1.0, -0.0),
    "float64 with grad": lambda m: m.double().requires_grad_(),
    "cropped": cropped,
    "cropped float": lambda m: cropped(m.float()),
    "cropped by words": lambda m: torch.nn.functional.pad(m, (8, 8, 0, 1), value=1)[:, :-1, 8:-8],
    "misaligned": lambda m: torch.cat([m.new_ones(3), m.flatten()])[3:].view(m.shape),
    "column-major": lambda m: m.mT.contiguous().mT,
    "column-major float": lambda m: m.float().mT.contiguous().mT,
    "masks last": lambda m: m.permute(1, 2, 0).contiguous().permute(2, 0, 1),
    "every other pixel": lambda m: m.int().repeat_interleave(2, dim=2)[:, :, ::2],
}
MASK_FORMS = TENSOR_FORMS | {
    "N1HW": lambda m: m[:, None],
    "numpy": lambda m: m.numpy(),
    "read-only": read_only,
    "negative strides": lambda m: m.flip(2).numpy()[:, :, ::-1],
    "big-endian": lambda m: m.numpy().astype(">u2"),
    "list": list,
    "list from Pillow": lambda m: [np.asarray(Image.fromarray(mask)) for mask in m.numpy()],
    "rle": cases.to_rles,
    "rle text": lambda m: [{**rle, "counts": rle["counts"].decode()} for rle in cases.to_rles(m)],
    "rle uncompressed": uncompressed,
}


def changed(frames, key, change):
    return [{**frame, key: change(frame[key])} for frame in frames]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("options", [{}, {"protocol": "coco"}, {"iou_type": "bbox"}], ids=str)
@pytest.mark.parametrize("form", MASK_FORMS)
def test_mask_forms(form, options):
    preds, target = cases.coco_frames(2, "masks", count=10, ignore=True)
    expected = cases.bits(cases.score(preds, target, **options))
    new_preds, new_target = (changed(side, "masks", MASK_FORMS[form]) for side in (preds, target))
    all_new = changed(new_target, "ignore", lambda plane: MASK_FORMS[form](plane[None])[0])
    for frames in ((new_preds, target), (preds, new_target), (new_preds, all_new), (preds, all_new)):
        assert cases.bits(cases.score(*frames, **options)) == expected


@pytest.mark.parametrize("options", [{}, {"protocol": "coco"}, {"iou_type": "bbox"}], ids=str)
@pytest.mark.parametrize("rle", [False, True])
def test_target_encodings(options, rle):
    scenes = [synthetic.scene(seed, size=(60 + seed, 101)) for seed in range(8)]
    preds = changed([scene.prediction() for scene in scenes], "masks", cases.to_rles if rle else lambda m: m)
    expected = cases.bits(cases.score(preds, [scene.target("masks") for scene in scenes], **options))
    without_void = cases.bits(cases.score(preds, [{"masks": s.target("masks")["masks"]} for s in scenes], **options))
    for form, dtypes in (
        ("instance_map", ["u1", "i2", "i8", "u4"]),
        ("cityscapes_ids", ["u2", "i4", "i8", "u8"]),
    ):
        for dtype in dtypes:
            target = changed([scene.target(form) for scene in scenes], form, lambda ids, t=dtype: ids.numpy().astype(t))
            is_void_read = form == "instance_map" or "iou_type" not in options
            assert cases.bits(cases.score(preds, target, **options)) == (expected if is_void_read else without_void)
    maps = [scene.target()["instance_map"] for scene in scenes]
    left = [(ids == 255) & (torch.arange(101) < 60) for ids in maps]
    variants = [
        ([{"instance_map": ids.where(ids != 255, -1)} for ids in maps], -1),
        ([{"instance_map": ids % 255 * 255, "ignore": ids == 255} for ids in maps], None),
        ([{"instance_map": ids, "ignore": part} for ids, part in zip(maps, left, strict=True)], 255),
        ([{"instance_map": (ids * 200).to(torch.uint16)[None]} for ids in maps], 255 * 200),
    ]
    for target, ignore_index in variants:
        assert cases.bits(cases.score(preds, target, ignore_index=ignore_index, **options)) == expected


def test_a_herd_in_a_map_equals_its_masks():
    scene = synthetic.scene(0, size=(200, 400), objects=300, predictions=300)
    scores = [cases.score([scene.prediction()], [scene.target(form)]) for form in ("masks", "cityscapes_ids")]
    assert scores[0] == scores[1]


def test_box_formats_and_dtypes():
    preds, target = cases.coco_frames(1, "boxes", count=12)
    expected = cases.bits(cases.score(preds, target, iou_type="bbox", box_format="xywh"))
    formats = {
        "xywh": lambda b: b.long().numpy(),
        "xyxy": lambda b: torch.cat([b[:, :2], b[:, :2] + b[:, 2:]], 1).float().requires_grad_(),
        "cxcywh": lambda b: torch.cat([b[:, :2] + b[:, 2:] / 2, b[:, 2:]], 1).tolist(),
    }
    for box_format, convert in formats.items():
        frames = changed(preds, "boxes", convert), changed(target, "boxes", convert)
        assert cases.bits(cases.score(*frames, iou_type="bbox", box_format=box_format)) == expected


@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
def test_tight_boxes_fill_in_frame_by_frame(box_format):
    preds, target = cases.coco_frames(1, "masks", count=8)
    boxes = [[{**f, "boxes": coco_mask.toBbox(cases.to_rles(f["masks"]))} for f in side] for side in (preds, target)]
    expected = cases.score(*boxes, iou_type="bbox", box_format="xywh")
    assert cases.score(preds, target, iou_type="bbox", box_format=box_format) == expected
    assert (
        cases.score(boxes[0][:3] + preds[3:], target[:5] + boxes[1][5:], iou_type="bbox", box_format="xywh") == expected
    )


@pytest.mark.parametrize(
    "convert",
    [torch.Tensor.half, torch.Tensor.bfloat16, torch.Tensor.numpy, torch.Tensor.tolist, lambda s: s[:, None]],
)
def test_score_forms(convert):
    preds, target = cases.cityscapes_frames(3)
    assert cases.score(changed(preds, "scores", convert), target) == cases.score(preds, target)


def test_mixed_dtypes_in_a_batch_lose_no_digit():
    box = torch.tensor([[3001, 0, 3003, 2]])
    preds = [
        {"boxes": box, "scores": torch.ones(1)},
        {"boxes": torch.zeros(0, 4).half(), "scores": torch.ones(0).half()},
    ]
    assert cases.score(preds, [{"boxes": box}, {"boxes": []}], iou_type="bbox")["ap"] == pytest.approx(1)


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
@pytest.mark.parametrize("empty", [[], torch.tensor([]), np.zeros((0, 0, 0)), torch.zeros(0, 1, 28, 28)], ids=str)
def test_empty_frames(iou_type, empty):
    preds, target = synthetic.batch(2, iou_type=iou_type)
    key = "masks" if iou_type == "segm" else "boxes"
    nothing = {key: empty, "scores": torch.tensor([]), "labels": torch.tensor([])}
    result = cases.score([preds[0], nothing, nothing], [nothing, target[1], nothing], iou_type=iou_type)
    assert (result["ap"], result["frames"], result["ppf"]) == (0, 3, len(preds[0]["scores"]) / 3)


@pytest.mark.parametrize(("iou_type", "key"), [("segm", "masks"), ("bbox", "boxes")])
def test_anomaly_labels_keep_only_those(iou_type, key):
    preds, target = cases.coco_frames(4, key, count=10)
    options = {"iou_type": iou_type, "box_format": "xywh"}
    labelled = [[{**f, "labels": torch.arange(len(f[key])) % 3} for f in side] for side in (preds, target)]
    del labelled[0][2]["labels"]
    kept = [
        [
            {k: v[f["labels"] != 1] if torch.is_tensor(v) else v for k, v in f.items() if k != "labels"}
            if "labels" in f
            else f
            for f in side
        ]
        for side in labelled
    ]
    assert cases.score(*labelled, anomaly_labels=[0, 2], **options) == cases.score(*kept, **options)


def test_code_written_for_mean_average_precision():
    preds = [
        {
            "boxes": torch.tensor([[258.0, 41, 606, 285]]),
            "scores": torch.tensor([0.5]),
            "labels": torch.tensor([0]),
        }
    ]
    target = [
        {
            "boxes": torch.tensor([[214.0, 41, 562, 285]]),
            "labels": torch.tensor([0]),
            "iscrowd": torch.tensor([0]),
        }
    ]
    target[0] |= {"area": torch.tensor([500.0]), "image_id": torch.tensor([3]), "file_name": object()}
    metric = OoDISInstanceAP(iou_type="bbox")
    metric.update(preds=preds, target=target)
    assert metric.compute()["ap"].item() == pytest.approx(0.6)  # IoU is 304 / 392
    assert metric.evaluate().by_size()["small"].objects == 1
    assert metric.evaluate().frames()[0].image_id == 3


def test_an_area_of_another_length_is_passed_over():
    preds, target = synthetic.batch(2, iou_type="bbox", objects=2)
    target[0]["area"], target[1]["area"] = torch.full((3,), 1e6), torch.full((2,), 1e6)
    assert cases.filled(preds, target, iou_type="bbox").evaluate().by_size()["large"].objects == 2


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
def test_outputs_of_mask2former_and_sam(iou_type):
    preds, target = synthetic.batch(4, predictions=5)
    as_maps, as_stacks, as_sam = [], [], []
    for pred in preds:
        segmentation = torch.full((128, 256), -1.0)
        for number, mask in enumerate(pred["masks"]):
            segmentation[mask] = number
        pred["masks"] = segmentation == torch.arange(5)[:, None, None]
        info = [{"id": n, "label_id": 0, "score": s} for n, s in enumerate(pred["scores"].tolist())]
        as_maps.append({"segmentation": segmentation, "segments_info": info})
        as_stacks.append({"segmentation": pred["masks"].float(), "segments_info": info})
        as_sam.append(
            [{"segmentation": m, "predicted_iou": s["score"]} for m, s in zip(pred["masks"].numpy(), info, strict=True)]
        )
    preds[3] = {"masks": [], "scores": []}
    as_maps[3], as_stacks[3], as_sam[3] = (
        *[{"segmentation": torch.full((128, 256), -1.0), "segments_info": []}] * 2,
        [],
    )
    for form in (as_maps, as_stacks, as_sam):
        assert cases.score(form, target, iou_type=iou_type) == cases.score(preds, target, iou_type=iou_type)


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
def test_inputs_are_neither_changed_nor_kept(iou_type):
    preds, target = synthetic.batch(3, iou_type=iou_type)
    preds = [{key: value.double() for key, value in pred.items()} for pred in preds]
    before = copy.deepcopy(preds)
    metric = cases.filled(preds, target, batch=1, iou_type=iou_type)
    torch.testing.assert_close(preds, before, rtol=0, atol=0)
    for pred in preds:
        for value in pred.values():
            value.zero_()
    assert cases.floats(metric.compute()) == cases.score(before, target, iou_type=iou_type)


def with_empty_runs(masks, rng):
    rles = uncompressed(masks)
    for rle in rles:
        edges = np.cumsum(rle["counts"])
        idle = rng.choice([0, edges[-1], *edges, *rng.integers(edges[-1], size=4)], rng.integers(30)).repeat(2)
        rle["counts"] = np.diff(np.sort([0, *edges, *idle])).tolist() + [0] * rng.integers(2)
    return rles


@pytest.mark.parametrize("options", [{}, {"protocol": "coco"}, {"iou_type": "bbox"}], ids=str)
def test_empty_runs_in_rles_change_nothing(options):
    rng = np.random.default_rng(0)
    preds, target = cases.coco_frames(2, "masks", count=10, ignore=True)
    packed = []
    for encode in (cases.to_rles, lambda masks: with_empty_runs(masks, rng)):
        rles = changed(changed(target, "masks", encode), "ignore", lambda plane, f=encode: f(plane[None])[0])
        packed.append(cases.filled(changed(preds, "masks", encode), rles, **options).metric_state)
    torch.testing.assert_close(*packed, rtol=0, atol=0)
