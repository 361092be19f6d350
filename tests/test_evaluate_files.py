"""`oodis-metrics evaluate` and `compare` on files as people make them."""

import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import cases
import numpy as np
import pytest
import submissions as sub
import torch
from PIL import Image
from submissions import (
    A_LABEL,
    A_LIST,
    A_MASK,
    BOXES,
    LABELS,
    MASKS,
    PNG_LABELS,
    SIZE,
    edited,
    edited_json,
    only,
    png,
    renamed,
    scores,
    write,
)

import oodis_metrics
from oodis_metrics.io import FileError, evaluate_submission, read_target, verify_submission
from oodis_metrics.tables import results_table


@pytest.fixture
def evaluate(run, tmp_path):
    def evaluate(submission, labels=LABELS, name="submission.zip"):
        return run("evaluate", write(tmp_path / name, submission), write(tmp_path / "labels", labels), "--json")

    return evaluate


def overall(scores):
    return {key: value for key, value in scores.items() if "/" not in key}


def palette(mask, colours):
    image = Image.frombytes("P", mask.shape[::-1], mask.astype(np.uint8).tobytes())
    image.putpalette(colours)
    return image


def raw_png(width, height, bits, colour_type, rows=b""):
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def channels(*planes):
    return np.stack([np.broadcast_to(plane, SIZE) for plane in planes], axis=-1).astype(np.uint8)


ENCODINGS = {
    "1-bit": png,
    "0/1": lambda m: png(m.astype(np.uint8)),
    "16-bit 0/1": lambda m: png(m.astype(np.uint16)),
    "16-bit 0/256": lambda m: png(m * np.uint16(256)),
    "transparent 0": lambda m: png(m * np.uint8(255), transparency=0),
    "palette": lambda m: png(palette(m, [0, 0, 0, 128, 0, 0])),
    "palette 0/255": lambda m: png(Image.fromarray(m * np.uint8(255)).convert("P")),
    "palette with black second": lambda m: png(palette(~m, [255, 255, 255, 0, 0, 0])),
    "palette all black": lambda m: png(palette(m, [0] * 768)),
    "RGB 0/1": lambda m: png(channels(m, m, m)),
    "RGB blue": lambda m: png(channels(0, 0, m * 255)),
    "RGBA with the shape twice": lambda m: png(channels(*[m * 255] * 4)),
    "RGBA": lambda m: png(channels(m * 255, m * 255, m * 255, 255)),
    "grey and alpha": lambda m: png(channels(m, 255)),
    "16-bit RGB 0/1": lambda m: raw_png(
        *SIZE[::-1], 16, 2, b"".join(b"\0" + r.astype(">u2").tobytes() for r in channels(m, m, m))
    ),
}
SAVED = {
    "clean": MASKS,
    "wrapped": only(MASKS, "", "my results/"),
    "macOS": MASKS | only(MASKS, "roadanomaly/", "__MACOSX/roadanomaly/._") | {".DS_Store": b"\0"},
    "backslashes": {name.replace("/", "\\"): data for name, data in MASKS.items()},
    "dot slash": only(MASKS, "", "./"),
    "other files": MASKS | {"description.txt": b"name: x", "config.json": b"{}"},
    "CRLF": edited(MASKS, ".txt", lambda data: data.replace(b"\n", b"\r\n")),
    "BOM": edited(MASKS, ".txt", lambda data: b"\xef\xbb\xbf" + data),
    "blank lines": edited(MASKS, ".txt", lambda data: b"\n" + data.replace(b"\n", b"\n \n")),
    "tabs": edited(MASKS, ".txt", lambda data: data.replace(b" ", b"\t")),
    "spaces": edited(MASKS, ".txt", lambda data: b" " + data.replace(b" ", b"   ").replace(b"\n", b" \n")),
    "two fields": edited(MASKS, ".txt", lambda data: data.replace(b" 1 ", b" ")),
    "four fields": edited(MASKS, ".txt", lambda data: data.replace(b" 1 ", b" 1 0.5 ")),
    "label as a float": edited(MASKS, ".txt", lambda data: data.replace(b" 1 ", b" 26.0 ")),
    "repeated lines": edited(MASKS, ".txt", lambda data: data * 2),
    "detectron2's lists": {n.replace("gtCoarse_instanceIds_pred", "leftImg8bit_pred"): d for n, d in MASKS.items()},
    "plain lists": {name.replace("_instanceIds_pred", ""): data for name, data in MASKS.items()},
    "capitals": {name.replace(".txt", ".TXT"): data for name, data in MASKS.items()},
    "empty list": edited(MASKS, "000010_gtCoarse_instanceIds_pred.txt", lambda data: b""),
    "tiny placeholder": edited(MASKS, "000010_gtCoarse_instanceIds_0_1.png", lambda data: png(np.zeros((1, 1), bool))),
}


@pytest.mark.parametrize("variant", [*SAVED, *ENCODINGS])
def test_masks_score_as_in_memory(evaluate, variant):
    assert scores(evaluate(SAVED.get(variant) or sub.mask_files(ENCODINGS[variant]))) == sub.mask_scores()


@pytest.mark.parametrize("name", ["submission.zip", "folder"])
@pytest.mark.parametrize("labels", [LABELS, PNG_LABELS], ids=["JSON", "PNG"])
def test_boxes_score_as_in_memory(evaluate, name, labels):
    with_bom = edited(only(BOXES, "", "wrapped/"), ".json", lambda data: b"\xef\xbb\xbf" + data)
    assert scores(evaluate(with_bom, labels, name)) == sub.box_scores()


def test_one_flat_data_set_against_the_public_download(evaluate):
    labels = only(LABELS, "fishyscapes/", "gtCoarse/test/01_Str/")
    labels |= {name.replace("instanceIds", "color"): b"other" for name in labels}
    unlabelled = {"09_Platz_000000_000000_gtCoarse_instanceIds_pred.txt": b"\xff never read"}
    status, out, err = evaluate(only(MASKS, "fishyscapes/") | unlabelled, labels, "folder")
    assert (status, json.loads(out)) == (0, overall(sub.mask_scores(["fishyscapes"])))
    assert err.startswith("Predicted frames without labels, skipped: 1, such as '") and err.count("\n") == 1
    result = evaluate(MASKS, labels)
    assert scores(result) == sub.mask_scores(["fishyscapes"]) and "skipped: 5" in result[2]


def test_data_sets_come_from_either_side(evaluate):
    assert scores(evaluate(only(MASKS, "roadanomaly/"))) == sub.mask_scores(["roadanomaly"])
    assert scores(
        evaluate(
            {
                name: b"" if name[-1] == "/" else data
                for name, data in MASKS.items()
                if "roada" in name or name[-1] == "/"
            }
        )
    ) == sub.mask_scores(["roadanomaly"])
    assert scores(evaluate({name.split("/")[1]: data for name, data in MASKS.items() if data})) == sub.mask_scores()


def test_data_sets_of_ones_own_with_the_same_frame_names(evaluate):
    def twice(files):
        return only(files, "roadanomaly/", "day/") | only(files, "roadanomaly/", "night/")

    result = scores(evaluate(twice(MASKS), twice(LABELS)))
    assert result["day/ap"] == result["night/ap"] == sub.mask_scores(["roadanomaly"])["ap"]


@pytest.mark.parametrize("names", [("day", "night"), ("RoadAnomaly21", "road_obstacle")], ids=str)
@pytest.mark.parametrize("labels", [LABELS, PNG_LABELS], ids=["JSON", "PNG"])
def test_other_names_and_wrapping_folders_keep_the_weights(evaluate, names, labels):
    both, names = ["roadanomaly", "roadobstacle"], dict(zip(["roadanomaly", "roadobstacle"], names, strict=True))
    masks, boxes = (
        {name: data for name, data in renamed(files, **names).items() if "fishy" not in name}
        for files in (MASKS, BOXES)
    )
    labels = only(renamed(labels, **names), "", "download/")
    nested = {name.replace("/", "/preds/"): data for name, data in masks.items()}
    status, out, err = evaluate(nested, labels)
    assert (status, err) == (0, "Labelled but not submitted, so not scored: fishyscapes.\n")
    assert overall(json.loads(out)) == overall(sub.mask_scores(both))
    assert overall(scores(evaluate(boxes | {"config.json": b"{}"}, labels))) == overall(sub.box_scores(both))
    assert overall(scores(evaluate(only(masks, names["roadanomaly"], names["roadanomaly"]), labels)))["frames"] == 2


@pytest.mark.parametrize("prefix", ["", "fishyscapes/"])
def test_scenes_are_no_data_sets(evaluate, prefix):
    masks, labels = (
        {f"{name[:6]}/{name}": data for name, data in only(files, "fishyscapes/").items()} for files in (MASKS, LABELS)
    )
    assert overall(scores(evaluate(only(masks, "", prefix), labels))) == overall(sub.mask_scores(["fishyscapes"]))
    assert "lacks 02_Weg" in evaluate(only(masks, "01_Str", f"{prefix}01_Str"), labels)[2]


def test_accents_stored_apart(evaluate):
    apart = edited(BOXES, ".json", lambda data: data.replace(rb"\u00e8", rb"e\u0300"))
    assert apart != BOXES and scores(evaluate(apart)) == sub.box_scores()
    assert scores(evaluate(renamed(MASKS, è="e\u0300"))) == sub.mask_scores()


def test_one_json_file(run, tmp_path):
    labels = write(tmp_path / "labels", LABELS)
    expected = sub.box_scores(["roadanomaly"])
    for name in ("roadanomaly.json", "results.json"):
        (tmp_path / name).write_bytes(BOXES["roadanomaly.json"])
        for where in (labels, labels / "roadanomaly_label.json"):
            assert scores(run("evaluate", tmp_path / name, where, "--json")) == expected
        assert scores(run("evaluate", tmp_path / name, labels / "roadanomaly", "--json"))["ap"] == expected["ap"]


def test_frames_and_data_sets_without_boxes(evaluate):
    without = edited_json(
        BOXES, "fishyscapes.json", lambda results: results.remove(next(r for r in results if not r["score"]))
    )
    result = evaluate(without)
    assert scores(result) == sub.box_scores(placeholders=False) and "without any box" in result[2]
    result = scores(evaluate(BOXES | {"roadanomaly.json": b"[]"}))
    assert (result["roadanomaly/ap"], result["frames"]) == (0, 8)
    assert scores(evaluate({"roadanomaly.json": b"[]"}))["frames"] == 2


def test_a_data_set_without_objects_is_null_with_a_warning(evaluate):
    status, out, err = evaluate(
        BOXES, edited_json(LABELS, "roadanomaly_label.json", lambda file: file["annotations"].clear())
    )
    assert (status, json.loads(out)["roadanomaly/ap"]) == (0, None)
    assert err.startswith("warning: There are no objects in 'roadanomaly'")


@pytest.mark.parametrize(
    ("files", "keys"), [(MASKS, "AP AP50"), (BOXES, "AP AP50 AR1 AR10 AR100")], ids=["masks", "boxes"]
)
def test_the_table_and_scores_txt_and_nothing_else(run, tmp_path, monkeypatch, files, keys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "submission", files), write(tmp_path / "labels", LABELS)
    before = set(tmp_path.rglob("*"))
    status, out, err = run("evaluate", "submission", "labels", "--report", "out/r.html", "out")
    expected = sub.mask_scores() if files is MASKS else sub.box_scores()
    assert (status, err) == (0, "")
    assert [line.split()[0] for line in out.splitlines()] == ["Task:", "data", *sub.IMAGES, "weighted"]
    named = "segmentation (masks). Protocol: cityscapes." if files is MASKS else "detection (boxes). Protocol: coco."
    assert out.splitlines()[0] == f"Task: {named}"
    assert out.splitlines()[-1].split()[1] == f"{100 * expected['ap']:.2f}"
    assert set(tmp_path.rglob("*")) - before == {tmp_path / "out", tmp_path / "out/scores.txt", tmp_path / "out/r.html"}
    assert (tmp_path / "out/scores.txt").read_text() == "".join(
        f"{k}: {expected[k.lower()] * 100}\n" for k in keys.split()
    )


def line(text):
    return MASKS | {A_LIST: text.encode()}


def result(**change):
    return edited_json(BOXES, "roadanomaly.json", lambda results: results[1].update(change))


def without(files, unwanted):
    return {name: data for name, data in files.items() if name != unwanted}


SHAPE = cases.rectangle(SIZE, 5, 5, 9, 9)
NAME = A_MASK.split("/")[1]
REFUSED = {
    "truncated": (MASKS | {A_MASK: MASKS[A_MASK][:-30]}, LABELS, f"{A_MASK}: cannot be read as a PNG"),
    "not a PNG": (MASKS | {A_MASK: b"\xff\xd8\xff"}, LABELS, f"{A_MASK}: cannot be read as a PNG"),
    "wrong size": (MASKS | {A_MASK: png(SHAPE[:20])}, LABELS, f"{A_MASK}: is 20 x 96 pixels, but its label is 48 x 96"),
    "huge": (MASKS | {A_MASK: raw_png(60_000, 60_000, 8, 0)}, LABELS, "over the limit"),
    "colour map": (MASKS | {A_MASK: png(channels(68, SHAPE * 200, 84))}, LABELS, "no black background"),
    "coloured palette": (MASKS | {A_MASK: png(palette(SHAPE, [9, 9, 9, 255, 0, 0]))}, LABELS, "no black background"),
    "alpha only": (MASKS | {A_MASK: png(channels(0, 0, 0, SHAPE * 255))}, LABELS, "only in the alpha channel"),
    "no list": (without(MASKS, A_LIST), LABELS, "lacks zebra0000_instanceIds_pred.txt"),
    "no mask": (without(MASKS, A_MASK), LABELS, f"{A_LIST}, line 1: the mask {NAME} is not in"),
    "one field": (line(NAME), LABELS, "line 1: is"),
    "swapped": (line(f"{NAME} 0.83 1"), LABELS, "line 1: has the label 0.83 and the score 1, which look swapped"),
    "cut-out": (MASKS | {A_MASK: png(channels(*[np.arange(96)] * 3, SHAPE * 255))}, LABELS, "another in the alpha"),
    "NaN": (line(f"\n{NAME} 1 nan"), LABELS, "line 2: the score is 'nan'"),
    "decimal comma": (line(f"{NAME} 1 0,5"), LABELS, "the score is '0,5'"),
    "twice": (line(f"{NAME} 1 0.5\n./{NAME} 1 0.4"), LABELS, "listed twice"),
    "upwards": (line(f"../../labels/{A_LABEL} 1 0.5"), LABELS, "leads outside"),
    "absolute": (line("/masks/a.png 1 0.5"), LABELS, "leads outside"),
    "escape codes": (line("\x1b[2Ja.png 1 0.5"), LABELS, r"\x1b[2Ja.png"),
    "UTF-16": (MASKS | {A_LIST: "a.png 1 1".encode("utf-16")}, LABELS, f"{A_LIST}: cannot be read as UTF-8"),
    "many masks": (line("a.png 1 1\n" * 10_001), LABELS, "over the limit of 10,000 masks"),
    "long list": (line(" " * (9 << 20)), LABELS, "over the limit of 8 MiB"),
    "two copies": (MASKS | only(MASKS, "roadanomaly/", "old/roadanomaly/"), LABELS, "is also in"),
    "two labels": (MASKS, LABELS | only(LABELS, "roadanomaly/", "old/roadanomaly/"), "has two labels"),
    "pixel label": (
        MASKS,
        LABELS | {A_LABEL: png(SHAPE + np.eye(*SIZE, 50, np.uint8) * 255)},
        f"{A_LABEL}: holds 0, 1, 255",
    ),
    "colour label": (MASKS, LABELS | {A_LABEL: png(channels(1, 2, 3))}, f"{A_LABEL}: is a colour image"),
    "all void": (MASKS, edited(LABELS, ".png", lambda _: png(np.zeros(SIZE, np.uint16))), "no object at all"),
    "no labels": (MASKS, {"notes.txt": b""}, "holds no label"),
    "lists misnamed": (
        renamed(MASKS, **{"0000_instanceIds_pred": "0000", "0001_instanceIds_pred": "0001"}),
        LABELS,
        "lacks zebra0000",
    ),
    "grey colour map": (MASKS | {A_MASK: png(SHAPE * np.uint8(185) + np.uint8(30))}, LABELS, "no black background"),
    "set misnamed": (BOXES, renamed(LABELS, roadanomaly="anomaly_val"), "the same name on both sides"),
    "labels of unknown sets": (
        only(BOXES, "roada", "roada"),
        renamed(PNG_LABELS, roadanomaly="a", roadobstacle="b"),
        "nothing tells",
    ),
    "other frames": ({"cow_instanceIds_pred.txt": b""}, LABELS, "'cow.png' matches no label"),
    "nothing": ({"notes.txt": b""}, LABELS, "neither mask lists"),
    "both kinds": (MASKS | BOXES, LABELS, "both masks and boxes"),
    "other ids": (
        edited(BOXES, "roadanomaly.json", lambda data: data.replace(b".png", b"_rgb.png")),
        LABELS,
        "'zebra0000_rgb.png' matches no label",
    ),
    "cut JSON": (
        edited(BOXES, "roadanomaly.json", lambda data: data[:-9]),
        LABELS,
        "roadanomaly.json: cannot be read as JSON",
    ),
    "deep JSON": (BOXES | {"roadanomaly.json": b'[{"a":' + b"[" * 100_000}, LABELS, "cannot be read as JSON"),
    "no list of results": (BOXES | {"roadanomaly.json": b"{}"}, LABELS, "cannot be read as a list of COCO results"),
    "infinite score": (
        result(score=float("inf")),
        LABELS,
        "result 1: has no score, or one that is not a finite number",
    ),
    "short box": (result(bbox=[1, 1, 1]), LABELS, "result 1: has no bbox, or one that is not four finite"),
    "NaN box": (result(bbox=[np.nan, 1, 1, np.nan]), LABELS, "result 1: has no bbox, or one that is not four finite"),
    "category": (result(category_id=0), LABELS, "has the categories 0, 1"),
    "no image id": (result(image_id=None), LABELS, "$[1].image_id"),
    "empty and unnamed": ({"results.json": b"[]"}, LABELS, "<set>.json"),
    "several classes": (
        BOXES,
        edited_json(LABELS, "roadanomaly_label.json", lambda file: file["annotations"][0].update(category_id=2)),
        "categories 1, 2",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_one_line_names_the_file_and_the_cause(evaluate, tmp_path, case):
    submission, labels, message = REFUSED[case]
    status, out, err = evaluate(submission, labels)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert err.startswith(f"error: {tmp_path}") and message in err


@pytest.mark.filterwarnings("ignore:Labelled but")
def test_links_stay_inside_a_submission_but_labels_may_be_linked(tmp_path):
    real = write(tmp_path / "real", LABELS)
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/all").symlink_to(real)
    (real / "roadanomaly").rename(real / "animals")
    (real / "roadanomaly").symlink_to(real / "animals")
    (real / "loop").symlink_to(real)
    submission = write(tmp_path / "submission", MASKS)
    assert evaluate_submission(submission, tmp_path / "labels").scores() == sub.mask_scores()
    (submission / A_MASK).unlink()
    (submission / A_MASK).symlink_to(real / A_LABEL)
    with pytest.raises(FileError, match="link that leads outside"):
        evaluate_submission(submission, real)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_odd_archives(tmp_path):
    labels, path = write(tmp_path / "labels.zip", LABELS), tmp_path / "a.zip"
    with pytest.raises(FileError, match="no such file"):
        evaluate_submission(path, labels)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("roadanomaly.json", "[]")
    with pytest.raises(FileError, match="deflate"):
        evaluate_submission(path, labels)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("roadanomaly.json", "[]")
    with pytest.raises(FileError, match="twice"):
        evaluate_submission(path, labels)


def damage(data, rng):
    data, place = bytearray(data), rng.integers(len(data))
    kind = rng.integers(3)
    if kind == 0:
        data[place] ^= 1 << rng.integers(8)
    else:
        del data[place : None if kind == 1 else place + rng.integers(1, 9)]
    return bytes(data)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("what", ["mask", "1-bit mask", "palette mask", "label", "zip of masks", "zip of boxes"])
def test_damage_gives_our_error_or_the_right_score(tmp_path, what):
    """These formats have checksums, so no damage may change a score."""
    rng, refused = np.random.default_rng(0), 0
    encoding = ENCODINGS.get(what.removesuffix(" mask"), ENCODINGS["0/1"])
    files = (
        {"roadanomaly.json": BOXES["roadanomaly.json"]}
        if "boxes" in what
        else only(sub.mask_files(encoding), "roadanomaly/")
    )
    submission = write(tmp_path / ("a.zip" if "zip" in what else "a"), files)
    labels = write(tmp_path / "labels", LABELS)
    victim = submission if "zip" in what else labels / A_LABEL if what == "label" else submission / NAME
    original, expected = victim.read_bytes(), evaluate_submission(submission, labels).scores()
    for _ in range(150):
        victim.write_bytes(damage(original, rng))
        verify_submission(submission)
        try:
            assert evaluate_submission(submission, labels).scores() == expected
        except FileError:
            refused += 1
    assert refused > 50


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [A_LIST, "roadanomaly.json", "roadanomaly_label.json"])
def test_damaged_text_gives_our_error_or_some_score(tmp_path, name):
    rng, refused = np.random.default_rng(0), 0
    files = {n: data for n, data in (MASKS if name == A_LIST else BOXES).items() if n.startswith("roadanomaly")}
    submission, labels = write(tmp_path / "a", files), write(tmp_path / "labels", LABELS)
    victim = (labels if "label" in name else submission) / name
    original = victim.read_bytes()
    for _ in range(200):
        victim.write_bytes(damage(original, rng))
        verify_submission(submission)
        try:
            assert 0 <= evaluate_submission(submission, labels).scores()["ap"] <= 1
        except FileError:
            refused += 1
    assert 50 < refused < 200


def test_read_target(tmp_path):
    labels, frame = write(tmp_path, LABELS | {"pixel.png": png(SHAPE)}), sub.frames()[1][0]
    target = read_target(labels / f"{sub.stem(frame)}.png", "fishyscapes")
    assert torch.equal(target.pop("cityscapes_ids"), frame["cityscapes_ids"])
    assert target == {"image_id": frame["image_id"], "dataset": "fishyscapes"}
    for name, message in (
        ("pixel.png", "pixel.png: holds 0, 1"),
        ("absent.png", "no such file"),
        ("roadanomaly", "directory"),
    ):
        with pytest.raises(FileError, match=message):
            read_target(labels / name)


def test_compare(run, tmp_path):
    a, b = write(tmp_path / "a.zip", MASKS), write(tmp_path / "b.zip", sub.mask_files(noise=0.4))
    labels = write(tmp_path / "labels", LABELS)
    expected = evaluate_submission(a, labels).compare(evaluate_submission(b, labels))["ap"]
    assert scores(run("compare", a, b, labels, "--json"))["ap"] == vars(expected)
    row = next(line for line in run("compare", a, b, labels)[1].splitlines() if line.startswith("weighted"))
    assert f"{100 * expected.difference:+.2f}" in row and row.endswith("*")
    status, _, err = run("compare", a, write(tmp_path / "c.zip", only(MASKS, "roadanomaly/")), labels)
    assert status == 1 and "same frames" in err


def test_saved_evaluations_and_their_table(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "labels", LABELS)
    for name, files in (("ours", MASKS), ("noisy", sub.mask_files(noise=0.4)), ("old/ours", MASKS), ("boxes", BOXES)):
        assert run("evaluate", write(tmp_path / "a.zip", files), "labels", "--save", f"{name}.oodis")[0] == 0
    methods = {name: oodis_metrics.load(f"{name}.oodis") for name in ("ours", "noisy")}
    assert methods["ours"].scores() == sub.mask_scores()
    for form in ("latex", "markdown", "csv"):
        assert run("table", "ours.oodis", "noisy.oodis", "--format", form) == (
            0,
            results_table(methods, form) + "\n",
            "",
        )

    def rows(*arguments):
        return [line.split(",")[0] for line in run("table", *arguments, "--format", "csv")[1].splitlines()[1:]]

    assert rows("ours.oodis", "old/ours.oodis") == ["ours", "old/ours"]
    assert rows("ours.oodis", "noisy.oodis", "--names", "A", "B", "--scores", "ar1", "--intervals") == ["A", "B"]
    pixels = oodis_metrics.AnomalyPixelAP()
    pixels.update(*oodis_metrics.synthetic.map_batch(2), dataset="night")
    instances = oodis_metrics.OoDISInstanceAP()
    instances.update(*oodis_metrics.synthetic.batch(2), dataset="night")
    for folder in ("lr0.1", "empty"):
        (tmp_path / folder).mkdir()
    pixels.evaluate().save("lr0.1/a.oodis")
    instances.evaluate().save("lr0.1/b.oodis")
    expected = results_table({"lr0.1": [instances.evaluate(), pixels.evaluate()]}, datasets=["night"])
    assert run("table", "lr0.1", "--datasets", "night") == (0, expected + "\n", "")
    for arguments, message in (
        (["empty"], "holds no saved evaluation"),
        (["."], "holds several runs"),
        (["ours.oodis", "--names", "A", "B"], "one name for each file"),
        (["a.zip"], "a.zip"),
        (["absent.oodis"], "absent.oodis"),
    ):
        status, out, err = run("table", *arguments)
        assert (status, out) == (1, "") and err.startswith("error: ") and message in err


def test_no_command_needs_torch_and_only_pixels_need_numba(tmp_path):
    masks, boxes, labels = (
        write(tmp_path / name, files) for name, files in (("m.zip", MASKS), ("b.zip", BOXES), ("l", LABELS))
    )
    expected = write(tmp_path, {"list": "\n".join(name for name in MASKS if name.endswith(".txt")).encode()}) / "list"
    verify = ["verify", "--expected-files", expected]
    for arguments in (
        ["--help"],
        [*verify, masks],
        [*verify, boxes],
        *(["evaluate", each, labels] for each in (boxes, masks)),
    ):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "oodis_metrics", *arguments], capture_output=True, text=True
        )
        assert done.returncode == 0 and "oodis_metrics.cli" in done.stderr
        modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert not {"torch", "matplotlib"} & modules
        assert ("numba" in modules) == (arguments[:2] == ["evaluate", masks])


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(tmp_path):
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80)) if hasattr(termios, "tcsetwinsize") else pytest.skip("needs Python 3.11")
    command = [
        sys.executable,
        "-m",
        "oodis_metrics",
        "evaluate",
        write(tmp_path / "m.zip", MASKS),
        write(tmp_path / "l", LABELS),
        "--json",
    ]
    out = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, check=True).stdout
    os.close(theirs)
    assert b"0/8" in os.read(ours, 4096) and json.loads(out) == sub.mask_scores()
    os.close(ours)


def expected_scores(shared_data, task):
    by_dataset = json.loads((shared_data / "benchmark/expected.json").read_text())[task]
    return {
        f"{name}/{key}".removeprefix("weighted/"): value
        for name, each in by_dataset.items()
        for key, value in each.items()
    }


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_the_benchmark_from_files(run, shared_data, task):
    folder, expected = shared_data / "benchmark", expected_scores(shared_data, task)
    result = scores(run("evaluate", folder / f"{task}.zip", folder / "labels", "--json"))
    assert {key: result[key] for key in expected} == pytest.approx(expected, abs=1e-12)
    assert verify_submission(folder / f"{task}.zip", folder / "expected_files.txt") == []


def test_the_benchmark_as_tensors(shared_data):
    folder = shared_data / "benchmark"
    masks, boxes = cases.OoDISInstanceAP(), cases.OoDISInstanceAP("bbox", box_format="xywh")
    with zipfile.ZipFile(folder / "segmentation.zip") as pngs, zipfile.ZipFile(folder / "detection.zip") as jsons:
        for path in folder.glob("labels/*/*.png"):
            dataset, target = path.parent.name, read_target(path)
            rows = [line.split() for line in pngs.read(f"{dataset}/{path.stem}_pred.txt").decode().splitlines()]
            stack = torch.tensor(np.array([Image.open(pngs.open(f"{dataset}/{row[0]}")) for row in rows])) > 0
            masks.update([{"masks": stack, "scores": torch.tensor([float(row[2]) for row in rows])}], [target], dataset)
            labels = json.loads((folder / f"labels/{dataset}_label.json").read_text())["annotations"]
            found, objects = (
                [e for e in each if e["image_id"] == target["image_id"]]
                for each in (json.loads(jsons.read(f"{dataset}.json")), labels)
            )
            pred = {
                "boxes": torch.tensor([e["bbox"] for e in found]),
                "scores": torch.tensor([e["score"] for e in found]),
            }
            boxes.update(
                [pred], [{"boxes": torch.tensor([e["bbox"] for e in objects]), "image_id": target["image_id"]}], dataset
            )
    for metric, task in ((masks, "segmentation"), (boxes, "detection")):
        expected, result = expected_scores(shared_data, task), cases.floats(metric.compute())
        assert {key: result[key] for key in expected} == pytest.approx(expected, abs=1e-12)
