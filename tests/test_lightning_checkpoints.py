"""Checkpoints, saved evaluations, hyperparameters and LightningCLI."""

import pickle
from pathlib import Path

import lightning.pytorch as L
import pytest
import torch
import torch.distributed.checkpoint as dcp
from lightning.pytorch.cli import LightningCLI
from torch.utils.data import DataLoader
from torchmetrics import Metric, MetricCollection
from trainers import (
    MapModel,
    Model,
    all_metrics,
    events,
    expected,
    expected_of_all,
    fit,
    loaders,
    logged,
    map_scenes,
    ours,
    scenes,
    scores_of,
    trainer_of,
)

import oodis_metrics
from oodis_metrics import OoDISInstanceAP
from oodis_metrics.lightning import OoDISCallback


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


def saved_scores(folder):
    return {path.name: oodis_metrics.load(path).scores() for path in folder.iterdir()}


def test_an_evaluation_is_saved_for_each_loop_and_none_is_replaced(tmp_path):
    trainer = trainer_of(OoDISCallback(save="all"), default_root_dir=tmp_path)
    fit(trainer, Model())
    trainer.test(Model(), loaders(), verbose=False)
    trainer.test(Model(), loaders(), verbose=False)
    fit(trainer_of(OoDISCallback(save="all"), default_root_dir=tmp_path, fast_dev_run=True), Model())
    assert saved_scores(tmp_path / "evaluations") == {
        "oodis-val-epoch=0-step=2.oodis": expected(2, ""),
        "oodis-val-epoch=1-step=4.oodis": expected(4, ""),
        "oodis-test-epoch=2-step=4.oodis": expected(4, ""),
        "oodis-test-epoch=2-step=4-v1.oodis": expected(4, ""),
    }


@pytest.mark.parametrize(("mode", "epoch"), [(None, 0), ("max", 0), ("min", 2)])
def test_the_best_evaluation_is_that_of_the_best_checkpoint_also_after_resuming(tmp_path, mode, epoch):
    for epochs, resumed in ((2, None), (3, tmp_path / "last.ckpt")):
        callback = OoDISCallback(save="best", save_dir=tmp_path / "best")
        best = [L.callbacks.ModelCheckpoint(tmp_path, monitor="val/ap", mode=mode)] if mode else []
        trainer = trainer_of(callback, *best, max_epochs=epochs, num_sanity_val_steps=0)
        fit(trainer, Model(), ckpt_path=resumed)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
    loop = f"epoch={epoch}-step={2 * epoch + 2}"
    assert saved_scores(tmp_path / "best") == {f"oodis-val-{loop}.oodis": expected(2 * epoch + 2, "")}
    assert callback.saved == {"oodis": tmp_path / "best" / f"oodis-val-{loop}.oodis"}
    assert all(Path(each.best_model_path).stem == loop for each in best)


def test_a_folder_that_cannot_take_the_evaluations_is_refused_before_training(tmp_path):
    (tmp_path / "file").touch()
    for folder, error in ((tmp_path / "file/sub", NotADirectoryError), ("memory://runs", ValueError)):
        trainer = trainer_of(OoDISCallback(save="best", save_dir=folder))
        with pytest.raises(error):
            fit(trainer, Model())
        assert trainer.global_step == 0


class Configured(Model):
    def __init__(self, metric: Metric | MetricCollection):
        super().__init__(metric)
        self.save_hyperparameters()

    def train_dataloader(self):
        return DataLoader(range(2))

    def val_dataloader(self):
        return loaders()


HAS_SAFE_GLOBALS = hasattr(torch.serialization, "add_safe_globals")


class UsersMetric(OoDISInstanceAP):
    pass


class ConfiguredForMaps(Configured):
    validation_step = MapModel.validation_step


@pytest.mark.parametrize("is_persistent", [False, True])
def test_metrics_among_the_hyperparameters_load_from_a_checkpoint(tmp_path, is_persistent):
    weights = {"fishyscapes": 1, "roadanomaly": 2}
    metrics, best = all_metrics(dataset_weights=weights), L.callbacks.ModelCheckpoint(tmp_path)
    metrics.persistent(is_persistent)
    trainer = trainer_of(OoDISCallback(plots=False), best, logger=L.loggers.TensorBoardLogger(tmp_path), max_epochs=1)
    trainer.fit(ConfiguredForMaps(metrics))
    assert scores_of(metrics) == expected_of_all("", dataset_weights=weights)

    stored = torch.load(best.best_model_path, weights_only=HAS_SAFE_GLOBALS)["hyper_parameters"]["metric"]
    assert [len(metric.evaluate()) for metric in stored.values()] == [0] * 3
    loaded = ConfiguredForMaps.load_from_checkpoint(best.best_model_path).oodis
    assert [metric.options for metric in loaded.values()] == [metric.options for metric in metrics.values()]
    assert [len(metric.evaluate()) for metric in loaded.values()] == [10 * is_persistent] * 3
    assert not is_persistent or scores_of(loaded) == scores_of(metrics)


@pytest.mark.skipif(not HAS_SAFE_GLOBALS, reason="needs torch 2.4")
def test_pickled_metrics_with_frames_open_under_weights_only(tmp_path):
    metrics = all_metrics()
    metrics(*map_scenes(range(3)))
    torch.save(metrics, tmp_path / "metrics.pt")
    assert scores_of(torch.load(tmp_path / "metrics.pt", weights_only=True)) == scores_of(metrics)


def test_a_users_subclass_is_not_declared_safe(tmp_path):
    torch.save(UsersMetric(), tmp_path / "metric.pt")
    with pytest.raises(pickle.UnpicklingError, match="UsersMetric"):
        torch.load(tmp_path / "metric.pt", weights_only=True)


def test_the_manuals_configuration_for_lightning_cli(tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/lightning.md").read_text(encoding="utf-8")
    (tmp_path / "config.yaml").write_text(page.split("```yaml\n")[1].split("```")[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["main.py", "fit", "--config=config.yaml"])
    defaults = {"accelerator": "cpu", "max_epochs": 1, "enable_progress_bar": False, "enable_model_summary": False}
    cli = LightningCLI(Configured, trainer_defaults=defaults, seed_everything_default=False)

    options = {"iou_type": "bbox", "dataset_weights": {"fishyscapes": 275, "roadanomaly": 100}}
    assert logged(cli.trainer) == expected(2, **options)
    assert list(saved_scores(tmp_path / "lightning_logs/version_0/evaluations").values()) == [
        expected(2, "", **options)
    ]
    loaded = Configured.load_from_checkpoint(cli.trainer.checkpoint_callback.best_model_path)
    assert loaded.oodis.options == OoDISInstanceAP(**options).options


def test_a_sharded_checkpoint_loads_without_the_frames(tmp_path):
    model, fresh = Model(), Model()
    model.oodis.update(*scenes([0, 1]))
    model.oodis.persistent(True)
    dcp.save(model.state_dict(), checkpoint_id=tmp_path)
    dcp.load(fresh.state_dict(), checkpoint_id=tmp_path)
    assert fresh.layer.weight == model.layer.weight

    # The manual names this limit, and must drop it if this ever works.
    fresh.oodis.persistent(True)
    state = fresh.state_dict()
    # torch 2.3 does not compare the sizes, and leaves it to the state's checksum.
    with pytest.raises((dcp.CheckpointException, ValueError), match=r"Size mismatch|checksum"):
        dcp.load(state, checkpoint_id=tmp_path)
        fresh.load_state_dict(state)
