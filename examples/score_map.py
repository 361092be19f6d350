"""From a per-pixel anomaly score map to scored instances, by connected components, to the metric."""

import numpy as np
from scipy import ndimage

from oodis_metrics import OoDISInstanceAP, synthetic
from oodis_metrics.tables import score_table


def instances(score_map, threshold=0.5, min_pixels=10):
    """Each connected region above the threshold is one prediction, with its mean score."""
    values = score_map.detach().float().cpu().numpy()
    components, _ = ndimage.label(values > threshold, structure=np.ones((3, 3)))
    ids = np.flatnonzero(np.bincount(components.ravel())[1:] >= min_pixels) + 1
    return {"masks": components == ids[:, None, None], "scores": ndimage.mean(values, components, ids)}


def main():
    metric = OoDISInstanceAP()
    for seed in range(20):
        scene = synthetic.scene(seed)
        image = scene.image()
        score_map = image.amax(0) - image.amin(0)  # stands in for a model: the anomalies are the colourful things
        metric.update([instances(score_map)], [scene.target()])
    print(score_table(metric.compute()))


if __name__ == "__main__":
    main()
