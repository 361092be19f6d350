"""The callbacks with real Trainers and loggers, whose files are read back."""

import csv
import json
import math
import warnings
import zipfile
from pathlib import Path

import cases
import lightning.pytorch as L
import pytest
import pytorch_lightning
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, DistributedSampler
from torchmetrics import MetricCollection

from oodis_metrics import OoDISInstanceAP, synthetic
from oodis_metrics.io import SubmissionWriter
from oodis_metrics.lightning import OoDISCallback, OoDISPredictionWriter, worst_frames

SEEDS = {"fishyscapes": range(7), "roadanomaly": range(10, 13)}
SIZE = (48, 96)


def scenes(seeds, step=0):
    """The model gets worse with each step, so a stale or a maximal value would show."""
    return synthetic.batch(len(seeds), seed=seeds[0], size=SIZE, noise=0.03 + 0.03 * step)


def expected(step=0, prefix="val/", **options):
    metric = OoDISInstanceAP(**options, sync_on_compute=False)
    for name, seeds in SEEDS.items():
        metric.update(*scenes(seeds, step), dataset=name)
    return {prefix + key: pytest.approx(value.item(), abs=1e-6) for key, value in metric.compute().items()}


class Steps:
    def __init__(self, metric=None):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.oodis = OoDISInstanceAP() if metric is None else metric

    def training_step(self, batch, batch_idx):
        return self.layer(batch.float()[:, None]).sum()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        for seed in batch.tolist():
            self.oodis.update(*scenes([seed], self.global_step), dataset=list(SEEDS)[dataloader_idx])

    test_step = validation_step

    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return [scenes([seed])[0][0] | {"image_id": f"{seed}.jpg"} for seed in batch.tolist()]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Model(Steps, L.LightningModule):
    pass


class OldModel(Steps, pytorch_lightning.LightningModule):
    pass


def images_of(batch):
    return [synthetic.scene(seed, SIZE).image() for seed in batch.tolist()]


def loaders():
    return [DataLoader(seeds, batch_size=2) for seeds in SEEDS.values()]


def trainer_of(*callbacks, package=L, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}
    saves = any(isinstance(callback, package.callbacks.Checkpoint) for callback in callbacks)
    defaults = {"accelerator": "cpu", "max_epochs": 2, "enable_checkpointing": saves}
    return package.Trainer(callbacks=list(callbacks), **quiet | defaults | options)


def fit(trainer, model, **options):
    trainer.fit(model, DataLoader(range(2)), loaders(), **options)


def logged(trainer):
    return cases.floats(trainer.callback_metrics)


def events(folder):
    accumulator = EventAccumulator(str(folder), size_guidance={"images": 0})
    accumulator.Reload()
    return accumulator


def ours(caught):
    """Without the warnings that Lightning gives about this machine and its own dependencies."""
    others = ("many workers", "LeafSpec", "GPU available but", "Using `DistributedSampler`")
    return [
        str(w.message)
        for w in caught
        if w.category.__name__.endswith("UserWarning") and not any(o in str(w.message) for o in others)
    ]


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


def test_an_offline_wandb_run(tmp_path):
    logger = L.loggers.WandbLogger(save_dir=tmp_path, offline=True)
    fit(trainer_of(OoDISCallback(images=images_of, worst_frames=1), logger=logger, max_epochs=1), Model())
    logger.experiment.finish()
    rows, scores = wandb_history(tmp_path), expected(step=2)
    assert {key: rows[0][key] for key in scores} == scores
    assert {key.partition(".")[0] for row in rows[1:] for key in row if key.startswith("val/")} == {
        "val/curves",
        "val/errors",
        "val/worst_frames/1",
    }
    assert len({row["trainer/global_step"] for row in rows}) == 1
    assert len(list(tmp_path.glob("wandb/offline-run-*/files/media/**/*.png"))) == 3


@pytest.mark.parametrize(
    ("options", "tags"), [({}, ["test/curves", "test/errors"]), ({"plots": False, "images": images_of}, [])]
)
def test_frames_are_logged_only_on_request_and_pictures_can_be_turned_off(tmp_path, options, tags):
    logger = L.loggers.TensorBoardLogger(tmp_path)
    trainer_of(OoDISCallback(**options), logger=logger).test(Model(), loaders(), verbose=False)
    assert sorted(events(logger.log_dir).Tags()["images"]) == tags


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true"])
def test_validate_and_test_on_their_own(precision):
    trainer, model = trainer_of(OoDISCallback(), precision=precision), Model()
    model.oodis.update(*synthetic.batch(1))
    assert trainer.validate(model, loaders(), verbose=False)[0] == expected()
    assert trainer.test(model, loaders(), verbose=False)[0] == expected(prefix="test/")
    assert model.oodis.evaluate().scores() == expected(prefix="")


def test_several_metrics():
    metrics = {"masks": OoDISInstanceAP(), "twin": OoDISInstanceAP(), "boxes": OoDISInstanceAP("bbox")}
    trainer = trainer_of(OoDISCallback())
    fit(trainer, Model(MetricCollection(metrics)))
    assert logged(trainer) == expected(4, "val/masks/") | expected(4, "val/twin/") | expected(
        4, "val/boxes/", iou_type="bbox"
    )


def test_a_training_metric_keeps_its_frames():
    class WithTrainingMetric(Model):
        def training_step(self, batch, batch_idx):
            self.train_oodis.update(*scenes([0]))
            return super().training_step(batch, batch_idx)

    model, trainer = WithTrainingMetric(), trainer_of(OoDISCallback(), val_check_interval=1)
    model.train_oodis = OoDISInstanceAP()
    fit(trainer, model)
    assert model.train_oodis.compute()["frames"] == 4
    assert logged(trainer) == expected(4, "val/oodis/")


def test_checkpoints_early_stopping_and_resuming(tmp_path, recwarn):
    def callbacks():
        keep = {"monitor": "val/ap", "mode": "max"}
        return (
            OoDISCallback(),
            L.callbacks.ModelCheckpoint(tmp_path, **keep),
            L.callbacks.EarlyStopping(patience=2, **keep),
        )

    model, trainer = Model(), trainer_of(*callbacks(), max_epochs=9)
    model.oodis.persistent(True)
    fit(trainer, model)
    assert trainer.current_epoch == 3
    assert trainer.checkpoint_callback.best_model_score.item() == expected(2)["val/ap"]
    best = trainer.checkpoint_callback.best_model_path
    assert Model.load_from_checkpoint(best).oodis.evaluate().scores() == expected(2, "")
    assert ours(recwarn) == []

    resumed = trainer_of(*callbacks())
    fit(resumed, Model(), ckpt_path=best)
    assert logged(resumed) == expected(4)


def test_a_validation_that_failed_halfway_loses_nothing_and_is_resumed_whole(tmp_path):
    class Failing(Model):
        def on_validation_batch_start(self, batch, batch_idx, dataloader_idx=0):
            if batch_idx == 2:
                raise MemoryError

    model = Failing()
    model.other = OoDISInstanceAP()
    model.other.update(*scenes([0]))
    with pytest.raises(MemoryError):
        fit(trainer_of(OoDISCallback(), L.callbacks.OnExceptionCheckpoint(tmp_path), default_root_dir=tmp_path), model)
    assert model.other.compute()["frames"] == 1

    logger = L.loggers.TensorBoardLogger(tmp_path)
    fit(trainer_of(OoDISCallback(plots=False), logger=logger), Model(), ckpt_path=tmp_path / "on_exception.ckpt")
    assert {scalar.value for scalar in events(logger.log_dir).Scalars("val/frames")} == {10}


def test_frames_updated_in_a_later_hook_get_their_own_images(tmp_path, monkeypatch):
    class Late(Model):
        def validation_step(self, batch):
            pass

        def on_validation_batch_end(self, outputs, batch, batch_idx):
            Model.validation_step(self, batch, batch_idx)

    seen, view = [], worst_frames.view_frame
    monkeypatch.setattr(worst_frames, "view_frame", lambda *a: seen.append((a[1]["image_id"], a[3])) or view(*a[:3]))
    callback = OoDISCallback(images=torch.Tensor.tolist, worst_frames=3)
    trainer_of(callback, logger=L.loggers.TensorBoardLogger(tmp_path)).validate(Late(), loaders()[1], verbose=False)
    assert seen == [(10, 10), (11, 11), (12, 12)]


def test_spawned_ranks_hand_all_frames_back(tmp_path):
    model = Model()
    model.oodis.persistent(True)
    fit(trainer_of(OoDISCallback(), strategy="ddp_spawn", devices=2, max_epochs=1, default_root_dir=tmp_path), model)
    assert model.oodis.evaluate().scores() == expected(1, "")


def test_a_model_that_predicts_nothing_scores_zero():
    class Silent(Model):
        def validation_step(self, batch, batch_idx, dataloader_idx=0):
            self.oodis.update(*synthetic.batch(1, predictions=0))

    result = trainer_of(OoDISCallback()).validate(Silent(), loaders(), verbose=False)[0]
    assert result["val/ap"] == 0 and not any(map(math.isnan, result.values()))


def test_mistakes_are_named(tmp_path):
    model = Model()
    del model.oodis
    with pytest.raises(ValueError, match="found no metric in Model"):
        fit(trainer_of(OoDISCallback()), model)

    model = Model()
    trainer = trainer_of(OoDISCallback(images=lambda batch: []), logger=L.loggers.TensorBoardLogger(tmp_path))
    with pytest.raises(ValueError, match="0 images for a step that passed 2 frames"):
        trainer.validate(model, loaders())
    assert not model.oodis._update_hooks

    model.validation_step = lambda batch, batch_idx, dataloader_idx=0: None
    with pytest.warns(UserWarning, match="nothing to log"):
        trainer_of(OoDISCallback()).validate(model, loaders(), verbose=False)


class ByHand(Model):
    def on_validation_epoch_end(self):
        scores = {f"val/{key}": value for key, value in self.oodis.compute().items()}
        self.log_dict(scores, sync_dist=True, reduce_fx="max")
        self.oodis.reset()


def fit_on_ranks(rank, world, folder, by_hand):
    titles, draw = [], worst_frames.draw
    callbacks = [] if by_hand else [OoDISCallback(images=images_of, worst_frames=2)]
    trainer = trainer_of(
        *callbacks,
        strategy="ddp",
        devices=world,
        max_epochs=1,
        logger=rank == 0 and L.loggers.TensorBoardLogger(folder, version=0),
    )
    with warnings.catch_warnings(record=True) as caught, pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            worst_frames, "draw", lambda view, title, **style: titles.append(title) or draw(view, title, **style)
        )
        fit(trainer, ByHand() if by_hand else Model())
    return logged(trainer), ours(caught), titles


@pytest.mark.parametrize(("world", "by_hand"), [(2, False), (3, False), (2, True)])
def test_ddp_with_padding(ranks, tmp_path, world, by_hand):
    scores, messages, titles = zip(*ranks.run(world, fit_on_ranks, tmp_path, by_hand), strict=True)
    assert scores == (expected(1),) * world and all(each == scores[0] for each in scores)
    assert messages == ([],) * world
    if not by_hand:
        metric = OoDISInstanceAP()
        for name, seeds in SEEDS.items():
            metric.update(*scenes(seeds, 1), dataset=name)
        badness = {f"{frame.dataset} / {frame.image_id}": frame.badness for frame in metric.evaluate().frames()}
        drawn = [title for own in titles for title in own]
        assert sorted(map(badness.get, drawn), reverse=True) == list(badness.values())[:2] and len(set(drawn)) == 2
        assert len(events(tmp_path / "lightning_logs/version_0").Tags()["images"]) == 4


def predict_on_ranks(rank, world, path, iou_type, padded):
    own = [DataLoader(s, batch_size=2, sampler=DistributedSampler(s, world, rank)) for s in SEEDS.values()]
    trainer = trainer_of(
        OoDISPredictionWriter(path, list(SEEDS), iou_type=iou_type),
        strategy="ddp",
        devices=world,
        use_distributed_sampler=not padded,
    )
    trainer.predict(Model(), own if padded else loaders(), return_predictions=False)
    return path.exists()


def contents(path):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    return {
        name: sorted(map(str, json.loads(data))) if name.endswith(".json") else data for name, data in files.items()
    }


@pytest.mark.parametrize("iou_type", ["segm", "bbox"])
def test_the_prediction_writer_writes_each_frame_once(ranks, tmp_path, iou_type):
    with SubmissionWriter(tmp_path / "expected.zip", iou_type) as writer:
        for name, seeds in SEEDS.items():
            for seed in seeds:
                writer.add(name, f"{seed}.jpg", scenes([seed])[0][0])
    path = tmp_path / "submission.zip"
    trainer_of(OoDISPredictionWriter(path, list(SEEDS), iou_type=iou_type)).predict(Model(), loaders())
    for world, padded in ((0, None), (2, False), (3, True)):
        assert not world or ranks.run(world, predict_on_ranks, path, iou_type, padded) == [True] * world
        assert contents(path) == contents(tmp_path / "expected.zip")
        path.unlink()
    assert [each.name for each in tmp_path.iterdir()] == ["expected.zip"]


@pytest.mark.parametrize("name", [lambda seed: f"s{seed}.png", lambda seed: {"image_id": f"s{seed}.png"}])
def test_the_prediction_writer_takes_names_from_the_batch(tmp_path, name):
    writer = OoDISPredictionWriter(tmp_path / "a.zip", "roadanomaly", names=lambda batch: [*map(name, batch.tolist())])
    trainer_of(writer).predict(Model(), loaders()[1])
    assert "roadanomaly/s11_instanceIds_pred.txt" in contents(tmp_path / "a.zip")


def test_the_prediction_writer_names_mistakes_and_leaves_no_file(tmp_path):
    with pytest.raises(ValueError, match="data loader 1 have no data set"):
        trainer_of(OoDISPredictionWriter(tmp_path / "a.zip", ["fishyscapes"])).predict(Model(), loaders())
    with pytest.raises(ValueError, match="Two frames of fishyscapes"):
        trainer_of(OoDISPredictionWriter(tmp_path / "a.zip", "fishyscapes")).predict(Model(), DataLoader([1, 1]))
    assert not list(tmp_path.iterdir())
