"""The callback on several ranks."""

import warnings
import zipfile
from unittest import mock

import lightning.pytorch as L
import pytest
import torch
from trainers import (
    SEEDS,
    MapModel,
    Model,
    events,
    expected,
    expected_of_all,
    fit,
    images_of,
    loaders,
    logged,
    ours,
    scenes,
    scores_of,
    trainer_of,
)

import oodis_metrics
from oodis_metrics import OoDISInstanceAP
from oodis_metrics.lightning import OoDISCallback, OoDISPredictionWriter, worst_frames


def test_spawned_ranks_hand_all_frames_back(tmp_path):
    model, callback = MapModel(), OoDISCallback(save="best")
    fit(trainer_of(callback, strategy="ddp_spawn", devices=2, max_epochs=1, default_root_dir=tmp_path), model)
    assert scores_of(model.oodis) == expected_of_all("")
    assert not model.oodis.state_dict()
    saved = [oodis_metrics.load(path).scores() for path in tmp_path.glob("evaluations/*")]
    assert len(saved) == 3 and saved[0] | saved[1] | saved[2] == scores_of(model.oodis)


class ByHand(Model):
    def on_validation_epoch_end(self):
        if not self.trainer.sanity_checking:
            scores = {f"val/{key}": value for key, value in self.oodis.compute().items()}
            self.log_dict(scores, sync_dist=True, rank_zero_only=True)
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
        worst = [f"{frame.dataset} / {frame.image_id}" for frame in metric.evaluate().frames()[:2]]
        assert sorted(title for own in titles for title in own) == sorted(worst)
        assert len(events(tmp_path / "lightning_logs/version_0").Tags()["images"]) == 4


class Misread(Model):
    """It gives a semantic label, with two objects far apart, as an instance map."""

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        label = torch.zeros(48, 96, dtype=torch.uint8)
        label[:8, :8] = label[-8:, -8:] = 1
        for seed in batch.tolist():
            pred = {"masks": label[None], "scores": torch.ones(1)}
            self.oodis(
                preds=[pred], target=[{"instance_map": label, "image_id": seed}], dataset=list(SEEDS)[dataloader_idx]
            )


def fit_misread(rank, world):
    # The sanity check sees all frames here, so only the callback keeps it from judging them.
    trainer = trainer_of(OoDISCallback(), strategy="ddp", devices=world, num_sanity_val_steps=-1)
    model = Misread()
    with pytest.raises(ValueError, match="semantic_map") as error:
        fit(trainer, model)
    with pytest.raises(ValueError) as again:
        model.oodis.compute()
    return trainer.global_step, str(error.value), str(again.value)


def test_a_guard_spares_the_sanity_check_and_then_raises_on_all_ranks_and_keeps_the_frames(ranks):
    (step, message, later_message), other = ranks.run(2, fit_misread)
    assert other == (step, message, later_message)
    assert step == 1 and "In all 7 frames of the data set 'fishyscapes'" in message
    assert later_message == message


class LikeXLA(L.strategies.DDPStrategy):
    """It reduces by sum or mean only, and lays gathered vectors end to end, as XLAStrategy does."""

    def reduce(self, tensor, group=None, reduce_op="mean"):
        assert reduce_op in ("sum", "mean", "avg")
        return super().reduce(tensor, group, reduce_op)

    def all_gather(self, tensor, group=None, sync_grads=False):
        received = [torch.empty_like(tensor) for _ in range(self.world_size)]
        torch.distributed.all_gather(received, tensor)
        return torch.cat(received)


class WithoutProcessGroup(L.Callback):
    """Under XLA, torch.distributed knows of no other rank."""

    def on_validation_start(self, trainer, module):
        self.patch = mock.patch("torch.distributed.is_initialized", return_value=False)
        self.patch.start()

    def teardown(self, trainer, module, stage):
        self.patch.stop()

    on_predict_start = on_validation_start


def run_like_xla(rank, world, folder):
    callbacks = WithoutProcessGroup(), OoDISCallback(), OoDISPredictionWriter(folder / "a.zip", list(SEEDS))
    trainer, model = trainer_of(*callbacks, strategy=LikeXLA(), devices=world), MapModel()
    scores = trainer.validate(model, loaders(), verbose=False)[0]
    trainer.predict(model, loaders())
    return scores, model.oodis["pixels"].dist_sync_fn


def test_a_strategy_without_a_process_group_or_a_maximum(ranks, tmp_path):
    assert ranks.run(2, run_like_xla, tmp_path) == [(expected_of_all(), None)] * 2
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert sum(name.endswith(".txt") for name in archive.namelist()) == 10
