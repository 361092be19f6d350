"""`oodis-metrics verify`, and the writer whose zips must pass it."""

import json
import zipfile

import cases
import numpy as np
import pytest
import references
import submissions as sub
import torch
from submissions import A_LIST, A_MASK, BOXES, LABELS, MASKS, SIZE, edited, edited_json, only, png, write

from oodis_metrics.io import SubmissionWriter, evaluate_submission, verify_submission

NAME = A_MASK.split("/")[1]


@pytest.fixture
def expected_files(tmp_path):
    path = tmp_path / "expected"
    path.write_text("\ufeff" + "".join(f"{name}\r\n" for name in MASKS if name.endswith(".txt")), encoding="utf-8")
    return path


def without(files, *unwanted):
    return {name: data for name, data in files.items() if not any(part in name for part in unwanted)}


def list_as(change):
    return edited(MASKS, A_LIST, change)


def result(**change):
    return edited_json(BOXES, "roadanomaly.json", lambda results: results[0].update(change))


ACCEPTED = {
    "masks": MASKS,
    "boxes": BOXES,
    "description": MASKS | {"description.txt": b"name: A\npaper_link: https://example.org\n"},
    "CRLF": list_as(lambda data: data.replace(b"\n", b"\r\n")),
    "two fields": list_as(lambda data: data.replace(b" 1 ", b" ")),
    "four fields": list_as(lambda data: data.replace(b" 1 ", b" 1 car ")),
    "dot slash": list_as(lambda data: data.replace(b"zebra", b"./zebra")),
    "empty mask of another size": MASKS | {A_MASK: png(np.zeros((5, 5), bool))},
    "description with a BOM": MASKS | {"description.txt": b"\xef\xbb\xbfname: A"},
    "empty folder with boxes": BOXES | {"results/": b""},
    "NaN in another field": result(iou=float("nan")),
    "other types in fields that are not read": result(area=[12.0], iscrowd=0.0, file_name=7),
    "repeated spaces": list_as(lambda data: data.replace(b" ", b"  ") + b"\n\n"),
}
FAULTS = {
    "no folder entries": ({name: data for name, data in MASKS.items() if data}, "roadanomaly/ is not a folder entry"),
    "wrapped": (only(MASKS, "", "results/"), "results/ is not allowed"),
    "macOS": (MASKS | {"__MACOSX/roadanomaly/._a.png": b"1"}, "is hidden"),
    "description": (MASKS | {"description.txt": b"My method"}, "key: value"),
    "missing frame": (without(MASKS, "zebra0000"), f"{A_LIST}: is missing"),
    "unlisted": (MASKS | {"roadanomaly/extra.png": MASKS[A_MASK]}, "extra.png: is in no mask list"),
    "other text": (MASKS | {"README.txt": b"hello"}, "README.txt, line 1: the leaderboard reads every text file"),
    "absent": (without(MASKS, NAME), f"{NAME} is not in the submission"),
    "unreadable": (MASKS | {A_MASK: MASKS[A_MASK][:60]}, "cannot be read as a PNG"),
    "sizes": (MASKS | {A_MASK: png(np.ones((5, 5), bool))}, "differ in size"),
    "too dark": (
        MASKS | {A_MASK: png(np.eye(*SIZE, dtype=np.uint8)[..., None] * np.uint8([0, 0, 1]))},
        "makes it grey",
    ),
    "empty list": (list_as(lambda data: b""), "is empty"),
    "BOM": (list_as(lambda data: b"\xef\xbb\xbf" + data), "byte order mark"),
    "tabs": (list_as(lambda data: data.replace(b" ", b"\t")), "line 1: must be `<mask>"),
    "blank line": (list_as(lambda data: data.replace(b"\n", b"\n\n")), "line 2: must be `<mask>"),
    "trailing space": (list_as(lambda data: data.replace(b"\n", b" \n")), "line 1: must be `<mask>"),
    "infinite": (list_as(lambda data: data + f"{NAME} 1 inf".encode()), "finite"),
    "foreign name": (
        list_as(lambda data: data + b"a_1.png 1 1") | {"roadanomaly/a_1.png": MASKS[A_MASK]},
        "must lie beside",
    ),
    "names that collide": (
        list_as(lambda data: data + NAME.replace("_1.", "_2.").encode() + b" 1 1")
        | {A_MASK.replace("_1.", "_2."): MASKS[A_MASK]},
        "must lie beside",
    ),
    "stray picture with boxes": (BOXES | {"plot.png": b""}, "plot.png: is not allowed"),
    "missing set": (without(BOXES, "roadanomaly"), "roadanomaly.json: is missing"),
    "description with boxes": (BOXES | {"description.txt": b"name: A"}, "description.txt: is not allowed"),
    "no box": (
        edited(BOXES, ".json", lambda data: data.replace(b"one-way_1", b"sleet_00.1")),
        "no box for one-way_1.png",
    ),
    "no results": (BOXES | {"roadanomaly.json": b"[]"}, "has no result"),
    "JSON with BOM": (edited(BOXES, ".json", lambda data: b"\xef\xbb\xbf" + data), "byte order mark"),
    "id": (result(image_id="zebra0000.jpg"), "ending in .png"),
    "unknown frame": (result(image_id="cow.png"), "not among the expected"),
    "category": (result(category_id=2), "category_id 2"),
    "extra Fishyscapes frame": (
        edited_json(BOXES, "fishyscapes.json", lambda results: results.append(results[0] | {"image_id": "x.png"})),
        "'x.png' is not among the expected",
    ),
    "BOM and blank line": (MASKS | {"description.txt": b"\xef\xbb\xbf\nname: A"}, "key: value"),
    "no-break space": (MASKS | {"description.txt": "name: A\n\u00a0".encode()}, "key: value"),
    "UTF-16": (edited(BOXES, ".json", lambda data: data.decode().encode("utf-16-le")), "is in UTF-16-LE"),
    "Latin-1": (edited(BOXES, ".json", lambda data: data.replace(b"{", b'{"a": "\xe9",')), "as UTF-8 text"),
    "folder named like a list": (MASKS | {"fishyscapes/a.txt/": b""}, "is hidden or a folder"),
    "caption": (result(caption="a zebra"), 'result 0: has the key "caption"'),
    "score as text": (result(score="0.5"), "$[0].score"),
    "corners": (
        edited_json(BOXES, "roadanomaly.json", lambda each: [r.update(bbox=[1500, 600, 1600, 700]) for r in each]),
        "x1, y1, x2, y2",
    ),
    "probabilities": (MASKS | {A_MASK: png(np.tri(*SIZE, -1, np.uint8).cumsum(0, np.uint8))}, "Threshold it"),
    "swapped": (list_as(lambda data: data + f"{NAME} 0.5 1".encode()), "look swapped"),
    "second list": (
        MASKS | {"fishyscapes/01_Str_000000_000000_leftImg8bit_pred.txt": b"a_instanceIds_0_1.png 1 1"},
        "is a second list",
    ),
    "many faults": (list_as(lambda data: b"a 1 1\n" * 99), "has 79 more faults"),
    "NaN": (result(score=float("nan")), "finite"),
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_accepted(run, tmp_path, expected_files, case):
    assert run("verify", write(tmp_path / "a.zip", ACCEPTED[case]), "--expected-files", expected_files) == (
        0,
        "No faults.\n",
        "",
    )


@pytest.mark.parametrize("case", FAULTS)
def test_faults(run, tmp_path, expected_files, case):
    files, message = FAULTS[case]
    status, out, _ = run("verify", write(tmp_path / "a.zip", files), "--expected-files", expected_files)
    assert status == 1 and message in out


def test_all_faults_come_at_once(tmp_path, expected_files):
    files = without(MASKS, NAME, "one-way") | {
        "roadobstacle/sleet_00.1_instanceIds_0_1.png": b"",
        "fishyscapes/a.png": b"",
    }
    assert len(verify_submission(write(tmp_path / "a.zip", files), expected_files)) == 4
    (fault,) = verify_submission(write(tmp_path / "folder", MASKS), expected_files)
    assert "is not a zip" in fault


def whole_submission(size):
    """As many frames as the leaderboard has, each with an empty mask, and one more mask of this size."""
    masks, boxes, empty = {}, {}, png(np.zeros((1, 1), bool))
    for dataset, frames in {"fishyscapes": 2239, "roadanomaly": 100, "roadobstacle": 412}.items():
        masks[f"{dataset}/"] = b""
        for frame in range(frames):
            masks[f"{dataset}/{frame}_instanceIds_0_1.png"] = empty
            masks[f"{dataset}/{frame}_instanceIds_pred.txt"] = f"{frame}_instanceIds_0_1.png 1 0".encode()
        results = [{"image_id": f"{n}.png", "category_id": 1, "bbox": [0] * 4, "score": 0} for n in range(frames)]
        boxes[f"{dataset}.json"] = json.dumps(results).encode()
    return masks | {"fishyscapes/0_instanceIds_0_1.png": png(np.ones(size, bool))}, boxes


def test_without_a_list_frames_are_counted_and_those_of_lost_and_found_measured(tmp_path):
    for files in whole_submission((1024, 2048)):
        assert verify_submission(write(tmp_path / "a.zip", files)) == []
    (fault,) = verify_submission(write(tmp_path / "a.zip", whole_submission((24, 48))[0]))
    assert "Lost&Found are 1024 x 2048 pixels (H x W), but 0_instanceIds_0_1.png is 24 x 48" in fault
    for files in (MASKS, BOXES):
        faults = " ".join(verify_submission(write(tmp_path / "a.zip", files)))
        assert all(f" {frames}." in faults for frames in ("2,239", "100", "412"))


def test_a_json_file_alone_is_no_submission(tmp_path):
    (fault,) = verify_submission(write(tmp_path, {"results.json": BOXES["roadanomaly.json"]}) / "results.json")
    assert "is not a zip" in fault and "Zip fishyscapes.json" in fault


@pytest.mark.parametrize(("task", "files", "other"), [("segmentation", MASKS, BOXES), ("detection", BOXES, MASKS)])
def test_the_official_verifiers_command_line(run, tmp_path, expected_files, task, files, other):
    command = "verify", "--task", task, "--expected_files", expected_files
    assert run(*command, write(tmp_path / "a.zip", files)) == (0, "No faults.\n", "")
    assert run(*command, write(tmp_path / "b.zip", other))[0] == 1


NOTED = {
    "extra frame": (
        MASKS | {"roadanomaly/x_instanceIds_pred.txt": b"x_instanceIds_0_1.png 1 1"},
        "does not score these",
    ),
    "negative box": (result(bbox=[5, 5, -1, 1]), "negative width"),
    "one far box": (result(bbox=[3000, 5, 1, 1]), "far past the frame"),
}


@pytest.mark.parametrize("case", NOTED)
def test_what_does_no_harm_is_a_note(run, tmp_path, expected_files, case):
    status, _, err = run("verify", write(tmp_path / "a.zip", NOTED[case][0]), "--expected-files", expected_files)
    assert status == 0 and NOTED[case][1] in err


def written(path, preds, target, **options):
    with SubmissionWriter(path, **options) as writer:
        for pred, frame in sorted(zip(preds, target, strict=True), key=lambda pair: len(pair[0]["scores"])):
            writer.add(frame["dataset"], f"photos/{frame['image_id'][:-4]}.JPG", pred)
    return path


@pytest.mark.parametrize(
    "form", [lambda m: m, cases.to_rles, lambda m: m[:, None].float()], ids=["bool", "RLE", "float"]
)
def test_written_masks(tmp_path, expected_files, form):
    preds, target = sub.frames()
    preds = [{**pred, "masks": form(pred["masks"])} for pred in preds]
    path = written(tmp_path / "new/a.zip", preds, target, description={"name": "Ours: v2"})
    labels = write(tmp_path / "labels", LABELS)
    assert verify_submission(path, expected_files) == []
    assert evaluate_submission(path, labels).scores() == sub.mask_scores()

    with zipfile.ZipFile(path) as archive:
        assert archive.read("description.txt") == b"name: Ours: v2\n"
        files = {name: archive.read(name) for name in archive.namelist()}
    folder = write(tmp_path / "official", edited(files, "_pred.txt", lambda data: data.replace(b" 1 ", b" 26 ")))
    official = references.cityscapes_files(
        sorted(labels.glob("fishyscapes/*")), sorted(folder.glob("fishyscapes/*.txt")), folder
    )
    assert official.mean() == pytest.approx(sub.mask_scores()["fishyscapes/ap"], abs=1e-12)


@pytest.mark.parametrize("key", ["boxes", "masks"])
@pytest.mark.parametrize("shift", [0, -1e6])
def test_written_boxes(tmp_path, expected_files, key, shift):
    preds, target = sub.frames()
    preds = [{key: pred[key], "scores": pred["scores"].double() + shift} for pred in preds]
    path = written(tmp_path / "a.zip", preds, target, iou_type="bbox", box_format="xywh")
    assert verify_submission(path, expected_files) == []
    assert evaluate_submission(path, write(tmp_path / "labels", LABELS)).scores() == sub.box_scores()

    with zipfile.ZipFile(path) as archive:
        results = json.loads(archive.read("fishyscapes.json"))
    labels = json.loads(LABELS["fishyscapes_label.json"])
    for annotation in labels["annotations"]:
        annotation.update(id=annotation["id"] + 1, iscrowd=0, area=1)
    in_memory = sub.box_scores(["fishyscapes"], placeholders=False)
    references.assert_agree(in_memory, references.coco_json(labels, results, "bbox")[0])


def test_only_anomaly_labels_are_written(tmp_path):
    pred = {"boxes": torch.tensor([[1, 2, 4, 6]] * 2), "scores": [0.5, 0.25], "labels": [3, 4]}
    with SubmissionWriter(tmp_path / "a.zip", "bbox", anomaly_labels=[4]) as writer:
        writer.add("roadanomaly", "a.b", pred)
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        results = json.loads(archive.read("roadanomaly.json"))
    assert results == [{"image_id": "a.b.png", "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.25}]


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
def test_a_failure_leaves_the_old_zip_and_no_other_file(tmp_path, iou_type):
    path = tmp_path / "a.zip"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), SubmissionWriter(path, iou_type, "xywh") as writer:
        writer.add("roadanomaly", "a.png", sub.frames()[0][0])
        raise KeyboardInterrupt
    with pytest.raises(ValueError, match="No frame"), SubmissionWriter(path, iou_type):
        pass
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_a_refused_frame_changes_nothing(tmp_path):
    pred = sub.frames()[0][0]
    with SubmissionWriter(tmp_path / "a.zip") as writer:
        writer.add("roadanomaly", "a.png", pred)
        for arguments, message in [
            (("roadanomaly", "a.jpg", pred), "added twice"),
            (("../up", "b.png", pred), "knows only"),
            (("roadanomaly", "b c.png", pred), "spaces"),
            (("roadanomaly", 3, pred), "file name"),
            (("roadanomaly", "b.png", pred | {"masks": pred["masks"] / 2}), r'preds\["masks"\] holds probabilities'),
        ]:
            with pytest.raises((ValueError, TypeError), match=message):
                writer.add(*arguments)
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert len(archive.namelist()) == 3 + 1 + len(pred["scores"])
    with pytest.raises(RuntimeError, match="with"):
        writer.add("roadanomaly", "b.png", pred)
    for options in ({"iou_type": "bbox", "description": {"name": "a"}}, {"description": {"name": "a\nb"}}):
        with pytest.raises(ValueError, match="description"):
            SubmissionWriter(tmp_path / "b.zip", **options)
