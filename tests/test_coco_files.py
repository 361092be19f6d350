"""COCO files as detectors and annotation tools write them."""

import contextlib
import io
import json

import cases
import numpy as np
import pytest
import submissions as sub
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from submissions import LABELS, PNG_LABELS, SIZE, scores, write

from oodis_metrics.io import FileError, evaluate_submission

NAMES = ["000007", "000012", "street.b"]


def rectangle(x, y, width, height):
    corners = [x, y, x + width, y, x + width, y + height, x, y + height]
    return {"bbox": [x, y, width, height], "segmentation": [corners], "area": width * height}


def as_rle(segmentation):
    rle = coco_mask.merge(coco_mask.frPyObjects(segmentation, *SIZE))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def sample():
    """Labels with polygons, and results with RLEs whose boxes fit better than their masks do."""
    rng = np.random.default_rng(0)
    images = [{"id": n + 1, "file_name": f"{name}.jpg", "height": 48, "width": 96} for n, name in enumerate(NAMES)]
    annotations, results = [], []
    for number in range(9):
        x, (y, width, height) = 30 * (number % 3), rng.integers(12, 22, 3).tolist()
        common = {"image_id": number // 3 + 1, "category_id": 1}
        annotations.append({"id": number + 1, "iscrowd": 0, **common, **rectangle(x, y, width, height)})
        mask = as_rle(rectangle(x + number % 5, y, width, height)["segmentation"])
        results.append({**common, "bbox": [x + number % 2, y, width, height], "segmentation": mask})
        results[-1]["score"] = rng.random()
    return results, {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "anomaly"}]}


RESULTS, TRUTH = sample()


def pycocotools_scores(results, labels, iou_type, category=1):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = json.loads(json.dumps({"info": {}, **labels}))
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), iou_type)
        evaluation.params.catIds = [category]
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    keys = {"ap": 0, "ap50": 1, "ar1": 6, "ar10": 7, "ar100": 8}
    return pytest.approx({key: evaluation.stats[index] for key, index in keys.items()}, abs=1e-12)


MASK_SCORES, BOX_SCORES = (pycocotools_scores(RESULTS, TRUTH, iou_type) for iou_type in ("segm", "bbox"))
MASK_TASK = "--task", "segmentation", "--protocol", "coco"


def five(result):
    return {key: scores(result)[key] for key in MASK_SCORES.expected}


def each(entries, drop=(), **change):
    return [
        {key: value for key, value in entry.items() if key not in drop}
        | {key: value(entry) if callable(value) else value for key, value in change.items()}
        for entry in entries
    ]


def relabelled(drop=(), **change):
    return TRUTH | {"annotations": each(TRUTH["annotations"], drop, **change)}


@pytest.fixture
def evaluate(run, tmp_path):
    def evaluate(results, labels, *options):
        write(tmp_path, {"results.json": json.dumps(results).encode(), "truth.json": json.dumps(labels).encode()})
        return run("evaluate", tmp_path / "results.json", tmp_path / "truth.json", "--json", *options)

    return evaluate


def test_results_with_masks_and_boxes_need_a_task(evaluate):
    status, _, err = evaluate(RESULTS, TRUTH)
    assert status == 1 and "--task segmentation or --task detection" in err
    assert MASK_SCORES.expected["ap"] < BOX_SCORES.expected["ap"] - 0.1
    assert five(evaluate(RESULTS, TRUTH, *MASK_TASK)) == MASK_SCORES
    assert five(evaluate(RESULTS, TRUTH, "--task", "detection")) == BOX_SCORES


def test_masks_follow_the_cityscapes_rules_by_default(evaluate):
    def frames(entries, masks):
        return [[masks(entry) for entry in entries if entry["image_id"] == image] for image in (1, 2, 3)]

    found = zip(frames(RESULTS, lambda r: r["segmentation"]), frames(RESULTS, lambda r: r["score"]), strict=True)
    target = [{"masks": masks} for masks in frames(TRUTH["annotations"], lambda a: as_rle(a["segmentation"]))]
    expected = cases.score([{"masks": masks, "scores": values} for masks, values in found], target)
    assert scores(evaluate(RESULTS, TRUTH, "--task", "segmentation")) == expected
    assert expected["ap"] != MASK_SCORES.expected["ap"]


def stem(result):
    name = NAMES[result["image_id"] - 1]
    return int(name) if name.isdigit() else name


def uncompressed(annotation):
    flat = coco_mask.decode(as_rle(annotation["segmentation"])).ravel("F")
    edges = np.flatnonzero(np.diff(flat, prepend=0))
    return {"size": list(SIZE), "counts": np.diff([0, *edges, len(flat)]).tolist()}


def polygons(result):
    return rectangle(*coco_mask.toBbox(result["segmentation"]).tolist())["segmentation"]


ROBOFLOW = relabelled(image_id=lambda a: a["image_id"] - 1, bbox=lambda a: [str(value) for value in a["bbox"]]) | {
    "images": each(TRUTH["images"], id=lambda image: image["id"] - 1),
    "categories": [{"id": 0, "name": "all", "supercategory": "none"}, {"id": 1, "name": "a", "supercategory": "all"}],
}
WRITTEN = {
    "Ultralytics": (each(RESULTS, image_id=stem, category_id=0), TRUTH),
    "Ultralytics with names": (
        each(RESULTS, image_id=1, file_name=lambda r: f"{stem(r)}.jpg")[:3] + each(RESULTS, image_id=stem)[3:],
        TRUTH,
    ),
    "Ultralytics on Roboflow": (each(RESULTS, image_id=stem, category_id=0), ROBOFLOW),
    "CVAT": (RESULTS, relabelled(attributes={"occluded": False}) | {"info": {"year": ""}}),
    "uncompressed RLEs": (RESULTS, relabelled(segmentation=uncompressed)),
    "results as polygons": (each(RESULTS, segmentation=polygons), TRUTH),
    "flat polygons": (RESULTS, relabelled(segmentation=lambda a: a["segmentation"][0])),
    "a stray line": (RESULTS, relabelled(segmentation=lambda a: [[1, 1, 2, 2], *a["segmentation"]])),
    "results in a dict": (TRUTH | {"annotations": RESULTS}, TRUTH),
    "ids as text": (each(RESULTS, image_id=lambda r: str(r["image_id"])), TRUTH),
    "ids as floats": (each(RESULTS, image_id=lambda r: float(r["image_id"]), category_id=1.0), TRUTH),
    "no categories": (each(RESULTS, ["category_id"]), relabelled(["category_id", "iscrowd", "area"])),
    "labels without boxes": (RESULTS, relabelled(bbox=[])),
    "one name in several folders": (
        RESULTS,
        TRUTH | {"images": each(TRUTH["images"], file_name=lambda i: f"{i['id']}/a.jpg")},
    ),
}


@pytest.mark.parametrize("tool", WRITTEN)
def test_files_are_scored_as_they_come(evaluate, tool):
    assert five(evaluate(*WRITTEN[tool], *MASK_TASK)) == MASK_SCORES
    assert five(evaluate(*WRITTEN[tool], "--task", "detection")) == BOX_SCORES


@pytest.mark.parametrize("results", [each(RESULTS, bbox=[0.0] * 4), each(RESULTS, ["bbox"])], ids=["zeros", "none"])
def test_results_without_boxes_are_masks(evaluate, results):
    assert five(evaluate(results, TRUTH, "--protocol", "coco")) == MASK_SCORES
    tight = each(RESULTS, bbox=lambda result: coco_mask.toBbox(result["segmentation"]).tolist())
    assert five(evaluate(results, TRUTH, "--task", "detection")) == pycocotools_scores(tight, TRUTH, "bbox")


def test_the_two_files_of_mmdetection(run, tmp_path):
    files = {"out/r.bbox.json": each(RESULTS, ["segmentation"]), "out/r.segm.json": RESULTS, "labels/val.json": TRUTH}
    write(tmp_path, {name: json.dumps(content).encode() for name, content in files.items()})
    command = "evaluate", tmp_path / "out", tmp_path / "labels", "--json"
    masks, boxes = run(*command, *MASK_TASK), run(*command, "--task", "detection")
    assert five(masks) == MASK_SCORES and "r.bbox.json" in masks[2]
    assert five(boxes) == BOX_SCORES and "r.segm.json" in boxes[2]


def test_categories(evaluate):
    results = each(RESULTS, category_id=lambda result: 3 if result["bbox"][0] < 20 else 5)
    labels = relabelled(category_id=lambda annotation: 3 if annotation["bbox"][0] < 20 else 5)
    labels["categories"] = [{"id": 3, "name": "cow"}, {"id": 5, "name": "box"}]
    assert "categories 3 (cow), 5 (box), and OoDIS" in evaluate(results, labels, *MASK_TASK)[2]
    assert "no category 4. There are 3 (cow), 5 (box)." in evaluate(results, labels, *MASK_TASK, "--category", 4)[2]
    assert five(evaluate(results, labels, *MASK_TASK, "--category", 3)) == pycocotools_scores(
        results, labels, "segm", 3
    )
    assert five(evaluate(results, labels, *MASK_TASK, "--category", 3, 5)) == MASK_SCORES
    others = each(RESULTS, category_id=1, score=1.0, segmentation=RESULTS[0]["segmentation"])
    assert five(evaluate(each(RESULTS, category_id=7) + others, TRUTH, *MASK_TASK, "--category", 7)) == MASK_SCORES
    cows = labels | {"annotations": each(TRUTH["annotations"], category_id=3)}
    assert "has category_id 5 (box), but" in evaluate(each(RESULTS, category_id=5), cows, *MASK_TASK)[2]


def test_categories_that_are_numbered_otherwise_than_in_the_labels(evaluate):
    labels = relabelled(category_id=lambda annotation: 1 + annotation["id"] % 2)
    alike = [result | {"category_id": 1 + (number + 1) % 2} for number, result in enumerate(RESULTS)]
    options = *MASK_TASK, "--category", 1
    from_zero = each(alike, category_id=lambda result: result["category_id"] - 1)
    for both in ((from_zero, labels), (each(RESULTS, category_id=0), TRUTH)):
        status, _, err = evaluate(*both, *options)
        assert status == 1 and "numbers its categories from 0" in err
    assert five(evaluate(each(RESULTS, category_id=0), TRUTH, *MASK_TASK, "--category", 0)) == MASK_SCORES
    result = evaluate(each(RESULTS, category_id=0), labels, *MASK_TASK, "--category", 0, 1, 2)
    assert five(result) == MASK_SCORES and result[2] == ""
    result = evaluate(alike + each(RESULTS[:1], category_id=0), labels, *options)
    assert five(result) == pycocotools_scores(alike, labels, "segm") and "0, which the labels do not know" in result[2]
    result = evaluate(each(RESULTS, category_id=2), labels, *options)
    assert five(result)["ap"] == 0 and "no result of the chosen categories, only of 2" in result[2]
    assert "Check --category" in evaluate(each(RESULTS, category_id=7), labels, *MASK_TASK, "--category", 7)[2]


def test_file_names_outweigh_the_numbers_of_another_export(evaluate):
    results = each(RESULTS, image_id=lambda r: 4 - r["image_id"], file_name=lambda r: f"{stem(r)}.jpg")
    results = each(results[:3], file_name="unlabelled.jpg") + results[3:]
    assert five(evaluate(results, TRUTH, *MASK_TASK)) == pycocotools_scores(RESULTS[3:], TRUTH, "segm")


def test_what_is_guessed_or_passed_over_gets_a_note(evaluate):
    assert "They are scored as one class" in evaluate(each(RESULTS, category_id=0), TRUTH, *MASK_TASK)[2]
    assert "taken for the images' file names" in evaluate(each(RESULTS, image_id=stem), TRUTH, *MASK_TASK)[2]
    shifted = TRUTH | {"images": each(TRUTH["images"], file_name=lambda image: f"{image['id'] % 3 + 1}.jpg")}
    result = evaluate(RESULTS, shifted, *MASK_TASK)
    assert five(result) == MASK_SCORES and "though file names fit too" in result[2]
    brushed = relabelled(attributes={"occluded": False}, iscrowd=lambda annotation: int(annotation["id"] == 1))
    result = evaluate(RESULTS, brushed, *MASK_TASK)
    assert five(result) == pycocotools_scores(RESULTS, brushed, "segm") and "drawn with a brush" in result[2]
    assert evaluate(RESULTS, TRUTH, *MASK_TASK)[2] == ""


def test_corners_get_the_leaderboards_number_and_a_note(evaluate):
    corners = each(
        RESULTS, ["segmentation"], bbox=lambda r: np.cumsum(np.reshape(r["bbox"], (2, 2)), 0).ravel().tolist()
    )
    result = evaluate(corners, TRUTH)
    assert five(result) == pycocotools_scores(corners, TRUTH, "bbox") and "x1, y1, x2, y2" in result[2]


def test_a_stray_negative_box_is_scored_but_boxes_from_0_to_1_are_refused(evaluate):
    stray = each(RESULTS, ["segmentation"]) + each(RESULTS[:1], ["segmentation"], bbox=[50, 20, -0.4, 6], score=2)
    assert five(evaluate(stray, TRUTH)) == pycocotools_scores(stray, TRUTH, "bbox")
    status, _, err = evaluate(each(RESULTS, ["segmentation"], bbox=lambda r: [v / 96 for v in r["bbox"]]), TRUTH)
    assert status == 1 and "results.json against" in err and "between 0 and 1" in err


def mask_as(segmentation):
    return each(RESULTS, segmentation=segmentation), TRUTH


REFUSED = {
    "boxes as results": (each(RESULTS, ["segmentation"]), TRUTH, "holds boxes but no masks"),
    "boxes as labels": (RESULTS, relabelled(segmentation=[]), "only --task detection"),
    "one box as a label": (
        RESULTS,
        relabelled(segmentation=lambda a: a["segmentation"] * (a["id"] != 2)),
        "annotation 1: has no segm",
    ),
    "one box as a result": (RESULTS + each(RESULTS[:1], ["segmentation"]), TRUTH, "result 9: has no segmentation"),
    "all brushed": (RESULTS, relabelled(iscrowd=1), "CVAT marks"),
    "other size": (*mask_as({"size": [24, 48], "counts": [1152]}), "is 24 x 48, but the frame is 48 x 96"),
    "damaged RLE": (*mask_as({"size": list(SIZE), "counts": "12"}), "results.json, frame 1: its masks[0] is no RLE"),
    "points": (*mask_as([[[1, 1], [5, 1], [5, 5]]]), "neither an RLE nor polygons"),
    "odd polygon": (*mask_as([[1, 1, 5, 1, 5, 5, 1]]), "is no list of polygons"),
    "far polygon": (*mask_as([[1, 1, 5, 1, 5e9, 5]]), "millions of pixels long"),
    "no size": (RESULTS, TRUTH | {"images": each(TRUTH["images"], ["height"])}, 'needs a "height"'),
    "huge image": (RESULTS, TRUTH | {"images": each(TRUTH["images"], height=10**9)}, "over the limit"),
    "one id twice": (RESULTS, TRUTH | {"images": TRUTH["images"] * 2}, "the same id"),
    "unknown image": (RESULTS, relabelled(image_id=9), 'is not among the "images"'),
    "another split": (each(RESULTS, file_name=lambda r: f"x{r['image_id']}.jpg"), TRUTH, "image 1 is named 'x1', but"),
    "names that differ only in their folders": (
        each(RESULTS, image_id=lambda result: f"{result['image_id']}/a.jpg"),
        WRITTEN["one name in several folders"][1],
        "fits the images 1 and 2",
    ),
    "sides swapped": (TRUTH, RESULTS, "result 0: has no score"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_file_and_the_cause(evaluate, tmp_path, case):
    results, labels, message = REFUSED[case]
    status, out, err = evaluate(results, labels, *MASK_TASK)
    assert (status, out) == (1, "") and err.startswith(f"error: {tmp_path}") and message in err


def benchmark_results(image_id):
    return [
        {"image_id": image_id(frame), "score": score, "segmentation": {**rle, "counts": rle["counts"].decode()}}
        for pred, frame in zip(*sub.frames(), strict=True)
        for rle, score in zip(cases.to_rles(pred["masks"]), pred["scores"].tolist(), strict=True)
    ]


@pytest.mark.filterwarnings("ignore:Labelled frames without any mask")
def test_coco_masks_against_png_labels(tmp_path):
    path, ids = tmp_path / "results.json", [frame["image_id"] for frame in sub.frames()[1]]
    path.write_text(json.dumps(benchmark_results(lambda frame: frame["image_id"].removesuffix(".png"))))
    assert evaluate_submission(path, write(tmp_path / "both", LABELS)).scores() == sub.mask_scores()

    path.write_text(json.dumps(benchmark_results(lambda frame: ids.index(frame["image_id"]))))
    labels = write(tmp_path / "pngs", PNG_LABELS)
    with pytest.raises(FileError, match="Add the COCO file that lists the images"):
        evaluate_submission(path, labels)
    images = [{"id": number, "file_name": name} for number, name in enumerate(ids)]
    (labels / "val.json").write_text(json.dumps({"images": images, "annotations": []}))
    assert evaluate_submission(path, labels).scores() == sub.mask_scores()


def test_wrong_options(tmp_path):
    masks, labels = write(tmp_path / "masks", sub.MASKS), write(tmp_path / "labels", LABELS)
    for options, message in (
        ({"task": "segm"}, "`task` must be"),
        ({"category": "cow"}, "`category` must be"),
        ({"category": 1}, "none is scored"),
        ({"task": "detection", "protocol": "cityscapes"}, "coco protocol only"),
    ):
        with pytest.raises(ValueError, match=message):
            evaluate_submission(masks, labels, **options)


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
@pytest.mark.parametrize("category", [1, 18, 62])
def test_the_coco_samples(run, shared_data, iou_type, category):
    results, labels = (
        shared_data / f"coco100/instances_val2014_{end}.json" for end in (f"fake{iou_type}100_results", 100)
    )
    expected = pycocotools_scores(json.loads(results.read_text()), json.loads(labels.read_text()), iou_type, category)
    assert five(run("evaluate", results, labels, "--json", "--protocol", "coco", "--category", category)) == expected
