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
from PIL import Image

from oodis_metrics import synthetic
from oodis_metrics.report import plot_curves, plot_errors, plot_frame, plot_recall_by_size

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
