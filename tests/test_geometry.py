"""Every layout and type of mask gives the counts of plain NumPy, and the compiled code is safe to use anywhere."""

import os
import shutil
import subprocess
import sys
import threading
import tracemalloc
from contextlib import nullcontext
from pathlib import Path

import cases
import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from test_input_forms import MASK_FORMS, TENSOR_FORMS
from test_transfers import DEVICE, PretendedDevice

import oodis_metrics
from oodis_metrics import OoDISInstanceAP, synthetic

LENGTHS = [1, 2, 7, 8, 63, 64, 65, 127, 130, 700]


def random_masks(rng, size):
    masks = rng.random((6, *size)) < np.array([0, 0.001, 0.5, 0.99, 1, 1])[:, None, None]
    masks[5, : rng.integers(size[0])] = masks[5, :, rng.integers(size[1]) + 1 :] = False
    return rng.permutation(masks)


def assert_counted(pred, frame, masks, objects, ignore):
    records = cases.records([pred | {"scores": np.ones(len(masks))}], [frame], protocol="coco")
    regions = np.concatenate([objects[objects.any((1, 2))], ignore[None]])
    shared = np.zeros((len(masks), len(regions)))
    shared[records.pair_prediction, records.pair_region] = records.pair_overlap
    assert shared.tolist() == (masks[:, None] & regions).sum((2, 3)).tolist() and records.pair_overlap.all()
    assert records.area.tolist() == masks.sum((1, 2)).tolist()
    assert records.region_area.tolist() == regions.sum((1, 2)).tolist()


@pytest.mark.parametrize(
    ("form", "on_device"), [*((form, False) for form in MASK_FORMS), *((form, True) for form in TENSOR_FORMS)]
)
def test_counts_and_boxes_equal_those_of_numpy(form, on_device):
    rng = np.random.default_rng(list(form.encode()))
    for _ in range(3 if on_device else 12):
        size = tuple(rng.choice(LENGTHS, 2).tolist())
        masks, objects, (ignore, *_) = (random_masks(rng, size) for _ in range(3))
        other = MASK_FORMS[rng.choice(list(MASK_FORMS))](torch.from_numpy(objects))
        with PretendedDevice() if on_device else nullcontext():
            given = MASK_FORMS[form](torch.from_numpy(masks).to(DEVICE if on_device else "cpu"))
            assert_counted({"masks": given}, {"masks": other, "ignore": ignore}, masks, objects, ignore)
            assert_counted({"masks": other}, {"masks": given, "ignore": ignore}, objects, masks, ignore)
            frames = [{"masks": given, "scores": np.ones(6)}], [{"boxes": [[0.5, 0.25, 40, 30]]}]
            from_masks = cases.records(*frames, iou_type="bbox", box_format="xywh")
        frames[0][0]["boxes"] = coco_mask.toBbox(cases.to_rles(masks))
        from_boxes = cases.records(*frames, iou_type="bbox", box_format="xywh")
        assert from_masks.area.tolist() == from_boxes.area.tolist()
        assert from_masks.pair_overlap.tolist() == from_boxes.pair_overlap.tolist()


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i4", "i8"])
def test_label_maps_on_both_sides_equal_their_masks(dtype, on_device):
    rng = np.random.default_rng(0)
    for _ in range(10):
        size = tuple(rng.choice(LENGTHS, 2).tolist())
        ours, theirs = (np.sort(rng.choice([0, 1, 2, 4, 99], size), axis=rng.integers(2)) for _ in range(2))
        masks, objects = ours == np.arange(1, 101)[:, None, None], theirs == np.array([1, 2, 4])[:, None, None]
        with PretendedDevice() if on_device else nullcontext():
            given = [torch.from_numpy(each.astype(dtype, order=rng.choice(["C", "F"]))) for each in (ours, theirs)]
            pred, frame = ({"instance_map": each.to(DEVICE) if on_device else each} for each in given)
            records = cases.records([pred | {"scores": np.ones(100)}], [frame], protocol="coco", ignore_index=99)
        plain = [{"masks": masks, "scores": np.ones(100)}], [{"masks": objects, "ignore": theirs == 99}]
        expected = cases.records(*plain, protocol="coco")
        for column in ("area", "region_area", "pair_prediction", "pair_region", "pair_overlap", "fingerprint"):
            assert getattr(records, column).tolist() == getattr(expected, column).tolist()


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int64, torch.float16, torch.float64])
def test_one_stray_value_is_found_anywhere_and_each_mask_may_have_its_own(dtype, on_device):
    rng = np.random.default_rng(0)
    values = torch.tensor([1, 1, 1] if dtype.is_floating_point else [1, 100, 7])[:, None, None]
    masks = (torch.from_numpy(rng.random((3, 5, 67)) < 0.7) * values).to(dtype)
    with PretendedDevice() if on_device else nullcontext():

        def areas(masks):
            pred = {"masks": masks.to(DEVICE) if on_device else masks, "scores": np.ones(3)}
            return cases.records([pred], [{"masks": []}]).area.tolist()

        assert areas(masks) == masks.count_nonzero((1, 2)).tolist()
        for place in (0, 63, 64, 334, 335, 700, 1004):
            stray = masks.clone()
            stray.view(-1)[place] = 3
            with pytest.raises(ValueError, match=r"one value besides 0|only 0 and 1"):
                areas(stray)


def test_bytes_of_any_value_in_a_bool_mask_are_set():
    scene = synthetic.scene(0)
    pred, frame = scene.prediction(), scene.target("masks")

    def odd(masks):
        return (masks * torch.randint(1, 256, masks.shape)).byte().view(torch.bool)

    changed = [pred | {"masks": odd(pred["masks"])}], [{key: odd(frame[key]) for key in ("masks", "ignore")}]
    assert cases.score(*changed) == cases.score([pred], [frame])
    label = frame["masks"].any(0)
    assert cases.score([pred], [{"semantic_map": odd(label)}]) == cases.score([pred], [{"semantic_map": label}])


def test_polygons_are_drawn_as_pycocotools_draws_them():
    rng, size = np.random.default_rng(0), (50, 70)
    polygons = [[(rng.random(2 * rng.integers(3, 8)) * 80 - 5).tolist() for _ in range(1 + n % 3)] for n in range(6)]
    rles = [coco_mask.merge(coco_mask.frPyObjects(each, *size)) for each in polygons]
    masks = coco_mask.decode(rles).transpose(2, 0, 1) > 0
    sized = [{"size": size, "polygons": each} for each in polygons]
    mixed = [[*polygons[0], [1, 1, 5, 5]], rles[1], *sized[2:], []]
    for pred, objects in ((masks, polygons), (polygons, masks), (sized, polygons), (polygons, mixed)):
        assert_counted({"masks": pred}, {"masks": objects}, masks, masks, np.zeros(size, bool))
    square = [[[2, 2, 12, 2, 12, 12, 2, 12]]]
    assert cases.records([{"masks": [], "scores": []}], [{"masks": square}]).region_area.tolist() == [100, 0]
    assert cases.records([{"masks": square, "scores": [1.0]}], [{"masks": []}]).area.tolist() == [100]
    with pytest.raises(ValueError, match="nothing else in the frame tells its size"):
        cases.records([{"masks": square, "scores": [1.0]}], [{"masks": square}])


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
@pytest.mark.parametrize("form", ["bfloat16", "rle"])
def test_noise_takes_little_memory(form, iou_type):
    noise = MASK_FORMS[form](torch.rand(1, 1024, 2048) < 0.5)[0]
    tracemalloc.start()
    records = cases.records([{"masks": [noise] * 16, "scores": np.ones(16)}], [{"masks": []}], iou_type=iou_type)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(records.area)) == 1 and peak < 100 << 20


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_threads_change_no_bit_are_no_more_than_torch_has_and_name_the_first_error(threads):
    preds, target = synthetic.batch(3, size=(1000, 2000), predictions=12)
    results = []
    # Threads are kept for each count, so only a count that no other test sets starts new ones.
    for count in (1, 7):
        threads(count)
        before = threading.active_count()
        results += [cases.bits(cases.score(preds, target, batch=batch)) for batch in (1, 3)]
        assert before <= threading.active_count() < before + count
    assert results == results[:1] * 4 and threading.active_count() > before
    preds[1]["masks"] = preds[2]["masks"] = preds[1]["masks"].byte() + 1
    with pytest.raises(ValueError, match=r"preds\[1\]"):
        cases.score(preds, target)


@pytest.mark.parametrize("form", ["masks", "instance_map"])
def test_an_update_of_masks_passes_through_few_functions(form):
    scene, metric, called = synthetic.scene(0), OoDISInstanceAP(), set()
    frames = [scene.prediction()], [scene.target(form)]
    metric.update(*frames)
    sys.setprofile(lambda frame, event, _: called.add(frame.f_code))
    metric.update(*frames)
    sys.setprofile(None)
    package = str(Path(oodis_metrics.__file__).parent)
    assert 10 < sum(code.co_filename.startswith(package) and code.co_name[0] != "<" for code in called) <= 50


SCRIPT = """
import multiprocessing, sys, types
import numpy as np
from numba.core import event
from oodis_metrics.options import instance_options
from oodis_metrics.reduction import to_records

# All that is asked of torch here is its number of threads.
sys.modules["torch"] = types.SimpleNamespace(Tensor=type(None), get_num_threads=lambda: 2)

def overlap(masks):
    pred = {"masks": masks, "scores": np.ones(len(masks))}
    return to_records([pred] * 2, [{"masks": masks}] * 2, None, instance_options()).pair_overlap.sum()

large = np.ones((1, 2048, 2048), bool)
assert overlap(large) == 2 * large.size
with event.install_recorder("numba:compile") as compilations:
    for dtype in "?BhfqQ":
        masks = np.ones((1, 80, 100), dtype)
        read_only = np.broadcast_to(masks, masks.shape)
        for view in (masks, masks[:, 1:, 3:], masks[:, ::2, ::-1], masks.transpose(0, 2, 1), read_only):
            assert overlap(view) == 2 * view.size
assert not compilations.buffer
if "fork" in multiprocessing.get_all_start_methods():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(overlap, [large]).get(60) == 2 * large.size
"""


def test_compiling_at_once_without_a_folder_to_write_to_for_one_signature_and_before_a_fork(tmp_path):
    for name in ("shared", "locked"):
        source = Path(oodis_metrics.__file__).parent
        shutil.copytree(source, tmp_path / name / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    # Files in the way of the cache's folders stop even root.
    for blocked in (tmp_path / "locked/oodis_metrics/geometry/__pycache__", tmp_path / "home"):
        blocked.touch()
    ignored = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "PYTHONPATH")
    env = {key: value for key, value in os.environ.items() if key not in ignored} | {"HOME": str(tmp_path / "home")}

    def run(*folders):
        processes = [subprocess.Popen([sys.executable, "-c", SCRIPT], cwd=tmp_path / each, env=env) for each in folders]
        return [process.wait(200) for process in processes]

    assert run("shared", "shared", "locked") + run("shared") == [0] * 4
    assert list(tmp_path.glob("shared/**/*.nbi")) and not list(tmp_path.glob("locked/**/*.nbi"))
