"""Distributed validation without Lightning: torchrun --nproc-per-node 2 examples/torchrun_validation.py"""

import os

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

from oodis_metrics import OoDISInstanceAP, synthetic
from oodis_metrics.tables import score_table


def main():
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if on_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if on_gpus else "gloo")

    # Each target has an "image_id", by which the sampler's repeated frames count once.
    frames = list(zip(*synthetic.batch(25), strict=True))
    loader = DataLoader(frames, batch_size=4, sampler=DistributedSampler(frames, shuffle=False), collate_fn=list)

    metric = OoDISInstanceAP()
    for batch in loader:
        preds, target = zip(*batch, strict=True)  # a real loop calls its model here
        metric.update(preds, target)
    scores = metric.compute()  # on every rank
    metric.reset()

    if dist.get_rank() == 0:
        print(score_table(scores))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
