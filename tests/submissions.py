"""A small benchmark on disk, written without the package's own writer."""

import io
import json
import zipfile

import cases
import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from oodis_metrics import synthetic

SIZE = (48, 96)
IMAGES = {
    "fishyscapes": [
        "01_Str_000000_000000_leftImg8bit",
        "01_Str_000000_000010_leftImg8bit",
        "02_Weg_000001_000020_leftImg8bit",
    ],
    "roadanomaly": ["zebra0000", "zèbre0001"],
    "roadobstacle": ["sleet_00.1", "sleet_00.106", "one-way_1"],
}
FRAMES = [(dataset, name) for dataset, names in IMAGES.items() for name in names]


def frames(datasets=tuple(IMAGES), noise=0.1):
    """Masks and boxes in both dicts. The second frame has no prediction."""
    preds, target = [], []
    for seed, (dataset, name) in enumerate(FRAMES):
        scene = synthetic.scene(seed, SIZE, predictions=0 if seed == 1 else None, noise=noise)
        if dataset in datasets:
            preds.append(scene.prediction())
            target.append({**scene.target("cityscapes_ids"), "image_id": f"{name}.png", "dataset": dataset})
            preds[-1]["boxes"] = coco_mask.toBbox(cases.to_rles(preds[-1]["masks"])).reshape(-1, 4)
            target[-1]["boxes"] = coco_mask.toBbox(cases.to_rles(scene.target("masks")["masks"]))
    return preds, target


def mask_scores(datasets=tuple(IMAGES)):
    return cases.score(*frames(datasets))


def box_scores(datasets=tuple(IMAGES), placeholders=True):
    preds, target = frames(datasets)
    for pred, frame in zip(preds, target, strict=True):
        del frame["cityscapes_ids"]
        if placeholders and not len(pred["scores"]):
            pred.update(boxes=[[0, 0, 0, 0]], scores=[0.0])
    return cases.score(preds, target, iou_type="bbox", box_format="xywh")


def png(pixels, **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, "png", **options)
    return file.getvalue()


def stem(frame):
    return f"{frame['dataset']}/{frame['image_id'][:-4].replace('leftImg8bit', 'gtCoarse')}_instanceIds"


def label_files():
    files, target = {}, frames()[1]
    for frame in target:
        files[f"{stem(frame)}.png"] = png(frame["cityscapes_ids"].numpy().astype(np.uint16))
    for dataset in IMAGES:
        own = [frame for frame in target if frame["dataset"] == dataset]
        boxes = [(frame["image_id"], box) for frame in own for box in frame["boxes"].tolist()]
        annotations = [{"id": n, "image_id": i, "category_id": 1, "bbox": box} for n, (i, box) in enumerate(boxes)]
        labels = {"images": [{"id": frame["image_id"]} for frame in own], "annotations": annotations}
        files[f"{dataset}_label.json"] = json.dumps(labels).encode()
    return files


def mask_files(encode=lambda mask: png(mask * np.uint8(255)), noise=0.1):
    files = {f"{dataset}/": b"" for dataset in IMAGES}
    for pred, frame in zip(*frames(noise=noise), strict=True):
        lines = []
        scored = list(zip(pred["masks"].numpy(), pred["scores"].tolist(), strict=True)) or [(np.zeros(SIZE, bool), 0.0)]
        for number, (mask, score) in enumerate(scored):
            files[f"{stem(frame)}_{number}_1.png"] = encode(mask)
            lines.append(f"{stem(frame).split('/')[1]}_{number}_1.png 1 {score}\n")
        files[f"{stem(frame)}_pred.txt"] = "".join(lines).encode()
    return files


def box_files():
    results = {dataset: [] for dataset in IMAGES}
    for pred, frame in zip(*frames(), strict=True):
        for box, score in list(zip(pred["boxes"].tolist(), pred["scores"].tolist(), strict=True)) or [([0] * 4, 0)]:
            results[frame["dataset"]].append(
                {"image_id": frame["image_id"], "category_id": 1, "bbox": box, "score": score}
            )
    return {f"{dataset}.json": json.dumps(entries).encode() for dataset, entries in results.items()}


def write(path, files):
    """A zip or a folder, by the suffix of `path`."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return path
    for name, data in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            (path / name).write_bytes(data)
    return path


def edited(files, suffix, change):
    return {name: change(data) if name.endswith(suffix) else data for name, data in files.items()}


def edited_json(files, name, change):
    content = json.loads(files[name])
    change(content)
    return files | {name: json.dumps(content).encode()}


def only(files, prefix, new_prefix=""):
    return {
        new_prefix + name[len(prefix) :]: data
        for name, data in files.items()
        if name.startswith(prefix) and name != prefix
    }


def renamed(files, **names):
    for old, new in names.items():
        files = {name.replace(old, new): data for name, data in files.items()}
    return files


def scores(result):
    """The scores of a successful run of the command line with --json."""
    status, out, err = result
    assert status == 0, err
    return json.loads(out)


MASKS, BOXES, LABELS = mask_files(), box_files(), label_files()
PNG_LABELS = {name: data for name, data in LABELS.items() if name.endswith(".png")}
A_LIST, A_MASK, A_LABEL = (f"roadanomaly/zebra0000_instanceIds{end}" for end in ("_pred.txt", "_0_1.png", ".png"))
