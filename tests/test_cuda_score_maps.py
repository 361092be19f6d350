"""Score maps on a GPU: the CPU's bits, and bounded scratch."""

import cases
import pytest
import torch
from test_contract import new
from test_map_transfers import MAP_KINDS
from test_predictions import SIZES, plain_logits, query_logits

from oodis_metrics import synthetic
from oodis_metrics.predictions import from_queries, from_score_map

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def on_gpu(frames):
    return [{key: value.cuda() if torch.is_tensor(value) else value for key, value in each.items()} for each in frames]


@pytest.mark.parametrize("kind", MAP_KINDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int16])
@pytest.mark.parametrize("size", [(1024, 2048), (717, 1275)])
def test_the_bits_of_the_cpu(kind, dtype, size):
    preds, target = synthetic.map_batch(2, size=size)
    preds = [{"score_map": pred["score_map"].to(dtype)} for pred in preds]
    expected = cases.bits(new(kind)(preds, target))
    for frames in ((on_gpu(preds), on_gpu(target)), (on_gpu(preds), target), (preds, on_gpu(target))):
        with torch.autocast("cuda"):
            result = new(kind).cuda()(*frames)
        assert result["frames"].is_cuda and cases.bits(result) == expected


@pytest.mark.parametrize("kind", MAP_KINDS)
def test_scratch_is_that_of_one_frame_and_nothing_stays(kind):
    preds, target = map(on_gpu, synthetic.map_batch(8, size=(1024, 2048)))
    metric = new(kind)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    metric.update(preds, target)
    assert torch.cuda.memory_allocated() == before and torch.cuda.max_memory_allocated() - before < 160 << 20


def test_from_score_map():
    score_map = synthetic.scene(0).score_map().cuda()
    pred = from_score_map(score_map, -1, (512, 1024))
    expected = from_score_map(pred["score_map"].cpu(), -1)
    assert all(pred[key].is_cuda and torch.equal(pred[key].cpu(), value) for key, value in expected.items())


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_from_queries(sizes):
    logits = query_logits().cuda()
    plain, masks = plain_logits(logits, *sizes), from_queries(logits, [1.0] * 7, *sizes)["masks"]
    assert masks.is_cuda and (plain[masks != (plain > 0)].abs() < 1e-5).all()


def test_100_queries_need_under_300_mib():
    logits = torch.randn(100, 208, 400, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    from_queries(logits, torch.ones(100), (1024, 2048), (800, 1600), (832, 1600))
    assert torch.cuda.max_memory_allocated() - before < 300 << 20
