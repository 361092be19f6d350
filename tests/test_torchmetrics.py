"""The metric as a TorchMetrics citizen."""

import gc
import io
import pickle
import sys
import tracemalloc
import weakref
from unittest import mock

import cases
import matplotlib.pyplot as plt
import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics.wrappers import BootStrapper, MetricTracker, MinMaxMetric, MultitaskWrapper, Running

from oodis_metrics import OoDISInstanceAP, synthetic
from oodis_metrics.functional import oodis_instance_ap
from oodis_metrics.records import packing

FIRST, SECOND, BOTH = synthetic.batch(3), synthetic.batch(3, seed=3), synthetic.batch(6)
needs_compile = pytest.mark.skipif(not torch._dynamo.is_dynamo_supported(), reason="torch.compile lacks this Python")


class Parent(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.oodis = OoDISInstanceAP(**options)

    def forward(self, x, preds, target):
        self.oodis.update(preds, target)
        return self.layer(x)


def assert_holds(metric, frames, **options):
    assert cases.bits(metric.compute()) == cases.bits(cases.score(*frames, **options))


@pytest.mark.filterwarnings("error::UserWarning")
def test_forward_scores_the_batch_and_accumulates():
    metric = OoDISInstanceAP()
    assert [cases.floats(metric(*batch)) for batch in (FIRST, SECOND)] == [cases.score(*FIRST), cases.score(*SECOND)]
    assert_holds(metric, BOTH)
    assert metric(*synthetic.batch(1, objects=0))["ap"].isnan()
    assert metric([], [])["frames"] == 0


def test_forward_with_weights_needs_only_its_own_data_set():
    metric = OoDISInstanceAP(dataset_weights={"a": 1, "b": 2})
    assert metric(*FIRST, dataset="a")["ap"] == cases.score(*FIRST)["ap"]
    with pytest.raises(ValueError, match="dataset_weights"):
        metric(*FIRST, dataset="c")
    assert metric.update_count == 1


def test_forward_never_reads_the_state():
    metric = cases.filled(*FIRST)
    with mock.patch.object(metric._state, "chunks", None), mock.patch.object(metric._state, "records", None):
        metric(*SECOND)
    assert_holds(metric, BOTH)
    assert metric.update_count == 2


def test_forward_goes_through_a_subclasss_update():
    class FirstFrameOnly(OoDISInstanceAP):
        def update(self, preds, target):
            super().update(preds[:1], target[:1])

    metric = FirstFrameOnly()
    assert metric(*FIRST)["frames"] == metric.compute()["frames"] == 1


@needs_compile
def test_the_functional_form_within_compiled_code():
    compiled = torch.compile(lambda frames: oodis_instance_ap(*frames, iou_type="bbox"), backend="eager")
    assert cases.floats(compiled(FIRST)) == cases.score(*FIRST, iou_type="bbox")


@pytest.mark.parametrize("copy", [OoDISInstanceAP.clone, lambda metric: pickle.loads(pickle.dumps(metric))])
@pytest.mark.parametrize("computed", [False, True])
def test_copies_are_independent(copy, computed):
    metric = cases.filled(*FIRST)
    if computed:
        metric.compute()
    other = copy(metric)
    other.update(*SECOND)
    assert_holds(metric, FIRST)
    metric.reset()
    assert_holds(other, BOTH)
    metric.update(*SECOND)
    assert_holds(metric, SECOND)


def test_results_and_evaluations_are_snapshots():
    metric = cases.filled(*FIRST)
    evaluation = metric.evaluate()
    metric.compute()["ap"].zero_()
    evaluation.scores().clear()
    assert_holds(metric, FIRST)
    metric.update(*SECOND)
    metric.reset()
    assert evaluation.scores() == cases.score(*FIRST)
    with pytest.raises(AttributeError):
        evaluation.anything = 1


@pytest.mark.parametrize("form", [lambda m: m, lambda m: m.metric_state, lambda m: m.state_dict()])
def test_merge_state(form):
    metric, other = cases.filled(*FIRST), cases.filled(*SECOND)
    other.persistent(True)
    metric.compute()
    metric.merge_state(form(other))
    other.reset()
    assert_holds(metric, BOTH)


def test_merging_other_options_is_refused():
    metric, other = cases.filled(*FIRST), cases.filled(*SECOND, protocol="coco")
    for state, message in ((other, "protocol is 'cityscapes' against 'coco'"), (other.metric_state, "same options")):
        with pytest.raises(ValueError, match=message):
            metric.merge_state(state)
    assert_holds(metric, FIRST)


def test_state_dict_is_opt_in_and_survives_a_safe_load():
    parent = Parent()
    parent.oodis.update(*FIRST)
    assert list(parent.state_dict()) == ["layer.weight", "layer.bias"]
    parent.oodis.persistent(True)
    file = io.BytesIO()
    torch.save(parent.state_dict(), file)
    file.seek(0)

    resumed = Parent(iou_thresholds=[0.3])
    resumed.oodis.update(*BOTH)
    resumed.oodis.compute()
    resumed.load_state_dict(torch.load(file, weights_only=True))
    assert_holds(resumed.oodis, FIRST, iou_thresholds=[0.3])
    resumed.oodis.update(*SECOND)
    assert_holds(resumed.oodis, BOTH, iou_thresholds=[0.3])
    with pytest.raises(ValueError, match="iou_type is 'bbox' against 'segm'"):
        Parent(iou_type="bbox").load_state_dict(parent.state_dict())


def test_a_state_of_format_version_1_opens(request):
    """Six synthetic frames as that version stored them. The file must never change."""
    metric = OoDISInstanceAP()
    stored = bytearray.fromhex((request.path.parent / "state_format_1.hex").read_text())
    metric.load_state_dict({"records": torch.frombuffer(stored, dtype=torch.uint8)})
    assert {frame[:6] for frame in metric.evaluate().frames()} == {
        ("b", 5, 3, 5, 0, 0),
        ("a", "é.png", 3, 2, 1, 0),
        ("a", 2, 4, 3, 0, 0),
        ("a", 4, 3, 3, 0, 1),
        ("b", 1, 2, 3, 0, 0),
        ("b", 3, 4, 2, 0, 0),
    }
    assert metric.compute()["ap"].item() == pytest.approx(0.5406749234211357, abs=1e-12)


def test_a_damaged_state_is_refused_and_changes_nothing():
    source, metric = cases.filled(*SECOND), cases.filled(*FIRST)
    source.persistent(True)
    stored = source.state_dict()["records"]
    flipped = [stored.index_put([torch.tensor(i)], stored[i] ^ (1 << i % 8)) for i in range(len(stored))]
    others = [stored.float(), stored[None], [stored], torch.cat([stored, stored]), stored.flip(0)]
    for damaged in [*flipped, *(stored[:end] for end in range(0, len(stored), 7)), *others]:
        with pytest.raises(ValueError, match="damaged"):
            metric.load_state_dict({"records": damaged})
    assert_holds(metric, FIRST)


def test_a_newer_format_says_to_upgrade():
    metric = cases.filled(*FIRST)
    metric.persistent(True)
    with mock.patch.object(packing, "FORMAT_VERSION", 3):
        stored = metric.state_dict()
    with pytest.raises(ValueError, match=r"version 3.*upgrade"):
        metric.load_state_dict(stored)


@pytest.mark.parametrize(
    "other", [{}, {"iou_type": "bbox"}, {"min_area": 150}, {"iou_thresholds": [0.9]}, {"protocol": "coco"}], ids=str
)
def test_collections(other):
    collection = MetricCollection({"a": OoDISInstanceAP(), "b": OoDISInstanceAP(**other)})
    for _ in range(2):
        collection.update(FIRST[0][:1], FIRST[1][:1])
        collection.update(FIRST[0][1:], FIRST[1][1:])
        collection.compute()
        collection(SECOND[0][:2], SECOND[1][:2])
        collection.update(SECOND[0][2:], SECOND[1][2:])
        expected = {f"{n}_{k}": v for n, o in (("a", {}), ("b", other)) for k, v in cases.score(*BOTH, **o).items()}
        assert cases.floats(collection.compute()) == expected
        assert_holds(collection["b"], BOTH, **other)
        collection.reset()


def test_tracker_multitask_and_running():
    trackers = [MetricTracker(each, True) for each in (OoDISInstanceAP(), MetricCollection([OoDISInstanceAP()]))]
    running = Running(OoDISInstanceAP(), window=2)
    running.update(*synthetic.batch(2, seed=50))
    for batch in (FIRST, SECOND):
        for tracker in trackers:
            tracker.increment()
            tracker.update(*batch)
        running.update(*batch)
    aps = [cases.score(*batch)["ap"] for batch in (FIRST, SECOND)]
    assert trackers[0].compute_all()["ap"].tolist() == aps
    assert trackers[1].best_metric()["ap"] == max(aps)
    assert_holds(running, BOTH)
    tasks = MultitaskWrapper({"a": OoDISInstanceAP(), "b": OoDISInstanceAP(iou_type="bbox")})
    tasks.update({"a": FIRST[0], "b": SECOND[0]}, {"a": FIRST[1], "b": SECOND[1]})
    assert cases.floats(tasks.compute()["b"]) == cases.score(*SECOND, iou_type="bbox")


@pytest.mark.parametrize("wrapper", [BootStrapper, MinMaxMetric])
def test_wrappers_for_tensors_fail_loudly(wrapper):
    wrapped = wrapper(OoDISInstanceAP())
    with pytest.raises((RuntimeError, TypeError, ValueError, IndexError)):
        wrapped.update(*FIRST)
        wrapped.compute()


@pytest.mark.parametrize(
    "cast",
    [
        torch.nn.Module.half,
        lambda parent: parent.to(torch.bfloat16),
        lambda parent: parent.type(torch.float16),
        lambda parent: parent.oodis.set_dtype(torch.float16),
        lambda parent: parent.to("meta").to_empty(device="cpu"),
    ],
)
def test_casts_do_not_reach_the_state(cast):
    parent = Parent()
    parent.oodis.update(*FIRST)
    cast(parent)
    parent.oodis.update(*SECOND)
    assert_holds(parent.oodis, BOTH)


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
def test_autocast_inference_mode_and_a_half_default_dtype(iou_type):
    frames = synthetic.batch(2, size=(515, 1021))
    frames[0][0]["masks"] = frames[0][0]["masks"].float()
    metric = OoDISInstanceAP(iou_type)
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            batch_scores = metric(*frames)
    finally:
        torch.set_default_dtype(torch.float32)
    assert cases.bits(batch_scores) == cases.bits(metric.compute())
    assert_holds(metric.clone(), frames, iou_type=iou_type)


@needs_compile
def test_a_compiled_parent_compiles_once():
    graphs, parent = [], Parent()
    compiled = torch.compile(parent, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    for start, end in ((0, 1), (1, 3), (3, 6)):
        compiled(torch.ones(1), BOTH[0][start:end], BOTH[1][start:end])
    assert len(graphs) == 1
    assert_holds(parent.oodis, BOTH)


def test_plot():
    metric = OoDISInstanceAP()
    steps = [metric(*FIRST), metric(*SECOND)]
    for value, points in ((None, 1), (steps, 2)):
        figure, axes = metric.plot(value)
        lines = {line.get_label(): line for line in axes.lines}
        assert len(lines["ap"].get_ydata()) == points
        assert "frames" not in lines
        plt.close(figure)


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
def test_no_input_stays_alive(iou_type):
    preds, target = synthetic.batch(1, iou_type=iou_type)
    alive = [weakref.ref(value) for frame in (*preds, *target) for value in frame.values() if torch.is_tensor(value)]
    gc.disable()
    try:
        metric = cases.filled(preds, target, iou_type=iou_type)
        del preds, target
        assert not any(reference() is not None for reference in alive)
    finally:
        gc.enable()
    assert metric.update_count == 1


def test_a_long_epoch_is_small_and_equals_one_batch():
    frames = synthetic.batch(700, iou_type="bbox", size=(1024, 2048), predictions=100)
    metric = cases.filled(*frames, batch=1, iou_type="bbox")
    assert len(metric._state._waiting) < 350
    (chunks,) = metric.metric_state.values()
    assert len(chunks) == 1
    assert sum(chunk.nbytes for chunk in chunks) < 48 * 70_000
    assert_holds(metric, frames, iou_type="bbox")


def test_memory_stays_flat_over_200_epochs():
    metric, used = OoDISInstanceAP(), []
    tracemalloc.start()
    for epoch in range(200):
        metric.update(*synthetic.batch(1, seed=epoch))
        metric.compute()
        metric.reset()
        if epoch in (50, 199):
            sys._clear_type_cache()  # it holds on to a bounded number of attribute names
            gc.collect()
            used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[1] - used[0] < 30_000
