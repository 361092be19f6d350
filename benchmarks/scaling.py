"""How time and memory grow. Memory is measured in a fresh process, whose heap no other work has grown."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import contenders
import numpy as np
import torch
import workloads
from timing import ms, peak_mib, race, ratio, table
from workloads import FULL, in_batches

from oodis_metrics import OoDISInstanceAP


def _fresh(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def _epochs(frames, count):
    """Epochs of one metric each. The frames are made as they are needed, as in a real loop, and that is not timed."""
    preds, target = workloads.boxes(2000)
    metrics, seconds = [OoDISInstanceAP("bbox") for _ in range(count)], {"update": 0.0, "compute": 0.0}

    def run():
        for metric in metrics:
            for first in range(0, frames, len(preds)):
                shifted = [{**pred, "scores": pred["scores"] + 1e-3 * torch.rand(100)} for pred in preds]
                numbered = [{**frame, "image_id": first + index} for index, frame in enumerate(target)]
                start = time.perf_counter()
                for batch in in_batches(shifted, numbered, 8):
                    metric.update(*batch)
                seconds["update"] += time.perf_counter() - start
            start = time.perf_counter()
            metric.compute()
            seconds["compute"] += time.perf_counter() - start

    peak = peak_mib(run, interval=0.005)[1]
    state = sum(chunk.nbytes for chunks in metrics[0].metric_state.values() for chunk in chunks)
    return sum(seconds.values()) / count, seconds["compute"] / count, peak, state / (100 * frames)


def growth(_):
    """A process finds its first megabytes ready, so ten short epochs that keep theirs are the like of a long one."""
    cases = {"10,000": (10_000, 1), "10,000, the mean of ten": (10_000, 10), "100,000": (100_000, 1)}
    results = {name: np.median([_fresh(_epochs, *case) for _ in range(3)], axis=0) for name, case in cases.items()}
    rows = [
        (name, ms(total), ratio(results["100,000"][0], total), ms(compute), f"{peak:.0f} MiB", f"{state:.1f} bytes")
        for name, (total, compute, peak, state) in results.items()
    ]
    header = [
        "Frames of 100 boxes",
        "In all",
        "100,000 over this",
        "`compute()`",
        "Peak of the process",
        "State a prediction",
    ]
    table("Long epochs", header, rows)


def _as(dtype):
    return lambda pred, _: pred.update(masks=pred["masks"].to(dtype))


def _filled(pred, _):
    pred["masks"] = torch.ones_like(pred["masks"], dtype=torch.uint8)


LARGE_FRAMES = {
    "300 bool masks": lambda share: (300 // share, {}),
    "300 float32 masks": lambda share: (300 // share, {"convert": _as(torch.float32)}),
    "300 int64 masks": lambda share: (300 // share, {"convert": _as(torch.int64)}),
    "300 uint8 masks that fill the frame": lambda share: (300 // share, {"convert": _filled}),
    "300 masks, a herd of 200 as masks": lambda share: (300 // share, {"objects": 200 // share}),
    "300 masks, a herd of 200 as a map": lambda share: (
        300 // share,
        {"objects": 200 // share, "form": "instance_map"},
    ),
    "10,000 boxes, 20 objects": lambda share: (10_000 // share, {"objects": 20}),
}


def _large_frame(name, device):
    def run_for(share):
        count, options = LARGE_FRAMES[name](share)
        if "boxes" in name:
            frames = workloads.boxes(1, count, device, **options)
            return partial(contenders.ours, [frames], iou_type="bbox", max_detection_thresholds=[count])
        return partial(contenders.ours, [workloads.dense(count, FULL, 1, device=device, **options)])

    whole, quarter = run_for(1), run_for(4)
    contenders.ours([workloads.dense(2, (64, 64), 1, device=device)])
    before, peak = peak_mib(whole, device)
    times, _ = race({"whole": whole, "quarter": quarter}, 1)
    return name, ms(times["whole"]), ratio(times["whole"], times["quarter"]), f"{peak - before:.0f} MiB"


def scratch(device):
    rows = (_fresh(_large_frame, name, device) for name in LARGE_FRAMES)
    table("One large frame at 1024x2048", ["Frame", "Time", "Over a quarter of it", "Scratch memory"], rows)
