"""Curves, operating points, sizes, errors, frames and intervals, against rescoring and planted cases."""

import math

import cases
import numpy as np
import pytest
import torch

from oodis_metrics import synthetic
from oodis_metrics.analysis import bootstrap

PROTOCOLS = [{}, {"protocol": "coco"}, {"protocol": "coco", "max_detection_thresholds": [2]}, {"iou_type": "bbox"}]


def evaluation_of(preds, target, **options):
    return cases.filled(preds, target, **options).evaluate()


def hard_frames(seed, tied=True):
    preds, target = cases.coco_frames(seed, "masks", count=12, ignore=True, tied=tied)
    return preds, [{**frame, "dataset": "ab"[index > 6]} for index, frame in enumerate(target)]


def totals(evaluation, **arguments):
    return np.sum([frame[2:] for frame in evaluation.frames(**arguments)], axis=0)


def kept(preds, threshold):
    return [{key: value[pred["scores"] >= threshold] for key, value in pred.items()} for pred in preds]


@pytest.mark.parametrize("options", PROTOCOLS, ids=str)
@pytest.mark.parametrize("dataset", [None, "b"])
def test_each_point_of_a_curve_is_what_filtering_gives(options, dataset):
    preds, target = hard_frames(5)
    evaluation = evaluation_of(preds, target, **options)
    curve, frames = evaluation.pr_curve(0.3, dataset), 12 if dataset is None else 5
    assert len(curve.thresholds) > 2 and (np.diff(curve.thresholds) < 0).all()
    points = []
    for index, threshold in enumerate(curve.thresholds):
        hits, alarms, misses, _ = totals(
            evaluation_of(kept(preds, threshold), target, **options), iou=0.3, dataset=dataset
        )
        assert curve.precision[index] == hits / (hits + alarms)
        assert curve.recall[index] == hits / (hits + misses)
        assert curve.false_alarms_per_frame[index] == alarms / frames
        points.append((2 * hits / (2 * hits + alarms + misses), threshold, hits, alarms, misses))

    best = evaluation.operating_point(0.3, dataset)
    assert (best.f1, best.threshold, best.hits, best.false_alarms, best.misses) == max(points)
    budget = curve.false_alarms_per_frame[-2]
    within = evaluation.operating_point(0.3, dataset, max_false_alarms_per_frame=budget)
    assert (within.hits, within.threshold) == max((p[2], p[1]) for p in points if p[3] / frames <= budget)


def test_the_area_under_the_curve_is_the_cityscapes_ap():
    evaluation = evaluation_of(*cases.cityscapes_frames(2, count=20))
    for iou, key in ((0.5, "ap50"), (0.75, "ap75")):
        curve = evaluation.pr_curve(iou)
        precision = np.append(1, curve.precision)
        area = np.diff(curve.recall, prepend=0) @ (precision[1:] + precision[:-1]) / 2
        assert area == pytest.approx(evaluation.scores()[key], abs=1e-12)


def frame(objects, *scored_boxes, **extra):
    """Boxes as x, w on a strip that is 10 high."""

    def masks(spans):
        return torch.from_numpy(
            np.array([cases.rectangle((10, 400), x, 0, w, 10) for x, w in spans]).reshape(-1, 10, 400)
        )

    scores = [score for score, _ in scored_boxes]
    return [{"masks": masks([box for _, box in scored_boxes]), "scores": scores}], [{"masks": masks(objects), **extra}]


def test_no_threshold_within_the_budget_keeps_nothing():
    point = evaluation_of(*frame([(0, 10)], (0.9, (50, 10)), (0.5, (0, 10)))).operating_point(0.5, None, 0)
    assert (point.threshold, point.recall, point.false_alarms, point.misses) == (math.inf, 0, 0, 1)


PLANTED = {
    # kind: objects, predictions, false alarms, misses, AP50 before, AP50 after. One more object is always hit at 0.1.
    "duplicate": ([(0, 20)], [(0.9, (0, 20)), (0.8, (1, 20))], 1, 0, 1 / 2 + (1 / 2 + 2 / 3) / 4, 1),
    "merge": ([(0, 10), (14, 10)], [(0.9, (0, 24))], 1, 2, 1 / 12, 1),
    "fragment": ([(0, 30)], [(0.9, (0, 10)), (0.8, (12, 10))], 2, 1, 1 / 12, 1),
    "localisation": ([(0, 20)], [(0.9, (10, 20))], 1, 1, 1 / 8, 1),
    "background": ([], [(0.9, (100, 20))], 1, 0, 1 / 4, 1),
    "unseen": ([(0, 20)], [], 0, 1, 1 / 2, 1),
}


@pytest.mark.parametrize("options", [{}, {"iou_type": "bbox"}], ids=str)
@pytest.mark.parametrize("kind", PLANTED)
def test_planted_errors(kind, options):
    objects, predictions, alarms, misses, before, after = PLANTED[kind]
    errors = evaluation_of(*frame([*objects, (300, 20)], *predictions, (0.1, (300, 20))), **options).errors()
    counts = {name: (each.false_alarms, each.misses) for name, each in errors.kinds.items()}
    assert counts == dict.fromkeys(PLANTED, (0, 0)) | {kind: (alarms, misses)}
    gains = {name: each.ap_gain for name, each in errors.kinds.items()}
    assert gains == pytest.approx(dict.fromkeys(PLANTED, 0) | {kind: after - errors.ap})
    assert options or errors.ap == pytest.approx(before)


def test_a_hit_that_swallows_a_neighbour_makes_that_miss_a_merge():
    errors = evaluation_of(*frame([(0, 30), (31, 5)], (0.9, (0, 36)))).errors()
    assert (errors.hits, errors.false_alarms, errors.kinds["merge"].misses) == (1, 0, 1)


@pytest.mark.parametrize("options", PROTOCOLS, ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_counts_add_up(options, seed):
    preds, target = hard_frames(seed)
    evaluation = evaluation_of(preds, target, **options)
    for iou, key in ((0.5, "ap50"), (0.75, "ap75")):
        errors, (hits, alarms, misses, dropped) = evaluation.errors(iou), totals(evaluation, iou=iou)
        assert (errors.hits, errors.false_alarms, errors.misses, errors.ap) == (
            hits,
            alarms,
            misses,
            evaluation.scores()[key],
        )
        assert sum(kind.false_alarms for kind in errors.kinds.values()) == alarms
        assert sum(kind.misses for kind in errors.kinds.values()) == misses
        assert all(0 <= kind.ap_gain <= 1 - errors.ap + 1e-12 for kind in errors.kinds.values())
        assert hits + alarms + dropped == round(12 * evaluation.scores()["ppf"])
        sizes = evaluation.recall_by_size(iou)
        assert (sizes.objects.sum(), round(np.nansum(sizes.recall * sizes.objects))) == (hits + misses, hits)


def test_frames_come_worst_first():
    void = torch.from_numpy(cases.rectangle((10, 400), 200, 0, 50, 10))
    frames = [
        frame([(0, 10)], (0.9, (0, 10)), (0.8, (200, 10)), image_id="fine", ignore=void),
        frame([], (0.9, (0, 10)), image_id="alarm"),
        frame([(0, 10)], image_id="miss"),
        frame([(0, 10)], (0.9, (50, 10)), image_id=7, dataset="other"),
    ]
    preds, target = ([each[side][0] for each in frames] for side in (0, 1))
    assert evaluation_of(preds, target).frames() == [
        ("other", 7, 0, 1, 1, 0),
        (None, "miss", 0, 0, 1, 0),
        (None, "alarm", 0, 1, 0, 0),
        (None, "fine", 1, 0, 0, 1),
    ]


def test_sizes_under_the_cityscapes_rules():
    evaluation = evaluation_of(*frame([(0, 99), (200, 100)], (0.9, (120, 10)), (0.5, (0, 99)), (0.4, (200, 100))))
    sizes = evaluation.by_size()
    assert [(name, size.low, size.objects) for name, size in sizes.items()] == [
        ("small", 0, 1),
        ("medium", 1000, 1),
        ("large", 10_000, 0),
    ]
    assert (sizes["small"].ap, sizes["medium"].ap, sizes["medium"].ar) == (0.25, 1, 1)
    assert math.isnan(sizes["large"].ap)
    assert list(evaluation.by_size([500])) == ["0-500", "500-inf"]


def test_narrowing_equals_scoring_that_data_set_alone():
    preds, target = hard_frames(1)
    whole, alone = evaluation_of(preds, target), evaluation_of(preds[7:], target[7:])
    assert whole.datasets == ("a", "b")
    for call in ("errors", "frames", "by_size", "recall_by_size", "operating_point", "pr_curve"):
        assert repr(getattr(whole, call)(dataset="b")) == repr(getattr(alone, call)())
    assert whole.scores("b").items() <= alone.scores().items()
    assert whole.confidence_intervals(30, dataset="b")["ap"] == whole.confidence_intervals(30)["b/ap"]
    with pytest.raises(ValueError, match=r"no data set 'c'.*\['a', 'b'\]"):
        whole.errors(dataset="c")


@pytest.mark.filterwarnings("ignore:There are no objects")
@pytest.mark.parametrize("options", [*PROTOCOLS, {"dataset_weights": {"a": 1, "b": 5}}], ids=str)
def test_intervals_equal_rescoring_of_the_resamples(options, monkeypatch):
    # Under the COCO rules, a resample has no defined order for scores that tie within a repeated frame.
    preds, target = hard_frames(7, tied=not {"protocol", "iou_type"} & set(options))
    samples, resamples = 25, [[] for _ in range(25)]
    for name in "ab":
        members = sorted((i for i in range(12) if target[i]["dataset"] == name), key=lambda i: target[i]["image_id"])
        for resample, repeats in zip(
            resamples, bootstrap.draw_repeats(bootstrap.generator(3, name), samples, len(members)), strict=True
        ):
            assert repeats.sum() == len(members)
            resample += np.repeat(members, repeats).tolist()
    rescored = [cases.score([preds[i] for i in each], [target[i] for i in each], **options) for each in resamples]
    monkeypatch.setattr(bootstrap, "_CELLS_AT_ONCE", 200)
    intervals = evaluation_of(preds, target, **options).confidence_intervals(samples, level=0.8, seed=3)
    assert list(intervals) == [key for key in rescored[0] if not key.endswith("frames")]
    for key, interval in intervals.items():
        assert interval == pytest.approx(np.nanquantile([each[key] for each in rescored], [0.1, 0.9]), abs=1e-12)


def test_compare_pairs_the_frames():
    preds, target = synthetic.batch(60, iou_type="bbox")
    worse = kept(preds[:12], 0.9) + preds[12:]
    a, b = evaluation_of(preds, target, iou_type="bbox"), evaluation_of(worse[::-1], target[::-1], iou_type="bbox")
    result, alone = a.compare(b)["ap"], a.confidence_intervals()["ap"]
    assert (result.a, result.b, result.difference) == (a.scores()["ap"], b.scores()["ap"], result.a - result.b)
    assert 0 < result.low < result.difference < result.high and result.significant
    assert alone.low < result.a < alone.high
    assert a.compare(b) == a.compare(b) != a.compare(b, seed=1)
    same = a.compare(a)["ap"]
    assert (same.low, same.high, same.significant) == (0, 0, False)


def test_compare_takes_the_same_boxes_in_another_format():
    frames = synthetic.batch(300, iou_type="bbox", size=(1024, 2048))
    xywh = [
        [{**f, "boxes": torch.cat([f["boxes"][:, :2], f["boxes"][:, 2:] - f["boxes"][:, :2]], 1)} for f in side]
        for side in frames
    ]
    other = evaluation_of(*xywh, iou_type="bbox", box_format="xywh")
    assert evaluation_of(*frames, iou_type="bbox").compare(other, 5)["ap"].difference == pytest.approx(0)


def test_compare_refuses_another_task():
    preds, target = synthetic.batch(4)
    relabelled = [{**target[1], "image_id": 0}, *target[1:]]
    for other, message in [
        (evaluation_of(preds[1:], target[1:]), "1 are only in the first and 0 only in the second, such as image 0"),
        (evaluation_of(preds, relabelled), "ground truth differs"),
        (evaluation_of(preds, target, protocol="coco"), "same rules"),
        (cases.filled(preds, target), "evaluate"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            evaluation_of(preds, target).compare(other)


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        ("pr_curve", {"iou": 50}),
        ("operating_point", {"max_false_alarms_per_frame": -1}),
        ("by_size", {"edges": [0, 5]}),
        ("confidence_intervals", {"samples": 0}),
        ("confidence_intervals", {"level": 95}),
        ("confidence_intervals", {"seed": -1}),
    ],
)
def test_bad_arguments(call, argument):
    with pytest.raises(ValueError, match=next(iter(argument))):
        getattr(evaluation_of(*synthetic.batch(1)), call)(**argument)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "counts", [{"frames": 0}, {"frames": 2, "objects": 0}, {"frames": 2, "predictions": 0}], ids=str
)
def test_every_call_copes_with_emptiness(counts):
    evaluation = evaluation_of(*synthetic.batch(**counts))
    assert evaluation.errors().hits == evaluation.operating_point().hits == 0
    assert len(evaluation.frames()) == counts["frames"]
    assert not np.nansum(evaluation.pr_curve().recall) and not np.nansum(evaluation.recall_by_size().recall)
    assert not evaluation.by_size()["small"].ap > 0
    assert not evaluation.confidence_intervals(5)["ap"].high > 0
    assert not evaluation.compare(evaluation, 5)["ap"].significant
