"""Which files are scored against which, and that none is left out or pooled without a word."""

import sys

import numpy as np
import pytest
import submissions as sub
from submissions import A_LABEL, A_MASK, BOXES, LABELS, MASKS, PNG_LABELS, edited, only, png, renamed, scores, write


@pytest.fixture
def evaluate(run, tmp_path_factory):
    def evaluate(submission, labels, *options):
        folder = tmp_path_factory.mktemp("files")
        return run("evaluate", write(folder / "a.zip", submission), write(folder / "b", labels), "--json", *options)

    return evaluate


VALIDATION = {dataset: f"{dataset}_val" for dataset in sub.IMAGES}
NAMED = {
    "both sides with a suffix": (renamed(MASKS, **VALIDATION), renamed(PNG_LABELS, **VALIDATION)),
    "one side with a suffix": (MASKS, renamed(LABELS, **VALIDATION)),
    "as downloaded": (
        renamed(MASKS, roadanomaly="AnomalyTrack-all"),
        renamed(
            PNG_LABELS, fishyscapes="FS_LostFound_full", roadanomaly="RoadAnomaly21", roadobstacle="RoadObsticle21"
        ),
    ),
    "a label in capitals": (MASKS, renamed(LABELS, **{A_LABEL: A_LABEL.replace("png", "PNG")})),
    "Cityscapes' labels": (MASKS, renamed(LABELS, gtCoarse="gtFine")),
    "the official scorer's cache": (MASKS, LABELS | {"fishyscapes/gtinstances.json": b"{}"}),
    "results in capitals": (renamed(BOXES, **{"anomaly.json": "anomaly.JSON"}), LABELS),
    "results with a suffix": (renamed(BOXES, **{"anomaly.json": "anomaly_results.json"}), LABELS),
    "results with any name": (renamed(BOXES, roadanomaly="animals"), LABELS),
    "other extensions": (edited(BOXES, "roadanomaly.json", lambda data: data.replace(b".png", b".JPG")), LABELS),
    "UTF-16": (edited(BOXES, ".json", lambda data: data.decode().encode("utf-16")), LABELS),
}


@pytest.mark.parametrize("case", NAMED)
def test_three_data_sets_under_other_names(evaluate, case):
    result = evaluate(*NAMED[case])
    expected = sub.box_scores() if "fishyscapes.json" in NAMED[case][0] else sub.mask_scores()
    assert scores(result) == expected and result[2] == ""


def test_own_sets_of_which_one_has_the_names_of_lost_and_found(evaluate):
    names = {"fishyscapes": "a", "roadanomaly": "b", "roadobstacle": "c"}
    assert scores(evaluate(renamed(MASKS, **names), renamed(PNG_LABELS, **names))) == renamed(
        sub.mask_scores(), **names
    )


def test_two_spellings_side_by_side_are_two_data_sets(evaluate):
    names = {"roadanomaly": "RoadAnomaly", "roadobstacle": "RoadAnomaly21"}
    assert scores(evaluate(renamed(MASKS, **names), renamed(PNG_LABELS, **names))) == renamed(
        sub.mask_scores(), **names
    )


def test_a_folder_that_is_given_itself_names_its_data_set(run, tmp_path):
    for side, files in (("masks", MASKS), ("labels", LABELS)):
        write(tmp_path / side, only(files, "roadanomaly", "roadanomaly") | only(files, "roadanomaly/", "roadobstacle/"))
    for masks, labels in (("masks/roadanomaly", "labels"), ("masks", "labels/roadanomaly")):
        assert scores(run("evaluate", tmp_path / masks, tmp_path / labels, "--json")) == sub.mask_scores(
            ["roadanomaly"]
        )


FLAT = {name.split("/")[1]: data for name, data in MASKS.items() if data}
SOFT = edited(
    MASKS,
    A_MASK,
    lambda data: png(sub.frames(["roadanomaly"])[0][0]["masks"][0].numpy() * np.arange(1, 97, dtype=np.uint8)),
)
NOTED = {
    "soft mask": (SOFT, LABELS, f"every non-zero pixel counts: {A_MASK}."),
    "unlisted mask": (MASKS | {"roadanomaly/b.png": MASKS[A_MASK]}, LABELS, "names them: roadanomaly/b.png."),
    "several classes": (
        edited(MASKS, sub.A_LIST, lambda data: data.replace(b" 1 ", b" 24 ")),
        LABELS,
        "several labels, which are scored as one class: 1, 24.",
    ),
    "other files": (MASKS | {"a.txt": b"", "b.json": b"{}"}, LABELS, "hold no results: a.txt, b.json."),
    "score maps": (MASKS | {"a.npy": b""}, LABELS, "results for segmentation: a.npy."),
    "almost a label": (MASKS, LABELS | {"a_instanceIds.tif": b""}, "no labels of a known kind: a_instanceIds.tif."),
    "other annotations": (MASKS, LABELS | {"a.json": b'{"annotations": {}}'}, "no labels of a known kind: a.json."),
    "another kind": (MASKS, LABELS | {"roadanomaly/a_labels.png": b""}, "another kind: roadanomaly/a_labels.png."),
    "pooled": (
        FLAT,
        renamed(PNG_LABELS, **{"roadanomaly/zebra": "roadanomaly/a/zebra"}),
        "Pooled as one data set, roadanomaly: roadanomaly, roadanomaly/a.",
    ),
}


@pytest.mark.parametrize("case", NOTED)
def test_the_leaderboards_number_and_one_note(evaluate, case):
    submission, labels, note = NOTED[case]
    result = evaluate(submission, labels)
    assert scores(result) == sub.mask_scores() and result[2].endswith(f"{note}\n") and result[2].count("\n") == 1


def test_a_submitted_set_without_labels_is_named(evaluate):
    result = evaluate(MASKS, only(LABELS, "fishyscapes", "fishyscapes"))
    assert scores(result) == sub.mask_scores(["fishyscapes"])
    assert "Submitted but not labelled, so not scored: roadanomaly, roadobstacle." in result[2]


def test_folders_that_only_one_side_has_are_pooled_with_a_note(evaluate):
    names = {"fishyscapes": "a", "roadanomaly": "b", "roadobstacle": "c"}
    flat_labels = {name.split("/")[1]: data for name, data in PNG_LABELS.items()}
    for result in (evaluate(FLAT, renamed(PNG_LABELS, **names)), evaluate(renamed(MASKS, **names), flat_labels)):
        assert "a/ap" not in scores(result) and result[2] == "Pooled as one data set: a, b, c.\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that tells case apart")
def test_names_that_differ_only_in_case_are_told_apart(evaluate):
    masks = renamed(MASKS, zèbre0001_instanceIds_pred="Zebra0000_instanceIds_pred")
    assert scores(evaluate(masks, renamed(PNG_LABELS, zèbre0001="Zebra0000"))) == sub.mask_scores()


def test_the_official_scorers_command_lines(run, tmp_path, monkeypatch):
    """Both take the same folder, with masks and boxes in it."""
    monkeypatch.chdir(tmp_path)
    files = only(MASKS, "fishyscapes/") | {"fishyscapes.json": BOXES["fishyscapes.json"]}
    write(tmp_path / "data/fishyscapes_submission", files)
    write(tmp_path / "data/fishyscapes", only(LABELS, "fishyscapes/"))
    write(tmp_path / "labels", {"fishyscapes_label.json": LABELS["fishyscapes_label.json"]})
    for labels, expected in (("data/fishyscapes", sub.mask_scores), ("labels", sub.box_scores)):
        status, _, err = run("evaluate", "data/fishyscapes_submission", labels, "./output")
        assert status == 0 and err.startswith("Not scored, as other files")
        assert (tmp_path / "output/scores.txt").read_text().startswith(f"AP: {expected(['fishyscapes'])['ap'] * 100}\n")


def test_the_task_chooses_between_masks_and_boxes(evaluate):
    assert scores(evaluate(MASKS | BOXES, LABELS, "--task", "segmentation")) == sub.mask_scores()
    assert scores(evaluate(MASKS | BOXES, LABELS, "--task", "detection")) == sub.box_scores()
    assert scores(evaluate(MASKS, LABELS, "--task", "detection")) == sub.box_scores()
