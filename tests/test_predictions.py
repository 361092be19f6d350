"""From score maps and query logits to predictions."""

import subprocess
import sys
import tracemalloc

import cases
import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn.functional import interpolate

from oodis_metrics import synthetic
from oodis_metrics.predictions import from_queries, from_score_map, resized

KINDS = pytest.mark.parametrize("kind", [torch.as_tensor, np.asarray], ids=["tensor", "array"])


def enlarged(planes, size):
    return interpolate(planes[None], size, mode="bilinear", align_corners=False)[0]


def smooth(*shape, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    return torch.from_numpy(5 * ndimage.gaussian_filter(noise, (0,) * (len(shape) - 2) + (1.5, 1.5))).float()


@KINDS
@pytest.mark.parametrize("size", [(1, 1), (1, 70), (70, 1), (37, 64), (50, 131)])
@pytest.mark.parametrize(("threshold", "min_area"), [(0.3, 10), (-0.5, 0), (-99, 1), (99, 1)])
@pytest.mark.parametrize("score", ["mean", "max"])
def test_instances_are_scipys_components(kind, size, threshold, min_area, score):
    values = smooth(*size).numpy()
    pred = from_score_map(kind(values), threshold, min_area=min_area, score=score)
    labels, count = ndimage.label(values > threshold, np.ones((3, 3)))
    masks = [labels == number for number in range(1, count + 1) if (labels == number).sum() >= min_area]
    assert {type(value) for value in pred.values()} == {type(kind(values))}
    np.testing.assert_array_equal(pred["instance_map"], sum(n * mask for n, mask in enumerate(masks, 1)) + 0 * labels)
    expected = [getattr(values[mask].astype(np.float64), score)() for mask in masks]
    np.testing.assert_array_equal(pred["scores"], np.float32(expected))
    np.testing.assert_array_equal(pred["score_map"], values)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.uint8])
def test_the_threshold_is_compared_as_the_map_would_compare_it(dtype):
    score_map = torch.tensor([[0.3, 0, 0.31, 0, 2]]).to(dtype)
    for threshold in (0.3, torch.tensor(0.25), -1, 2):
        pred = from_score_map(score_map[None], threshold, min_area=1)
        assert torch.equal(pred["instance_map"] > 0, score_map > float(threshold))


@KINDS
@pytest.mark.parametrize("size", [(96, 200), (13, 17), (25, 50)])
def test_a_map_is_resized_as_torch_does(kind, size):
    for values in (smooth(25, 50), smooth(25, 50).double() + 1e9):
        pred = from_score_map(kind(values), 0, torch.Size(size))
        expected = enlarged(values[None], size)[0]
        torch.testing.assert_close(torch.as_tensor(pred["score_map"]), expected, rtol=0, atol=1e-5)
        np.testing.assert_array_equal(pred["instance_map"], from_score_map(pred["score_map"], 0)["instance_map"])
    assert resized(kind(torch.tensor([[0, 200]], dtype=torch.uint8)), (1, 4)).tolist() == [[0, 50, 150, 200]]


def test_the_instance_map_scores_as_its_masks_do():
    scenes = [synthetic.scene(seed) for seed in range(4)]
    preds = [from_score_map(each.score_map().requires_grad_(), -1) for each in scenes]
    stacks = [
        {
            "masks": each["instance_map"] == 1 + torch.arange(len(each["scores"]))[:, None, None],
            "scores": each["scores"],
        }
        for each in preds
    ]
    target = [each.target() for each in scenes]
    assert cases.score(preds, target) == cases.score(stacks, target) and cases.score(preds, target)["ap50"] > 0.3


def test_many_components_need_no_stack_of_masks():
    score_map = np.zeros((512, 1024), np.float32)
    score_map[::16, ::16] = 1
    from_score_map(score_map, 0.5)
    tracemalloc.start()
    try:
        assert len(from_score_map(score_map, 0.5, min_area=1)["scores"]) == 2048
        assert tracemalloc.get_traced_memory()[1] < 3 * score_map.nbytes
    finally:
        tracemalloc.stop()


def query_logits():
    logits = smooth(7, 40, 56) - torch.tensor([0, 1, 2, 99, -99, 99, 99])[:, None, None]
    logits[5, 0, 0] = logits[5, -1, -1] = logits[6, 20, 30] = 500
    return logits


def plain_logits(logits, size, input_size=None, padded_size=None):
    padded = padded_size or input_size or size
    height, width = input_size or padded
    return enlarged(enlarged(logits, padded)[:, :height, :width], size)


SIZES = [
    ((160, 224),),
    ((301, 333), (150, 200), (160, 224)),
    ((150, 200), (150, 200), (160, 224)),
    ((31, 20), (150, 200), (160, 224)),
    ((400, 77), (90, 100)),
    ((1, 1), None, (30, 30)),
]


@KINDS
@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_masks_are_those_of_plain_interpolation(kind, sizes, dtype):
    logits = query_logits().to(dtype)
    pred = from_queries(kind(logits), kind(torch.arange(7.0)), *sizes)
    plain = plain_logits(logits if dtype == torch.float64 else logits.float(), *sizes)
    assert type(pred["masks"]) is type(pred["scores"]) is type(kind(logits)) and pred["scores"].tolist() == [*range(7)]
    # A logit within rounding of 0 may fall either way.
    assert (plain[torch.as_tensor(pred["masks"]) != (plain > 0)].abs() < 1e-6).all()


def test_bfloat16_logits_with_gradients_under_autocast_and_no_queries():
    logits = query_logits().bfloat16().requires_grad_()
    with torch.autocast("cpu"):
        pred = from_queries(logits, torch.ones(7, requires_grad=True), (80, 112))
    assert torch.equal(pred["masks"], from_queries(logits.float(), [1] * 7, (80, 112))["masks"])
    assert not pred["scores"].requires_grad
    assert from_queries(logits[:0], [], (8, 9))["masks"].shape == (0, 8, 9)


ONES = torch.ones(2, 4, 4)


def test_single_numbers_may_be_tensors():
    size, score = (torch.tensor(8), torch.tensor(9)), torch.tensor(0.5, requires_grad=True)
    pred = from_queries(ONES, [score, score], size)
    assert pred["masks"].shape == (2, 8, 9) and pred["scores"].tolist() == [0.5, 0.5]
    assert from_score_map(ONES[0], score, size)["instance_map"].sum() == 72


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_score_map(ONES, 0.5), r"`score_map` has shape \(2, 4, 4\)"),
        (lambda: from_score_map(ONES[0] * torch.nan, 0.5, (8, 8)), "holds nan"),
        (lambda: from_score_map([[0.0]], 0.5), "is a list"),
        (lambda: from_score_map(ONES[0], None), "`threshold`"),
        (lambda: from_score_map(ONES[0], float("nan")), "`threshold`"),
        (lambda: from_score_map(ONES[0], ONES[0, 0]), "`threshold`"),
        (lambda: from_queries(ONES, ["1", "2"], (8, 8)), "`scores` must hold"),
        (lambda: from_queries(ONES, [[1], 2], (8, 8)), "`scores` must hold"),
        (lambda: from_queries(ONES, None, (8, 8)), "`scores` is a NoneType"),
        (lambda: from_score_map(ONES[0], 0.5, size=8), "`size`"),
        (lambda: from_score_map(ONES[0], 0.5, min_area=-1), "`min_area`"),
        (lambda: from_score_map(ONES[0], 0.5, score="sum"), "`score`"),
        (lambda: from_queries(ONES[None], [1, 1], (8, 8)), r"\(Q, h, w\)"),
        (lambda: from_queries(ONES, torch.ones(2, 20), (8, 8)), "`scores` has shape"),
        (lambda: from_queries(ONES * torch.nan, [1, 1], (8, 8)), "not all finite"),
        (lambda: from_queries(ONES, [1, 1], (8, 0)), "`size`"),
        (lambda: from_queries(ONES, [1, 1], (8, 8), (8, 16), (16, 8)), "8 x 16, which does not fit"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_arrays_need_no_torch():
    code = (
        "import sys, numpy as np; from oodis_metrics.predictions import *; from_score_map(np.eye(4), 0.5, (8, 8)); "
        "from_queries(np.eye(4)[None], [1], (8, 8)); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
