"""Scores worked out by hand, weights, and the empty cases."""

import math
import random

import cases
import numpy as np
import pytest
import torch

from oodis_metrics import OoDISInstanceAP
from oodis_metrics.functional import oodis_instance_ap

SIZE = (20, 100)


def masks(*boxes):
    return torch.from_numpy(np.array([cases.rectangle(SIZE, *box) for box in boxes], bool).reshape(-1, *SIZE))


def pred(*scored_boxes):
    return {
        "masks": masks(*[box for _, box in scored_boxes]),
        "scores": torch.tensor([s for s, _ in scored_boxes]),
    }


A, B, ELSEWHERE = (0, 0, 10, 10), (20, 0, 10, 10), (60, 0, 10, 10)


def test_hit_false_alarm_hit():
    frames = [pred((0.9, A), (0.8, ELSEWHERE), (0.7, B))], [{"masks": masks(A, B)}]
    # Points (0, 1), (1/2, 1), (1/2, 1/2), (1, 2/3).
    expected = {"ap": 1 / 2 + (1 / 2 + 2 / 3) / 4, "ar1": 0.5, "ar10": 1, "ppf": 3, "frames": 1}
    assert {key: cases.score(*frames)[key] for key in expected} == pytest.approx(expected, abs=1e-15)
    assert cases.score(*frames, protocol="coco")["ap"] == pytest.approx((51 + 50 * 2 / 3) / 101, abs=1e-15)


def test_an_iou_on_the_threshold_matches_under_coco_only():
    frames = [pred((0.9, (0, 0, 5, 10)))], [{"masks": masks(A)}]
    assert cases.score(*frames)["ap50"] == 0
    assert cases.score(*frames, protocol="coco")["ap50"] == pytest.approx(1)


def test_tied_scores_are_one_point():
    assert cases.score([pred((0.5, A), (0.5, ELSEWHERE))], [{"masks": masks(A)}])["ap"] == 0.75


def test_a_dropped_prediction_uses_up_its_place_but_is_no_false_alarm():
    scores = cases.score([pred((0.9, ELSEWHERE), (0.5, A))], [{"masks": masks(A), "ignore": masks(ELSEWHERE)[0]}])
    assert (scores["ap"], scores["ar1"], scores["ar10"], scores["ppf"]) == (1, 0, 1, 2)


def test_the_floor_is_ten_pixels():
    frames = [pred((0.9, A))], [{"masks": masks(A, (20, 0, 3, 3), (30, 0, 5, 2))}]
    assert cases.score(*frames)["ar100"] == 1 / 2
    assert cases.score(*frames, min_area=11)["ar100"] == 1
    assert cases.score(*frames, protocol="coco")["ar100"] == pytest.approx(1 / 3)


def test_a_tiny_group_counts_once_and_other_classes_are_inliers():
    ids = np.full(SIZE, 7)
    ids[:10, :10], ids[0, 50:54], ids[10:, 80:] = 26000, 26, 24001
    scores = cases.score([pred((0.9, (50, 0, 10, 1)), (0.5, A))], [{"cityscapes_ids": ids}])
    assert scores["ap50"] == 0.25


def test_an_empty_mask_is_no_prediction_under_cityscapes():
    frames = [pred((0.9, (0, 0, 0, 0)), (0.5, A))], [{"masks": masks(A)}]
    assert [cases.score(*frames)[key] for key in ("ap", "ar1", "ppf")] == [1, 1, 1]
    assert [cases.score(*frames, protocol="coco")[key] for key in ("ap", "ar1", "ppf")] == pytest.approx([0.5, 0, 2])


def test_scores_that_differ_in_the_last_bit_keep_their_order():
    for better, ap in ((np.nextafter(0.5, 1), 1), (np.nextafter(0.5, 0), 0.25)):
        preds = [{"masks": masks(ELSEWHERE, A), "scores": np.array([0.5, better])}]
        assert cases.score(preds, [{"masks": masks(A)}])["ap"] == ap


def test_ap50_and_ap75_are_right_whatever_the_thresholds():
    preds, target = cases.cityscapes_frames(1)
    default, custom = cases.score(preds, target), cases.score(preds, target, iou_thresholds=[0.1, 0.3])
    assert (custom["ap50"], custom["ap75"]) == (default["ap50"], default["ap75"])
    assert custom["ap"] > default["ap50"]


def three_frames(**options):
    metric = OoDISInstanceAP(**options)
    metric.update([pred((0.9, A))] * 2, [{"masks": masks(A)}] * 2, dataset="good")
    metric.update([pred()], [{"masks": masks(A, B), "dataset": "bad"}], dataset="overridden")
    return metric


def test_keys_types_and_weights():
    result = three_frames().compute()
    names = ["ap", "ap50", "ap75", "ar1", "ar10", "ar100", "ppf", "frames"]
    assert list(result) == [prefix + name for prefix in ("", "bad/", "good/") for name in names]
    assert all(value.dtype == torch.float64 and value.ndim == 0 for value in result.values())
    assert [result[key] for key in ("ap", "bad/ap", "good/ap", "frames")] == [2 / 3, 0, 1, 3]
    weighted = three_frames(dataset_weights={"good": 1, "bad": 3}).compute()
    assert [weighted[key] for key in ("ap", "ppf", "frames")] == [0.25, 0.25, 3]


def test_a_data_set_without_a_weight_is_refused_when_it_is_first_seen():
    metric = OoDISInstanceAP(dataset_weights={"good": 1, "bda": 1})
    with pytest.raises(ValueError, match=r"dataset_weights.*'bda'.*the data set 'bad'"):
        metric.update([pred((0.5, A))], [{"masks": masks(A)}], dataset="bad")
    assert metric.update_count == 0


def test_a_weight_without_a_data_set_is_refused():
    with pytest.raises(ValueError, match=r"dataset_weights.*seen are \['bad', 'good'\]"):
        three_frames(dataset_weights={"good": 1, "bad": 1, "typo": 1}).compute()


def test_a_data_set_without_objects_is_left_out_of_ap_but_not_of_ppf():
    metric = three_frames()
    metric.update([pred((0.5, A), (0.5, B))], [{"masks": masks()}], dataset="clean")
    with pytest.warns(UserWarning, match="no objects in 'clean'") as caught:
        result = metric.compute()
    assert len(caught) == 1
    assert result["clean/ap"].isnan() and result["clean/ar1"].isnan()
    assert (result["ap"], result["ppf"]) == (2 / 3, 1)


def test_no_frames():
    with pytest.warns(UserWarning, match="no frames"):
        result = cases.floats(OoDISInstanceAP().compute())
    assert result.pop("frames") == 0
    assert all(map(math.isnan, result.values()))


def test_all_predictions_dropped_scores_zero():
    scores = cases.score([pred((0.9, B))], [{"masks": masks(A), "ignore": masks(B)[0]}])
    assert (scores["ap"], scores["ar100"]) == (0, 0)


def test_false_alarms_count_in_frames_without_objects():
    assert cases.score([pred((0.5, A)), pred((0.9, A))], [{"masks": masks(A)}, {"masks": masks()}])["ap"] == 0.25


@pytest.mark.parametrize("options", [{}, {"protocol": "coco"}, {"iou_type": "bbox"}])
def test_batches_frame_order_and_the_functional_form_change_no_bit(options):
    preds, target = cases.cityscapes_frames(5, count=70)
    target = cases.in_datasets(target)
    expected = cases.bits(oodis_instance_ap(preds, target, **options))
    for batch in (1, 3, 70):
        frames = random.Random(batch).sample(list(zip(preds, target, strict=True)), len(preds))
        assert cases.bits(cases.score(*map(list, zip(*frames, strict=True)), batch=batch, **options)) == expected


@pytest.mark.parametrize(("ids", "ap"), [((9, 10), 1), (("9", "10"), 0.5), ((None, None), 1)])
def test_coco_ties_go_by_image_id_or_arrival(ids, ap):
    target = [{"masks": masks(A), "image_id": ids[0]}, {"masks": masks(), "image_id": ids[1]}]
    assert cases.score([pred((0.5, A))] * 2, target, protocol="coco")["ap"] == pytest.approx(ap)
