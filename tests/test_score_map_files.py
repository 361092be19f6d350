"""`oodis-metrics evaluate` and `evaluate_score_maps` on folders of score maps."""

import ast
import contextlib
import io
import json
import threading
import time
import tracemalloc

import cases
import numpy as np
import pytest
import submissions as sub
import torch
from submissions import SIZE, only, png, renamed, scores, write

from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP
from oodis_metrics.cli import main
from oodis_metrics.evaluation import load_all
from oodis_metrics.io import FileError, evaluate_score_maps
from oodis_metrics.predictions import from_score_map

TRACKS = {"roadanomaly": "anomaly", "roadobstacle": "obstacle"}
FOLDERS = {"roadanomaly": "RoadAnomaly21", "roadobstacle": "RoadObstacle21"}


def frame(seed):
    """A label, and a map in steps of 1/8 that finds most of it. Every format holds those steps exactly."""
    rng = np.random.default_rng(seed)
    label = np.zeros(SIZE, np.uint8)
    label[5 : 30 + seed, 5:40] = label[20:35, 60 + seed : 80] = 1
    label[-4:] = 255
    found = np.roll(label == 1, seed + 1, axis=1) + cases.rectangle(SIZE, 0, 85, 9, 9) * 0.5
    return (np.round(8 * (3 * found + rng.random(SIZE))) / 8).astype(np.float32), label


# The names repeat between the sets, as in the downloads.
FRAMES = {(dataset, f"validation_{n}"): frame(3 * i + n) for i, dataset in enumerate(TRACKS) for n in range(3)}
LABELS = {f"{FOLDERS[key[0]]}/labels_masks/{key[1]}_labels_semantic.png": png(each[1]) for key, each in FRAMES.items()}
A_MAP, A_LABEL = "RoadAnomaly21/validation_0", next(iter(LABELS))


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def hdf5(file, fill):
    with pytest.importorskip("h5py").File(file, "w") as contents:
        fill(contents)


def map_files(end=".npy", encode=lambda values: saved(np.save, values)):
    return {f"{FOLDERS[dataset]}/{name}{end}": encode(each[0]) for (dataset, name), each in FRAMES.items()}


MAPS = map_files()


def in_memory(threshold=None, maps=None, pixel_protocol="exact", **instance_options):
    """The scores of the three metrics, as a validation loop gets them."""
    maps = maps or [each[0] for each in FRAMES.values()]
    target = [{"semantic_map": each[1], "dataset": key[0], "image_id": key[1]} for key, each in FRAMES.items()]
    pixels, components = AnomalyPixelAP(protocol=pixel_protocol), AnomalyComponentF1(TRACKS, threshold)
    for metric in (pixels, components):
        metric.update([{"score_map": each} for each in maps], target)
    best = pixels.evaluate().thresholds()
    used = best if threshold is None else dict.fromkeys(TRACKS, threshold)
    preds = [
        from_score_map(each, used[key[0]] - 1e-4 * (threshold is None)) for each, key in zip(maps, FRAMES, strict=True)
    ]
    result = cases.score(preds, target, **instance_options) | cases.floats(pixels.compute() | components.compute())
    return result | {f"{name}/threshold": value for name, value in used.items()}


@pytest.fixture
def evaluate(run, tmp_path):
    def evaluate(maps, labels=LABELS, *options, name="maps"):
        return run("evaluate", write(tmp_path / name, maps), write(tmp_path / "labels", labels), "--json", *options)

    return evaluate


SAVED = {
    "npy": (".npy", lambda m: saved(np.save, m)),
    "with a suffix and a channel": ("_anomaly.npy", lambda m: saved(np.save, m[None])),
    "big-endian by columns": (".NPY", lambda m: saved(np.save, np.asfortranarray(m, ">f8"))),
    "after the photograph's name": (".jpg.npy", lambda m: saved(np.save, m[..., None])),
    "npz": (".npz", lambda m: saved(np.savez_compressed, m)),
    "npz with more": (".npz", lambda m: saved(np.savez, logits=np.zeros(3), anomaly_scores=m)),
    "hdf5": (".hdf5", lambda m: saved(hdf5, lambda f: f.create_dataset("value", data=m.astype("f2"), compression=9))),
}


@pytest.mark.parametrize("how", SAVED)
def test_files_score_as_in_memory(evaluate, how):
    result = evaluate(map_files(*SAVED[how]), name="maps.zip" if how.startswith("np") else "maps")
    assert scores(result) == pytest.approx(in_memory(), abs=1e-12) and result[2] == ""
    assert 0 < scores(result)["ap"] < 1


def test_the_options(evaluate):
    assert scores(evaluate(MAPS, LABELS, "--threshold", 1.5)) == in_memory(1.5)
    assert scores(evaluate(MAPS, LABELS, "--threshold", 1.5, "--task", "detection")) == in_memory(1.5, iou_type="bbox")
    result = evaluate(MAPS, LABELS, "--threshold", 0, "--pixel-protocol", "smiyc", "--protocol", "coco")
    assert scores(result) == in_memory(0, pixel_protocol="smiyc", protocol="coco")
    assert "holds no score map" in evaluate(sub.MASKS, LABELS, "--resize", name="masks")[2]
    assert "must be a finite number" in evaluate(MAPS, LABELS, "--threshold", "nan")[2]


def test_a_perfect_map_of_two_values_scores_one(evaluate):
    maps = {name: saved(np.save, each[1] == 1) for name, each in zip(MAPS, FRAMES.values(), strict=True)}
    result = scores(evaluate(maps))
    assert (result["ap"], result["pixel_ap"], result["fpr95"], result["roadobstacle/component_f1"]) == (1, 1, 0, 1)


def test_small_maps_need_resize(evaluate):
    small = map_files(encode=lambda values: saved(np.save, values[::2, ::2]))
    assert "is 24 x 48 pixels, but its label is 48 x 96. Add --resize" in evaluate(small)[2]
    enlarged = [
        torch.nn.functional.interpolate(torch.tensor(each[0][None, None, ::2, ::2]), SIZE, mode="bilinear")[
            0, 0
        ].numpy()
        for each in FRAMES.values()
    ]
    assert scores(evaluate(small, LABELS, "--resize", "--threshold", 2)) == pytest.approx(in_memory(2, enlarged))


def test_the_track_follows_from_a_name_or_the_option(run, tmp_path):
    maps, labels = write(tmp_path / "maps", MAPS), write(tmp_path / "labels", LABELS)
    expected = in_memory()
    for dataset, folder in FOLDERS.items():
        for within in (folder, f"{folder}/labels_masks", ""):
            assert (
                scores(run("evaluate", maps / folder, labels / within, "--json"))["siou"] == expected[f"{dataset}/siou"]
            )
    own = write(tmp_path / "a", only(MAPS, "RoadObstacle21/")), write(tmp_path / "b", only(LABELS, "RoadObstacle21/"))
    result = run("evaluate", *own, "--json")
    assert "siou" not in scores(result) and "Give it as --track" in result[2]
    assert scores(result)["threshold"] == expected["roadobstacle/threshold"]
    assert scores(run("evaluate", *own, "--json", "--track", "obstacle"))["siou"] == expected["roadobstacle/siou"]


def test_the_layouts_that_people_download(evaluate):
    maps = renamed(
        MAPS, RoadAnomaly21="anomaly_p/ours/AnomalyTrack-all", RoadObstacle21="anomaly_p/ours/ObstacleTrack-all"
    )
    labels = renamed(LABELS, RoadAnomaly21="dataset_AnomalyTrack", RoadObstacle21="dataset_ObstacleTrack")
    labels |= renamed(labels, _semantic="_semantic_color") | {"dataset_AnomalyTrack/images/validation_0.jpg": b""}
    result = evaluate(maps, labels)
    assert scores(result) == in_memory() and result[2] == ""


def test_fishyscapes_labels_have_a_running_number(evaluate):
    name, (score_map, label) = "04_Weg_8_000000_000030", frame(0)
    result = evaluate({f"{name}_leftImg8bit.npy": saved(np.save, score_map)}, {f"0000_{name}_labels.png": png(label)})
    assert scores(result)["frames"] == 1


@pytest.mark.parametrize("folder", ["fs_lost_and_found", "FS_LAF", "fishyscapes/LostAndFound", "fishyscapes/Static"])
def test_fishyscapes_has_the_anomaly_track_under_all_its_names(run, tmp_path, folder):
    maps = write(tmp_path / "maps", only(MAPS, "RoadAnomaly21/"))
    labels = write(tmp_path / folder, only(LABELS, "RoadAnomaly21/"))
    for given in (labels, labels / "labels_masks"):
        assert scores(run("evaluate", maps, given, "--json"))["siou"] == in_memory()["roadanomaly/siou"]


def test_the_two_sets_within_a_folder_of_fishyscapes_are_not_pooled(run, tmp_path):
    folders = {"RoadAnomaly21": "fishyscapes/LostAndFound", "RoadObstacle21": "fishyscapes/Static"}
    maps, labels = write(tmp_path / "a", renamed(MAPS, **folders)), write(tmp_path / "b", renamed(LABELS, **folders))
    expected = in_memory()
    for within, first, second in (("", "fishyscapes", "fs_static"), ("fishyscapes", "LostAndFound", "Static")):
        result = scores(run("evaluate", maps / within, labels / within, "--json"))
        assert result[f"{first}/siou"] == expected["roadanomaly/siou"]
        assert result[f"{second}/pixel_ap"] == expected["roadobstacle/pixel_ap"]


def test_the_folders_of_two_different_sets_get_a_note(run, tmp_path):
    maps, labels = write(tmp_path / "maps", MAPS), write(tmp_path / "labels", LABELS)
    err = run("evaluate", maps / "RoadAnomaly21", labels / "RoadObstacle21/labels_masks")[2]
    assert err.startswith("The results are in RoadAnomaly21, but the labels in RoadObstacle21.")


@pytest.mark.parametrize(("road", "kind", "is_refused"), [(1, 2, True), (1, 41, True), (1, 26, False), (7, 26, False)])
def test_the_own_labels_of_lost_and_found_are_not_taken_for_the_benchmarks(evaluate, road, kind, is_refused):
    name, (score_map, label) = "04_Weg_8_000000_000000", FRAMES["roadobstacle", "validation_0"]
    ids = np.select([label == 0, label == 1], [road, 1000 * kind]).astype(np.uint16)
    labels = {f"gtCoarse/test/04_Weg_8/{name}_gtCoarse_instanceIds.png": png(ids)}
    status, _, err = evaluate({f"{name}.npy": saved(np.save, score_map)}, labels, "--track", "obstacle")
    assert (status == 1) == ("Lost&Found's own ids" in err) == is_refused


def test_labels_with_white_anomalies_and_maps_as_pictures(evaluate):
    white = {name: png((each[1] == 1) * np.uint8(255)) for name, each in zip(LABELS, FRAMES.values(), strict=True)}
    assert "anomalies are 1, and 255 is void" in evaluate(MAPS, white)[2]
    assert "Score maps are *.npy" in evaluate({f"{A_MAP}.png": b""}, name="pictures")[2]


def test_a_table_is_utf8_whatever_the_code_page(run, tmp_path):
    run("evaluate", write(tmp_path / "maps", MAPS), write(tmp_path / "labels", LABELS), "--save", tmp_path / "a.oodis")
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as out:
        assert main(["table", str(tmp_path / "a.oodis"), "--format", "markdown"]) == 0
    assert "FPR95 ↓" in out.buffer.getvalue().decode()


def test_against_the_benchmarks_labels(evaluate):
    _, target = sub.frames()
    maps = [(each["cityscapes_ids"].numpy() >= 26000) + frame(0)[0] / 3 for each in target]
    files = {f"{t['dataset']}/{t['image_id'][:-4]}.npy": saved(np.save, m) for m, t in zip(maps, target, strict=True)}
    expected = cases.score([from_score_map(each, 0.9) for each in maps], target)
    assert scores(evaluate(files, sub.LABELS, "--threshold", 0.9)).items() >= expected.items()


def test_masks_and_boxes_against_semantic_labels(evaluate, tmp_path):
    preds, target = sub.frames()
    ids = [each.pop("cityscapes_ids").numpy() for each in target]
    values = [np.select([each >= 26000, each == 0], [1, 255]).astype(np.uint8) for each in ids]
    labels = {f"{t['dataset']}/{t['image_id'][:-4]}_labels.png": png(v) for t, v in zip(target, values, strict=True)}
    target = [
        {"semantic_map": v, "dataset": t["dataset"], "image_id": t["image_id"]}
        for t, v in zip(target, values, strict=True)
    ]
    assert scores(evaluate(sub.MASKS, labels)) == cases.score(preds, target)
    boxes = scores(evaluate(sub.BOXES, labels, name="boxes"))
    assert boxes["ap"] == cases.score(preds, target, iou_type="bbox", box_format="xywh")["ap"] > 0


def test_the_table_and_the_files(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "maps", MAPS), write(tmp_path / "labels", LABELS)
    status, out, err = run("evaluate", "maps", "labels", "out", "--save", "ours.oodis", "--report", "r.html")
    lines, expected = out.splitlines(), in_memory()
    assert (status, err) == (0, "") and lines[0].endswith("Protocol: cityscapes. Pixel protocol: exact.")
    assert all(f"{100 * expected[key]:.2f}" in lines[4].split() for key in ("ap", "pixel_ap", "fpr95", "siou"))
    assert (
        f"score >= {expected['roadobstacle/threshold']:g}, the best pixel F1. Component scores: obstacle" in lines[-1]
    )
    assert "score > 2, as given" in run("evaluate", "maps", "labels", "--threshold", 2)[1]
    assert (tmp_path / "out/scores.txt").read_text().startswith(f"AP: {100 * expected['ap']}\n")
    result = evaluate_score_maps("maps", "labels")
    assert [each.scores() for each in load_all("ours.oodis")] == [each.scores() for each in result.evaluations]
    assert expected.items() >= result.scores().items()
    assert all(f"{100 * expected[key]:.2f}" in run("table", "ours.oodis")[1] for key in ("ap", "pixel_ap", "siou"))
    assert "FPR95" in (tmp_path / "r.html").read_text()


def header_alone(shape):
    return saved(np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": shape})


def linked(contents):
    contents["value"] = pytest.importorskip("h5py").ExternalLink("other.hdf5", "value")


VALUES = frame(0)[0]
REFUSED = {
    "pickled": (".npy", lambda: saved(np.save, np.array([[{}]])), "pickled Python objects, which are never loaded"),
    "complex": (".npy", lambda: saved(np.save, VALUES * 1j), "complex64"),
    "logits": (".npy", lambda: header_alone((19, *SIZE)), "has the shape (19, 48, 96)"),
    "huge": (".npy", lambda: header_alone((10**6, 10**6)), "over the limit"),
    "transposed": (".npy", lambda: header_alone(SIZE[::-1]), "with the height first"),
    "cut": (".npy", lambda: saved(np.save, VALUES)[:-9], "cannot be read as a .npy file"),
    "NaN": (".npy", lambda: saved(np.save, VALUES * np.nan), "finite"),
    "two arrays": (".npz", lambda: saved(np.savez, a=VALUES, b=VALUES), "holds the arrays a, b"),
    "no zip": (".npz", lambda: b"text", "cannot be read as a .npz file"),
    "huge HDF5": (
        ".hdf5",
        lambda: saved(hdf5, lambda f: f.create_dataset("value", (10**6,) * 2, "f2", chunks=True)),
        "over the limit",
    ),
    "other file": (".hdf5", lambda: saved(hdf5, linked), "no array within this file"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_file_and_the_cause(evaluate, tmp_path, case):
    end, data, message = REFUSED[case]
    status, out, err = evaluate(
        renamed(MAPS, **{f"{A_MAP}.npy": A_MAP + end}) | {A_MAP + end: data()}, LABELS, "--resize"
    )
    assert (status, out) == (1, "") and err.startswith(f"error: {tmp_path}/maps/{A_MAP}{end}: ") and message in err


def test_a_missing_map_and_a_stray_label_value(tmp_path):
    maps, labels = write(tmp_path / "maps", MAPS), write(tmp_path / "labels", LABELS | {A_LABEL: png(frame(0)[1] + 2)})
    with pytest.raises(FileError, match=f"labels/{A_LABEL}: holds"):
        evaluate_score_maps(maps, labels)
    (maps / f"{A_MAP}.npy").unlink()
    with pytest.raises(FileError, match=f"lacks the score map for .*{A_LABEL}"):
        evaluate_score_maps(maps, labels)


def test_memory_does_not_grow_with_the_maps(tmp_path):
    score_map, label = (np.kron(each, np.ones((5, 5), each.dtype)) for each in frame(0))
    files = {
        f"{n}{end}": data
        for n in range(100)
        for end, data in ((".npy", saved(np.save, score_map)), ("_labels.png", png(label)))
    }
    evaluate_score_maps(write(tmp_path / "warm", MAPS), write(tmp_path / "labels", LABELS))
    folder = write(tmp_path / "all", files)
    tracemalloc.start()
    try:
        assert evaluate_score_maps(folder, folder, track="obstacle").scores()["frames"] == 100
        assert tracemalloc.get_traced_memory()[1] < 75 * score_map.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", ["enet", "blend"])
@pytest.mark.parametrize(("protocol", "tolerance"), [("exact", 1e-4), ("smiyc", 1e-12)])
def test_the_public_labels(shared_data, method, protocol, tolerance):
    if method == "blend":
        pytest.importorskip("h5py")
    folder = shared_data / "score_maps"
    result = evaluate_score_maps(folder / method, folder / "labels", pixel_protocol=protocol).scores()
    for dataset, name in FOLDERS.items():
        expected = json.loads((folder / "expected.json").read_text())[method][name]
        for key in ("pixel_ap", "fpr95", "auroc", "pixel_f1"):
            assert result[f"{dataset}/{key}"] == pytest.approx(expected[protocol][key], abs=tolerance)
        for key in ("siou", "ppv", "component_f1"):
            assert result[f"{dataset}/{key}"] == pytest.approx(expected["smiyc"][key], abs=1e-12)


def test_no_two_threads_parse_a_header_at_once(evaluate, monkeypatch):
    """Python 3.11.7, among others, then fails at random with "AST constructor recursion depth mismatch"."""
    literal_eval, parsing, at_once = ast.literal_eval, set(), []

    def slowly(text):
        parsing.add(threading.get_ident())
        time.sleep(0.01)
        at_once.append(len(parsing))
        parsing.remove(threading.get_ident())
        return literal_eval(text)

    monkeypatch.setattr(ast, "literal_eval", slowly)
    assert scores(evaluate(MAPS)) == pytest.approx(in_memory(), abs=1e-12)
    assert set(at_once) == {1}
