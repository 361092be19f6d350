"""Each evaluator on its best route, from batches of tensors to AP. The peers get void as one crowd region."""

import contextlib
import io

import numpy as np
import torch

from oodis_metrics import OoDISInstanceAP


def ours(batches, **options):
    metric = OoDISInstanceAP(**options)
    for preds, target in batches:
        metric.update(preds, target)
    return metric.compute()["ap"].item()


def one_read(batches):
    """The floor: a sum over the bytes of the predicted masks."""
    for preds, _ in batches:
        for pred in preds:
            data = pred["masks"].view(-1).view(torch.uint8)
            data[: len(data) // 8 * 8].view(torch.int64).sum()


def _regions(frame):
    """A target's masks with its void last, and which of them are crowds."""
    return [*frame["masks"], frame["ignore"]], [0] * len(frame["masks"]) + [1]


def _hotcoco(iou_type, feed):
    """With one area range in place of the default four, since we time no scores by size either."""
    import hotcoco

    params = hotcoco.Params(iou_type)
    params.area_rng, params.area_rng_lbl = params.area_rng[:1], params.area_rng_lbl[:1]
    stream = hotcoco.StreamingEval([{"id": 1, "name": "anomaly"}], iou_type=iou_type, params=params)
    feed(stream)
    run = stream.finalize()
    run.accumulate()
    return float(np.asarray(run.eval["precision"])[:, :, 0, 0, -1].mean())


def hotcoco_masks(batches, transposed=False):
    """Transposing both sides changes no IoU, and hands hotcoco the column-major memory that it encodes from."""
    from hotcoco import mask as hot_mask

    def encode(masks):
        if isinstance(masks[0], dict):
            return masks
        planes = _on_host(masks) if torch.is_tensor(masks) else [mask.cpu().numpy() for mask in masks]
        return [hot_mask.encode(plane.T if transposed else plane) for plane in planes]

    def feed(stream):
        for preds, target in batches:
            images, objects, rows, rles = [], [], [], []
            for pred, frame in zip(preds, target, strict=True):
                masks, crowds = _regions(frame)
                for rle, crowd in zip(encode(masks), crowds, strict=True):
                    ids = {"id": len(objects) + 1, "image_id": frame["image_id"], "category_id": 1}
                    objects.append({**ids, "segmentation": rle, "iscrowd": crowd, "area": 1.0})
                rles += encode(pred["masks"])
                images.append({"id": frame["image_id"], "height": rles[-1]["size"][0], "width": rles[-1]["size"][1]})
                rows.append(np.tile([frame["image_id"], 0, 0, *rles[-1]["size"][::-1], 0.0], (len(pred["scores"]), 1)))
                rows[-1][:, 5] = pred["scores"].cpu().numpy()
            stream.update(images, objects, np.concatenate(rows), segmentation=rles)

    return _hotcoco("segm", feed)


def _on_host(masks):
    """From a GPU by way of pinned memory, which is the fastest copy."""
    if masks.is_cuda:
        masks = torch.empty(masks.shape, dtype=masks.dtype, pin_memory=True).copy_(masks)
    return masks.numpy()


def hotcoco_boxes(batches):
    def feed(stream):
        for preds, target in batches:
            ids = [frame["image_id"] for frame in target]
            boxes = torch.cat([pred["boxes"] for pred in preds]).cpu().numpy()
            rows = np.empty((len(boxes), 6))
            rows[:, 0] = np.repeat(ids, [pred["scores"].shape[0] for pred in preds])
            rows[:, 1:5] = boxes
            rows[:, 3:5] -= rows[:, 1:3]
            rows[:, 5] = torch.cat([pred["scores"] for pred in preds]).cpu().numpy()
            objects = [
                {
                    "id": 1 + 1000 * image + n,
                    "image_id": image,
                    "category_id": 1,
                    "bbox": [x, y, r - x, b - y],
                    "area": 1.0,
                }
                for image, frame in zip(ids, target, strict=True)
                for n, (x, y, r, b) in enumerate(frame["boxes"].tolist())
            ]
            stream.update([{"id": image} for image in ids], objects, rows)

    return _hotcoco("bbox", feed)


def labelled(batches, stack=torch.stack):
    """The batches with the keys that a COCO evaluator needs. Done before the clock starts."""

    def target_of(frame):
        if "boxes" in frame:
            return {"boxes": frame["boxes"], "labels": torch.ones(len(frame["boxes"]), dtype=torch.int64)}
        masks, crowds = _regions(frame)
        return {
            "masks": stack(masks),
            "iscrowd": torch.tensor(crowds),
            "labels": torch.ones(len(crowds), dtype=torch.int64),
        }

    return [
        (
            [{**p, "labels": torch.ones(len(p["scores"]), dtype=torch.int64)} for p in preds],
            list(map(target_of, target)),
        )
        for preds, target in batches
    ]


def vernier(batches, iou_type):
    from vernier.adapters import coco_metrics

    def best_form(frame):
        if "masks" not in frame:
            return frame
        rest = {key: value for key, value in frame.items() if key != "masks"}
        return {
            **rest,
            "rles": frame["masks"] if isinstance(frame["masks"], list) else list(frame["masks"].mT.numpy()),
        }

    preds, target = ([best_form(frame) for batch in batches for frame in batch[side]] for side in (0, 1))
    return coco_metrics(preds, target, iou_type=iou_type, box_format="xyxy", num_threads=torch.get_num_threads())["map"]


def mean_average_precision(batches, iou_type, backend):
    from torchmetrics.detection import MeanAveragePrecision

    # Its default grids are rounded to float32, which moves AP where a recall lands on one of their points.
    grids = {"iou_thresholds": np.linspace(0.5, 0.95, 10).tolist(), "rec_thresholds": np.linspace(0, 1, 101).tolist()}
    metric = MeanAveragePrecision(iou_type=iou_type, backend=backend, **grids)
    for preds, target in batches:
        metric.update(preds, target)
    return metric.compute()["map"].item()


def pycocotools_rles(batches):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    images, objects, results = [], [], []
    for preds, target in batches:
        for pred, frame in zip(preds, target, strict=True):
            ids = {"image_id": frame["image_id"], "category_id": 1}
            height, width = frame["ignore"]["size"]
            images.append({"id": frame["image_id"], "height": height, "width": width})
            for rle, crowd in zip(*_regions(frame), strict=True):
                objects.append({"id": len(objects) + 1, "segmentation": rle, "iscrowd": crowd, "area": 1.0, **ids})
            scored = zip(pred["masks"], pred["scores"].tolist(), strict=True)
            results += [{"segmentation": rle, "score": score, **ids} for rle, score in scored]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {"info": {}, "images": images, "annotations": objects, "categories": [{"id": 1}]}
        truth.createIndex()
        run = COCOeval(truth, truth.loadRes(results), "segm")
        run.params.areaRng, run.params.areaRngLbl = run.params.areaRng[:1], run.params.areaRngLbl[:1]
        run.evaluate()
        run.accumulate()
    return run.eval["precision"][:, :, 0, 0, -1].mean()
