"""States of the metrics on score maps, as format version 2 wrote them. Never write these files anew."""

import cases
import map_cases as mc
import numpy as np
import pytest
import torch

from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP

METRICS = {
    "pixels": AnomalyPixelAP,
    "components": lambda: AnomalyComponentF1("obstacle", {"given": 3.5, "found": None}),
}


def frame(number):
    size = (13, 22)
    label = cases.rectangle(size, 2 + number, 1, 10, 8).astype(np.uint8)
    label[-1] = 255
    scores = np.arange(13 * 22).reshape(size) % 3 + (3 + number % 2) * cases.rectangle(size, 1, 2, 13 + number, 9)
    return scores.astype(np.float32), label


def batch(numbers):
    """The stored frames are 0 to 3."""
    preds, target = mc.frames(*zip(*map(frame, numbers), strict=True))
    return preds, [
        each | {"dataset": "given" if number == 1 else "found", "image_id": number}
        for number, each in zip(numbers, target, strict=True)
    ]


def opened(request, name):
    stored = bytearray.fromhex((request.path.parent / f"state_format_2_{name}.hex").read_text())
    (metric := METRICS[name]()).load_state_dict({"records": torch.frombuffer(stored, dtype=torch.uint8)})
    return metric


@pytest.mark.parametrize("name", METRICS)
def test_a_state_of_format_version_2_opens_and_goes_on(request, name):
    metric = opened(request, name)
    assert cases.bits(metric.compute()) == cases.bits(METRICS[name]()(*batch(range(4))))
    fresh = mc.filled(METRICS[name](), *batch(range(4)))
    assert not any(each.difference for each in metric.evaluate().compare(fresh.evaluate(), 2).values())
    metric.update(*batch([4, 5]))
    assert cases.bits(metric.compute()) == cases.bits(METRICS[name]()(*batch(range(6))))


def test_a_damaged_map_in_a_state_is_refused(request):
    metric = opened(request, "components")
    metric.persistent(True)
    stored = metric.state_dict()
    stored["records"][-100] ^= 1
    with pytest.raises(ValueError, match="damaged"):
        metric.load_state_dict(stored)
