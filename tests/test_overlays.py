"""Pictures of single frames."""

import io

import cases
import numpy as np
import pytest
import torch
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image
from test_diagnosis import frame
from torch.nn.functional import interpolate, pad

from oodis_metrics import synthetic
from oodis_metrics.options import instance_options
from oodis_metrics.report import plot_frame
from oodis_metrics.report.outlines import view_frame
from oodis_metrics.report.style import YELLOW, encoded


@pytest.mark.parametrize("options", [{}, {"protocol": "coco"}, {"iou_type": "bbox"}], ids=str)
def test_an_overlay_puts_each_kind_in_its_place(options):
    def masks(*lefts):
        return np.array([cases.rectangle((40, 200), x, 10, 20, 20) for x in lefts])

    pred = {"masks": list(masks(999, 0, 160, 80, 40)), "scores": [1, 1, 0.2, 0.3, 0.9], "labels": [0, 0, 1, 1, 1]}
    target = {"masks": masks(0, 40, 120), "labels": [0, 1, 1], "ignore": masks(160)[0]}
    view = view_frame(pred, target, instance_options(anomaly_labels=1, **options))
    places = {kind: [outline.box[0] for outline in outlines] for kind, outlines in view.outlines.items()}
    assert places == {"hit": [40], "false alarm": [80], "miss": [120], "dropped": [160]}
    assert np.array_equal(view.ignore, target["ignore"])


def test_a_missed_object_of_20_pixels_can_be_seen():
    target = {"masks": cases.rectangle((1024, 2048), 1500, 300, 5, 4)[None]}
    pixels = np.asarray(Image.open(io.BytesIO(encoded(plot_frame({"masks": [], "scores": []}, target)))))
    rows, columns = (np.abs(pixels[:-60, :, :3] / 255 - to_rgb(YELLOW)).max(axis=2) < 0.25).nonzero()
    assert np.ptp(rows) > 25 and np.ptp(columns) > 20
    assert columns.mean() / pixels.shape[1] == pytest.approx(1500 / 2048, abs=0.02)


def test_images_in_any_common_form():
    scene = synthetic.scene(0)
    image, frame = scene.image(), (scene.prediction(), scene.target(), instance_options())
    expected = view_frame(*frame, image).photograph
    as_bytes = (255 * image).byte().permute(1, 2, 0).numpy()
    for form in (as_bytes, Image.fromarray(as_bytes), image.bfloat16()):
        assert np.abs(view_frame(*frame, form).photograph.astype(int) - expected).max() <= 1
    for form in (image * 4 - 2, image[0], image[:1]):
        assert np.ptp(view_frame(*frame, form).photograph) > 100
    with pytest.raises(ValueError, match=r"\(3, H, W\)"):
        view_frame(*frame, torch.zeros(2, 3, 8, 8))


def labels(figure):
    return sorted(text.get_text() for text in figure.axes[0].texts)


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


@pytest.mark.parametrize("options", [{}, {"iou_type": "bbox"}], ids=str)
def test_an_overlay_shows_scores_ious_and_the_object_of_a_hit(options):
    def masks(*spans):
        return np.array([cases.rectangle((200, 400), x, 90, w, 20) for x, w in spans])

    pred = {"masks": masks((20, 30), (215, 20), (330, 20)), "scores": [0.9, -2.5, 0.001]}
    target = {"masks": masks((20, 40), (200, 25))}
    figure = plot_frame(pred, target, **options)
    assert labels(figure) == ["-2.5, IoU 0.29", "0.001", "0.9, IoU 0.75", "IoU 0.29"]
    spans = [tuple(patch.get_path().get_extents().intervalx) for patch in figure.axes[0].patches]
    assert {(20, 50), (20, 60)} <= set(spans)

    assert labels(plot_frame(pred, target, min_score=0.5, **options)) == ["0.9, IoU 0.75"]
    assert legend(plot_frame(pred, target, min_score=1, **options)) == [
        "hit: 0",
        "false alarm: 0",
        "miss: 2",
        "dropped: 0",
    ]


def test_a_hit_shows_the_iou_with_its_own_object():
    (pred,), (target,) = frame([(0, 20), (4, 20)], (0.9, (0, 20)), (0.8, (0, 20)))
    view = view_frame(pred, target, instance_options(protocol="coco"))
    assert [hit.iou for hit in view.outlines["hit"]] == [1, 16 / 24]
    assert [each.box[0] for each in view.found] == [0, 4]


def test_a_box_of_negative_area_is_drawn_as_dropped():
    pred = {"boxes": [[10, 10, 40, 40], [150, 20, 149.6, 26]], "scores": [0.9, 0.95]}
    target = {"boxes": [[10, 10, 40, 40]]}
    assert {"hit: 1", "false alarm: 0", "dropped: 1"} <= set(legend(plot_frame(pred, target, iou_type="bbox")))
    evaluation = cases.filled([pred], [target], iou_type="bbox").evaluate()
    assert [row.outcome for row in evaluation.predictions()] == ["hit", "dropped"]
    assert evaluation.frames()[0][2:] == (1, 0, 0, 1)


def resized(image, *size):
    return interpolate(image[None], size, mode="bilinear")[0]


def with_black_hood(image):
    return torch.cat([image[:, :-9], 0 * image[:, -9:]], dim=1)


SCENE = synthetic.scene(0, size=(90, 160))
PICTURES = {
    # What becomes of the image before it is padded; the padding at the left, right, top and bottom; and its mode.
    "one side": (lambda image: image, (0, 0, 0, 6), "constant"),
    "both sides": (lambda image: image, (0, 32, 0, 38), "constant"),
    "in proportion": (lambda image: image, (0, 160, 0, 90), "constant"),
    "black hood": (with_black_hood, (0, 32, 0, 38), "constant"),
    "edge": (lambda image: image, (0, 0, 0, 6), "replicate"),
    "mirror": (lambda image: image, (0, 32, 0, 6), "reflect"),
    "resized to a square": (lambda image: resized(image, 36, 64), (0, 0, 0, 28), "constant"),
    "resized to a multiple": (lambda image: resized(image, 133, 236), (0, 20, 0, 27), "constant"),
    "letterbox": (lambda image: resized(image, 36, 64), (0, 0, 14, 14), "constant"),
    "halved": (lambda image: resized(image, 45, 80), (0, 0, 0, 0), "constant"),
    "doubled, black hood": (lambda image: with_black_hood(resized(image, 180, 320)), (0, 0, 0, 0), "constant"),
    "squeezed": (lambda image: resized(image, 64, 64), (0, 0, 0, 0), "constant"),
    "squeezed, black hood": (lambda image: with_black_hood(resized(image, 64, 64)), (0, 0, 0, 0), "constant"),
    "stretched": (lambda image: resized(image, 96, 160), (0, 0, 0, 0), "constant"),
    "blank": (lambda image: torch.zeros(3, 50, 50), (0, 0, 0, 0), "constant"),
}


@pytest.mark.parametrize("case", PICTURES)
def test_the_picture_within_a_padded_or_resized_image_covers_the_frame(case):
    change, margins, mode = PICTURES[case]
    picture = change(SCENE.image())
    (shown,) = plot_frame(SCENE.prediction(), SCENE.target(), pad(picture, margins, mode)).axes[0].images
    assert list(shown.get_extent()) == [0, 160, 90, 0]
    assert np.abs(340 / 255 * shown.get_array() - picture.permute(1, 2, 0).numpy()).max() < 0.01


def test_padding_is_found_after_normalisation():
    image = (pad(SCENE.image(), (0, 32, 0, 38)) - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / 0.22
    assert plot_frame(SCENE.prediction(), SCENE.target(), image).axes[0].images[0].get_size() == (90, 160)


def test_an_image_that_cannot_be_matched_is_refused():
    for image, message in [
        (SCENE.image().transpose(1, 2), "160 x 90, but its frame is 90 x 160"),
        (pad(resized(SCENE.image(), 50, 50), (0, 14, 0, 14)), "padded around a picture of 50 x 50"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot_frame(SCENE.prediction(), SCENE.target(), image)


def test_boxes_are_in_the_pixels_of_the_image_unless_a_size_is_given():
    boxes, small = (SCENE.prediction("boxes"), SCENE.target("boxes")), resized(SCENE.image(), 18, 32)
    padded = plot_frame(*boxes, pad(SCENE.image(), (0, 32, 0, 38)), iou_type="bbox")
    assert list(padded.axes[0].images[0].get_extent()) == [0, 192, 128, 0]
    with pytest.raises(ValueError, match=r"18 x 32.*begins outside.*`size`"):
        plot_frame(*boxes, small, iou_type="bbox")
    sized = plot_frame(*boxes, small, size=(90, 160), iou_type="bbox")
    assert list(sized.axes[0].images[0].get_extent()) == [0, 160, 90, 0]


def test_an_overlay_on_the_users_axes():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert plot_frame(SCENE.prediction(), SCENE.target(), ax=right) is figure
    assert right.patches and right.get_legend() and not left.patches and not figure.legends


@pytest.mark.parametrize("arguments", [{"size": 90}, {"min_score": "0.5"}, {"ax": "left"}, {"iou": 2}], ids=str)
def test_bad_arguments(arguments):
    with pytest.raises((TypeError, ValueError), match=f"`{next(iter(arguments))}` must"):
        plot_frame(SCENE.prediction(), SCENE.target(), **arguments)


def test_a_batch_is_no_frame():
    with pytest.raises(TypeError, match="`pred` must be the dict of one frame"):
        plot_frame(*synthetic.batch(1))
