"""`AnomalyPixelAP` against the rules, scikit-learn and the published values."""

import json
import math

import cases
import map_cases as mc
import numpy as np
import pytest
import torch
from PIL import Image

from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP, synthetic
from oodis_metrics.functional import anomaly_pixel_ap

SCALES = {
    "logits": lambda logits: logits,
    "saturated": lambda logits: torch.from_numpy(logits).add(3).mul(30).sigmoid().numpy(),
    "offset": lambda logits: logits + 1000,
    "offset in float64": lambda logits: logits.astype(np.float64) + 1e9,
    "tiny": lambda logits: logits * np.float32(1e-30),
    "denormal": lambda logits: logits.astype(np.float64) * 1e-315,
    "huge": lambda logits: np.sign(logits + 3) * (1.7e308 - 1e306 * np.exp(-np.abs(logits.astype(np.float64) + 3))),
    "plateaus": lambda logits: logits.round() + logits % 1 * np.float32(1e-4),
    "float16": lambda logits: (logits + 3).astype(np.float16),
    "integers": lambda logits: (logits * 1e5).astype(np.int64) + 2**40,
}
MAPS, LABELS = mc.scenes(4)


def test_the_rules_are_those_of_scikit_learn():
    metrics = pytest.importorskip("sklearn.metrics")
    # With NumPy 1, scikit-learn's precision has the dtype of the scores.
    maps = [each.round(1).astype(np.float64) for each in MAPS]
    rates, recall, thresholds = metrics.roc_curve(*mc.pooled(maps, LABELS), drop_intermediate=False)
    precision, recalled, _ = metrics.precision_recall_curve(*mc.pooled(maps, LABELS))
    expected = {
        "pixel_ap": metrics.average_precision_score(*mc.pooled(maps, LABELS)),
        "fpr95": rates[np.argmax(recall >= 0.95)],
        "auroc": metrics.roc_auc_score(*mc.pooled(maps, LABELS)),
        "pixel_f1": np.max(2 * precision * recalled / (precision + recalled + 1e-300)),
    }
    assert mc.pixel_scores(maps, LABELS) == pytest.approx(expected, abs=1e-12)
    evaluation = mc.filled(AnomalyPixelAP(), *mc.frames(maps, LABELS)).evaluate()
    assert evaluation.scores() == pytest.approx(expected | {"frames": 4}, abs=1e-12)
    curve = evaluation.pr_curve()
    ours = [curve.thresholds, curve.recall, curve.false_positive_rate, curve.precision]
    np.testing.assert_allclose(ours, [thresholds[1:], recall[1:], rates[1:], precision[-2::-1]], atol=1e-15)


@pytest.fixture(scope="module", params=[(1, (512, 1024)), (2, (361, 643)), (25, (140, 280))], ids=str)
def large_scenes(request):
    return mc.scenes(request.param[0], 1, request.param[1])


@pytest.mark.parametrize("scale", SCALES)
def test_any_range_of_scores_is_within_the_bound(large_scenes, scale):
    maps, labels = list(map(SCALES[scale], large_scenes[0])), large_scenes[1]
    assert mc.scores_of(AnomalyPixelAP(), maps, labels) == pytest.approx(mc.pixel_scores(maps, labels), abs=1e-4)


@pytest.mark.parametrize("anomalies", [1, 300, 8_192, 8_193, 12_000, 200_000, 2**20 - 1])
@pytest.mark.parametrize("missed", [0, 0.3])
def test_one_frame_has_an_exact_fpr95_and_a_small_state(anomalies, missed):
    rng = np.random.default_rng(anomalies)
    scores, label = rng.normal(size=(1024, 1024)), np.arange(2**20).reshape(1024, 1024) < anomalies
    scores[label] += np.where(rng.random(anomalies) < missed, 0, 9 if missed else 3)
    metric, expected = AnomalyPixelAP(), mc.pixel_scores([scores], [label])
    result = mc.scores_of(metric, [scores], [label])
    assert result == pytest.approx(expected, abs=1e-4) and result["fpr95"] == expected["fpr95"]
    metric.persistent(True)
    assert metric.state_dict()["records"].nbytes <= 256 * 1024


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int32, torch.bfloat16])
def test_few_distinct_scores_are_exact(large_scenes, dtype):
    maps = [torch.from_numpy(each).add(2).mul(8).clamp(0, 127).to(dtype)[None] for each in large_scenes[0]]
    expected = mc.pixel_scores([each[0].double().numpy() for each in maps], large_scenes[1])
    assert mc.scores_of(AnomalyPixelAP(), maps, large_scenes[1]) == pytest.approx(expected, abs=1e-12)


def test_frames_with_few_scores_are_exact_however_many_they_have_together():
    rng = np.random.default_rng(0)
    labels = [rng.integers(2, size=(80, 100)) for _ in range(12)]
    maps = [rng.normal(label) for label in labels]
    assert mc.scores_of(AnomalyPixelAP(), maps, labels) == pytest.approx(mc.pixel_scores(maps, labels), abs=1e-12)


@pytest.mark.parametrize("scale", ["logits", "saturated", "offset", "tiny", "plateaus", "float16"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_smiyc_protocol(scale, dtype):
    maps = [SCALES[scale](each).astype(dtype) for each in MAPS]
    expected = mc.pixel_scores(mc.coarsened(maps, LABELS), LABELS)
    assert mc.scores_of(AnomalyPixelAP("smiyc"), maps, LABELS) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scores_halfway_between_two_float16_are_rounded_to_the_even_one(dtype):
    rng = np.random.default_rng(0)
    lower = np.append(rng.normal(size=195), [-65504, -6e-8, 0, 6e-8, 65472]).astype(np.float16)
    halfway = (lower.astype(dtype) + np.nextafter(lower, np.float16(np.inf))) / 2
    scores = np.stack([halfway, np.nextafter(halfway, -np.inf), np.nextafter(halfway, np.inf), lower])
    label = rng.integers(2, size=scores.shape)
    curves = [
        mc.filled(AnomalyPixelAP("smiyc"), *mc.frames([each], [label])).evaluate().pr_curve()
        for each in (scores, scores.astype(np.float16))
    ]
    np.testing.assert_equal(vars(curves[0]), vars(curves[1]))


@pytest.mark.parametrize("method", ["enet", "blend"])
def test_the_published_values(shared_data, method):
    folder, preds, target = shared_data / "score_maps", [], []
    for path in sorted((folder / method).glob("*/*")):
        if method == "blend":
            with pytest.importorskip("h5py").File(path) as file:
                preds.append({"score_map": file["value"][:]})
        else:
            preds.append({"score_map": np.load(path)})
        (label,) = (folder / "labels" / path.parent.name / "labels_masks").glob(f"{path.stem}_*")
        target.append({"semantic_map": np.array(Image.open(label)), "dataset": path.parent.name, "image_id": path.stem})
    expected = json.loads((folder / "expected.json").read_text())[method]
    tracks = {name: each["smiyc"].pop("track") for name, each in expected.items()}
    given = {name: each["smiyc"]["threshold"] for name, each in expected.items()}
    metrics = AnomalyPixelAP(), AnomalyPixelAP("smiyc"), AnomalyComponentF1(tracks), AnomalyComponentF1(tracks, given)
    exact, smiyc, found, fixed = (mc.filled(metric, preds, target).evaluate() for metric in metrics)
    assert found.scores() == fixed.scores() and found.thresholds() == smiyc.thresholds()
    for name, values in expected.items():
        frames = {"frames": sum(frame["dataset"] == name for frame in target)}
        assert exact.scores(name) == pytest.approx(values["exact"] | frames, abs=1e-4)
        ours = smiyc.scores(name) | found.scores(name) | {"threshold": found.thresholds()[name]}
        assert ours == pytest.approx(values["smiyc"] | frames, abs=1e-12)


@pytest.mark.parametrize("make", [AnomalyPixelAP, lambda **options: AnomalyComponentF1("obstacle", **options)])
def test_every_form_of_target_and_of_map_gives_the_same(make):
    scenes = [synthetic.scene(seed, (67, 131), objects=5) for seed in range(3)]
    preds, target = [each.prediction("score_map") for each in scenes], [each.target("semantic_map") for each in scenes]
    expected = cases.bits(make()(preds, target))
    targets = [[each.target(form) for each in scenes] for form in ("instance_map", "cityscapes_ids", "masks")]
    targets.append([each | {"masks": cases.to_rles(each["masks"])} for each in targets[-1]])
    assert [cases.bits(make()(preds, each)) for each in targets] == [expected] * 4
    classes = [{"semantic_map": torch.tensor([3, 7, *[0] * 253, -1])[each["semantic_map"].long()]} for each in target]
    assert cases.bits(make(anomaly_labels=7, ignore_index=-1)(preds, classes)) == expected
    for form in (
        lambda each: each[None].requires_grad_(),
        lambda each: each.T.contiguous().T,
        lambda each: each.double(),
        lambda each: each.numpy().astype(">f4"),
        lambda each: np.broadcast_to(each.numpy(), each.shape),
    ):
        assert cases.bits(make()([{"score_map": form(pred["score_map"])} for pred in preds], target)) == expected


def test_frames_without_anomalies_count_and_void_ones_add_nothing():
    labels = [LABELS[0], np.zeros_like(LABELS[1]), np.full_like(LABELS[2], 255)]
    maps = [each.round(1) for each in MAPS[:3]]
    preds, target = mc.frames(maps, labels)
    target[1] = {"masks": []}
    for protocol, seen in (("exact", maps[:2]), ("smiyc", mc.coarsened(maps[:2], labels[:2]))):
        result = cases.floats(anomaly_pixel_ap(preds, target, protocol=protocol))
        assert result == pytest.approx(mc.pixel_scores(seen, labels[:2]) | {"frames": 3}, abs=1e-12)


def test_undefined_scores_are_nan_and_left_out_of_the_means():
    preds, target = mc.frames(MAPS[:3], [LABELS[0], np.zeros_like(LABELS[0]), np.ones_like(LABELS[0])])
    metric = mc.filled(AnomalyPixelAP(), preds, cases.in_datasets(target, ["both", "road", "full"]))
    with pytest.warns(UserWarning, match="no inlier pixels in .*'full'.*no anomaly pixels in .*'road'"):
        result = cases.floats(metric.compute())
    undefined = {"road/pixel_ap", "road/fpr95", "road/auroc", "road/pixel_f1", "full/fpr95", "full/auroc"}
    assert {key for key, value in result.items() if math.isnan(value)} == undefined
    assert result["fpr95"] == result["both/fpr95"] and result["full/pixel_ap"] == result["full/pixel_f1"] == 1
    evaluation = metric.evaluate()
    assert evaluation.thresholds()["road"] == math.inf and np.isnan(evaluation.pr_curve("road").recall).all()
    assert math.isnan(evaluation.confidence_intervals(10)["road/pixel_ap"].low)


@pytest.mark.parametrize(("scores", "expected"), [([1, 1, 0, 0], [1, 0, 1, 1]), ([0, 0, 0, 0], [0.5, 1, 0.5, 2 / 3])])
@pytest.mark.parametrize("protocol", ["exact", "smiyc"])
def test_a_perfect_and_a_constant_map(scores, expected, protocol):
    result = mc.scores_of(AnomalyPixelAP(protocol), [np.array([scores])] * 2, [np.array([[1, 1, 0, 0]])] * 2)
    assert list(result.values()) == expected


def with_value(value, dtype=np.float32):
    scores = MAPS[1].astype(dtype)
    scores[-1, 80] = value
    return scores


@pytest.mark.parametrize("make", [lambda: AnomalyPixelAP("smiyc"), lambda: AnomalyComponentF1("obstacle")])
@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (with_value(np.nan), "holds nan"),
        (torch.from_numpy(with_value(np.inf)).bfloat16(), "holds inf"),
        (with_value(-np.inf, np.float16), "holds -inf"),
        (with_value(65520), "float16.*Scale the scores"),
        (with_value(2**60, np.int64), r"2\*\*53"),
        (MAPS[1][::2, ::2], r"48 x 85, but the label of target\[1\] is 96 x 170"),
        (MAPS[1].T, "170 x 96"),
        (np.stack([MAPS[1]] * 2), r"shape \(2, 96, 170\)"),
        (MAPS[1].astype(np.complex64), "real numbers"),
        (None, 'has no "score_map"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_map_is_refused_by_name(make, scores, message):
    with pytest.raises((ValueError, TypeError), match=rf"^preds\[1\].*{message}"):
        make().update(*mc.frames([MAPS[0], scores], LABELS[:2]))


def test_the_largest_scores_that_float16_holds_pass():
    scores, label = np.array([[65519.0, -65519.0, 60000.0, -60000.0]]), np.array([[1, 0, 0, 1]])
    assert mc.scores_of(AnomalyPixelAP("smiyc"), [scores], [label])["auroc"] == 0.75


def test_thresholds_and_operating_points_are_what_filtering_gives():
    maps = [each.round(1) for each in MAPS]
    preds, target = mc.frames(maps, LABELS)
    evaluation = mc.filled(AnomalyPixelAP(), preds, cases.in_datasets(target)).evaluate()
    best = {"a": mc.best_threshold(maps[::2], LABELS[::2]), "b": mc.best_threshold(maps[1::2], LABELS[1::2])}
    assert evaluation.thresholds() == best and evaluation.operating_point("a").f1 == evaluation.scores("a")["pixel_f1"]
    is_anomaly, scores = mc.pooled(maps, LABELS)
    for threshold in (0.7, -1.25, math.inf):
        point, kept = evaluation.operating_point(threshold=threshold), scores >= threshold
        counts = [(kept & is_anomaly).sum(), (kept & ~is_anomaly).sum(), (~kept & is_anomaly).sum()]
        assert [point.hits, point.false_alarms, point.misses] == counts
        assert (point.recall, point.false_positive_rate) == (kept[is_anomaly].mean(), kept[~is_anomaly].mean())
    rows = evaluation.frames()
    errors = [row.false_alarms + row.misses for row in rows]
    assert len(rows) == 4 and errors == sorted(errors, reverse=True)
    for row in rows:
        scores, label = maps[row.image_id], LABELS[row.image_id]
        assert row.false_alarms == np.sum(scores[label == 0] >= best[row.dataset])
        assert row.pixel_ap == pytest.approx(mc.pixel_scores([scores], [label])["pixel_ap"], abs=1e-12)
    with pytest.raises(ValueError, match="`threshold`"):
        evaluation.operating_point(threshold=math.nan)


def test_a_long_curve_is_thinned_and_its_points_lie_on_the_true_one(large_scenes):
    curve = mc.filled(AnomalyPixelAP(), *mc.frames(*large_scenes)).evaluate().pr_curve()
    thresholds, hits, false_alarms = mc.points(*large_scenes)
    at = np.searchsorted(-thresholds, -curve.thresholds)
    assert 1000 < len(at) <= 4000 and (at[0], at[-1]) == (0, len(thresholds) - 1)
    np.testing.assert_allclose(curve.recall, hits[at] / hits[-1], atol=1e-4)
    np.testing.assert_allclose(curve.false_positive_rate, false_alarms[at] / false_alarms[-1], atol=1e-4)


@pytest.mark.parametrize("is_exact", [True, False])
def test_an_interval_of_two_frames_runs_between_the_scores_of_their_resamples(is_exact):
    maps, labels = mc.scenes(2, 3, (300, 600))
    maps = [each.round(1) for each in maps] if is_exact else maps
    drawn = [mc.pixel_scores([maps[a], maps[b]], [labels[a], labels[b]]) for a, b in ((0, 0), (0, 1), (1, 1))]
    intervals = mc.filled(AnomalyPixelAP(), *mc.frames(maps, labels)).evaluate().confidence_intervals(300)
    for key, interval in intervals.items():
        values = [each[key] for each in drawn]
        assert interval == pytest.approx((min(values), max(values)), abs=1e-12 if is_exact else 1e-3)
