"""What the first release stored still opens. The two files must never change."""

import pickle

import cases
import torch

from oodis_metrics import OoDISInstanceAP, synthetic


def stored(request, name):
    return bytearray.fromhex((request.path.parent / name).read_text())


def test_a_pickled_metric_opens_goes_on_and_compares_with_a_new_run(request):
    options = {"iou_thresholds": [0.5, 0.7], "dataset_weights": {"a": 1}}
    old, new = pickle.loads(stored(request, "pickle_format_1.hex")), OoDISInstanceAP(**options)
    new.update(*synthetic.batch(3), dataset="a")
    assert type(old) is OoDISInstanceAP and list(old.state_dict()) == ["records"] and old.update_count == 1
    assert old.compute()["ap"] == new.compute()["ap"] == 0.8894444444444444
    assert old.evaluate().compare(new.evaluate(), samples=10)["ap"].high == 0
    for metric in (old, new):
        metric.update(*synthetic.batch(2, seed=3), dataset="a")
    assert cases.bits(old.clone().compute()) == cases.bits(new.compute())


def test_a_run_that_read_void_otherwise_still_compares(request):
    old = pickle.loads(stored(request, "pickle_format_1.hex"))
    new = OoDISInstanceAP(iou_thresholds=[0.5, 0.7], dataset_weights={"a": 1})
    preds, target = synthetic.batch(3)
    new.update(preds, [frame | {"instance_map": frame["instance_map"] % 255} for frame in target], dataset="a")
    assert old.evaluate().compare(new.evaluate(), samples=10)["ap"].b == new.compute()["ap"]


def resume(rank, world, state):
    metric = OoDISInstanceAP()
    metric.load_state_dict({"records": torch.frombuffer(state, dtype=torch.uint8)})
    metric.update(*synthetic.batch(1, seed=50 + rank), dataset="a")
    return metric.compute()["frames"].item()


def test_a_state_that_every_rank_loads_counts_once_beside_new_frames(request, ranks):
    assert ranks.run(2, resume, stored(request, "state_format_1.hex")) == [6 + 2] * 2
