"""What it costs to work with an evaluation: on the benchmark's 787 frames, and on 50,000."""

import io
import tempfile
import time
from pathlib import Path

import torch
import workloads
from timing import ms, table

import oodis_metrics
from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP, OoDISInstanceAP, synthetic
from oodis_metrics.report import plot_curves, plot_errors, plot_recall_by_size
from oodis_metrics.tables import results_table

DATASETS = ("fishyscapes", "roadobstacle", "roadobstacle", "roadanomaly")


def _maps(frames, size, convert=lambda scores: scores):
    # Enough frames differ that the repeats do not flatter the compression of the file.
    preds, target = synthetic.map_batch(8 if size == workloads.FULL else 787, size=size)
    return workloads.cycled([{"score_map": convert(each["score_map"])} for each in preds], target, frames)


def _as_bytes(scores):
    return (255 * (scores - scores.min()) / (scores.max() - scores.min())).to(torch.uint8)


# Only the records of float maps grow much with the size of a frame. 50,000 of those would need over 10 GB.
WORK = {
    "Boxes, 100 a frame": ((787, 50_000), lambda: OoDISInstanceAP("bbox"), workloads.boxes),
    "Pixels, float32": ((787,), AnomalyPixelAP, lambda frames: _maps(frames, workloads.FULL)),
    "Pixels, 8 bits": ((787, 50_000), AnomalyPixelAP, lambda frames: _maps(frames, (128, 256), _as_bytes)),
    "Components": (
        (787, 50_000),
        lambda: AnomalyComponentF1("obstacle", 0.5),
        lambda frames: _maps(frames, (128, 256)),
    ),
}


def _calls(task, path):
    """Each takes two fresh evaluations, so that none gains from what another has computed."""

    def pdf(plot):
        return lambda a, b: plot({"A": a, "B": b}).savefig(io.BytesIO(), format="pdf")

    has_rows, has_scores = task != "AnomalyPixelAP", task != "AnomalyComponentF1"
    has_instances = has_rows and has_scores
    return {
        "`scores`": lambda a, _: a.scores(),
        "`save`": lambda a, _: a.save(path.with_name("copy.oodis")),
        "`load`": lambda *_: oodis_metrics.load(path),
        "`subset` of half": lambda a, _: a.subset(lambda _, image_id: image_id % 8 < 4),
        "`objects`": has_rows and (lambda a, _: a.objects()),
        "`predictions`": has_rows and (lambda a, _: a.predictions()),
        "`operating_point(threshold=)`": has_scores and (lambda a, _: a.operating_point(threshold=0.5)),
        "`frames`": lambda a, _: a.frames(),
        "`frames(min_score=)`": has_instances and (lambda a, _: a.frames(min_score=0.5)),
        "`results_table` of two": lambda a, b: results_table({"A": a, "B": b}),
        "`plot_curves` of two, as PDF": pdf(plot_curves),
        "`plot_errors` of two, as PDF": has_instances and pdf(plot_errors),
        "`plot_recall_by_size` of two, as PDF": has_rows and pdf(plot_recall_by_size),
        "`results_table` of one, intervals from 100 resamples": lambda a, _: results_table(
            {"A": a}, intervals=True, samples=100
        ),
        "`to_html`, with 1,000 resamples": lambda a, _: a.to_html(path.with_name("report.html")),
    }


def _timed(call, evaluation, clock):
    """The best of three runs, or of fewer once they have taken a second."""
    times = []
    while len(times) < 3 and sum(times) < 1:
        evaluations = [evaluation.subset(lambda *_: True) for _ in range(2)]
        start = clock()
        result = call(*evaluations)
        times.append(clock() - start)
        del result
    return min(times)


def results(_, clock=time.perf_counter):
    columns = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run.oodis"
        for name, (counts, new_metric, make) in WORK.items():
            for frames in counts:
                metric = new_metric()
                for preds, target in workloads.in_batches(*make(frames), 64):
                    metric.update(preds, [{**each, "dataset": DATASETS[each["image_id"] % 4]} for each in target])
                evaluation = metric.evaluate()
                evaluation.save(path)
                calls = _calls(metric.options.METRIC, path)
                column = {label: ms(_timed(call, evaluation, clock)) if call else "" for label, call in calls.items()}
                columns[f"{name}: {frames:,} frames"] = {"File": f"{path.stat().st_size / 1e6:.3g} MB", **column}
    labels = next(iter(columns.values()))
    table("Working with an evaluation", ["", *columns], [[x, *(each[x] for each in columns.values())] for x in labels])
