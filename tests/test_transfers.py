"""What leaves a device, checked on a pretended one, since most machines have no GPU for test_cuda.py."""

import cases
import pytest
import torch
from test_input_forms import TENSOR_FORMS, changed
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from oodis_metrics import synthetic

DEVICE = torch.device("cuda", 0)
WAITS = {"item", "tolist", "nonzero", "__bool__", "__int__"}


def is_on_device(tensor):
    return getattr(tensor.untyped_storage(), "is_on_device", False)


class PretendedDevice(TorchFunctionMode):
    """Tensors stay on the CPU, but say that they are on a device and keep its rules."""

    def __init__(self):
        super().__init__()
        self.calls = self.waits = self.downloaded = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        on_device = any(map(is_on_device, tensors))
        if func == torch.Tensor.device.__get__:
            return DEVICE if on_device else func(*args)
        if name == "numpy" and on_device:
            assert kwargs.get("force"), "NumPy cannot read a device"
            return self.moved(args[0].detach(), False).numpy()
        if name == "cpu" or (name == "to" and isinstance(args[1], torch.device)):
            return self.moved(args[0], DEVICE in args[1:])
        assert not on_device or all(is_on_device(each) or each.ndim == 0 for each in tensors), f"{name} mixes devices"
        self.calls += on_device
        self.waits += on_device and name in WAITS
        if kwargs.get("device") == DEVICE:
            on_device, kwargs["device"] = True, "cpu"
        result = func(*args, **kwargs)
        for each in filter(torch.is_tensor, tree_leaves(result)):
            each.untyped_storage().is_on_device = on_device
        return result

    def moved(self, tensor, to_device):
        if is_on_device(tensor) == to_device:
            return tensor
        self.waits += not to_device
        self.downloaded += tensor.nbytes * (not to_device)
        copy = tensor.clone()
        copy.untyped_storage().is_on_device = to_device
        return copy


def on_device(frames):
    return [{key: each.to(DEVICE) if torch.is_tensor(each) else each for key, each in f.items()} for f in frames]


@pytest.mark.parametrize("options", [{}, {"iou_type": "bbox"}], ids=str)
@pytest.mark.parametrize("form", TENSOR_FORMS)
def test_no_step_mixes_devices(form, options):
    preds, target = cases.coco_frames(2, "masks", ignore=True)
    maps = synthetic.batch(2, size=(40, 70))
    for plain_preds, plain_target in ((preds, target), maps):
        expected = cases.bits(cases.score(plain_preds, plain_target, **options))
        with PretendedDevice() as device:
            moved = changed(on_device(plain_preds), "masks", TENSOR_FORMS[form])
            mixes = (moved, on_device(plain_target)), (moved, plain_target), (plain_preds, on_device(plain_target))
            assert [cases.bits(cases.score(*frames, **options)) for frames in mixes] == [expected] * 3
        assert device.waits


@pytest.mark.parametrize("size", [(256, 512), (251, 503)])
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32])
@pytest.mark.parametrize("form", ["masks", "instance_map"])
def test_waits_do_not_grow_with_the_masks_and_little_is_moved(form, dtype, size):
    waits = []
    for count in (5, 100):
        scenes = [synthetic.scene(seed, size, predictions=count) for seed in range(4)]
        preds = changed([scene.prediction() for scene in scenes], "masks", lambda masks: masks.to(dtype))
        with PretendedDevice() as device:
            cases.filled(on_device(preds), on_device([scene.target(form) for scene in scenes]))
        waits.append(device.waits)
    assert 0 < waits[0] == waits[1] < 10 * len(scenes)
    assert device.downloaded < sum(pred["masks"].numel() for pred in preds) / 50


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32])
def test_waits_do_not_grow_with_a_list_of_large_masks(dtype):
    waits = []
    for count in (5, 40):
        scene = synthetic.scene(0, (720, 1280), predictions=count)
        with PretendedDevice() as device:
            preds = changed(on_device([scene.prediction()]), "masks", lambda masks: list(masks.to(dtype)))
            cases.filled(preds, on_device([scene.target()]))
        waits.append(device.waits)
    assert 0 < waits[0] == waits[1]


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
@pytest.mark.parametrize("form", ["bool", "cropped", "column-major"])
def test_calls_do_not_grow_with_masks_or_objects(form, iou_type):
    calls = []
    for count in (10, 100):
        scene = synthetic.scene(0, (101, 203), objects=count, predictions=count)
        with PretendedDevice() as device:
            preds = changed(on_device([scene.prediction()]), "masks", TENSOR_FORMS[form])
            cases.filled(preds, on_device([scene.target()]), iou_type=iou_type)
        calls.append(device.calls)
    assert calls[0] == calls[1]


def test_calls_grow_with_two_lists_and_not_with_their_pairs():
    calls = []
    for count in (10, 40):
        masks = torch.zeros(count, 512, 1024, dtype=torch.bool)
        masks[:, 9, :20] = True
        with PretendedDevice() as device:
            planes = list(masks.to(DEVICE))
            cases.filled([{"masks": planes, "scores": torch.ones(count)}], [{"masks": planes}])
        calls.append(device.calls)
    assert calls[1] <= 4 * calls[0]
