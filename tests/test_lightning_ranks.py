"""The callback on several ranks."""

import warnings
import zipfile
from unittest import mock

import lightning.pytorch as L
import pytest
import torch
from trainers import SEEDS, Model, events, expected, fit, images_of, loaders, logged, ours, scenes, trainer_of

from oodis_metrics import OoDISInstanceAP
from oodis_metrics.lightning import OoDISCallback, OoDISPredictionWriter, worst_frames


def test_spawned_ranks_hand_all_frames_back(tmp_path):
    model = Model()
    fit(trainer_of(OoDISCallback(), strategy="ddp_spawn", devices=2, max_epochs=1, default_root_dir=tmp_path), model)
    assert model.oodis.evaluate().scores() == expected(1, "")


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
    trainer, model = trainer_of(*callbacks, strategy=LikeXLA(), devices=world), Model()
    scores = trainer.validate(model, loaders(), verbose=False)[0]
    trainer.predict(model, loaders())
    return scores, model.oodis.dist_sync_fn


def test_a_strategy_without_a_process_group_or_a_maximum(ranks, tmp_path):
    assert ranks.run(2, run_like_xla, tmp_path) == [(expected(), None)] * 2
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert sum(name.endswith(".txt") for name in archive.namelist()) == 10
