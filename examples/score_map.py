"""From a model's per-pixel anomaly scores to every number of a road-anomaly paper, in one loop."""

from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP, OoDISInstanceAP, synthetic
from oodis_metrics.predictions import from_score_map
from oodis_metrics.tables import score_table


def model(image):
    """Stands in for a network: the anomalies are the colourful things, and the map has half the image's size."""
    small = image.unfold(1, 2, 2).unfold(2, 2, 2).mean(dim=(3, 4))
    return small.amax(dim=0) - small.amin(dim=0)


def main():
    metrics = OoDISInstanceAP(), AnomalyPixelAP(), AnomalyComponentF1(track="obstacle")
    for seed in range(20):
        scene = synthetic.scene(seed, size=(256, 512))
        target = scene.target("semantic_map")
        pred = from_score_map(model(scene.image()), threshold=0.4, size=target["semantic_map"].shape)
        for metric in metrics:
            metric.update([pred], [target], dataset="drawn")

    print("The component scores use the threshold", round(metrics[-1].evaluate().thresholds()["drawn"], 3))
    print(score_table({key: value for metric in metrics for key, value in metric.compute().items()}))


if __name__ == "__main__":
    main()
