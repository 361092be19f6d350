"""Train a tiny model on synthetic scenes, and validate it on three data sets on two CPU ranks or all GPUs.

The model gives each pixel an anomaly score, and the labels mark pixels, as the field's public labels do. One loop then
yields the instance, pixel and component scores.
"""

import argparse

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger
from torch import nn
from torch.utils.data import DataLoader
from torchmetrics import MetricCollection

import oodis_metrics
from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP, OoDISInstanceAP, synthetic
from oodis_metrics.lightning import OoDISCallback
from oodis_metrics.predictions import from_score_map
from oodis_metrics.tables import score_table

# Odd counts make DistributedSampler repeat frames, which the metrics count once.
SEEDS = {"fishyscapes": range(1000, 1021), "roadanomaly": range(2000, 2009), "roadobstacle": range(3000, 3031)}


class Model(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.ReLU(), nn.Conv2d(12, 1, 3, padding=1))
        self.metrics = MetricCollection(
            {"instances": OoDISInstanceAP(), "pixels": AnomalyPixelAP(), "components": AnomalyComponentF1("obstacle")}
        )

    def forward(self, images):
        return self.net(4 * images - 2)[:, 0]

    def training_step(self, batch, batch_idx):
        images, target = batch
        labels = torch.stack([frame["semantic_map"] for frame in target])
        return nn.functional.binary_cross_entropy_with_logits(self(images), (labels == 1).float())

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        images, target = batch
        preds = [from_score_map(score_map, threshold=0.5) for score_map in self(images).sigmoid()]
        self.metrics.update(preds, target, dataset=list(SEEDS)[dataloader_idx])

    def on_train_epoch_end(self):
        scores = [f"{key} {self.trainer.callback_metrics[key]:.3f}" for key in ("val/ap", "val/pixel_ap", "val/siou")]
        self.print(f"epoch {self.current_epoch}:", *scores, sep="  ")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def collate(frames):
    images, target = zip(*frames, strict=True)
    return torch.stack(images), list(target)


def loader(seeds):
    # A target is {"semantic_map": 0 for inliers, 1 for anomalies and 255 for void, "image_id": the frame's name}.
    frames = [(scene.image(), scene.target("semantic_map")) for scene in map(synthetic.scene, seeds)]
    return DataLoader(frames, batch_size=4, collate_fn=collate)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wandb", action="store_true", help="log to W&B in place of TensorBoard")
    parser.add_argument("--out", default="runs", help="the folder for logs, checkpoints and evaluations")
    args = parser.parse_args()

    L.seed_everything(0, verbose=False)
    oodis = OoDISCallback(images=lambda batch: batch[0], save="best")
    best = ModelCheckpoint(monitor="val/ap", mode="max", filename="ap={val/ap:.3f}", auto_insert_metric_name=False)
    trainer = L.Trainer(
        accelerator="gpu" if torch.cuda.is_available() else "cpu",
        devices="auto" if torch.cuda.is_available() else 2,
        strategy="ddp",
        max_epochs=5,
        logger=WandbLogger(project="oodis", save_dir=args.out) if args.wandb else TensorBoardLogger(args.out),
        callbacks=[oodis, best],
        log_every_n_steps=10,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Model(), loader(range(120)), [loader(seeds) for seeds in SEEDS.values()])

    if trainer.is_global_zero:
        print(f"\nBest checkpoint: {best.best_model_path}")
        for path in oodis.saved.values():
            print(f"\n{path}\n{score_table(oodis_metrics.load(path).scores())}")


if __name__ == "__main__":
    main()
