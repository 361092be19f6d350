"""Pictures and the HTML report."""

import base64
import io
import os
import shutil
import subprocess
from html.parser import HTMLParser

import cases
import numpy as np
import pytest
import submissions as sub
import torch
from matplotlib.colors import to_rgb
from PIL import Image

from oodis_metrics import synthetic
from oodis_metrics.options import instance_options
from oodis_metrics.report import plot_curves, plot_errors, plot_frame, plot_recall_by_size
from oodis_metrics.report.outlines import view_frame
from oodis_metrics.report.style import YELLOW, encoded

HOSTILE = [
    '<script>document.title="run"</script>',
    r"_$\oops{$",
    '"><img src=x onerror="document.title=`run`">',
    "道路",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text.strip())


@pytest.fixture(scope="module")
def hostile_report(tmp_path_factory):
    preds, target = synthetic.batch(4)
    target = [{**frame, "dataset": name, "image_id": name} for frame, name in zip(target, HOSTILE, strict=True)]
    evaluation, path = cases.filled(preds, target).evaluate(), tmp_path_factory.mktemp("report") / "report.html"
    evaluation.to_html(path, overlays={(HOSTILE[2],) * 2: plot_frame(preds[0], target[0], title=HOSTILE[1])})
    return evaluation, path


def test_the_report_is_self_contained_and_names_stay_text(hostile_report):
    evaluation, path = hostile_report
    page, interval = Page(path.read_text(encoding="utf-8")), evaluation.confidence_intervals()["ap"]
    assert "script" not in page.tags and len(page.links) == 5 and all(link.startswith("data:") for link in page.links)
    shown = [
        *HOSTILE,
        f"{100 * evaluation.scores()['ap']:.2f}",
        f"{100 * interval.low:.2f} to {100 * interval.high:.2f}",
    ]
    assert set(shown) <= set(page.texts)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_in_a_browser(hostile_report, tmp_path):
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    flags += ["--disable-component-update", "--disable-quic", f"--user-data-dir={tmp_path}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, "--dump-dom", hostile_report[1].as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60, check=True).stdout
    assert "<title>OoDIS evaluation</title>" in dom and set(HOSTILE) <= set(Page(dom).texts)


@pytest.mark.parametrize("files", [sub.MASKS, sub.BOXES], ids=["masks", "boxes"])
def test_the_command_lines_report_has_overlays(run, tmp_path, files):
    photographs = {f"{name}.png": sub.png(np.full((*sub.SIZE, 3), (0, 255, 0), np.uint8)) for _, name in sub.FRAMES}
    paths = [
        sub.write(tmp_path / name, each) for name, each in (("a.zip", files), ("l", sub.LABELS), ("i", photographs))
    ]
    assert run("evaluate", *paths[:2], "--report", tmp_path / "r.html", "--images", paths[2])[::2] == (0, "")
    overlays = [link for link in Page((tmp_path / "r.html").read_text(encoding="utf-8")).links if "jpeg" in link[:20]]
    assert len(overlays) == 6
    image = Image.open(io.BytesIO(base64.b64decode(overlays[0].split(",")[1])))
    red, green, _ = np.median(np.asarray(image), axis=(0, 1))
    assert green > 3 * red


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


def test_plots_show_the_evaluations_numbers():
    preds, target = synthetic.batch(12)
    evaluation = cases.filled(preds, cases.in_datasets(target)).evaluate()
    lines = plot_curves(evaluation).axes[0].lines
    for line, name in zip(lines, ("a", "b", None), strict=True):
        assert line.get_ydata()[1:].tolist() == evaluation.pr_curve(dataset=name).precision.tolist()
    bars = plot_errors(evaluation).axes[0].containers[0]
    assert [bar.get_width() for bar in bars] == [kind.false_alarms for kind in evaluation.errors().kinds.values()]
    bars = plot_recall_by_size(evaluation).axes[0].containers[0]
    assert [bar.get_height() for bar in bars] == np.nan_to_num(evaluation.recall_by_size().recall).tolist()


@pytest.mark.filterwarnings("ignore:There are no objects", "error::RuntimeWarning")
@pytest.mark.parametrize("counts", [{"objects": 0}, {"predictions": 0}], ids=str)
def test_a_report_of_nothing(tmp_path, counts):
    cases.filled(*synthetic.batch(2, **counts)).evaluate().to_html(tmp_path / "r.html")
    assert "no hit" in Page((tmp_path / "r.html").read_text()).texts
