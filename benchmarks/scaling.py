"""How time and memory grow. Memory is measured in a fresh process, whose heap no other work has grown."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle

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


def _epochs(frames, count=4):
    """Each epoch's time, in all and in `compute()`; then the peak, and the state of a prediction.

    Each batch is made as it is needed, as in a real loop, and that is not timed. Making thousands at once would
    bring on full garbage collections.
    """
    batches, metric, epochs = in_batches(*workloads.boxes(2000), 8), OoDISInstanceAP("bbox"), []

    def epoch():
        metric.reset()
        update = 0.0
        for first, (preds, target) in zip(range(0, frames, 8), cycle(batches)):
            shifted = [{**pred, "scores": pred["scores"] + 1e-3 * torch.rand(100)} for pred in preds]
            numbered = [{**frame, "image_id": first + index} for index, frame in enumerate(target)]
            update += seconds(metric.update, shifted, numbered)
        compute = seconds(metric.compute)
        epochs.append((update + compute, compute))

    def seconds(function, *args):
        start = time.perf_counter()
        function(*args)
        return time.perf_counter() - start

    peak = peak_mib(lambda: [epoch() for _ in range(count)], interval=0.005)[1]
    state = sum(chunk.nbytes for chunks in metric.metric_state.values() for chunk in chunks)
    return epochs, peak, state / (100 * frames)


def growth(_):
    """Five processes of each size take turns. A first epoch stands apart, as its memory is new to the process."""
    short, long, rows = 10_000, 100_000, []
    runs = {short: [], long: []}
    for frames in [short, long] * 5:
        runs[frames].append(_fresh(_epochs, frames))
    for name, chosen in (("first epoch", slice(1)), ("later epochs", slice(1, None))):
        times = {frames: np.median([run[0][chosen] for run in runs[frames]], axis=(0, 1)) for frames in runs}
        for frames, (total, compute) in times.items():
            _, peaks, states = zip(*runs[frames], strict=True)
            spent = ms(total), ratio(total, times[short][0]), ms(compute)
            rows.append((f"{frames:,}, {name}", *spent, f"{max(peaks):.0f} MiB", f"{max(states):.1f} bytes"))
    header = [
        "Frames of 100 boxes",
        "In all",
        "Over 10,000",
        "`compute()`",
        "Peak of the process",
        "State a prediction",
    ]
    table("Long epochs", header, rows)


def _as(dtype):
    return lambda pred, _: pred.update(masks=pred["masks"].to(dtype))


def _filled(pred, _):
    pred["masks"] = torch.ones_like(pred["masks"], dtype=torch.uint8)


def _as_lists(*sides):
    for side in sides:
        side["masks"] = list(side["masks"])


LARGE_FRAMES = {
    "300 bool masks": lambda share: (300 // share, {}),
    "300 float32 masks": lambda share: (300 // share, {"convert": _as(torch.float32)}),
    "300 int64 masks": lambda share: (300 // share, {"convert": _as(torch.int64)}),
    "300 uint8 masks that fill the frame": lambda share: (300 // share, {"convert": _filled}),
    "300 masks, a herd of 200 as masks": lambda share: (300 // share, {"objects": 200 // share}),
    "300 masks, a herd of 200, both as lists": lambda share: (
        300 // share,
        {"objects": 200 // share, "convert": _as_lists},
    ),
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
