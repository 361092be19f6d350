"""Score maps on the pretended device of test_transfers.py: the host's bits, and little that leaves the device."""

import cases
import pytest
import torch
from test_contract import KINDS, new
from test_predictions import SIZES, plain_logits, query_logits
from test_transfers import DEVICE, PretendedDevice, is_on_device, on_device

from oodis_metrics import synthetic
from oodis_metrics.predictions import from_queries, from_score_map

MAP_KINDS = [kind for kind in KINDS if kind != "instances"]


@pytest.mark.parametrize("kind", MAP_KINDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int16])
def test_no_step_mixes_devices(kind, dtype):
    preds, target = synthetic.map_batch(3, size=(201, 403))
    preds = [{"score_map": pred["score_map"].to(dtype)} for pred in preds]
    target[1]["semantic_map"].zero_()
    expected = cases.bits(new(kind)(preds, target))
    with PretendedDevice() as device:
        mixes = (on_device(preds), on_device(target)), (on_device(preds), target), (preds, on_device(target))
        assert [cases.bits(new(kind)(*frames)) for frames in mixes] == [expected] * 3
    assert device.waits


@pytest.mark.parametrize("kind", ["pixels", "smiyc pixels", "given threshold"])
def test_the_map_stays_on_the_device(kind):
    preds, target = synthetic.map_batch(1, size=(1024, 2048))
    with PretendedDevice() as device:
        new(kind).update(on_device(preds), target)
    assert 0 < device.downloaded < 256 * 1024 and device.waits < 20


def test_predictions_stay_on_the_device():
    score_map, logits = synthetic.scene(0).score_map(), query_logits()
    expected = from_score_map(score_map, -1, (200, 300))
    with PretendedDevice():
        pred = from_score_map(score_map.to(DEVICE), -1, (200, 300))
        assert all(is_on_device(pred[key]) and torch.equal(pred[key].cpu(), value) for key, value in expected.items())
        for sizes in SIZES:
            pred = from_queries(logits.to(DEVICE), [1.0] * 7, *sizes)
            assert all(map(is_on_device, pred.values()))
            assert torch.equal(pred["masks"].cpu(), plain_logits(logits, *sizes) > 0)
