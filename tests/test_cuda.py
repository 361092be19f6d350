"""On a GPU: the CPU's bits, few synchronisations, bounded scratch, and NCCL."""

import warnings

import cases
import pytest
import torch
import torch.distributed as dist
from test_input_forms import TENSOR_FORMS, changed

from oodis_metrics import OoDISInstanceAP, synthetic
from oodis_metrics.io import SubmissionWriter
from oodis_metrics.report import plot_frame

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
OPTIONS = [{}, {"protocol": "coco"}, {"iou_type": "bbox"}]


def on_gpu(frames):
    return [{key: value.cuda() if torch.is_tensor(value) else value for key, value in each.items()} for each in frames]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("form", TENSOR_FORMS)
def test_mask_forms(form, options):
    preds, target = cases.coco_frames(5, "masks", count=8, ignore=True)
    moved = (changed(on_gpu(side), "masks", TENSOR_FORMS[form]) for side in (preds, target))
    assert cases.bits(cases.score(*moved, **options)) == cases.bits(cases.score(preds, target, **options))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("size", [(1024, 2048), (1001, 2003)])
def test_full_frames_with_label_maps_and_mixed_devices(size, options):
    scenes = [synthetic.scene(seed, size, predictions=40) for seed in range(2)]
    preds, target = [each.prediction() for each in scenes], [each.target("cityscapes_ids") for each in scenes]
    expected = cases.bits(cases.score(preds, target, **options))
    as_rles = changed([each.target("masks") for each in scenes], "masks", cases.to_rles)
    mixes = [(on_gpu(preds), target), (preds, on_gpu(target)), (on_gpu(preds), as_rles)]
    mixes.append((changed(preds, "masks", cases.to_rles), on_gpu(target)))
    mixes.append((changed(on_gpu(preds), "masks", list), on_gpu(target)))
    for dtype in (torch.uint16, torch.int32, torch.int64):
        mixes.append((on_gpu(preds), changed(on_gpu(target), "cityscapes_ids", lambda ids, dtype=dtype: ids.to(dtype))))
    for frames in mixes:
        assert cases.bits(cases.score(*frames, **options)) == expected


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64])
def test_semantic_targets_and_predicted_maps(dtype):
    scene = synthetic.scene(0, (1001, 2003))
    ids = scene.target()["instance_map"] % 255
    preds = [{"instance_map": ids.roll(3, 1).to(dtype), "scores": torch.linspace(0, 1, int(ids.max()))}]
    target = changed([scene.target("semantic_map")], "semantic_map", lambda label: label.to(dtype))
    assert cases.bits(cases.score(on_gpu(preds), on_gpu(target))) == cases.bits(cases.score(preds, target))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16])
def test_a_mask_with_several_values_is_refused(dtype):
    preds, target = synthetic.batch(1)
    masks = preds[0]["masks"].to(dtype)
    masks[0, 0, :2] = torch.tensor([1, 2])
    with pytest.raises(ValueError, match=r"one value besides 0|only 0 and 1"):
        cases.score(on_gpu([preds[0] | {"masks": masks}]), target)


def test_boxes_deterministic_mode_and_the_results_device():
    preds, target = cases.coco_frames(1, "boxes", ignore=True)
    masks = synthetic.batch(2)
    torch.use_deterministic_algorithms(True)
    try:
        for frames, options in (
            ((preds, target), {"iou_type": "bbox", "box_format": "xywh"}),
            *((masks, o) for o in OPTIONS),
        ):
            result = OoDISInstanceAP(**options).cuda()(*map(on_gpu, frames))
            assert result["ap"].is_cuda and cases.bits(result) == cases.bits(cases.score(*frames, **options))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32])
@pytest.mark.parametrize("form", ["masks", "instance_map"])
def test_synchronisations_are_few_and_scratch_is_bounded(dtype, form):
    """Up to 128 masks of this size are packed together."""
    synchronisations = []
    for count in (30, 120, 300):
        scene = synthetic.scene(0, (1024, 2048), predictions=count)
        preds, target = (
            changed(on_gpu([scene.prediction()]), "masks", lambda m: m.to(dtype)),
            on_gpu([scene.target(form)]),
        )
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            cases.filled(preds, target)
            torch.cuda.set_sync_debug_mode("default")
        synchronisations.append(sum("called a synchronizing" in str(each.message) for each in caught))
        assert torch.cuda.max_memory_allocated() - before < 256 << 20
    assert 0 < synchronisations[0] == synchronisations[1] <= synchronisations[2] < 20


def test_a_one_rank_nccl_group(tmp_path):
    frames = synthetic.batch(3)
    expected = cases.bits(cases.score(*frames))
    dist.init_process_group("nccl", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        metric = cases.filled(*map(on_gpu, frames))
        assert cases.bits(metric.compute()) == cases.bits(metric.cuda().compute()) == expected
    finally:
        dist.destroy_process_group()


def test_the_writer_and_the_overlay(tmp_path):
    scene = synthetic.scene(0)
    (pred,), (target,) = on_gpu([scene.prediction()]), on_gpu([scene.target()])
    with SubmissionWriter(tmp_path / "a.zip") as writer:
        writer.add("roadanomaly", "a.png", pred)
    assert (tmp_path / "a.zip").exists()
    assert plot_frame(pred, target, scene.image().cuda()).axes[0].patches
