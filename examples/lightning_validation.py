"""Train a tiny model on synthetic scenes, and validate it on three data sets on two CPU ranks or all GPUs."""

import argparse

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from score_map import instances
from torch import nn
from torch.utils.data import DataLoader

from oodis_metrics import OoDISInstanceAP, synthetic
from oodis_metrics.lightning import OoDISCallback
from oodis_metrics.tables import score_table

# Odd counts make DistributedSampler repeat frames, which the metric counts once.
SEEDS = {"fishyscapes": range(1000, 1021), "roadanomaly": range(2000, 2009), "roadobstacle": range(3000, 3031)}


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.ReLU(), nn.Conv2d(12, 1, 3, padding=1))
        self.oodis = OoDISInstanceAP()

    def forward(self, images):
        return self.net(4 * images - 2)[:, 0]

    def training_step(self, batch, batch_idx):
        images, target = batch
        ids = torch.stack([frame["instance_map"] for frame in target])
        return nn.functional.binary_cross_entropy_with_logits(self(images), ((ids > 0) & (ids != 255)).float())

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        images, target = batch
        preds = [instances(score_map) for score_map in self(images).sigmoid()]
        self.oodis.update(preds, target, dataset=list(SEEDS)[dataloader_idx])

    def on_train_epoch_end(self):
        self.print(f"epoch {self.current_epoch}: val/ap {self.trainer.callback_metrics['val/ap']:.3f}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def collate(frames):
    images, target = zip(*frames, strict=True)
    return torch.stack(images), list(target)


def loader(seeds):
    scenes = [synthetic.scene(seed) for seed in seeds]
    return DataLoader([(scene.image(), scene.target()) for scene in scenes], batch_size=4, collate_fn=collate)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wandb", action="store_true", help="log to W&B in place of TensorBoard")
    parser.add_argument("--out", default="runs", help="the folder for logs and checkpoints")
    args = parser.parse_args()

    L.seed_everything(0, verbose=False)
    best = ModelCheckpoint(monitor="val/ap", mode="max", filename="ap={val/ap:.3f}", auto_insert_metric_name=False)
    trainer = L.Trainer(
        accelerator="gpu" if torch.cuda.is_available() else "cpu",
        devices="auto" if torch.cuda.is_available() else 2,
        strategy="ddp",
        max_epochs=5,
        logger=WandbLogger(project="oodis", save_dir=args.out) if args.wandb else TensorBoardLogger(args.out),
        callbacks=[OoDISCallback(images=lambda batch: batch[0]), best],
        log_every_n_steps=10,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    model = Model()
    trainer.fit(model, loader(range(120)), [loader(seeds) for seeds in SEEDS.values()])

    scores = model.oodis.compute()  # of the last validation; every rank takes part
    if trainer.is_global_zero:
        print(f"\n{score_table(scores)}\n\nBest checkpoint: {best.best_model_path}")


if __name__ == "__main__":
    main()
