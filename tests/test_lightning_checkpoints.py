"""Checkpoints, saved evaluations, hyperparameters and LightningCLI."""

import lightning.pytorch as L
import pytest
from trainers import Model, events, expected, fit, logged, ours, scenes, trainer_of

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
