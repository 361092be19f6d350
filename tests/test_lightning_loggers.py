"""What the callback gives to real loggers, whose files are read back."""

import csv
import json
import os
import re
from pathlib import Path

import lightning.pytorch as L
import pytest
import pytorch_lightning
import torch
from PIL import Image
from torch.utils.data import DataLoader
from trainers import (
    MapModel,
    Model,
    OldModel,
    events,
    expected,
    expected_of_all,
    fit,
    images_of,
    loaders,
    ours,
    trainer_of,
)

from oodis_metrics import OoDISInstanceAP
from oodis_metrics.lightning import OoDISCallback, worst_frames


@pytest.mark.parametrize(("package", "model"), [(L, Model), (pytorch_lightning, OldModel)])
def test_fit_logs_scores_and_pictures_to_tensorboard_and_csv(package, model, tmp_path, recwarn):
    loggers = [package.loggers.TensorBoardLogger(tmp_path, version=0), package.loggers.CSVLogger(tmp_path, "csv")]
    callback = OoDISCallback(images=images_of, worst_frames=1)
    fit(trainer_of(callback, package=package, logger=loggers, max_epochs=1, val_check_interval=1), model())
    assert ours(recwarn) == []

    board = events(loggers[0].log_dir)
    rows = list(csv.DictReader((Path(loggers[1].log_dir) / "metrics.csv").read_text().splitlines()))
    assert len(rows) == 2
    for index, row in enumerate(rows):
        scores = expected(step=index + 1)
        assert {key: board.Scalars(key)[index].value for key in scores} == scores
        assert {key: float(row[key]) for key in scores} == scores
    assert sorted(board.Tags()["images"]) == ["val/curves", "val/errors", "val/worst_frames/1"]
    for tag in board.Tags()["images"]:
        assert [image.step for image in board.Images(tag)] == [scalar.step for scalar in board.Scalars("val/ap")]


def test_the_pictures_of_all_three_metrics(tmp_path):
    logger = L.loggers.TensorBoardLogger(tmp_path)
    trainer_of(OoDISCallback(images=images_of, worst_frames=1), logger=logger).validate(
        MapModel(), loaders(), verbose=False
    )
    board, scores = events(logger.log_dir), expected_of_all()
    assert {key: board.Scalars(key)[0].value for key in scores} == scores
    names = "component_curves", "curves", "errors", "pixel_curves", "worst_frames/1"
    assert sorted(board.Tags()["images"]) == [f"val/{name}" for name in names]


def wandb_history(folder):
    """The rows of an offline run. Its file is a LevelDB log of protobuf records."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, record, rows = next(folder.glob("wandb/offline-run-*/*.wandb")).read_bytes(), 7, b"", []
    while place + 7 <= len(data):
        if (room := -place % 32768) and room < 7:
            place += room
        length, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
        record, place = record + data[place + 7 : place + 7 + length], place + 7 + length
        if kind in (1, 4):
            items, record = Record.FromString(record).history.item, b""
            rows += [{item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}] * bool(
                items
            )
    return rows


def test_an_offline_wandb_run(tmp_path, monkeypatch):
    for variable in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    logger = L.loggers.WandbLogger(save_dir=tmp_path, offline=True)
    fit(trainer_of(OoDISCallback(images=images_of, worst_frames=1), logger=logger, max_epochs=1), Model())
    logger.experiment.finish()
    rows, scores = wandb_history(tmp_path), expected(step=2)
    assert {key: rows[0][key] for key in scores} == scores
    assert {key.partition(".")[0] for row in rows[1:] for key in row if key.startswith("val/")} == {
        "val/curves",
        "val/errors",
        "val/scores",
        "val/worst_frames/1",
    }
    assert len({row["trainer/global_step"] for row in rows}) == 1
    assert len(list(tmp_path.glob("wandb/offline-run-*/files/media/**/*.png"))) == 3

    (file,) = tmp_path.glob("wandb/offline-run-*/files/media/**/*.table.json")
    table = json.loads(file.read_text())
    prefixes = {"fishyscapes": "val/fishyscapes/", "roadanomaly": "val/roadanomaly/", "all data sets": "val/"}
    assert [row[0] for row in table["data"]] == list(prefixes)
    assert scores == {
        prefixes[row[0]] + column: value
        for row in table["data"]
        for column, value in zip(table["columns"][1:], row[1:], strict=True)
    }


@pytest.mark.parametrize(
    ("options", "tags"), [({}, ["test/curves", "test/errors"]), ({"plots": False, "images": images_of}, [])]
)
def test_frames_are_logged_only_on_request_and_pictures_can_be_turned_off(tmp_path, options, tags):
    logger = L.loggers.TensorBoardLogger(tmp_path)
    trainer_of(OoDISCallback(**options), logger=logger).test(Model(), loaders(), verbose=False)
    assert sorted(events(logger.log_dir).Tags()["images"]) == tags


def test_frames_updated_in_a_later_hook_get_their_own_images(tmp_path, monkeypatch):
    class Late(Model):
        def validation_step(self, batch):
            pass

        def on_validation_batch_end(self, outputs, batch, batch_idx):
            Model.validation_step(self, batch, batch_idx)

    seen, view = [], worst_frames.view_frame
    monkeypatch.setattr(
        worst_frames, "view_frame", lambda *a: seen.append((a[1]["image_id"], a[3].item())) or view(*a[:3])
    )
    callback = OoDISCallback(images=lambda batch: batch[:, None, None], worst_frames=3)
    trainer_of(callback, logger=L.loggers.TensorBoardLogger(tmp_path)).validate(Late(), loaders()[1], verbose=False)
    assert seen == [(10, 10), (11, 11), (12, 12)]


def test_mlflow_gets_the_pictures_at_the_step_of_the_scores(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    # Lightning hands the address to MLflow, which keeps it in the environment.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tmp_path.joinpath("store").as_uri())
    logger = L.loggers.MLFlowLogger(tracking_uri=os.environ["MLFLOW_TRACKING_URI"], prefix="run@1")
    callback = OoDISCallback(images=images_of, worst_frames=1)
    with pytest.warns(RuntimeWarning, match="MLFlow only allows"):
        fit(trainer_of(callback, logger=logger, max_epochs=1, default_root_dir=tmp_path), Model())

    (score,) = logger.experiment.get_metric_history(logger.run_id, "run1-val/ap")
    assert (score.step, score.value) == (1, expected(step=2)["val/ap"])
    pictures = sorted(tmp_path.glob("store/**/artifacts/images/*.png"))
    for picture, name in zip(pictures, ("curves", "errors", "worst_frames.1"), strict=True):
        assert re.match(f"run1-val.{name}.step.1.timestamp", picture.name)
        assert min(Image.open(picture).size) > 300


@pytest.mark.parametrize(("hook", "step"), [("training_step", 1), ("validation_step", 70), ("epoch_end", 70)])
def test_pictures_follow_the_scores_under_a_prefix_and_a_logged_step(tmp_path, hook, step):
    class WithOwnSteps(Model):
        def training_step(self, batch, batch_idx):
            self.log("step", 4000.0)
            return super().training_step(batch, batch_idx)

        def validation_step(self, batch, batch_idx, dataloader_idx):
            if hook == "validation_step" and dataloader_idx == 0:
                self.log("step", 70.0, add_dataloader_idx=False)
            super().validation_step(batch, batch_idx, dataloader_idx)

        def on_validation_epoch_end(self):
            if hook == "epoch_end":
                self.log("step", 70.0)

    logger = L.loggers.TensorBoardLogger(tmp_path, prefix="fold1")
    fit(trainer_of(OoDISCallback(), logger=logger, max_epochs=1, num_sanity_val_steps=0), WithOwnSteps())
    board = events(logger.log_dir)
    assert [scalar.step for scalar in board.Scalars("fold1-val/ap")] == [step]
    assert {tag: [image.step for image in board.Images(tag)] for tag in board.Tags()["images"]} == {
        "fold1-val/curves": [step],
        "fold1-val/errors": [step],
    }


def test_the_worst_frames_come_in_the_order_of_the_evaluation(tmp_path, monkeypatch):
    """Frames 9 and 10 tie, and go by their numbers. Frame 0 has the most false alarms, but all below its hit."""
    hit, elsewhere = [10.0, 10, 30, 30], [40.0, 10, 60, 30]
    guesses = {0: [(hit, 0.9)] + [(elsewhere, 0.001)] * 5, 10: [], 9: [], 3: [(elsewhere, 0.98)]}

    class Boxes(Model):
        def validation_step(self, batch):
            boxes, scores = ([guess[part] for guess in guesses[batch.item()]] for part in (0, 1))
            pred = {"boxes": torch.tensor(boxes).reshape(-1, 4), "scores": torch.tensor(scores)}
            self.oodis.update([pred], [{"boxes": torch.tensor([hit]), "image_id": batch.item()}])

    titles, draw, model = [], worst_frames.draw, Boxes(OoDISInstanceAP("bbox"))
    monkeypatch.setattr(
        worst_frames, "draw", lambda view, title, **style: titles.append(title) or draw(view, title, **style)
    )
    trainer = trainer_of(OoDISCallback(images=images_of, worst_frames=3), logger=L.loggers.TensorBoardLogger(tmp_path))
    trainer.validate(model, DataLoader(list(guesses)), verbose=False)
    assert titles == ["3", "9", "10"] == [str(frame.image_id) for frame in model.oodis.evaluate().frames()[:3]]


def test_an_image_that_does_not_fit_its_frame_is_left_out_and_the_run_goes_on(tmp_path):
    logger = L.loggers.TensorBoardLogger(tmp_path)
    callback = OoDISCallback(images=lambda batch: [image.mT for image in images_of(batch)], worst_frames=1)
    with pytest.warns(UserWarning, match="refuses an image.*the way up"):
        trainer_of(callback, logger=logger).validate(Model(), loaders(), verbose=False)
    assert "val/worst_frames/1" in events(logger.log_dir).Tags()["images"]
