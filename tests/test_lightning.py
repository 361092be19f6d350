"""The scores that the callback logs from a real Trainer."""

import math
from unittest import mock

import lightning.pytorch as L
import pytest
from torch.utils.data import DataLoader
from torchmetrics import MetricCollection
from trainers import (
    SEEDS,
    MapModel,
    Model,
    all_metrics,
    expected,
    expected_of_all,
    fit,
    loaders,
    logged,
    map_scenes,
    scenes,
    trainer_of,
)

from oodis_metrics import AnomalyPixelAP, OoDISInstanceAP, synthetic
from oodis_metrics.lightning import OoDISCallback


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


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_the_three_metrics_need_no_names(precision):
    trainer = trainer_of(OoDISCallback(), precision=precision)
    fit(trainer, MapModel())
    assert logged(trainer) == expected_of_all()
    assert {"val/ap", "val/pixel_ap", "val/siou", "val/frames"} <= set(logged(trainer))


def test_only_metrics_that_clash_get_their_names():
    metrics = all_metrics()
    metrics.add_metrics({"smiyc": AnomalyPixelAP("smiyc")})
    keys = trainer_of(OoDISCallback()).validate(MapModel(metrics), loaders(), verbose=False)[0].keys()
    assert {"val/ap", "val/siou", "val/frames", "val/pixels/pixel_ap", "val/smiyc/roadanomaly/pixel_ap"} <= keys
    assert "val/pixel_ap" not in keys


def test_metrics_that_saw_different_frames_each_log_their_number():
    class Sparing(MapModel):
        def validation_step(self, batch, batch_idx, dataloader_idx):
            for name in ["instances"] if dataloader_idx else ["instances", "pixels"]:
                self.oodis[name].update(*map_scenes(batch.tolist()), dataset=list(SEEDS)[dataloader_idx])

    scores = trainer_of(OoDISCallback()).validate(Sparing(), loaders(), verbose=False)[0]
    assert {"val/ap", "val/pixel_ap"} <= scores.keys()
    assert {key: value for key, value in scores.items() if key.endswith("frames")} == {
        "val/instances/frames": 10,
        "val/pixels/frames": 7,
        "val/fishyscapes/frames": 7,
        "val/roadanomaly/frames": 3,
    }


def test_a_training_metric_keeps_its_frames():
    class WithTrainingMetric(Model):
        def training_step(self, batch, batch_idx):
            self.train_oodis.update(*scenes([0]))
            return super().training_step(batch, batch_idx)

    model, trainer = WithTrainingMetric(), trainer_of(OoDISCallback(), val_check_interval=1)
    model.train_oodis = OoDISInstanceAP()
    fit(trainer, model)
    assert model.train_oodis.compute()["frames"] == 4
    assert logged(trainer) == expected(4)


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


def test_a_metric_that_is_never_updated_changes_no_key(tmp_path):
    model = Model(MetricCollection({"masks": OoDISInstanceAP(), "boxes": OoDISInstanceAP("bbox")}))
    model.test_metrics = model.oodis.clone()
    assert trainer_of(OoDISCallback()).validate(model, loaders(), verbose=False)[0] == (
        expected(prefix="val/masks/") | expected(prefix="val/boxes/", iou_type="bbox")
    )

    model, best = Model(), L.callbacks.ModelCheckpoint(tmp_path, monitor="val/ap", mode="max")
    model.test_oodis = OoDISInstanceAP()
    fit(trainer_of(OoDISCallback(), best, max_epochs=1), model)
    assert best.best_model_score.item() == expected(2)["val/ap"]


def test_the_sanity_check_leaves_the_metric_as_it_was():
    class Watching(Model):
        def on_train_start(self):
            self.frames_at_the_start = self.oodis.compute()["frames"]

    model = Watching()
    model.oodis.update(*scenes([0]))
    fit(trainer_of(OoDISCallback(), max_epochs=1), model)
    assert model.frames_at_the_start == 1


@pytest.mark.parametrize("own_score", [False, True])
def test_the_table_of_a_test_shows_each_score_once(capsys, own_score):
    class Testing(Model):
        def test_step(self, batch, batch_idx, dataloader_idx):
            self.validation_step(batch, batch_idx, dataloader_idx % 2)
            if own_score:
                self.log("loss", 0.125)

    trainer = trainer_of(OoDISCallback())
    results = trainer.test(Testing(), [*loaders(), DataLoader([20])])
    table = capsys.readouterr().out
    # A narrow table cuts the last digits off.
    assert table.count(str(results[0]["test/fishyscapes/ap"])[:10]) == 1
    assert (table.count("DataLoader"), table.count("0.125")) == ((3, 3) if own_score else (1, 0))
    assert [result["test/frames"] for result in results] == [11] * 3


@pytest.mark.parametrize("sanity_steps", [2, 0])
def test_a_misspelt_data_set_raises_in_its_first_step(sanity_steps):
    model = Model(OoDISInstanceAP(dataset_weights={"fishyscape": 1, "roadanomaly": 1}))
    trainer = trainer_of(OoDISCallback(), num_sanity_val_steps=sanity_steps)
    with (
        pytest.raises(ValueError, match="but a frame has the data set 'fishyscapes'"),
        mock.patch.object(model, "on_validation_batch_end") as finished_step,
    ):
        fit(trainer, model)
    assert not finished_step.called and trainer.global_step == (0 if sanity_steps else 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"save": "runs"}, "A folder goes in `save_dir`"),
        ({"save_dir": "runs"}, "nothing would be saved"),
        ({"worst_frames": -1}, "0 or more"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        OoDISCallback(**options)
