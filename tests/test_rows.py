"""Rows, given thresholds and the order of frames, against plain counts of pixels and against rescoring."""

import math
from collections import Counter

import cases
import numpy as np
import pytest
import torch
from test_diagnosis import PROTOCOLS, evaluation_of, frame, hard_frames, kept, totals

from oodis_metrics import OoDISInstanceAP, synthetic
from oodis_metrics.analysis.frames import badness


def joined(*frames):
    return [[each[side][0] for each in frames] for side in (0, 1)]


@pytest.mark.parametrize("options", PROTOCOLS, ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_the_rows_count_what_errors_and_frames_count(options, seed):
    evaluation = evaluation_of(*hard_frames(seed), **options)
    for iou, dataset in ((0.5, None), (0.3, "b")):
        errors = evaluation.errors(iou, dataset)
        objects, predictions = evaluation.objects(iou, dataset), evaluation.predictions(iou, dataset)
        misses, alarms = (Counter((row.outcome, row.kind) for row in rows) for rows in (objects, predictions))
        assert misses["hit", None] == alarms["hit", None] == errors.hits
        for name, kind in errors.kinds.items():
            assert (misses["miss", name], alarms["false alarm", name]) == (kind.misses, kind.false_alarms)
        found, missed = (Counter((*row[:2], row.outcome) for row in rows) for rows in (predictions, objects))
        for *key, hits, false_alarms, miss_count, dropped in evaluation.frames(iou, dataset):
            counts = [found[(*key, outcome)] for outcome in ("hit", "false alarm", "dropped")]
            assert (counts, missed[(*key, "miss")]) == ([hits, false_alarms, dropped], miss_count)


@pytest.mark.parametrize("seed", range(3))
def test_each_row_has_the_best_iou_of_its_masks(seed):
    preds, target = hard_frames(seed)
    evaluation = evaluation_of(preds, target, protocol="coco")
    all_objects, all_predictions = evaluation.objects(), evaluation.predictions()
    for pred, truth in zip(preds, target, strict=True):
        masks, scores = pred["masks"].numpy(), pred["scores"].numpy()
        objects = truth["masks"][(truth["iscrowd"] == 0) & truth["masks"].flatten(1).any(1)].numpy()
        ious = np.array([[(a & b).sum() / (a | b).sum() for b in objects] for a in masks])
        ious = ious.reshape(len(masks), len(objects))
        rows = [row for row in all_objects if row.image_id == truth["image_id"]]
        assert [(row.number, row.area, row.best_iou, row.score) for row in rows] == [
            (number, mask.sum(), each.max(initial=0), scores[each == each.max()].max() if each.any() else None)
            for number, (mask, each) in enumerate(zip(objects, ious.T, strict=True))
        ]
        rows = [row for row in all_predictions if row.image_id == truth["image_id"]]
        assert [(row.number, row.area, row.score, row.best_iou, row.object_number) for row in rows] == [
            (number, mask.sum(), score, each.max(initial=0), each.argmax() if each.any() else None)
            for number, (mask, score, each) in enumerate(zip(masks, scores, ious, strict=True))
        ]


def test_an_object_can_be_found_by_another_prediction_than_its_best():
    evaluation = evaluation_of(*frame([(0, 20), (100, 20)], (0.4, (0, 20)), (0.9, (0, 15)), image_id="x"))
    assert evaluation.objects() == [
        (None, "x", 0, 200, "hit", None, 1, 0.4, 0.9),
        (None, "x", 1, 200, "miss", "unseen", 0, None, None),
    ]
    assert evaluation.predictions() == [
        (None, "x", 0, 200, "false alarm", "duplicate", 1, 0.4, 0),
        (None, "x", 1, 150, "hit", None, 0.75, 0.9, 0),
    ]


def test_pandas_takes_the_rows():
    pandas = pytest.importorskip("pandas")
    evaluation = evaluation_of(*synthetic.batch(10))
    objects, predictions = pandas.DataFrame(evaluation.objects()), pandas.DataFrame(evaluation.predictions())
    assert objects.hit_score.dtype == float and objects.hit_score.isna().sum() == evaluation.errors().misses
    assert (predictions.outcome == "hit").sum() == pandas.DataFrame(evaluation.frames()).hits.sum()


@pytest.mark.parametrize("counts", [{"frames": 0}, {"objects": 0}, {"predictions": 0}], ids=str)
def test_rows_of_nothing(counts):
    evaluation = evaluation_of(*synthetic.batch(**{"frames": 2, "objects": 1, "predictions": 3} | counts))
    assert len(evaluation.objects()) == len(evaluation) * counts.get("objects", 1)
    assert len(evaluation.predictions()) == len(evaluation) * counts.get("predictions", 3)


@pytest.mark.parametrize("options", PROTOCOLS, ids=str)
def test_a_given_threshold_is_what_filtering_gives(options):
    preds, target = hard_frames(5)
    evaluation = evaluation_of(preds, target, **options)
    for threshold in (-math.inf, -2, 0, 0.3, 0.75, 30, 31, math.inf):
        filtered = evaluation_of(kept(preds, threshold), target, **options)
        point = evaluation.operating_point(threshold=threshold)
        assert (point.threshold, point.hits, point.false_alarms, point.misses) == (threshold, *totals(filtered)[:3])
        frames = evaluation.frames(min_score=threshold)
        assert Counter(frames) == Counter(filtered.frames())
        errors = [(each.false_alarms + each.misses, each.misses) for each in frames]
        assert errors == sorted(errors, reverse=True)
    best = evaluation.operating_point()
    assert evaluation.operating_point(threshold=best.threshold) == best


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("threshold", [0.7, 0.7 + 1e-10, torch.tensor(0.7), np.float32(np.inf)])
def test_a_threshold_keeps_what_torch_keeps(dtype, threshold):
    preds, target = frame([(0, 20)], (0.7, (0, 20)))
    scores = preds[0]["scores"] = torch.tensor([0.7], dtype=dtype)
    assert evaluation_of(preds, target).operating_point(threshold=threshold).hits == (scores >= threshold).sum()


@pytest.mark.parametrize("scaled", [lambda p: p, lambda p: math.log(p / (1 - p)), lambda p: 1e-9 * p - 50])
def test_leftover_queries_make_no_frame_bad(scaled):
    objects, stray = [(0, 20), (40, 20)], [(100 + 20 * n, 10) for n in range(5)]
    hits = [(scaled(0.99), box) for box in objects]
    frames = joined(
        frame(objects, *hits, image_id="perfect"),
        frame(objects, *hits, *((scaled(0.001), box) for box in stray), image_id="leftovers"),
        frame([], (scaled(0.9), stray[0]), image_id="false alarm"),
        frame(objects, hits[0], image_id="one miss"),
        frame(objects, (scaled(0.98), stray[0]), image_id="blind"),
    )
    order = [each.image_id for each in evaluation_of(*frames).frames()]
    assert order == ["blind", "one miss", "false alarm", "leftovers", "perfect"]


@pytest.mark.parametrize("options", PROTOCOLS, ids=str)
def test_badness_is_a_frames_own_and_gives_the_order(options):
    preds, target = hard_frames(3)
    metric, keys = OoDISInstanceAP(**options), []
    metric.register_update_hook(lambda preds, target, records: keys.extend(badness(records, metric.options)))
    for first in range(0, 12, 5):
        metric.update(preds[first : first + 5], target[first : first + 5])
    evaluation, by_id = metric.evaluate(), {truth["image_id"]: key for truth, key in zip(target, keys, strict=True)}
    assert [by_id[each.image_id] for each in evaluation.frames()] == sorted(keys, reverse=True)

    thresholds = [*torch.cat([pred["scores"] for pred in preds]).unique().tolist(), math.inf]
    rows = [row for threshold in thresholds for row in evaluation.frames(min_score=threshold)]
    for image_id, key in by_id.items():
        assert key[0] == min(row.false_alarms + row.misses for row in rows if row.image_id == image_id)


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ("objects", {"iou": 50}),
        ("predictions", {"iou": "0.5"}),
        ("frames", {"min_score": math.nan}),
        ("frames", {"min_score": "high"}),
        ("operating_point", {"threshold": [0.5]}),
        ("operating_point", {"threshold": 0.5, "max_false_alarms_per_frame": 1}),
        ("operating_point", {"max_false_alarms_per_frame": np.ones(2)}),
    ],
)
def test_bad_arguments(call, arguments):
    with pytest.raises(ValueError, match=f"`{next(iter(arguments))}`"):
        getattr(cases.filled(*synthetic.batch(1)).evaluate(), call)(**arguments)
