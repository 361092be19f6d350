"""Input that would be misread is refused, and the true input nearest to it is not."""

import json
import threading
import zipfile

import cases
import numpy as np
import pytest
import torch
from PIL import Image
from references import assert_agree, coco
from scipy import ndimage

from oodis_metrics import OoDISInstanceAP, synthetic
from oodis_metrics.io import evaluate_submission, read_target
from oodis_metrics.report import plot_frame

SIZE = (60, 120)
NOTHING = {"masks": [], "boxes": [], "scores": []}


def painted(*objects, size=SIZE):
    """A map with these rectangles, each as value, x, y, w, h."""
    ids = np.zeros(size, np.int64)
    for value, *box in objects:
        ids[cases.rectangle(size, *box)] = value
    return ids


def perfect(ids):
    """A mask for each value."""
    values = np.setdiff1d(ids, [0, 255])
    return {"masks": ids == values[:, None, None], "scores": np.ones(len(values))}


def components(anomaly):
    labels, count = ndimage.label(anomaly, np.ones((3, 3)))
    return {"masks": labels == np.arange(1, count + 1)[:, None, None], "scores": np.linspace(0.9, 0.5, count)}


def score_maps(maps, form="instance_map", **options):
    return cases.score([perfect(ids) for ids in maps], [{form: ids} for ids in maps], **options)


TWO_APART = painted((1, 5, 5, 10, 10), (1, 90, 40, 10, 10), (255, 0, 55, 120, 5))
ONE = painted((1, 5, 5, 10, 10))
OCCLUDED = painted((1, 10, 10, 40, 20), (0, 25, 0, 6, 60))
FRAYED = painted(*((1, 4 * n, 2 * n, 1, 1) for n in range(26)))
BEHIND_A_FENCE = painted((1, 10, 10, 40, 20), *((0, x, 0, 2, 60) for x in range(14, 50, 6)))


@pytest.mark.parametrize("options", [{}, {"protocol": "coco"}, {"iou_type": "bbox"}], ids=str)
@pytest.mark.parametrize("dtype", ["u1", "i2", "i8"])
def test_a_semantic_map_is_its_components(options, dtype):
    rng = np.random.default_rng(0)
    noise = [ndimage.uniform_filter(rng.random((40 + n, 67)), 1 + n) for n in range(6)]
    labels = [np.select([each > np.quantile(each, 0.8), each < np.quantile(each, 0.1)], [1, 255]) for each in noise]
    preds = [components(np.roll(label == 1, 1)) for label in labels]
    as_masks = [{"masks": components(label == 1)["masks"], "ignore": label == 255} for label in labels]
    target = [{"semantic_map": torch.from_numpy(label.astype(dtype))} for label in labels]
    assert cases.bits(cases.score(preds, target, **options)) == cases.bits(cases.score(preds, as_masks, **options))


def test_objects_of_a_semantic_map_touch_at_corners_but_not_across_the_frames_edge():
    label = painted((1, 0, 0, 5, 5), (1, 5, 5, 5, 5), (1, 115, 20, 5, 5), (1, 0, 21, 5, 5))
    assert cases.records([NOTHING], [{"semantic_map": label}]).region_area.tolist() == [50, 25, 25, 0]
    assert plot_frame(components(label), {"semantic_map": label == 1}).legends[0].texts[0].get_text() == "hit: 3"


def test_other_values_of_a_semantic_map_need_anomaly_labels():
    label, pred = (
        painted((2, 5, 5, 10, 10), (3, 15, 5, 10, 10), (7, 50, 5, 10, 10)),
        perfect(painted((1, 5, 5, 20, 10))),
    )
    with pytest.raises(ValueError, match=r'target\[0\]\["semantic_map"\] holds 0, 2, 3, 7.*anomaly_labels'):
        cases.score([pred], [{"semantic_map": label}])
    assert cases.score([pred], [{"semantic_map": label}], anomaly_labels=[2, 3])["ap"] == 1
    assert cases.score([perfect(ONE)], [{"semantic_map": ONE * 255}], anomaly_labels=255)["ap"] == 1


def test_the_class_0_of_a_detector_does_not_turn_inliers_into_anomalies():
    with pytest.raises(ValueError, match="0 is usually the inlier"):
        cases.score([perfect(ONE) | {"labels": [0]}], [{"semantic_map": ONE}], anomaly_labels=range(91))
    assert cases.score([perfect(ONE)], [{"semantic_map": 1 - ONE}], anomaly_labels=0)["ap"] == 1


def public_labels(shared_data, name):
    if name.islower():
        maps = [np.array(Image.open(path)) for path in sorted(shared_data.glob(f"benchmark/labels/{name}/*.png"))]
        return [np.select([ids >= 26_000, ids == 0], [1, 255]).astype(np.uint8) for ids in maps]
    return [np.array(Image.open(path)) for path in sorted(shared_data.glob(f"score_maps/labels/{name}/*/*.png"))]


@pytest.mark.parametrize("name", ["RoadAnomaly21", "RoadObstacle21", "fishyscapes", "roadanomaly", "roadobstacle"])
def test_the_public_labels_score_1_as_semantic_maps_and_are_refused_as_instance_maps(shared_data, name):
    right, wrong = OoDISInstanceAP(), OoDISInstanceAP()
    for label in public_labels(shared_data, name):
        pred = components(label == 1)
        right.update([pred], [{"semantic_map": label}])
        wrong.update([pred], [{"instance_map": label}])
    assert right.compute()["ap"] == 1
    with pytest.raises(ValueError, match='"semantic_map"'):
        wrong.compute()


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
def test_semantic_labels_as_instance_maps_are_refused_by_the_data_set_and_the_frames_kept(iou_type):
    metric = OoDISInstanceAP(iou_type)
    frames = [perfect(TWO_APART)] * 4, [{"instance_map": TWO_APART}] * 4
    assert metric(*frames, dataset="lost")["frames"] == 4
    metric.update(*synthetic.batch(30), dataset="fine")
    with pytest.raises(ValueError, match=r"all 4 frames of the data set 'lost'.*one value 1.*\"semantic_map\""):
        metric.compute()
    metric.update([NOTHING], [{"instance_map": ONE + 2 * np.flip(ONE)}], dataset="lost")
    assert metric.compute()["frames"] == 35


@pytest.mark.parametrize(
    "maps",
    [
        [OCCLUDED],
        [BEHIND_A_FENCE],
        [OCCLUDED] * 20,
        [TWO_APART] * 2,
        [TWO_APART] * 5 + [ONE] * 20,
        [FRAYED] + [ONE] * 20,
    ],
    ids=["occluded", "fence", "always occluded", "two frames", "seldom apart", "one frayed"],
)
def test_objects_in_pieces_are_true_input(maps):
    assert score_maps(maps)["ap"] == 1


def test_scattered_objects_with_ids_of_their_own_are_true_input():
    assert score_maps([np.where(TWO_APART == 1, number, 0) for number in range(1, 9)])["ap"] == 1


def refuse_semantic_labels(rank, world):
    target = [{"instance_map": TWO_APART, "image_id": rank * 2 + n} for n in range(2 * (rank < 2))]
    metric = cases.filled([NOTHING] * len(target), target)
    with pytest.raises(ValueError, match="all 4 frames"):
        metric.compute()
    metric.sync_on_compute = False
    return len(metric.evaluate())


def test_a_data_set_is_refused_on_all_ranks_though_none_has_enough_evidence(ranks):
    assert ranks.run(3, refuse_semantic_labels) == [2, 2, 0]


@pytest.mark.parametrize(("void", "dtype"), [(-1, "i2"), (-100, "i8"), (65535, "u2"), (65535, "i4"), (2**32 - 1, "u4")])
def test_void_under_another_value(void, dtype):
    target = [{"instance_map": np.where(np.flip(ONE), void, ONE).astype(dtype)}]
    with pytest.raises(ValueError, match=f"ignore_index={void}"):
        cases.score([perfect(ONE)], target)
    assert cases.score([perfect(ONE)], target, ignore_index=void)["ap"] == 1
    for labels in (None, 1):
        with pytest.raises(ValueError, match=f"ignore_index={void}"):
            cases.score([perfect(ONE)], [{"semantic_map": target[0]["instance_map"]}], anomaly_labels=labels)


def test_ids_that_count_up_to_the_highest_of_a_type_are_true_input():
    assert score_maps([65534 * ONE + 65535 * np.flip(ONE)])["ap"] == 1


def resized(ids, scale, mode):
    return torch.nn.functional.interpolate(torch.as_tensor(ids)[None, None].float(), None, scale, mode)[0, 0].long()


@pytest.mark.parametrize("scale", [0.37, 0.5, 0.75, 1.3, 2, 4])
def test_maps_that_were_resized_with_interpolation(scale):
    maps = [synthetic.scene(seed, (256, 512)).target()["instance_map"] for seed in range(4)]
    with pytest.raises(ValueError, match='"nearest"'):
        cases.score([NOTHING] * 4, [{"instance_map": resized(ids, scale, "bilinear")} for ids in maps])
    assert cases.score([NOTHING] * 4, [{"instance_map": resized(ids, scale, "nearest")} for ids in maps])["frames"] == 4


@pytest.mark.parametrize(
    "ids",
    [painted((1, 50, 40, 9, 9), (255, 0, 0, 120, 20)), painted(*((n, 25 * n, 20, 15, 15) for n in range(1, 5)))],
    ids=["straight void", "no void"],
)
def test_interpolation_that_leaves_few_values(ids):
    with pytest.raises(ValueError, match='"nearest"'):
        cases.score([NOTHING], [{"instance_map": resized(ids, 2, "bilinear")}])


@pytest.mark.parametrize("name", ["fishyscapes", "roadanomaly", "roadobstacle"])
def test_real_objects_without_void_that_were_halved_with_interpolation(shared_data, name):
    maps = [
        ndimage.label(label == 1, np.ones((3, 3)))[0].astype(np.uint8) for label in public_labels(shared_data, name)
    ]

    def score(resampling):
        target = [Image.fromarray(ids).resize(np.array(ids.shape[::-1]) // 2, resampling) for ids in maps]
        return cases.score([NOTHING] * len(maps), [{"instance_map": np.asarray(each)} for each in target])

    with pytest.raises(ValueError, match='"nearest"'):
        score(Image.Resampling.BILINEAR)
    assert score(Image.Resampling.NEAREST)["frames"] == len(maps)


def crowded_street(seed):
    rng = np.random.default_rng(seed)
    thin = rng.choice([1, 1, 2, 3, 12], 120)
    objects = [(n + 1, rng.integers(400), rng.integers(30, 70), width, 30) for n, width in enumerate(thin)]
    return painted((255, 0, 0, 400, 40), *objects, size=(100, 400))


@pytest.mark.parametrize(
    "maps",
    [[crowded_street(seed)] for seed in range(3)] + [[painted(*((n, 10 + n, 5, 1, 40) for n in range(1, 90)))] * 3],
    ids=["street 0", "street 1", "street 2", "stripes"],
)
def test_crowded_frames_with_thin_objects_are_true_input(maps):
    assert score_maps(maps)["ap"] == 1


@pytest.mark.parametrize("key", ["ignore_mask", "void", "void_mask", "ignore_regions", "VoidMap"])
@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
def test_void_under_another_key(key, iou_type):
    frame, void = {"instance_map": ONE}, np.flip(ONE) > 0
    for given in (void, cases.to_rles(void[None])[0], [void]):
        with pytest.raises(ValueError, match=f'target\\[0\\] has a mask under "{key}".*"ignore"'):
            cases.score([perfect(ONE)], [frame | {key: given}], iou_type=iou_type)
    for extra in ({key: void, "ignore": void}, {key: None}, {key: False, "ignore_index": 255, "road_mask": void}):
        assert cases.score([perfect(ONE)], [frame | extra], iou_type=iou_type)["ap"] == pytest.approx(1)


def scaled(frames, factor):
    return [frame | {"boxes": frame["boxes"] * factor} for frame in frames]


def test_boxes_between_0_and_1_on_one_side():
    preds, target = synthetic.batch(6, iou_type="bbox")
    for frames, side in (((scaled(preds, 1 / 256), target), "predicted"), ((preds, scaled(target, 1 / 256)), "target")):
        metric = OoDISInstanceAP("bbox")
        assert metric(*frames)["ap"] == 0
        with pytest.raises(ValueError, match=f"The {side} boxes.*between 0 and 1"):
            metric.compute()
    both = cases.score(scaled(preds, 1 / 256), scaled(target, 1 / 256), iou_type="bbox")
    assert both == cases.score(preds, target, iou_type="bbox")


@pytest.mark.parametrize(
    "boxes", [[[0, 0, 0, 0]], [[0, 0, 1, 1]], [[9, 9, 9.5, 9.5]], [[0, 0, 0.5, 0.5], [0, 0, 9, 9]]]
)
def test_tiny_predicted_boxes_are_true_input(boxes):
    preds = [{"boxes": [box], "scores": [1.0]} for box in boxes]
    assert cases.score(preds, [{"boxes": [[20, 20, 40, 40]]}] * len(boxes), iou_type="bbox")["ap"] == 0


@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("padding", [0, -1])
def test_padding_boxes_are_no_objects(box_format, padding):
    boxes = [[padding] * 4, [10, 10, 30, 40], [padding] * 4]
    target = [{"boxes": boxes, "iscrowd": [1, 0, 0]}, {"boxes": boxes[:1]}]
    preds = [{"boxes": boxes[1:2], "scores": [1.0]}, NOTHING]
    assert cases.score(preds, target, iou_type="bbox", box_format=box_format)["ap"] == pytest.approx(1, abs=1e-15)


@pytest.mark.parametrize("options", [{}, {"protocol": "coco"}, {"iou_type": "bbox"}], ids=str)
@pytest.mark.parametrize("encode", [np.asarray, cases.to_rles])
def test_empty_target_masks_are_no_objects(options, encode):
    masks = np.array([ONE < 0, ONE > 0, ONE < 0])
    assert cases.score([perfect(ONE)], [{"masks": encode(masks)}], **options)["ap"] == pytest.approx(1, abs=1e-15)


@pytest.mark.parametrize("stray", [[150, 20, -0.4, 6], [15, 12, -3, -2], [150, 90, -140, -70], [12, 12, 5, -1]])
@pytest.mark.parametrize("score", [0.1, 0.95])
def test_a_stray_inverted_box_is_scored_as_pycocotools_scores_it(stray, score):
    boxes = torch.tensor([[10, 10, 20, 20], stray], dtype=torch.float64)
    preds = [{"boxes": boxes, "scores": torch.tensor([0.9, score])}]
    target = [{"boxes": boxes[:1], "iscrowd": torch.zeros(1, dtype=torch.int64), "image_id": 0}]
    as_xyxy = [
        [f | {"boxes": f["boxes"] + f["boxes"].roll(2, 1) * torch.tensor([0, 0, 1, 1])}] for f in (*preds, *target)
    ]
    for ours in (
        cases.score(preds, target, iou_type="bbox", box_format="xywh"),
        cases.score(*as_xyxy, iou_type="bbox"),
    ):
        assert_agree(ours, coco(preds, target, "boxes")[0])


def test_predicted_boxes_in_another_format():
    preds, target = synthetic.batch(3, iou_type="bbox")
    as_xywh = [f | {"boxes": torch.cat([f["boxes"][:, :2], f["boxes"][:, 2:] - f["boxes"][:, :2]], 1)} for f in preds]
    with pytest.raises(ValueError, match=r'preds\[0\]\["boxes"\]\[0\].*negative width.*box_format'):
        OoDISInstanceAP("bbox").update(as_xywh, target)
    one_each = cases.filled([{key: f[key][:1] for key in f} for f in as_xywh], target, batch=1, iou_type="bbox")
    with pytest.raises(ValueError, match=r"most predicted boxes.*box_format"):
        one_each.compute()


@pytest.mark.parametrize("stray", [[150, 20, 149.6, 26], [2, 20, 1.6, 26], [130, 20, 20, 26]])
def test_a_stray_box_may_be_alone_in_its_batch(stray):
    preds, target = synthetic.batch(3, iou_type="bbox")
    assert cases.score([{"boxes": [stray], "scores": [1]}, *preds[1:]], target, batch=1, iou_type="bbox")["ap"] > 0


@pytest.mark.parametrize("label", [0, -1])
def test_padding_may_have_a_label_of_its_own(label):
    pred, masks = perfect(ONE) | {"labels": [1]}, torch.from_numpy(np.array([ONE > 0, ONE < 0]))
    for frame, iou_type in (({"masks": masks}, "segm"), ({"boxes": [[5, 5, 15, 15], [0] * 4]}, "bbox")):
        assert cases.score([pred], [frame | {"labels": [1, label]}], iou_type=iou_type)["ap"] == pytest.approx(1)
        with pytest.raises(ValueError, match="several labels"):
            cases.score([pred], [frame | {"labels": [label, 1]}], iou_type=iou_type)


def test_the_void_of_cityscapes_ids_plays_no_part_for_boxes():
    pred = {"boxes": [[5, 5, 15, 15], [0, 55, 9, 60]], "scores": [0.5, 0.9]}
    label = painted((1, 5, 5, 10, 10), (255, 0, 55, 120, 5))
    ids = np.select([label == 1, label == 0], [26_000, 7])
    targets = {"cityscapes_ids": ids}, {"cityscapes_ids": ids, "ignore": ids == 0}, {"semantic_map": label}
    assert [cases.score([pred], [each], iou_type="bbox")["ap"] for each in targets] == pytest.approx([0.5, 1, 1])


def test_boxes_against_read_labels_give_the_command_lines_score(shared_data):

    folder, metric = shared_data / "benchmark", OoDISInstanceAP("bbox", box_format="xywh")
    with zipfile.ZipFile(folder / "detection.zip") as archive:
        results = {name.removesuffix(".json"): json.loads(archive.read(name)) for name in archive.namelist()}
    for path in sorted(folder.glob("labels/*/*.png")):
        target = read_target(path, path.parent.name)
        own = [each for each in results[path.parent.name] if each["image_id"] == target["image_id"]]
        metric.update([{"boxes": [each["bbox"] for each in own], "scores": [each["score"] for each in own]}], [target])
    assert cases.floats(metric.compute()) == evaluate_submission(folder / "detection.zip", folder / "labels").scores()
    assert round(metric.compute()["ap"].item(), 4) == 0.3673


@pytest.mark.parametrize(
    ("predicted", "labelled", "is_same"),
    [
        (1, 2, False),
        (1, 11, False),
        ("seq0/a.png", "seq1/a.png", False),
        ("sleet.1", "sleet.106", False),
        (torch.tensor([3]), 3, True),
        ("3", 3, True),
        ("images/a.jpg", "a.png", True),
        ("a", None, True),
    ],
)
def test_a_prediction_for_another_frame(predicted, labelled, is_same):
    frames = [perfect(ONE) | {"image_id": predicted}], [{"instance_map": ONE, "image_id": labelled}]
    if is_same:
        assert cases.score(*frames)["ap"] == 1
    else:
        with pytest.raises(ValueError, match=r'preds\[0\]\["image_id"\].*same order'):
            cases.score(*frames)


def use_ids_that_name_no_frame(rank, world, period):
    own = range(rank, 20, world)
    target = [{"instance_map": np.roll(ONE, n) * (n % 5 == 0), "image_id": i % period} for i, n in enumerate(own)]
    metric = cases.filled([NOTHING] * 10, target)
    with pytest.raises(ValueError, match="two different ground truths"):
        metric.compute()
    return cases.score([NOTHING] * 10, target, deduplicate=False)["frames"]


@pytest.mark.parametrize("period", [10, 2], ids=["a counter", "the index in the batch"])
def test_ids_that_name_no_frame(ranks, period):
    assert ranks.run(2, use_ids_that_name_no_frame, period) == [20, 20]


def repeat_ids_within_a_rank(rank, world):
    return cases.score([NOTHING] * 2, [{"instance_map": ids, "image_id": rank} for ids in (ONE, OCCLUDED)])["frames"]


def test_ids_that_no_two_ranks_share_drop_nothing_and_are_true_input(ranks):
    assert ranks.run(2, repeat_ids_within_a_rank) == [4, 4]


def load_a_state(rank, world):
    def stored(frames):
        metric = cases.filled([NOTHING] * frames, [{"instance_map": ONE}] * frames, deduplicate=False)
        metric.persistent(True)
        return metric.state_dict()["records"]

    own = stored(3)
    first_ranks = own.clone()
    torch.distributed.broadcast(first_ranks, 0)
    counts = []
    for state in (first_ranks, own):
        metric = OoDISInstanceAP(deduplicate=False)
        metric.load_state_dict({"records": state})
        metric.update([NOTHING], [{"instance_map": ONE}])
        counts.append(metric.compute()["frames"].item())
    return counts


def test_a_state_that_every_rank_loads_counts_once_without_ids_and_each_ranks_own_counts_too(ranks):
    assert ranks.run(2, load_a_state) == [[3 + 2, 6 + 2]] * 2


@pytest.mark.parametrize("call", ["update", "forward"])
def test_threads_share_a_metric(call):
    (pred,), (frame,) = synthetic.batch(1, iou_type="bbox", predictions=100)
    metric, each = OoDISInstanceAP("bbox"), 1500 if call == "update" else 50

    def add(first):
        for number in range(first, first + each):
            getattr(metric, call)([pred], [frame | {"image_id": number}])

    threads = [threading.Thread(target=add, args=(each * n,)) for n in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert sorted(row.image_id for row in metric.evaluate().frames()) == list(range(4 * each))
    assert metric.update_count == 4 * each


def test_a_plot_keeps_names_as_text():
    metric = OoDISInstanceAP()
    metric.update(*synthetic.batch(2), dataset="$x^$")
    figure, axes = metric.plot()
    figure.canvas.draw()
    assert r"\$x^\$/ap" in [line.get_label() for line in axes.lines]
