"""`AnomalyComponentF1` against the rules. The published values are in test_pixel_scores.py."""

import math

import cases
import map_cases as mc
import numpy as np
import pytest

from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP

SIZE = (60, 90)


def drawn(*boxes):
    return np.any([cases.rectangle(SIZE, *box) for box in boxes], axis=0).astype(np.uint8)


def evaluated(scores, label, threshold=0.5, track="obstacle"):
    return mc.filled(AnomalyComponentF1(track, threshold), *mc.frames([scores], [label])).evaluate()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("track", "size"), [("obstacle", (96, 170)), ("anomaly", (250, 401))])
def test_given_and_found_thresholds(seed, track, size):
    maps, labels = mc.scenes(3, seed, size, objects=8)
    found = mc.best_threshold(mc.coarsened(maps, labels), labels)
    for given, threshold in ((-2.3, -2.3), (None, found)):
        metric, expected = AnomalyComponentF1(track, given), mc.component_scores(maps, labels, threshold, track)
        assert mc.scores_of(metric, maps, labels) == pytest.approx(expected, abs=1e-12)
        assert metric.evaluate().thresholds() == {None: threshold}


def test_one_prediction_over_two_objects_costs_each_only_its_inlier_pixels():
    evaluation = evaluated(drawn((0, 0, 25, 10)), drawn((0, 0, 10, 10), (15, 0, 20, 10)))
    assert [row[2:] for row in evaluation.objects()] == [(0, 100, 100 / 150, True), (1, 200, 100 / 250, False)]
    assert [row[2:] for row in evaluation.predictions()] == [(0, 250, 0.8, False)]


def test_the_floors_count_before_small_objects_become_void():
    label = drawn((0, 0, 3, 3), (20, 0, 5, 2), (40, 0, 10, 5))
    label[20:, :5] = 255
    scores = drawn((0, 0, 10, 5), (20, 0, 7, 7), (40, 0, 10, 5), (0, 30, 9, 10))
    evaluation = evaluated(scores, label)
    assert [(row.area, row.siou) for row in evaluation.objects()] == [(10, 0), (50, 1)]
    assert [(row.area, row.ppv) for row in evaluation.predictions()] == [(41, 0), (50, 1)]


def test_diagonal_neighbours_join_and_objects_that_touch_merge():
    ids = drawn((0, 0, 6, 6)) + 2 * drawn((6, 6, 6, 6))
    metric = mc.filled(AnomalyComponentF1("obstacle", 0.5), [{"score_map": ids}], [{"instance_map": ids}])
    assert [(row.area, row.siou) for row in metric.evaluate().objects()] == [(72, 1)]


def test_an_siou_of_exactly_six_tenths_falls_short_of_the_benchmarks_float():
    evaluation = evaluated(drawn((0, 0, 6, 10)), drawn((0, 0, 10, 10)))
    assert evaluation.f1_curve().hits.tolist() == [1] * 7 + [0] * 4
    assert [evaluation.objects(tau)[0].found for tau in (0.55, 0.6)] == [True, False]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("score", "threshold"), [(0.5002, 0.5), (0.5003, 0.5), (0.50049, 0.5004), (1e-9, 0), (1e9, 9)])
def test_score_and_threshold_are_compared_as_float16(dtype, score, threshold):
    label = drawn((0, 0, 10, 10))
    with np.errstate(over="ignore"):
        is_predicted = np.float16(score) > np.float16(threshold)
    assert len(evaluated((score * label).astype(dtype), label, threshold).predictions()) == is_predicted


def test_a_perfect_map_of_0_and_1_scores_1():
    label = drawn((0, 0, 10, 10))
    evaluation = evaluated(label, label, None)
    assert evaluation.scores() == {"siou": 1, "ppv": 1, "component_f1": 1, "frames": 1}
    assert not evaluated(label, label, 1).predictions()


@pytest.mark.parametrize(("inlier", "anomaly"), [(0, 1), (-3, 0), (0, 255), (0.1, 0.7)])
def test_a_found_threshold_carries_over_also_where_it_is_the_top_score(inlier, anomaly):
    label = drawn((0, 0, 10, 10))
    scores = np.where(label, anomaly, inlier)
    found = evaluated(scores, label, None)
    assert evaluated(scores, label, found.thresholds()[None]).scores() == found.scores()
    assert found.scores()["component_f1"] == 1


@pytest.mark.parametrize(
    ("predicts", "label", "threshold", "expected", "message"),
    [
        (False, drawn((0, 0, 10, 10)), 0.5, [0, math.nan, 0], "No predictions"),
        (True, np.zeros(SIZE, int), 0.5, [math.nan, 0, 0], "No objects in"),
        (True, np.zeros(SIZE, int), None, [math.nan] * 3, "No objects or predictions"),
        (True, np.full(SIZE, 255), None, [math.nan] * 3, "No objects or predictions"),
    ],
)
def test_empty_cases(predicts, label, threshold, expected, message):
    with pytest.warns(UserWarning, match=message):
        result = evaluated(predicts * drawn((0, 0, 10, 10)), label, threshold).scores()
    np.testing.assert_equal(list(result.values()), [*expected, 1])


def test_each_data_set_has_its_own_track_and_threshold():
    maps, labels = mc.scenes(4, 1, (250, 401), objects=8)
    preds, target = mc.frames(maps, labels)
    metric = AnomalyComponentF1({"a": "anomaly", "b": "obstacle"}, {"a": -2, "b": None})
    evaluation = mc.filled(metric, preds, cases.in_datasets(target)).evaluate()
    found = mc.best_threshold(mc.coarsened(maps[1::2], labels[1::2]), labels[1::2])
    assert evaluation.thresholds() == {"a": -2, "b": found}
    for name, first, threshold, track in (("a", 0, -2, "anomaly"), ("b", 1, found, "obstacle")):
        expected = mc.component_scores(maps[first::2], labels[first::2], threshold, track)
        assert evaluation.scores(name) == pytest.approx(expected | {"frames": 2}, abs=1e-12)
    for name in ("c", None):
        with pytest.raises(ValueError, match=rf"`track` names \['a', 'b'\], but a frame has the data set {name!r}"):
            metric.update(preds, target, dataset=name)
    with pytest.raises(ValueError, match="`threshold` names"):
        AnomalyComponentF1("anomaly", {"a": 0}).update(preds, target, dataset="b")


@pytest.mark.parametrize(
    "options",
    [{"track": "road"}, {"track": None}, {"track": {}}, {"track": {1: "anomaly"}}, {"track": {"a": "road"}}]
    + [{"threshold": each} for each in (math.nan, "0.5", True, 1e5, {"a": math.inf})],
    ids=str,
)
def test_wrong_options_are_refused(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        AnomalyComponentF1(**{"track": "anomaly"} | options)


def test_rows_curve_and_frames_add_up_to_the_scores():
    maps, labels = mc.scenes(5, objects=6)
    evaluation = mc.filled(AnomalyComponentF1("obstacle", -2), *mc.frames(maps, labels)).evaluate()
    sious, ppvs = zip(*(mc.components(*frame, -2, "obstacle") for frame in zip(maps, labels, strict=True)), strict=True)
    assert [(row.image_id, row.siou) for row in evaluation.objects()] == [(i, v) for i in range(5) for v in sious[i]]
    assert [(row.image_id, row.ppv) for row in evaluation.predictions()] == [(i, v) for i in range(5) for v in ppvs[i]]
    curve, frames = evaluation.f1_curve(), evaluation.frames(tau=0.25)
    assert curve.f1.mean() == evaluation.scores()["component_f1"]
    assert np.sum([row[2:] for row in frames], axis=0).tolist() == [
        curve.hits[0],
        curve.false_alarms[0],
        curve.misses[0],
    ]
    errors = [row.false_alarms + row.misses for row in frames]
    assert errors == sorted(errors, reverse=True) and errors[0] > errors[-1]
    with pytest.raises(ValueError, match="`tau`"):
        evaluation.frames(tau=50)


def test_subsets_and_resamples_keep_the_threshold_of_the_whole_run():
    maps, labels = mc.scenes(2, objects=6)
    evaluation = mc.filled(AnomalyComponentF1("obstacle"), *mc.frames(maps, labels)).evaluate()
    threshold = evaluation.thresholds()[None]
    parts = [
        mc.component_scores(maps[part], labels[part], threshold, "obstacle")
        for part in map(slice, (0, 1, 0), (1, 2, 2))
    ]
    subset = evaluation.subset(lambda _, image_id: image_id == 1)
    assert subset.thresholds() == {None: threshold}
    assert subset.scores() == pytest.approx(parts[1] | {"frames": 1}, abs=1e-12)
    for key, interval in evaluation.confidence_intervals(200).items():
        assert interval == pytest.approx(
            (min(each[key] for each in parts), max(each[key] for each in parts)), abs=1e-12
        )


def test_models_with_different_thresholds_compare_but_not_different_rules():
    frames = mc.frames(*mc.scenes(3))
    metrics = [AnomalyComponentF1("obstacle"), AnomalyComponentF1("obstacle", -2), AnomalyComponentF1("anomaly", -2)]
    found, given, other_track, pixels = (mc.filled(each, *frames).evaluate() for each in [*metrics, AnomalyPixelAP()])
    assert found.compare(given, 20)["siou"].difference == found.scores()["siou"] - given.scores()["siou"] != 0
    for other, message in ((other_track, "track is"), (pixels, "metric is")):
        with pytest.raises(ValueError, match=message):
            found.compare(other)
