"""Masks, RLE and boxes beside the other evaluators."""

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


def _row(name, frames, ours, peers, reference, floor=None):
    """Our time per frame, and each peer's over ours. Every peer must give our AP under the COCO rules."""
    runs = _installed(peers)
    times, results = race({"ours": ours, **({"floor": floor} if floor else {}), **runs})
    for peer in runs:
        # MeanAveragePrecision converts boxes and returns results in float32.
        if abs(results[peer] - reference) > (1e-5 if peer.startswith("Mean") else 1e-12):
            raise AssertionError(f"{name}: {peer} gives AP {results[peer]}, and we give {reference}")
    over_floor = [ratio(times["ours"], times["floor"])] if floor else []
    others = [ratio(times[peer], times["ours"]) if peer in runs else "not run" for peer in peers]
    return [name, ms(times["ours"] / frames), *over_floor, *others], list(peers)


def _print(title, columns, rows):
    table(title, ["Work", "Ours, a frame", *columns, *rows[0][1]], [row for row, _ in rows])


def masks(device):
    rows = []
    for count, size in ((100, FULL), (20, (1080, 1920)), (50, (1001, 2003)), (10, (256, 512))):
        batches = in_batches(*workloads.dense(count, size, device=device), 2)
        labelled = contenders.labelled(batches)
        peers = {
            "hotcoco, transposed": (["hotcoco"], partial(contenders.hotcoco_masks, batches, transposed=True)),
            "hotcoco": (["hotcoco"], partial(contenders.hotcoco_masks, batches)),
            **({"vernier": (["vernier"], partial(contenders.vernier, labelled, "segm"))} if device == "cpu" else {}),
            **_torchmetrics(labelled, "segm"),
        }
        reference, floor = contenders.ours(batches, protocol="coco"), partial(contenders.one_read, batches)
        rows.append(
            _row(
                f"{count} at {size[0]}x{size[1]}",
                16,
                partial(contenders.ours, batches),
                peers,
                reference,
                floor,
            )
        )
    _print("Dense masks with void", ["Ours / one read"], rows)


def batch_sizes(device):
    sizes = (1, 2, 8)

    def rows():
        for count, size in ((20, (1080, 1920)), (50, (1001, 2003)), (30, (720, 1280)), (50, (375, 1242)), (5, FULL)):
            frames, ratios = workloads.dense(count, size, device=device), []
            for given in (in_batches(*frames, each) for each in sizes):
                peer = partial(contenders.hotcoco_masks, given, transposed=True)
                times, _ = race({"ours": partial(contenders.ours, given), "peer": peer})
                ratios.append(ratio(times["peer"], times["ours"]))
            yield f"{count} at {size[0]}x{size[1]}", *ratios

    table("hotcoco, transposed, by batch size", ["Work", *(f"Batches of {each}" for each in sizes)], rows())


def forms(device):
    def target_as(form, dtype):
        return {"form": form, "convert": lambda _, frame: frame.update({form: frame[form].to(dtype)})}

    def masks_as(change):
        return {"convert": lambda pred, _: pred.update(masks=change(pred["masks"]))}

    variants = {
        "Target as int32 `instance_map`": target_as("instance_map", torch.int32),
        "Target as int64 `instance_map`": target_as("instance_map", torch.int64),
        "Target as uint16 `cityscapes_ids`": target_as("cityscapes_ids", torch.uint16),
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
    _print("RLE masks with void", [], rows)


def boxes(device):
    rows = []
    for frames, count, batch in ((787, 100, 8), (7870, 100, 8), (787, 10, 1)):
        batches = in_batches(*workloads.boxes(frames, count, device), batch)
        labelled = contenders.labelled(batches)
        peers = {
            "hotcoco": (["hotcoco"], partial(contenders.hotcoco_boxes, batches)),
            "hotcoco, default area ranges": (["hotcoco"], partial(contenders.hotcoco_boxes, batches, by_size=True)),
            "vernier": (["vernier"], partial(contenders.vernier, labelled, "bbox")),
            **_torchmetrics(labelled, "bbox"),
        }
        ours = partial(contenders.ours, batches, iou_type="bbox")
        rows.append(_row(f"{frames:,} frames of {count}, batches of {batch}", frames, ours, peers, ours()))
    _print("Boxes", [], rows)
