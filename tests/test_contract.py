"""What every metric promises, whatever it scores."""

import copy
import gc
import io
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cases
import pytest
import torch
from torch.utils.data import DistributedSampler
from torchmetrics import MetricCollection
from torchmetrics.wrappers import Running

from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP, OoDISInstanceAP, functional, synthetic
from oodis_metrics.predictions import from_score_map

KINDS = {
    "instances": (OoDISInstanceAP, functional.oodis_instance_ap, {}),
    "pixels": (AnomalyPixelAP, functional.anomaly_pixel_ap, {}),
    "smiyc pixels": (AnomalyPixelAP, functional.anomaly_pixel_ap, {"protocol": "smiyc"}),
    "given threshold": (AnomalyComponentF1, functional.anomaly_component_f1, {"track": "obstacle", "threshold": -1}),
    "found threshold": (AnomalyComponentF1, functional.anomaly_component_f1, {"track": "obstacle"}),
}
COUNT = 11
ALL, FIRST, REST = range(COUNT), range(4), range(4, COUNT)
each_kind = pytest.mark.parametrize("kind", KINDS)


@cache
def frame(index):
    # Large enough for the tables of the pixel metric to leave scores out.
    scene = synthetic.scene(index, (150, 300))
    target = scene.target("semantic_map") | {"dataset": ["é/1", "b"][index % 2], "image_id": f"ü {index * 7 % COUNT}"}
    return from_score_map(scene.score_map(), -1), target


def batch(indices):
    return [frame(index)[0] for index in indices], [frame(index)[1] for index in indices]


def new(kind, indices=(), **options):
    metric = KINDS[kind][0](**KINDS[kind][2], **options)
    for first in range(0, len(indices), 3):
        metric.update(*batch(indices[first : first + 3]))
    return metric


@cache
def expected(kind, indices=ALL):
    return cases.bits(KINDS[kind][1](*batch(indices), **KINDS[kind][2]))


def result(metric):
    return cases.bits(metric.compute())


def stored(metric):
    metric.persistent(True)
    torch.save(metric.state_dict(), file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=True)


@each_kind
def test_batches_order_and_earlier_results_change_nothing(kind):
    metric = new(kind, FIRST)
    early = metric.evaluate()
    assert result(metric) == result(metric) == expected(kind, FIRST)
    metric.update([], [])
    metric.update(*batch(REST))
    assert result(metric) == result(new(kind, ALL[::-1])) == cases.bits(metric.evaluate().scores()) == expected(kind)
    assert cases.bits(early.scores()) == expected(kind, FIRST) != expected(kind)
    metric.reset()
    with pytest.warns(UserWarning, match="no frames"):
        assert [value for _, value in result(metric)][-2:] == ["nan", (0.0).hex()]
    metric.update(*batch(REST))
    assert result(metric) == expected(kind, REST)


@each_kind
@pytest.mark.parametrize("weights", [None, {"b": 1, "é/1": 9}])
def test_data_sets_are_scored_alone_and_weighted(kind, weights):
    scores = cases.floats(new(kind, ALL, dataset_weights=weights).compute())
    alone = {"é/1": cases.floats(new(kind, ALL[::2]).compute()), "b": cases.floats(new(kind, ALL[1::2]).compute())}
    weights = weights or {"é/1": 6, "b": 5}
    for key in [key for key in scores if "/" not in key and key != "frames"]:
        assert all(scores[f"{name}/{key}"] == each[key] for name, each in alone.items())
        mean = sum(weights[name] * each[key] for name, each in alone.items()) / sum(weights.values())
        assert scores[key] == pytest.approx(mean, abs=1e-14)


@each_kind
def test_forward_scores_its_batch_and_accumulates(kind):
    metric = new(kind)
    for part in (FIRST, REST):
        assert cases.bits(metric(*batch(part))) == expected(kind, part)
    assert result(metric) == expected(kind)


@each_kind
@pytest.mark.parametrize("step", ["update", "forward"])
@pytest.mark.parametrize("fault", ["nan", "size", "label"])
def test_refused_input_keeps_the_state(kind, step, fault):
    metric, (preds, target) = new(kind, FIRST), batch(REST)
    label = target[-1]["semantic_map"]
    if fault == "nan":
        preds[-1] = preds[-1] | {key: preds[-1][key] * torch.nan for key in ("scores", "score_map")}
    else:
        target[-1] = target[-1] | {"semantic_map": label[:-1] if fault == "size" else label.where(label != 1, 2)}
    before = stored(metric)["records"]
    with pytest.raises(ValueError, match=r"\[6\]"):
        getattr(metric, step)(preds, target)
    assert stored(metric)["records"].equal(before)
    assert metric.update_count == 2 and result(metric) == expected(kind, FIRST)
    metric.update(*batch(REST))
    assert result(metric) == expected(kind)


@each_kind
@pytest.mark.parametrize("computed", [False, True])
@pytest.mark.parametrize("way", ["clone", "pickle", "state_dict"])
def test_copies_go_on_by_themselves(kind, way, computed):
    metric = new(kind, FIRST)
    if computed:
        metric.compute()
    if way == "state_dict":
        (copied := new(kind, [5])).load_state_dict(stored(metric))
    else:
        copied = metric.clone() if way == "clone" else pickle.loads(pickle.dumps(metric))
    metric.update(*batch([4, 5]))
    assert result(copied) == expected(kind, FIRST)
    copied.update(*batch(REST))
    assert result(metric) == expected(kind, range(6))
    del metric
    gc.collect(0)
    assert result(copied) == expected(kind)


@each_kind
@pytest.mark.parametrize("form", [copy.copy, lambda each: each.metric_state, stored], ids=["metric", "state", "stored"])
def test_merge_state(kind, form):
    metric, other = new(kind, FIRST), new(kind, REST)
    metric.compute()
    incoming = form(other)
    other.reset()
    metric.merge_state(incoming)
    del incoming
    assert result(metric) == expected(kind)


@each_kind
def test_the_state_of_another_metric_is_refused(kind):
    metric = new(kind, FIRST)
    for other in (new(name, [4]) for name in KINDS if name != kind):
        with pytest.raises(ValueError, match="options"):
            metric.merge_state(other)
        with pytest.raises(ValueError, match="other options"):
            metric.load_state_dict(stored(other))
    assert result(metric) == expected(kind, FIRST)


@each_kind
def test_setting_aside_and_consolidating_change_no_later_result(kind):
    metric = new(kind, FIRST)
    put_back = metric.set_aside()
    metric.update(*batch(REST))
    assert result(metric) == expected(kind, REST)
    put_back()
    assert cases.bits(metric.consolidate().scores()) == expected(kind, FIRST)
    metric.update(*batch(REST))
    assert result(metric) == expected(kind)


@pytest.mark.parametrize("groups", [True, False])
def test_one_dict_feeds_a_collection_of_all(groups):
    metrics = {f"{kind} {twin}": new(kind) for kind in KINDS for twin in "ab"}
    collection = MetricCollection(metrics, compute_groups=groups)
    for _ in range(2):
        collection.update(*batch(FIRST[:2]))
        collection(*batch(FIRST[2:]))
        assert all(result(metric) == expected(name[:-2], FIRST) for name, metric in collection.items())
        collection.update(*batch(REST))
        for each in (collection, collection.clone(), pickle.loads(pickle.dumps(collection))):
            scores = dict(cases.bits(each.compute()))
            assert scores == {f"{name}_{key}": value for name in metrics for key, value in expected(name[:-2])}
        collection.reset()
    assert not groups or sorted(map(len, collection.compute_groups.values())) == [2] * len(KINDS)


@each_kind
def test_a_running_window(kind):
    running = Running(new(kind), window=3)
    for part in (FIRST, REST[:2], REST[2:5], REST[5:]):
        running.update(*batch(part))
    assert result(running) == expected(kind, REST)


@each_kind
def test_threads_may_share_a_metric_and_a_batch(kind):
    metric, threads = new(kind), torch.get_num_threads()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: (metric.forward if index % 2 else metric.update)(*batch([index])), ALL))
    assert result(metric) == expected(kind)
    scenes, results = [synthetic.scene(seed, (512, 1024)) for seed in range(3)], []
    large = [from_score_map(each.score_map(), -1) for each in scenes], [each.target() for each in scenes]
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(cases.bits(new(kind)(*large)))
    finally:
        torch.set_num_threads(threads)
    assert results[0] == results[1]


@each_kind
def test_no_cast_reaches_the_state_and_no_input_stays_in_it(kind):
    metric = new(kind, FIRST)
    parent = torch.nn.ModuleList([metric]).to(torch.bfloat16)
    preds, target = copy.deepcopy(batch(REST))
    inputs = [weakref.ref(value) for each in (*preds, *target) for value in each.values() if torch.is_tensor(value)]
    with torch.autocast("cpu"), torch.inference_mode():
        metric.update(preds, target)
    for pred in preds:
        pred["score_map"].zero_()
    del preds, target, pred
    assert not any(each() is not None for each in inputs)
    assert result(parent.half()[0]) == expected(kind)


def dealt(rank, world, shuffle=False):
    return list(DistributedSampler(ALL, world, rank, shuffle=shuffle))


def score_shards(rank, world, kind):
    shards = [dealt(rank, world), dealt(rank, world, True), ALL if rank == world - 1 else [], ALL]
    results = [result(new(kind, shard)) for shard in shards]

    # Only the first rank has seen a frame since the last result.
    metric = new(kind, [index for index in dealt(rank, world) if index != 0])
    metric.compute()
    metric.update(*batch([] if rank else [0]))
    with metric.sync_context():
        results.append(result(metric))
    results.append(result(metric))

    stepping = new(kind, dist_sync_on_step=True)
    results += [cases.bits(stepping(*batch(dealt(rank, world)))), result(stepping)]
    return results, result(new(kind, ALL[rank::world], sync_on_compute=False))


@each_kind
@pytest.mark.parametrize("world", [2, 3])
def test_every_sharding_gives_the_bits_of_one_process(ranks, kind, world):
    assert ranks.run(world, score_shards, kind) == [
        ([expected(kind)] * 8, expected(kind, ALL[rank::world])) for rank in range(world)
    ]


def consolidate_and_resume(rank, world, kind):
    metric = new(kind, FIRST[rank::world])
    metric.consolidate()
    checkpoint = [stored(metric)]
    torch.distributed.broadcast_object_list(checkpoint)
    (resumed := new(kind)).load_state_dict(checkpoint[0])
    metric.update(*batch(REST[rank::world]))
    return result(resumed), result(metric)


@each_kind
def test_the_first_ranks_checkpoint_holds_the_result_and_the_ranks_go_on(ranks, kind):
    assert ranks.run(3, consolidate_and_resume, kind) == [(expected(kind, FIRST), expected(kind))] * 3


@each_kind
def test_a_model_does_not_differ_from_itself_and_lies_within_its_intervals(kind):
    evaluation, other = new(kind, ALL).evaluate(), new(kind, ALL[::-1]).evaluate()
    intervals, scores = evaluation.confidence_intervals(100), evaluation.scores()
    assert intervals == other.confidence_intervals(100) and set(intervals) == {k for k in scores if "frames" not in k}
    assert all(low <= scores[key] <= high for key, (low, high) in intervals.items())
    assert {(each.difference, each.low, each.high) for each in evaluation.compare(other, 20).values()} == {(0, 0, 0)}
