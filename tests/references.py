"""The official scorers on frames in memory, and a slow, obvious oracle for what they do not define."""

import contextlib
import copy
import io
from unittest import mock

import numpy as np
from cases import to_rles
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def cityscapes_files(label_files, list_files, root, thresholds=None):
    """AP at each threshold from cityscapesscripts, set up as the OoDIS scorer sets it up."""
    from cityscapesscripts.evaluation import evalInstanceLevelSemanticLabeling as suite
    from cityscapesscripts.evaluation.instances2dict import instances2dict

    args = copy.copy(suite.args)
    args.minRegionSizes, args.quiet, args.predictionPath, args.instLabels = (
        np.array([10]),
        True,
        str(root),
        ["car"],
    )
    if thresholds is not None:
        args.overlaps = np.array(thresholds)
    labels, lists = [str(path) for path in label_files], [str(path) for path in list_files]
    with mock.patch.object(np, "in1d", lambda values, among: np.isin(values, among).ravel(), create=True):
        matches = suite.matchGtWithPreds(lists, labels, instances2dict(labels), args)
    return suite.evaluateMatches(matches, args)[0, 0]


def cityscapes(preds, target, folder, thresholds=None):
    labels, lists = [], []
    for index, (pred, frame) in enumerate(zip(preds, target, strict=True)):
        labels.append(folder / f"{index}_instanceIds.png")
        Image.fromarray(frame["cityscapes_ids"].numpy().astype(np.uint16)).save(labels[-1])
        for number, mask in enumerate(pred["masks"].numpy()):
            Image.fromarray(mask).save(folder / f"{index}_{number}.png")
        lists.append(folder / f"{index}.txt")
        lists[-1].write_text("".join(f"{index}_{n}.png 26 {s!r}\n" for n, s in enumerate(pred["scores"].tolist())))
    return cityscapes_files(labels, lists, folder, thresholds)


def coco_json(labels, results, iou_type, thresholds=None, limits=(1, 10, 100)):
    """Our keys from pycocotools, with `small`, `medium` and `large` as (AP, AR)."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {"info": {}, "categories": [{"id": 1}], **copy.deepcopy(labels)}
        truth.createIndex()
        run = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), iou_type)
        run.params.maxDets = list(limits)
        if thresholds is not None:
            run.params.iouThrs = np.array(thresholds)
        run.evaluate()
        run.accumulate()
    precision = np.where(run.eval["precision"] < 0, np.nan, run.eval["precision"])[:, :, 0]
    recall = np.where(run.eval["recall"] < 0, np.nan, run.eval["recall"])[:, 0]
    scores = {"ap": precision[:, :, 0, -1].mean()}
    if thresholds is None:
        scores |= {"ap50": precision[0, :, 0, -1].mean(), "ap75": precision[5, :, 0, -1].mean()}
    scores |= {f"ar{k}": recall[:, 0, index].mean() for index, k in enumerate(limits)}
    names = enumerate(["small", "medium", "large"], start=1)
    return scores, {name: (precision[:, :, index, -1].mean(), recall[:, index, -1].mean()) for index, name in names}


def coco(preds, target, key, **options):
    def geometry(frame):
        if key == "boxes":
            return [{"bbox": box, "area": box[2] * box[3]} for box in frame[key].tolist()]
        return [{"segmentation": rle, "area": float(coco_mask.area(rle))} for rle in to_rles(frame[key])]

    images, annotations, results = [], [], []
    for pred, frame in zip(preds, target, strict=True):
        ids = {"image_id": frame["image_id"], "category_id": 1}
        images.append({"id": frame["image_id"], **dict(zip(["height", "width"], frame[key].shape[1:], strict=False))})
        for shape, crowd in zip(geometry(frame), frame["iscrowd"].tolist(), strict=True):
            annotations.append({"id": len(annotations) + 1, "iscrowd": crowd, **ids, **shape})
        results += [
            {"score": s, **ids, **shape} for shape, s in zip(geometry(pred), pred["scores"].tolist(), strict=True)
        ]
    iou_type = "bbox" if key == "boxes" else "segm"
    return coco_json({"images": images, "annotations": annotations}, results, iou_type, **options)


def oracle(preds, target, protocol, thresholds, limits=(1, 10, 100)):
    """AP, AR@k and PPF straight from the rules, for targets with `masks`, `iscrowd` and `ignore`."""
    is_coco = protocol == "coco"

    def passes(value, threshold):
        return value >= threshold if is_coco else value > threshold

    def judge(pred, frame, threshold, limit):
        masks, crowd, ignore = frame["masks"].numpy(), frame["iscrowd"].numpy() > 0, frame["ignore"].numpy()
        excluded = crowd | (masks.sum(axis=(1, 2)) < (0 if is_coco else 10))
        regions = [*masks[excluded], ignore] if is_coco else [masks[excluded].any(axis=0) | ignore]
        free, verdicts = list(masks[~excluded]), []
        ranked = sorted(zip(pred["scores"].tolist(), pred["masks"].numpy(), strict=True), key=lambda each: -each[0])
        ranked = [(score, mask) for score, mask in ranked if is_coco or mask.any()]
        for score, mask in ranked[:limit]:
            ious = [((mask & other).sum() / max((mask | other).sum(), 1), index) for index, other in enumerate(free)]
            if ious and passes(max(ious)[0], threshold):
                free.pop(max(ious)[1])
                verdicts.append((score, True))
            elif not any(passes((mask & region).sum() / max(mask.sum(), 1), threshold) for region in regions):
                verdicts.append((score, False))
        return verdicts, (~excluded).sum(), len(ranked)

    def judge_all(threshold, limit):
        frames = sorted(zip(preds, target, strict=True), key=lambda pair: pair[1]["image_id"])
        verdicts, objects, counts = zip(*(judge(*frame, threshold, limit) for frame in frames), strict=True)
        return (
            sorted((each for frame in verdicts for each in frame), key=lambda each: -each[0]),
            sum(objects),
            sum(counts),
        )

    def area_under_curve(verdicts, objects, _):
        hits = np.cumsum([hit for _, hit in verdicts])
        points = [(found / objects, found / (index + 1)) for index, found in enumerate(hits)]
        if is_coco:
            return np.mean([max([p for r, p in points if r >= level], default=0) for level in np.linspace(0, 1, 101)])
        points = [
            (0, 1),
            *{score: point for (score, _), point in zip(verdicts, points, strict=True)}.values(),
        ]
        return sum((r - points[i][0]) * (p + points[i][1]) / 2 for i, (r, p) in enumerate(points[1:]))

    def recall(verdicts, objects, _):
        return sum(hit for _, hit in verdicts) / objects

    return {
        "ap": np.mean([area_under_curve(*judge_all(t, max(limits) if is_coco else None)) for t in thresholds]),
        **{f"ar{k}": np.mean([recall(*judge_all(t, k)) for t in thresholds]) for k in limits},
        "ppf": judge_all(0.5, None)[2] / len(preds),
    }


def assert_agree(ours, theirs):
    for key, value in theirs.items():
        np.testing.assert_allclose(ours[key], value, rtol=0, atol=1e-12, err_msg=key)
