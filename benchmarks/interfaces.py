"""Each way in which users call the metric, and each diagnosis."""

import logging
import tempfile
import warnings
from functools import partial
from pathlib import Path

import contenders
import torch
import torch.distributed as dist
import workloads
from timing import ms, race, ratio, table
from workloads import in_batches

from oodis_metrics import OoDISInstanceAP
from oodis_metrics.functional import oodis_instance_ap

WORK = {
    "16 frames of 10 masks, 256x512": ("segm", partial(workloads.dense, 10, (256, 512))),
    "64 frames of 30 masks, 720x1280": ("segm", partial(workloads.dense, 30, (720, 1280), 64, "instance_map")),
    "100 frames of 5 boxes": ("bbox", partial(workloads.boxes, 100, 5)),
    "5,000 frames of 300 boxes": ("bbox", partial(workloads.boxes, 5000, 300)),
}


def _forward(batches, iou_type):
    metric = OoDISInstanceAP(iou_type)
    for batch in batches:
        metric(*batch)
    metric.compute()


def _validate(batches, iou_type, device, with_metric):
    import lightning.pytorch as L

    from oodis_metrics.lightning import OoDISCallback

    class Model(L.LightningModule):
        def validation_step(self, index):
            if with_metric:
                self.oodis.update(*batches[index])

    logging.disable(logging.WARNING)
    model = Model()
    model.oodis = OoDISInstanceAP(iou_type)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trainer = L.Trainer(accelerator=device, devices=1, callbacks=[OoDISCallback()] * with_metric, **quiet)
        trainer.validate(model, range(len(batches)), verbose=False)


def _gather(rank, store, results):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    for iou_type, make in WORK.values():
        preds, target = make()
        together = OoDISInstanceAP(iou_type)
        alone = OoDISInstanceAP(iou_type, sync_on_compute=False, compute_with_cache=False)
        together.update(preds[rank::2], target[rank::2])
        alone.update(preds, target)
        times, _ = race({"together": together.compute, "alone": alone.compute}, seconds=float("inf"), most=9)
        if rank == 0:
            results.put(times)
    dist.destroy_process_group()


def interfaces(device):
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_gather, ((Path(folder) / "store").as_uri(), results), nprocs=2)
    rows = []
    for name, (iou_type, make) in WORK.items():
        frames = make(device=device)
        batches, gather = in_batches(*frames, 4), results.get()
        times, _ = race(
            {
                "update": partial(contenders.ours, batches, iou_type=iou_type),
                "forward": partial(_forward, batches, iou_type),
                "functional": partial(oodis_instance_ap, *frames, iou_type=iou_type),
                "callback": partial(_validate, batches, iou_type, device, True),
                "trainer": partial(_validate, batches, iou_type, device, False),
            },
            seconds=1,
        )
        times["callback"] -= times.pop("trainer")
        rows.append([name, *map(ms, [*times.values(), gather["alone"], gather["together"]])])
    header = ["Work", "`update`, `compute`", "`forward`, `compute`", "Functional", "Callback"]
    table("Interfaces", [*header, "`compute` alone", "`compute` on 2 ranks"], rows)

    batch, late, early = workloads.boxes(8, device=device), OoDISInstanceAP("bbox"), OoDISInstanceAP("bbox")
    for _ in range(5000):
        late(*batch)
    times, _ = race({"early": partial(early, *batch), "late": partial(late, *batch)})
    print(f"\n`forward` of 8 frames of 100 boxes takes {ms(times['early'])} at the first steps, and")
    print(f"{ratio(times['late'], times['early'])} that at step 5,000.")


def diagnosis(_):
    def filled(frames, **options):
        metric = OoDISInstanceAP(compute_with_cache=False, **options)
        for preds, target in in_batches(*frames, 8):
            names = ("fishyscapes", "roadobstacle", "roadobstacle", "roadanomaly")
            metric.update(preds, [{**frame, "dataset": names[frame["image_id"] % 4]} for frame in target])
        return metric

    preds, target = workloads.dense(100, (128, 256), 787, distinct=787, form="instance_map")
    metrics = {"Boxes": filled(workloads.boxes(787), iou_type="bbox"), "Masks": filled((preds, target))}
    calls = ["pr_curve", "operating_point", "by_size", "recall_by_size", "errors", "frames"]
    rows = []
    for name, metric in metrics.items():
        runs = {call: lambda call=call, metric=metric: getattr(metric.evaluate(), call)() for call in calls}
        runs["intervals"] = lambda metric=metric: metric.evaluate().confidence_intervals()
        runs["compare"] = lambda metric=metric: metric.evaluate().compare(metric.evaluate())
        times, _ = race({"compute": metric.compute, **runs})
        relative = [ratio(times[call], times["compute"]) for call in calls]
        rows.append([name, ms(times["compute"]), *relative, ms(times["intervals"]), ms(times["compare"])])
    header = ["", "`compute()`", *(f"`{call}`" for call in calls), "1,000 resamples", "`compare`"]
    table("Diagnosis of 787 frames with 100 predictions each", header, rows)
