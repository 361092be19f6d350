"""A submission from `trainer.predict`."""

import json
import re
import zipfile

import pytest
from torch.utils.data import DataLoader, DistributedSampler
from trainers import SEEDS, Model, loaders, ours, scenes, trainer_of

from oodis_metrics.io import SubmissionWriter
from oodis_metrics.lightning import OoDISPredictionWriter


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


class Unsteady(Model):
    """Its scores differ a little from rank to rank, as they may on GPUs. Frames 0 and 1 get the same masks."""

    def predict_step(self, batch):
        preds = [scenes([seed // 2])[0][0] for seed in batch.tolist()]
        return [pred | {"scores": pred["scores"] + 1e-4 * self.global_rank} for pred in preds]


def predict_named(rank, world, path, names, sampler):
    seeds = range(len(names))
    samplers = {"lightning": None, "padding": DistributedSampler(seeds, world, rank), "own": seeds[rank::world]}
    writer = OoDISPredictionWriter(path, "roadanomaly", names=lambda batch: [names[seed] for seed in batch])
    trainer = trainer_of(writer, strategy="ddp", devices=world, use_distributed_sampler=sampler == "lightning")
    try:
        trainer.predict(Unsteady(), DataLoader(seeds, sampler=samplers[sampler]))
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize("sampler", ["lightning", "padding", "own"])
@pytest.mark.parametrize("names", [("seq0/z1.jpg", "seq1/z1.jpg"), ("z1.jpg", "z1.png"), ("z1.jpg", "z1.jpg")])
def test_two_frames_of_one_name_on_two_ranks_give_the_error_of_one_device(ranks, tmp_path, names, sampler):
    writer = OoDISPredictionWriter(tmp_path / "a.zip", "roadanomaly", names=lambda batch: [names[batch.item()]])
    with pytest.raises(ValueError, match="Two frames of roadanomaly") as alone:
        trainer_of(writer).predict(Unsteady(), DataLoader(range(2)))
    on_ranks = ranks.run(2, predict_named, tmp_path / "a.zip", names, sampler)
    # A shuffling sampler may name the two in the other order.
    assert [sorted(re.split("[ .]", message)) for message in on_ranks] == [
        sorted(re.split("[ .]", str(alone.value)))
    ] * 2
    assert not list(tmp_path.iterdir())


def test_a_repeated_frame_may_get_other_scores_on_another_rank(ranks, tmp_path):
    assert ranks.run(2, predict_named, tmp_path / "a.zip", ("a.jpg", "b.jpg", "c.jpg"), "padding") == [None] * 2
    assert sum(name.endswith(".txt") for name in contents(tmp_path / "a.zip")) == 3


@pytest.mark.parametrize(
    ("options", "has_length", "name", "frames"),
    [
        ({"fast_dev_run": True}, True, None, 0),
        ({"fast_dev_run": 9}, True, None, 0),
        ({"limit_predict_batches": 1}, True, "a.shortened.zip", 2),
        ({"limit_predict_batches": 0.5}, True, "a.shortened.zip", 2),
        ({"limit_predict_batches": 1}, False, "a.shortened.zip", 2),
        ({"limit_predict_batches": 2}, True, "a.zip", 3),
        ({"limit_predict_batches": 3}, False, "a.zip", 3),
        ({}, False, "a.zip", 3),
    ],
)
def test_only_a_whole_run_replaces_the_zip(tmp_path, recwarn, options, has_length, name, frames):
    (tmp_path / "a.zip").write_bytes(b"finished")
    loader = loaders()[1] if has_length else (batch for batch in loaders()[1])
    trainer_of(OoDISPredictionWriter(tmp_path / "a.zip", "roadanomaly"), **options).predict(Model(), loader)
    assert {path.name for path in tmp_path.iterdir()} == {"a.zip", name} - {None}
    assert ((tmp_path / "a.zip").read_bytes() == b"finished") == (name != "a.zip")
    assert not name or sum(each.endswith(".txt") for each in contents(tmp_path / name)) == frames
    assert any("cut the run short" in message for message in ours(recwarn)) == (name == "a.shortened.zip")


def test_a_prediction_may_name_its_data_set(tmp_path):
    class Mixed(Model):
        def predict_step(self, batch, batch_idx):
            return [pred | {"dataset": "roadobstacle"} for pred in super().predict_step(batch, batch_idx)]

    writer = OoDISPredictionWriter(
        tmp_path / "a.zip", "roadanomaly", names=lambda batch: [f"{n}.jpg" for n in batch.tolist()]
    )
    trainer_of(writer).predict(Mixed(), loaders()[1])
    assert "roadobstacle/11_instanceIds_pred.txt" in contents(tmp_path / "a.zip")
