"""Saved evaluations and slices, for every metric."""

import json
import subprocess
import sys
from pathlib import Path

import cases
import pytest
import torch

import oodis_metrics
from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP, OoDISInstanceAP, synthetic
from oodis_metrics.evaluation import load_all, save_all
from oodis_metrics.records.packing import seal

WEIGHTS = {"dataset_weights": {"a": 1, "b": 3}}
METRICS = {
    "masks": lambda **options: OoDISInstanceAP(max_detection_thresholds=[2, 50], **options),
    "boxes": lambda **options: OoDISInstanceAP("bbox", iou_thresholds=[0.3, 0.6], **options),
    "pixels": AnomalyPixelAP,
    "components": lambda **options: AnomalyComponentF1("obstacle", {"a": 0.5, "b": 0.6}, **options),
}
every_task = pytest.mark.parametrize("task", METRICS)


def frames_of(task, count=8):
    if task in ("masks", "boxes"):
        preds, target = synthetic.batch(count, iou_type="segm" if task == "masks" else "bbox")
    else:
        preds, target = synthetic.map_batch(count)
    names = [f"{'night' if index % 3 else 'day'} é{count - index}" for index in range(count)]
    return preds, [{**each, "image_id": name} for each, name in zip(cases.in_datasets(target), names, strict=True)]


def evaluation_of(task, frames=None, **options):
    metric = METRICS[task](**options)
    metric.update(*(frames or frames_of(task)))
    return metric.evaluate()


def results(evaluation):
    rows = evaluation.objects() if hasattr(evaluation, "objects") else evaluation.operating_point()
    return repr(
        (evaluation, cases.bits(evaluation.scores()), evaluation.confidence_intervals(5), evaluation.frames(), rows)
    )


@every_task
def test_a_loaded_evaluation_is_the_saved_one(task, tmp_path):
    saved = evaluation_of(task, **WEIGHTS)
    saved.save(tmp_path / "new folder" / "run.oodis")
    loaded = oodis_metrics.load(str(tmp_path / "new folder" / "run.oodis"))
    assert loaded.options == saved.options and results(loaded) == results(saved)
    assert {each.difference for each in loaded.compare(saved, 5).values()} == {0}


@every_task
def test_a_subset_is_a_run_on_its_frames(task):
    preds, target = frames_of(task)
    night = [index for index, frame in enumerate(target) if "night" in frame["image_id"]]
    alone = evaluation_of(task, ([preds[index] for index in night], [target[index] for index in night]))
    whole = evaluation_of(task)
    assert results(whole.subset(lambda dataset, image_id: "night" in image_id)) == results(alone)
    assert len(whole) == 8 and len(alone) == 5


@every_task
def test_a_subset_may_leave_out_a_weighted_data_set_and_be_saved(task, tmp_path):
    whole = evaluation_of(task, **WEIGHTS)
    whole.subset(lambda dataset, _: dataset == "b").save(tmp_path / "b.oodis")
    assert whole.scores("b").items() <= oodis_metrics.load(tmp_path / "b.oodis").scores().items()


def test_a_subset_keeps_the_thresholds_that_the_run_found():
    metric = AnomalyComponentF1("obstacle")
    metric.update(*frames_of("components"))
    whole = metric.evaluate()
    night = whole.subset(lambda _, image_id: "night" in image_id)
    assert night.thresholds() == whole.thresholds()
    assert night.objects() == [row for row in whole.objects() if "night" in row.image_id]


def test_frames_without_ids_go_by_the_index_that_rows_show():
    preds, target = synthetic.batch(8)
    whole = cases.filled(
        preds, cases.in_datasets([{"instance_map": each["instance_map"]} for each in target])
    ).evaluate()
    for row in whole.frames():
        assert whole.subset(lambda *key, row=row: key == row[:2]).frames() == [row._replace(image_id=0)]


@every_task
def test_a_subset_of_nothing_says_so(task, tmp_path):
    evaluation_of(task).subset(lambda *_: False).save(tmp_path / "none.oodis")
    with pytest.warns(UserWarning, match="no frames"):
        assert oodis_metrics.load(tmp_path / "none.oodis").scores()["frames"] == 0


@pytest.mark.parametrize("keep", [["night"], "night", None, lambda image_id: True], ids=repr)
def test_a_subset_needs_a_function_of_two_arguments(keep):
    with pytest.raises(TypeError, match="`keep` must be a function of a frame's data set and image id"):
        evaluation_of("boxes").subset(keep)


def test_one_file_holds_all_metrics_and_opens_without_torch(tmp_path):
    evaluations, path = [evaluation_of(task) for task in METRICS], tmp_path / "run.oodis"
    save_all(evaluations, path)
    assert list(map(results, load_all(path))) == list(map(results, evaluations))
    assert results(oodis_metrics.load(path, task="pixels")) == results(evaluations[2])
    with pytest.raises(ValueError, match=r"\['masks', 'boxes', 'pixels', 'components'\].*`task`"):
        oodis_metrics.load(path)
    with pytest.raises(ValueError, match="`task` must be"):
        oodis_metrics.load(path, "pixel")

    code = """if True:
        import json, sys
        sys.modules["torch"] = None
        from oodis_metrics import evaluation, report, tables
        run = [each.subset(lambda *key: True) for each in evaluation.load_all(sys.argv[1])]
        tables.results_table({"Ours": run})
        report.plot_curves(run[0])
        print(json.dumps([each.scores() for each in run]))"""
    printed = subprocess.check_output([sys.executable, "-c", code, path], timeout=120)
    assert json.loads(printed) == [each.scores() for each in evaluations]


def test_every_damaged_byte_and_every_cut_is_refused(tmp_path):
    path = tmp_path / "run.oodis"
    evaluation_of("boxes", frames_of("boxes", 2)).save(path)
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 3]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in [*flipped, *(whole[:end] for end in range(len(whole))), whole + b"\n"]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"run\.oodis .*damaged"):
            oodis_metrics.load(path)


def test_other_files_are_refused_by_name(tmp_path):
    metric, path = OoDISInstanceAP(), tmp_path / "other"
    metric.persistent(True)
    torch.save(metric.state_dict(), path)
    for content, message in [
        (path.read_bytes(), "oodis-metrics did not write it"),
        (metric.state_dict()["records"].numpy().tobytes(), "a metric's state"),
        (seal({"evaluations": [{"options": {"metric": "FutureAP"}, "bytes": 0}]}, []), "FutureAP.*upgrade"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            oodis_metrics.load(path)


def test_a_path_must_name_a_file(tmp_path):
    evaluation = evaluation_of("boxes")
    for call in (evaluation.save, evaluation.to_html, oodis_metrics.load):
        with pytest.raises(TypeError, match="`path` must be"):
            call(None)
        for folder in (tmp_path, f"{tmp_path}/new/"):
            with pytest.raises(IsADirectoryError, match="is a folder"):
                call(folder)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    evaluation_of("boxes").save("~/run.oodis")
    assert list(tmp_path.iterdir()) == [tmp_path / "home"] and len(oodis_metrics.load("~/run.oodis")) == 8


def test_a_failed_save_leaves_the_old_file(tmp_path):
    resource = pytest.importorskip("resource")
    evaluation, path = evaluation_of("boxes"), tmp_path / "run.oodis"
    path.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match=r"run\.oodis"):
            evaluation.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_file_of_format_version_2_keeps_opening():
    """The scores beside the file are those that its metrics computed when it was saved."""
    path = Path(__file__).with_name("saved_format_2.oodis")
    for evaluation, scores in zip(load_all(path), json.loads(path.with_suffix(".json").read_text()), strict=True):
        assert evaluation.scores() == pytest.approx(scores, abs=1e-12)
