"""`read_target` on the label files that people download."""

import numpy as np
import pytest
from PIL import Image
from submissions import png, write

from oodis_metrics.io import FileError, read_target

VALUES = np.array([[0, 0, 1, 1], [255, 0, 1, 0]], np.uint8)


def with_palette(indices, colours):
    image = Image.frombytes("P", indices.shape[::-1], indices.astype(np.uint8).tobytes())
    image.putpalette(colours)
    return png(image)


def read(tmp_path, name, data):
    return read_target(write(tmp_path, {name: data}) / name)


@pytest.mark.parametrize(
    "name",
    [
        "labels_masks/a.1_labels_semantic.png",
        "labels_masks/a.1.png",
        "a.1_labels.png",
        "a.1_fishy-labels.PNG",
        "frames/a.1.labels/labels_semantic.png",
    ],
)
def test_the_names_of_semantic_labels(tmp_path, monkeypatch, name):
    target = read(tmp_path, name, png(VALUES))
    assert list(target) == ["semantic_map", "image_id"] and target["image_id"] == "a.1.png"
    assert target["semantic_map"].tolist() == VALUES.tolist()
    monkeypatch.chdir((tmp_path / name).parent)
    assert read_target(name.rpartition("/")[2], "day")["dataset"] == "day"


SAVED = {
    "16 bits": png(VALUES.astype(np.uint16)),
    "three equal channels": png(np.dstack([VALUES] * 3)),
    "coloured palette": with_palette(VALUES, [0, 0, 0, 255, 102, 0] + [9] * 762),
    "grey palette": png(Image.fromarray(VALUES).convert("P")),
    "black palette": with_palette(VALUES, [0] * 768),
    "optimised": with_palette(np.array([[0, 0, 2, 2], [1, 0, 2, 0]]), [0, 0, 0, 255, 255, 255, 1, 1, 1]),
}


@pytest.mark.parametrize("how", SAVED)
def test_semantic_labels_as_tools_save_them(tmp_path, how):
    assert read(tmp_path, "a_labels.png", SAVED[how])["semantic_map"].tolist() == VALUES.tolist()


def test_ambiguous_labels_are_refused(tmp_path):
    with pytest.raises(FileError, match="white may be the anomaly or void"):
        read(tmp_path, "a_labels.png", with_palette(VALUES == 1, [0, 0, 0, 255, 255, 255]))
    with pytest.raises(FileError, match="colour image"):
        read(tmp_path, "a_labels.png", png(np.dstack([VALUES, VALUES, 0 * VALUES])))


@pytest.mark.parametrize(
    ("folder", "anomaly"), [("RoadAnomaly", 1), ("RoadAnomaly_jpg", 1), ("RoadAnomaly21", 2), ("x", 2)]
)
def test_two_is_the_anomaly_only_in_the_set_of_2019(tmp_path, folder, anomaly):
    target = read(tmp_path, f"{folder}/labels_masks/0.png", png(np.array([[0, 2]], np.uint8)))
    assert target["semantic_map"].tolist() == [[0, anomaly]]
