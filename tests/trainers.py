"""A small module, and Trainers and loaders for it."""

import cases
import lightning.pytorch as L
import pytest
import pytorch_lightning
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader
from torchmetrics import MetricCollection

from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP, OoDISInstanceAP, synthetic
from oodis_metrics.predictions import from_score_map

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


def all_metrics(**options):
    return MetricCollection(
        {
            "instances": OoDISInstanceAP(**options),
            "pixels": AnomalyPixelAP(**options),
            "components": AnomalyComponentF1("obstacle", **options),
        }
    )


def map_scenes(seeds):
    """Frames that feed all three metrics. They are large enough for components to pass the floors."""
    drawn = [synthetic.scene(seed) for seed in seeds]
    return [from_score_map(each.score_map(), -1) for each in drawn], [each.target("semantic_map") for each in drawn]


def expected_of_all(prefix="val/", **options):
    scores = {}
    for metric in all_metrics(**options, sync_on_compute=False).values():
        for name, seeds in SEEDS.items():
            metric.update(*map_scenes(seeds), dataset=name)
        scores |= {prefix + key: pytest.approx(value.item(), abs=1e-6) for key, value in metric.compute().items()}
    return scores


class MapModel(Model):
    def __init__(self, metric=None):
        super().__init__(all_metrics() if metric is None else metric)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.oodis.update(*map_scenes(batch.tolist()), dataset=list(SEEDS)[dataloader_idx])


def scores_of(collection):
    return {key: value for metric in collection.values() for key, value in metric.evaluate().scores().items()}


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
