"""Frames that are measured together give what each gives alone."""

import tracemalloc

import cases
import numpy as np
import pytest
import torch
from test_input_forms import MASK_FORMS, TENSOR_FORMS, changed

from oodis_metrics import OoDISInstanceAP, synthetic
from oodis_metrics.geometry import boxes
from oodis_metrics.inputs import masks
from oodis_metrics.options import instance_options
from oodis_metrics.records.instances import InstanceRecords
from oodis_metrics.scoring import matching, ranking

SIZES = [(16, 128), (9, 256), (21, 37), (23, 40), (1, 401), (50, 1)]


def listed(records):
    """The columns as lists, with the pairs, which have no order, sorted."""
    columns = {name: getattr(records, name).tolist() for name in records.COLUMNS}
    pairs = sorted(zip(*(columns.pop(name) for name in records.COLUMNS if name.startswith("pair")), strict=True))
    return records.keys, columns, pairs


def random_masks(rng, count, size):
    masks = np.zeros((count, *size), bool)
    for mask in masks:
        top, left = rng.integers(size)
        mask[top : top + rng.integers(12), left : left + rng.integers(300)] = True
        mask |= rng.random(size) < rng.choice([0, 0, 0, 0.01, 0.5, 1])
    return torch.from_numpy(masks)


def mixed_frames(seed, count=40):
    """Plain frames, and the same in forms and sizes that change now and then."""
    rng = np.random.default_rng(seed)
    plain, mixed = [], []
    for index in range(count):
        if index == 0 or rng.random() < 0.15:
            size = SIZES[rng.integers(len(SIZES))]
            names = rng.choice([*MASK_FORMS, *["bool", "rle"] * 10], 3)
            as_masks, as_objects, as_ignore = (MASK_FORMS[name] for name in (names if seed % 2 else names[[0, 0, 0]]))
        masks, objects = (random_masks(rng, rng.integers(most), size) for most in (7, 4))
        pred = {"masks": masks, "scores": torch.rand(len(masks)), "labels": rng.integers(3, size=len(masks))}
        frame = {"masks": objects, "iscrowd": rng.random(len(objects)) < 0.3, "image_id": index}
        if rng.random() < 0.5:
            frame["labels"] = rng.integers(3, size=len(objects))
        changes = {"masks": as_objects(objects)} if len(objects) else {}
        if rng.random() < 0.7:
            frame["ignore"] = random_masks(rng, 1, size)[0]
            changes["ignore"] = as_ignore(frame["ignore"][None])[0]
        plain.append((pred, frame))
        mixed.append((pred | ({"masks": as_masks(masks)} if len(masks) else {}), frame | changes))
    return plain, mixed


def counted_plainly(pred, frame):
    """Under the COCO rules: the pixels that each kept mask shares with each kept object, and with ``ignore``."""
    masks = pred["masks"][pred["labels"] != 1]
    objects = frame["masks"][frame["labels"] != 1] if "labels" in frame else frame["masks"]
    regions = torch.cat(
        [objects[objects.any((1, 2))], frame.get("ignore", torch.zeros(masks.shape[1:], dtype=torch.bool))[None]]
    )
    shared = (masks[:, None] & regions).sum((2, 3))
    return [(*cell, shared[tuple(cell)].item()) for cell in shared.nonzero().tolist()]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("protocol", ["cityscapes", "coco"])
def test_a_batch_of_mixed_forms_and_sizes(seed, protocol):
    options = {"protocol": protocol, "anomaly_labels": [0, 2]}
    plain, mixed = mixed_frames(seed)
    alone = [cases.records([pred], [frame], **options) for pred, frame in mixed]
    assert listed(cases.records(*zip(*mixed, strict=True), **options)) == listed(InstanceRecords.join(alone))
    for (pred, frame), records in zip(plain, alone, strict=True):
        expected = listed(cases.records([pred], [frame], **options))[2]
        assert listed(records)[2] == (counted_plainly(pred, frame) if protocol == "coco" else expected)


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
@pytest.mark.parametrize("size", [(768, 1024), (701, 803)])
def test_lists_of_large_masks_in_mixed_forms(size, iou_type):
    """Some of these are read where they lie, and others are stacked first."""
    scenes = [synthetic.scene(seed, size, objects=len(TENSOR_FORMS), predictions=len(TENSOR_FORMS)) for seed in (0, 1)]
    plain = [scene.prediction() for scene in scenes], [scene.target("masks") for scene in scenes]

    def as_list(masks):
        return [form(mask[None])[0] for mask, form in zip(masks, TENSOR_FORMS.values(), strict=False)]

    (preds, target), options = (changed(side, "masks", as_list) for side in plain), {"iou_type": iou_type}
    assert listed(cases.records(preds, target, **options)) == listed(cases.records(*plain, **options))

    preds[1]["masks"][4] = torch.full(size, 0.25)
    with pytest.raises(ValueError, match=r'preds\[1\]\["masks"\] holds probabilities, from 0.25'):
        cases.records(preds, target, **options)


def test_a_batch_of_label_maps_with_and_without_ignore():
    scenes = [synthetic.scene(seed, (40, 70), objects=seed % 4) for seed in range(40)]
    preds, target = [scene.prediction() for scene in scenes], [scene.target() for scene in scenes]
    target[5]["instance_map"].zero_()
    for frame in target[20:24]:
        frame["ignore"] = torch.from_numpy(cases.rectangle((40, 70), 10, 20, 30, 9))
    alone = [cases.records([pred], [frame]) for pred, frame in zip(preds, target, strict=True)]
    assert listed(cases.records(preds, target)) == listed(InstanceRecords.join(alone))


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
def test_the_size_of_blocks_changes_no_bit(iou_type, monkeypatch):
    frames = cases.coco_frames(5, "masks" if iou_type == "segm" else "boxes", count=20, scale=3)
    options = {"iou_type": iou_type, "protocol": "coco", "box_format": "xywh"}
    expected = cases.bits(cases.score(*frames, **options))
    for module, name in (
        (masks, "_SMALL_PART"),
        (boxes, "_PAIRS_AT_ONCE"),
        (matching, "_PAIRS_AT_ONCE"),
        (ranking, "_FRAMES_AT_ONCE"),
    ):
        monkeypatch.setattr(module, name, 7)
    assert cases.bits(cases.score(*frames, **options)) == expected


@pytest.mark.parametrize(
    ("side", "change", "message"),
    [
        (0, {"masks": torch.full((2, 128, 256), 0.5)}, r'preds\[37\]\["masks"\] holds probabilities'),
        (0, {"masks": torch.ones(3, 128, 256)}, r'preds\[37\]\["masks"\] has 3 entries'),
        (0, {"scores": torch.tensor([0, torch.nan])}, r'preds\[37\]\["scores"\]\[1\] is nan'),
        (1, {"ignore": {"size": [128, 256], "counts": b"11"}}, r'target\[37\]\["ignore"\]\[0\] is no RLE'),
        (1, {"iscrowd": torch.zeros(9)}, r'target\[37\]\["iscrowd"\] has 9 entries'),
    ],
)
def test_an_error_names_its_frame_in_a_long_batch(side, change, message):
    frames = synthetic.batch(40, predictions=2)
    frames[side][37] |= change
    metric = OoDISInstanceAP()
    with pytest.raises(ValueError, match=message):
        metric.update(*frames)
    assert metric.update_count == 0 and list(metric.metric_state.values()) == [[]]


@pytest.mark.parametrize("form", ["bool", "rle"])
def test_fingerprints_tell_crowds_and_interiors_apart_whatever_is_predicted(form):
    def fingerprint(hole, crowd=0, predicted="bool"):
        masks = torch.from_numpy(cases.rectangle((21, 37), 2, 2, 12, 12) & ~cases.rectangle((21, 37), *hole, 2, 2))[
            None
        ]
        pred = {"masks": MASK_FORMS[predicted](masks), "scores": [1.0]}
        frame = {"masks": MASK_FORMS[form](masks), "iscrowd": [crowd]}
        return cases.records([pred], [frame]).fingerprint.item()

    assert len({fingerprint((4, 4)), fingerprint((9, 9)), fingerprint((4, 4), crowd=1)}) == 3
    assert len({fingerprint((4, 4), predicted=predicted) for predicted in MASK_FORMS}) == 1


@pytest.mark.parametrize("kind", ["flipped arrays", "a list of large flipped arrays", "crowded RLEs"])
def test_a_long_batch_needs_no_more_memory_than_a_short_one(kind):
    rng = np.random.default_rng(0)
    if kind == "flipped arrays":
        masks, objects = np.zeros((80, 500, 500), bool)[:, :, ::-1], []
    elif kind == "a list of large flipped arrays":
        masks, objects = list(np.zeros((20, 1000, 1000), bool)[:, :, ::-1]), []
    else:
        masks = objects = cases.to_rles(
            [cases.rectangle((90, 90), *rng.integers(88, size=2), 2, 2) for _ in range(600)]
        )
    pred, peaks = {"masks": masks, "scores": torch.ones(len(masks))}, []
    for frames in (2, 16):
        tracemalloc.start()
        records = cases.records([pred] * frames, [{"masks": objects}] * frames, protocol="coco")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Only the records may grow, which exist in parts, joined and converted.
    assert peaks[1] < 2 * peaks[0] + 4 * records.nbytes


def test_a_long_epoch_goes_on_after_compute_and_after_its_state_is_read():
    preds, target = synthetic.batch(1200, iou_type="bbox", size=(1024, 2048), predictions=100)
    metric = OoDISInstanceAP("bbox")
    for first in range(0, 1200, 100):
        metric.update(preds[first : first + 100], target[first : first + 100])
        if first == 800:
            assert len(*metric.metric_state.values()) == 1
        expected = cases.score(preds[: first + 100], target[: first + 100], iou_type="bbox")
        assert cases.floats(metric.compute()) == expected


def test_cutoffs_of_so_many_predictions_that_a_full_block_would_overflow():
    scores = np.random.default_rng(0).random((2000, 1200))
    preds = [{"boxes": np.zeros((1200, 4)), "scores": row} for row in scores]
    options = instance_options("bbox")
    ranked = ranking.Ranking(cases.records(preds, [{"boxes": []}] * len(preds), iou_type="bbox"), options)
    assert ranking._FRAMES_AT_ONCE * len(ranked) > 2**31
    assert np.array_equal(ranked.cutoffs, np.sort(ranked.position.reshape(scores.shape))[:, [1, 10, 100]].T)
