"""Frames with score maps, and their scores computed in the plainest way from the rules in docs/score_maps.md."""

import numpy as np
from scipy import ndimage

from oodis_metrics import synthetic

FLOORS = {"anomaly": (500, 100), "obstacle": (50, 10)}


def frames(maps, labels):
    target = [{"semantic_map": label, "image_id": index} for index, label in enumerate(labels)]
    return [{"score_map": each} for each in maps], target


def scenes(count, seed=0, size=(96, 170), **options):
    """Maps and labels as arrays, with specks of anomaly under the floors and blobs of false alarms."""
    rng = np.random.default_rng(seed)
    preds, target = synthetic.map_batch(count, 100 * seed, size=size, **options)
    maps, labels = [pred["score_map"].numpy() for pred in preds], [each["semantic_map"].numpy() for each in target]
    for scores, label in zip(maps, labels, strict=True):
        scores += 8 * ndimage.gaussian_filter(rng.normal(size=size), 2).astype(np.float32)
        label[ndimage.gaussian_filter(rng.normal(size=size), 1) > 0.75] = 1
    return maps, labels


def filled(metric, preds, target, **keywords):
    metric.update(preds, target, **keywords)
    return metric


def scores_of(metric, maps, labels):
    return {
        key: value.item() for key, value in filled(metric, *frames(maps, labels)).compute().items() if key != "frames"
    }


def pooled(maps, labels):
    """Whether each pixel that is not void is an anomaly, and its score."""
    kept = [(label[label != 255] == 1, each[label != 255]) for each, label in zip(maps, labels, strict=True)]
    return [np.concatenate(side) for side in zip(*kept, strict=True)]


def points(maps, labels):
    """Each distinct score, falling, with the hits and the false alarms that reach it."""
    is_anomaly, scores = pooled(maps, labels)
    thresholds, place = np.unique(scores.astype(np.float64), return_inverse=True)
    return thresholds[::-1], *(np.bincount(place, each)[::-1].cumsum() for each in (is_anomaly, ~is_anomaly))


def pixel_scores(maps, labels):
    _, hits, false_alarms = points(maps, labels)
    recall, rate = np.append(0, hits / hits[-1]), np.append(0, false_alarms / false_alarms[-1])
    return {
        "pixel_ap": np.diff(recall) @ (hits / (hits + false_alarms)),
        "fpr95": rate[np.argmax(recall >= 0.95)],
        "auroc": np.diff(rate) @ (recall[1:] + recall[:-1]) / 2,
        "pixel_f1": np.max(2 * hits / (hits + false_alarms + hits[-1])),
    }


def best_threshold(maps, labels):
    thresholds, hits, false_alarms = points(maps, labels)
    return thresholds[np.argmax(2 * hits / (hits + false_alarms + hits[-1]))]


def coarsened(maps, labels):
    """The maps as the protocol "smiyc" sees them."""
    result = []
    for scores, label in zip(maps, labels, strict=True):
        scores, levels = scores.astype(np.float16).astype(np.float64), []
        for values in (np.sort(scores[label == 1]), np.sort(scores[label == 0])):
            for position in (len(values) - 1) * np.linspace(0, 1, min(384, len(values))):
                a, b, t = values[int(position)], values[min(int(position) + 1, len(values) - 1)], position % 1
                step = float(np.float16(b - a))
                levels.append(a + step * t if t < 0.5 else b - step * (1 - t))
        levels = np.unique(levels)
        result.append(levels[np.searchsorted(levels, scores, "right") - 1])
    return result


def components(scores, label, threshold, track):
    """The sIoU of each object, and the PPV of each prediction."""
    mask = (scores.astype(np.float16) > np.float16(threshold)) & (label != 255)
    predicted, objects = (ndimage.label(each, np.ones((3, 3)))[0] for each in (mask, label == 1))
    predicted[np.bincount(predicted.ravel())[predicted] < FLOORS[track][0]] = 0
    counts = (label != 255) & ~((objects > 0) & (np.bincount(objects.ravel())[objects] < FLOORS[track][1]))
    predicted, objects = predicted[counts], objects[counts]
    sious = []
    for own in (objects == number for number in np.unique(objects[objects > 0])):
        touching = np.isin(predicted, predicted[own]) & (predicted > 0)
        sious.append((own & touching).sum() / (own.sum() + (touching & (objects == 0)).sum()))
    return sious, [(objects[predicted == number] > 0).mean() for number in np.unique(predicted[predicted > 0])]


def component_scores(maps, labels, threshold, track):
    measured = [components(*frame, threshold, track) for frame in zip(maps, labels, strict=True)]
    sious, ppvs = (np.concatenate(side) for side in zip(*measured, strict=True))
    taus = np.linspace(0.25, 0.75, 11)[:, None]
    hits, false_alarms = (sious >= taus).sum(axis=1), (ppvs < taus).sum(axis=1)
    f1 = np.mean(2 * hits / (hits + len(sious) + false_alarms))
    return {"siou": sious.mean(), "ppv": ppvs.mean(), "component_f1": f1}
