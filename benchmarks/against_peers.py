"""Masks, RLE and boxes beside the other evaluators."""

import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

import contenders
import torch
import workloads
from timing import ms, race, ratio, table
from workloads import FULL, in_batches

BACKENDS = ("pycocotools", "faster_coco_eval")


def _installed(peers):
    """The peers whose packages are there, from {name: (packages, run)}."""
    return {name: run for name, (packages, run) in peers.items() if all(map(find_spec, packages))}


def _torchmetrics(batches, iou_type):
    return {
        f"MeanAveragePrecision, {backend}": (
            ["torchvision", backend],
            partial(contenders.mean_average_precision, batches, iou_type, backend),
        )
        for backend in BACKENDS
    }


def _row(name, frames, ours, peers, reference):
    """Our time per frame, and each peer's over ours. Every peer must give our AP under the COCO rules."""
    runs = _installed(peers)
    times, results = race({"ours": ours, **runs})
    for peer in runs:
        # MeanAveragePrecision converts boxes and returns results in float32.
        if abs(results[peer] - reference) > (1e-5 if peer.startswith("Mean") else 1e-12):
            raise AssertionError(f"{name}: {peer} gives AP {results[peer]}, and we give {reference}")
    others = [ratio(times[peer], times["ours"]) if peer in runs else "not run" for peer in peers]
    return [name, ms(times["ours"] / frames), *others], list(peers)


def _print(title, rows):
    table(title, ["Work", "Ours, a frame", *rows[0][1]], [row for row, _ in rows])


MASK_WORK = [
    (100, FULL, 1),
    (20, (1080, 1920), 1),
    (50, (1001, 2003), 4),
    (50, (717, 1275), 4),
    (5, FULL, 4),
    (50, (375, 1242), 8),
    (10, (256, 512), 8),
]


@contextmanager
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@contextmanager
def _busy_cores():
    """Two processes that stand for the workers of a data loader."""
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def masks(device):
    """Beside the fastest peer: hotcoco on transposed masks."""

    def row(count, size, batch, frames=64):
        batches = in_batches(*workloads.dense(count, size, frames, device=device), batch)
        runs = {"ours": partial(contenders.ours, batches), "peer": partial(contenders.hotcoco_masks, batches, True)}
        times, results = race(runs | {"floor": partial(contenders.one_read, batches)})
        if abs(results["peer"] - contenders.ours(batches, protocol="coco")) > 1e-12:
            raise AssertionError(f"hotcoco gives another AP on {count} masks at {size}")
        cells = [ms(times["ours"] / frames), ratio(times["ours"], times["floor"]), ratio(times["peer"], times["ours"])]
        for condition in (_one_thread, _busy_cores):
            with condition():
                times, _ = race(runs)
            cells.append(ratio(times["peer"], times["ours"]))
        return f"{count} at {size[0]}x{size[1]}, batches of {batch}", *cells

    header = ["Work", "Ours, a frame", "Ours / one read", "hotcoco, transposed", "On one thread", "Beside busy cores"]
    table("Dense masks with void", header, (row(*work) for work in MASK_WORK))


def other_peers(device):
    rows = []
    for count, size in ((100, FULL), (10, (256, 512))):
        batches = in_batches(*workloads.dense(count, size, device=device), 2)
        labelled = contenders.labelled(batches)
        peers = {
            "hotcoco": (["hotcoco"], partial(contenders.hotcoco_masks, batches)),
            **({"vernier": (["vernier"], partial(contenders.vernier, labelled, "segm"))} if device == "cpu" else {}),
            **_torchmetrics(labelled, "segm"),
        }
        ours, reference = partial(contenders.ours, batches), contenders.ours(batches, protocol="coco")
        rows.append(_row(f"{count} at {size[0]}x{size[1]}", 16, ours, peers, reference))
    _print("Dense masks, beside the other peers", rows)


def forms(device):
    def target_as(form, dtype):
        return {"form": form, "convert": lambda _, frame: frame.update({form: frame[form].to(dtype)})}

    def masks_as(change):
        return {"convert": lambda pred, _: pred.update(masks=change(pred["masks"]))}

    def as_map(pred, _):
        masks = pred.pop("masks")
        pred["instance_map"] = torch.zeros_like(masks[0], dtype=torch.int32)
        for number, mask in enumerate(masks, start=1):
            pred["instance_map"][mask] = number

    variants = {
        "Target as int32 `instance_map`": target_as("instance_map", torch.int32),
        "Target as int64 `instance_map`": target_as("instance_map", torch.int64),
        "Target as uint16 `cityscapes_ids`": target_as("cityscapes_ids", torch.uint16),
        "Target as uint8 `semantic_map`": target_as("semantic_map", torch.uint8),
        "Predictions as an int32 `instance_map`": {"convert": as_map},
        "uint8 masks of 0 and 255": masks_as(lambda masks: masks.byte() * 255),
        "float32 masks (4x the bytes)": masks_as(torch.Tensor.float),
        "Masks that fill the frame": masks_as(torch.ones_like),
        "Large ellipses, with edges in most rows": {"enlarge": 12},
        "Noise: every pixel set at random": masks_as(lambda masks: torch.randint_like(masks, 2)),
        "Cropped from a padded stack": masks_as(lambda masks: torch.nn.functional.pad(masks, (0, 4))[..., :-4]),
        "Column-major masks": masks_as(lambda masks: masks.mT.contiguous().mT),
        "A list of single masks": masks_as(list),
    }
    plain = in_batches(*workloads.dense(100, FULL, device=device), 2)

    def rows():
        for name, variant in variants.items():
            batches = in_batches(*workloads.dense(100, FULL, device=device, **variant), 2)
            times, _ = race({"plain": partial(contenders.ours, plain), name: partial(contenders.ours, batches)})
            yield name, ms(times[name] / 16), ratio(times[name], times["plain"])

    table("Other forms of 100 masks at 1024x2048", ["Form", "A frame", "Over bool masks"], rows())


def rle(_):
    rows = []
    for count, size in ((100, FULL), (20, (1080, 1920)), (5, FULL)):
        batches = in_batches(*workloads.rle(count, size), 8)
        peers = {
            "pycocotools": (["pycocotools"], partial(contenders.pycocotools_rles, batches)),
            "hotcoco": (["hotcoco"], partial(contenders.hotcoco_masks, batches)),
            "vernier": (["vernier"], partial(contenders.vernier, contenders.labelled(batches, list), "segm")),
        }
        ours = partial(contenders.ours, batches, protocol="coco")
        rows.append(_row(f"{count} at {size[0]}x{size[1]}", 64, ours, peers, ours()))
    _print("RLE masks with void", rows)


def boxes(device):
    rows = []
    for frames, count, batch in ((787, 100, 8), (787, 100, 1), (787, 10, 1)):
        batches = in_batches(*workloads.boxes(frames, count, device), batch)
        labelled = contenders.labelled(batches)
        peers = {
            "hotcoco": (["hotcoco"], partial(contenders.hotcoco_boxes, batches)),
            "vernier": (["vernier"], partial(contenders.vernier, labelled, "bbox")),
            **_torchmetrics(labelled, "bbox"),
        }
        ours = partial(contenders.ours, batches, iou_type="bbox")
        rows.append(_row(f"{frames:,} frames of {count}, batches of {batch}", frames, ours, peers, ours()))
    _print("Boxes", rows)
