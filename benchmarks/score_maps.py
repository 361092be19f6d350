"""The metrics on score maps beside their peers, the error of the pixel scores, and the steps from a model to masks."""

import time
from functools import partial
from importlib.util import find_spec
from unittest import mock

import numpy as np
import torch
import workloads
from scaling import _fresh
from timing import ms, peak_mib, race, ratio, table
from torch.nn.functional import interpolate
from workloads import FULL, in_batches

from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP, synthetic
from oodis_metrics.predictions import from_queries, from_score_map

METRICS = {
    "`AnomalyPixelAP()`": AnomalyPixelAP,
    '`AnomalyPixelAP("smiyc")`': partial(AnomalyPixelAP, "smiyc"),
    '`AnomalyComponentF1("obstacle", -1)`': partial(AnomalyComponentF1, "obstacle", -1),
    '`AnomalyComponentF1("obstacle")`': partial(AnomalyComponentF1, "obstacle"),
}


def _frames(count, size=FULL, seed=0, void_share=0.1):
    """Scenes with little void, which leaves most to sort."""
    preds, target = synthetic.map_batch(count, seed, size=size)
    for frame in target:
        label = frame["semantic_map"]
        label[label == synthetic.VOID] = 0
        label[: int(void_share * size[0])] = synthetic.VOID
    return preds, target


def _ours(make, preds, target):
    metric = make()
    for batch in in_batches(preds, target, 4):
        metric.update(*batch)
    return next(iter(metric.compute().values())).item()


def _pixels(preds, target):
    """Each frame's labels and scores without void, as the peers need them."""
    for pred, frame in zip(preds, target, strict=True):
        label, scores = frame["semantic_map"].cpu().numpy(), pred["score_map"].cpu().numpy()
        counts = label != synthetic.VOID
        yield label[counts], scores[counts]


def _pooled(preds, target):
    return [np.concatenate(side) for side in zip(*_pixels(preds, target), strict=True)]


def _scikit_learn(preds, target):
    from sklearn.metrics import average_precision_score

    return average_precision_score(*_pooled(preds, target))


def _scors(preds, target):
    import scors

    return scors.average_precision(*_pooled(preds, target))


def _torchmetrics(preds, target):
    from torchmetrics.classification import BinaryAveragePrecision

    metric = BinaryAveragePrecision(ignore_index=synthetic.VOID, validate_args=False).to(preds[0]["score_map"].device)
    for pred, frame in zip(preds, target, strict=True):
        metric.update(pred["score_map"], frame["semantic_map"].long())
    return metric.compute().item()


def _adeval(preds, target, bounds):
    from adeval import EvalAccumulator

    accumulator = EvalAccumulator(*bounds, skip_pixel_aupro=True)
    for labels, scores in _pixels(preds, target):
        accumulator.add_anomap(scores[None], labels[None])
    # It calls a function that NumPy 2.4 has dropped, and divides by zero for the image scores that it was not given.
    with mock.patch.object(np, "trapz", np.trapezoid, create=True), np.errstate(invalid="ignore"):
        return accumulator.summary()["p_aupr"]


def score_maps(device, frames=8):
    preds, target = (workloads.to(side, device) for side in _frames(frames))
    bounds = (
        min(pred["score_map"].min().item() for pred in preds),
        max(pred["score_map"].max().item() for pred in preds),
    )
    peers = {
        "ADEval, AP and AUROC in 1,000 bins of a range that it is given": ("adeval", partial(_adeval, bounds=bounds)),
        "scors, AP alone": ("scors", _scors),
        "TorchMetrics, AP alone": ("torchmetrics", _torchmetrics),
        "scikit-learn, AP alone": ("sklearn", _scikit_learn),
    }
    runs = {name: partial(_ours, make) for name, make in METRICS.items()}
    runs |= {name: run for name, (module, run) in peers.items() if find_spec(module)}
    times, results = race({name: partial(run, preds, target) for name, run in runs.items()})
    exact, first = results.get("scikit-learn, AP alone", np.nan), times["`AnomalyPixelAP()`"]
    rows = [
        (
            name,
            ms(each / frames),
            ratio(each, first),
            "" if "Component" in name else f"{abs(results[name] - exact):.0e}",
        )
        for name, each in times.items()
    ]
    header = ["Evaluator", "A frame", "Over `AnomalyPixelAP()`", "AP differs from scikit-learn's by"]
    table(f"Score maps: {frames} frames of 1024 x 2048, a tenth of them void", header, rows)


def _long_epoch(name, frames, device):
    """Every frame differs from all others, as the held maps of equal frames would be stored once."""
    (preds, target), metric = (workloads.to(side, device) for side in _frames(4)), METRICS[name]()
    spent = []

    def epoch():
        for index in range(frames):
            pred = {"score_map": preds[index % 4]["score_map"] + index / frames}
            metric.update([pred], [target[index % 4] | {"image_id": index}])
        start = time.perf_counter()
        metric.compute()
        spent.append(time.perf_counter() - start)

    before, peak = peak_mib(epoch, interval=0.005)
    state = sum(chunk.nbytes for chunks in metric.metric_state.values() for chunk in chunks)
    return name, f"{state / frames / 1024:.3g} KiB", ms(spent[0]), f"{before:.0f} MiB", f"{peak:.0f} MiB"


def score_map_memory(device, frames=1000):
    rows = (_fresh(_long_epoch, name, frames, device) for name in METRICS)
    header = ["Metric", "State a frame", "`compute()`", "The process before", "Its peak, `compute()` included"]
    table(f"Score maps: {frames:,} frames of 1024 x 2048", header, rows)


SCALES = {
    "Logits": lambda logits: logits,
    "Probabilities that saturate at 0 and 1": lambda logits: torch.sigmoid(30 * (logits + 3)),
    "An offset of 1,000": lambda logits: logits + 1000,
    "An offset of 1e9, in float64": lambda logits: logits.double() + 1e9,
    "Scores near 1e-30": lambda logits: logits * 1e-30,
    "Scores over many orders of magnitude": lambda logits: (3 * logits.double()).exp(),
    "Plateaus with a little noise": lambda logits: logits.round() + 1e-4 * logits.frac(),
    "float16 around 0": lambda logits: (logits + 2).half(),
    "bfloat16": lambda logits: logits.bfloat16(),
    "8 bits": lambda logits: (255 * logits.sigmoid()).to(torch.uint8),
}


def _exact_scores(preds, target):
    from sklearn import metrics

    labels, scores = _pooled([{"score_map": pred["score_map"].double()} for pred in preds], target)
    rates, recall, _ = metrics.roc_curve(labels, scores, drop_intermediate=False)
    hits, false_alarms = recall * labels.sum(), rates * (len(labels) - labels.sum())
    return {
        "pixel_ap": metrics.average_precision_score(labels, scores),
        "fpr95": rates[np.argmax(recall >= 0.95)],
        "auroc": metrics.auc(rates, recall),
        "pixel_f1": np.max(2 * hits / (hits + false_alarms + labels.sum())),
    }


def pixel_error(_, runs=((1, FULL), (2, FULL), (3, (720, 1280)), (10, (512, 1024)), (1000, (96, 192)))):
    """The greatest error of each score, over runs of so many frames, of a good model and of a noisy one."""
    errors, noise = {name: [] for name in SCALES}, torch.Generator().manual_seed(0)
    for seed, (count, size) in enumerate(runs):
        clean, target = _frames(count, size, 100 * seed)
        noisy = [{"score_map": pred["score_map"] + 2 * torch.randn(size, generator=noise)} for pred in clean]
        for name, scale in SCALES.items():
            for model in (clean, noisy):
                preds, metric = [{"score_map": scale(pred["score_map"])} for pred in model], AnomalyPixelAP()
                metric.update(preds, target)
                ours = metric.compute()
                errors[name].append(
                    [abs(ours[key].item() - each) for key, each in _exact_scores(preds, target).items()]
                )
    rows = [(name, *(f"{worst:.0e}" for worst in np.max(each, axis=0))) for name, each in errors.items()]
    table(
        "The greatest difference from scikit-learn", ["Scores", "`pixel_ap`", "`fpr95`", "`auroc`", "`pixel_f1`"], rows
    )


def _squares(count, device):
    """A map with so many components, which cover 4% of it together."""
    score_map, side, pitch = torch.zeros(FULL), round((80_000 / count) ** 0.5), int((1.5e6 / count) ** 0.5)
    for number in range(count):
        top, left = (pitch * place for place in divmod(number, FULL[1] // pitch))
        score_map[top : top + side, left : left + side] = 1
    return score_map.to(device)


def _query_logits(share, device):
    """100 queries at a quarter of a padded 800 x 1600, each a disc over this share of the frame."""
    rng = np.random.default_rng(0)
    rows, columns = torch.arange(208.0)[:, None], torch.arange(400.0)
    distances = [((rows - rng.uniform(0, 200)) ** 2 + (columns - rng.uniform(0, 400)) ** 2).sqrt() for _ in range(100)]
    return ((share * 80_000 / np.pi) ** 0.5 - torch.stack(distances)).to(device)


def _plain_masks(logits):
    enlarged = interpolate(logits[None], (832, 1600), mode="bilinear", align_corners=False)[..., :800, :]
    return interpolate(enlarged, FULL, mode="bilinear", align_corners=False)[0] > 0


def _our_masks(logits):
    return from_queries(logits, torch.ones(100), FULL, (800, 1600), (832, 1600))["masks"]


def _query_memory(masks_of, share, device):
    logits = _query_logits(share, device)
    from_queries(logits[:1], [1.0], (8, 8))
    before, peak = peak_mib(partial(masks_of, logits), device)
    return f"{peak - before:.0f} MiB"


def instances(device):
    runs = {count: partial(from_score_map, _squares(count, device), 0.5) for count in (10, 100, 1000)}
    times, results = race(runs)
    rows = [(f"{len(results[count]['scores']):,}", ms(each), ratio(each, times[10])) for count, each in times.items()]
    table("`from_score_map` at 1024 x 2048", ["Components", "Time", "Over 10 components"], rows)

    rows = []
    for name, share in (("Objects of 1% of the frame", 0.01), ("Of 10%", 0.1), ("Every mask fills the frame", 10)):
        logits, both = _query_logits(share, device), (_our_masks, _plain_masks)
        times, masks = race({masks_of: partial(masks_of, logits) for masks_of in both})
        (ours, plain), differing = times.values(), (masks[_our_masks] != masks[_plain_masks]).count_nonzero().item()
        memory = (_fresh(_query_memory, masks_of, share, device) for masks_of in both)
        rows.append((name, ms(ours), ms(plain), ratio(plain, ours), *memory, differing))
    header = ["100 queries", "Ours", "Plain", "Gain", "Our memory", "Plain's memory", "Pixels that differ"]
    table("`from_queries` beside plain interpolation, to 1024 x 2048", header, rows)
