"""Pictures and the HTML report."""

import base64
import io
import os
import pickle
import shutil
import subprocess
from html.parser import HTMLParser

import cases
import matplotlib
import numpy as np
import pytest
import submissions as sub
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image
from test_diagnosis import frame

from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP, synthetic
from oodis_metrics.report import (
    plot_curves,
    plot_errors,
    plot_frame,
    plot_recall_by_size,
    summary_figures,
    write_report,
)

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


def map_evaluations(frames=4, **options):
    preds, target = synthetic.map_batch(frames, **options)
    metrics = AnomalyPixelAP(), AnomalyComponentF1("obstacle")
    for metric in metrics:
        metric.update(preds, cases.in_datasets(target, HOSTILE[:2]))
    return [metric.evaluate() for metric in metrics]


@pytest.fixture(scope="module")
def methods():
    runs = {"_ours": synthetic.batch(8), "$x^$": synthetic.batch(8, noise=0.2)}
    return {name: cases.filled(preds, cases.in_datasets(target)).evaluate() for name, (preds, target) in runs.items()}


def test_plots_of_several_methods(methods):
    figure = plot_curves(methods, iou=0.6, dataset="b")
    assert [text.get_text() for text in figure.legends[0].texts] == [" _ours", r" \$x^\$"]
    counts, gains = plot_errors(methods).axes
    (sizes,) = plot_recall_by_size(methods).axes
    for index, evaluation in enumerate(methods.values()):
        curve, kinds = evaluation.pr_curve(0.6, "b"), evaluation.errors().kinds.values()
        assert figure.axes[1].lines[index].get_xdata()[1:].tolist() == curve.false_alarms_per_frame.tolist()
        assert counts.containers[2 * index].datavalues.tolist() == [kind.false_alarms for kind in kinds]
        assert counts.containers[2 * index + 1].datavalues.tolist() == [kind.misses for kind in kinds if kind.misses]
        assert gains.containers[index].datavalues.tolist() == [100 * kind.ap_gain for kind in kinds]
        assert sizes.containers[index].datavalues.tolist() == np.nan_to_num(evaluation.recall_by_size().recall).tolist()


def test_plots_of_pixels_and_components():
    pixels, components = map_evaluations()
    curve, (precision, roc) = pixels.pr_curve(), plot_curves({"x": pixels}).axes
    for axes, points in (
        (precision, (curve.recall, curve.precision)),
        (roc, (curve.false_positive_rate, curve.recall)),
    ):
        drawn = set(map(tuple, axes.lines[0].get_xydata()[1:]))
        assert len(drawn) > 100 and drawn <= set(zip(*points, strict=True))
    f1, reached = (axes.lines[-1].get_xydata() for axes in plot_curves(components).axes)
    assert f1[:, 1].tolist() == components.f1_curve().f1.tolist()
    assert dict(reached)[0.5] == pytest.approx(np.mean([row.found for row in components.objects(0.5)]))
    labels = [
        text.get_text().split(" of ") for text in plot_recall_by_size(components).axes[0].texts if text.get_text()
    ]
    assert np.array(labels, int).sum(axis=0).tolist() == [components.f1_curve().hits[5], len(components.objects())]


def test_every_evaluation_has_summary_figures_of_its_own_names(methods):
    names = [list(summary_figures(each)) for each in (methods["_ours"], *map_evaluations())]
    assert names == [["curves", "errors"], ["pixel_curves"], ["component_curves"]]


def pdf(figure):
    figure.savefig(file := io.BytesIO(), format="pdf")
    return file.getvalue()


@pytest.mark.parametrize("plot", [plot_curves, plot_errors, plot_recall_by_size])
def test_a_pdf_has_no_type_3_fonts_also_on_the_users_axes(plot, methods):
    own = Figure()
    ax = own.subfigures(1, 2)[1].subplots()
    assert b"/Type3" in pdf(own)
    assert plot(methods, ax=ax) is own and own.axes == [ax] and ax.get_legend()
    for written in map(pdf, (own, plot(methods["_ours"]))):
        assert b"/Type3" not in written and b"/FontFile2" in written
    assert matplotlib.rcParams["pdf.fonttype"] == 3


def test_a_figure_can_be_pickled_and_be_a_page_of_a_pdf(methods, tmp_path):
    figure = plot_curves(methods["_ours"], ax=Figure().subplots(1, 2))
    assert all(axes.lines for axes in figure.axes)
    with PdfPages(tmp_path / "ours.pdf", metadata={"CreationDate": None}) as pages:
        pages.savefig(figure)
    with PdfPages(tmp_path / "plain.pdf", metadata={"CreationDate": None}) as pages:
        Figure.savefig(figure, pages, format="pdf", backend="pdf")
    assert (tmp_path / "ours.pdf").read_bytes() == (tmp_path / "plain.pdf").read_bytes()
    assert b"/Type3" not in pdf(pickle.loads(pickle.dumps(plot_recall_by_size(methods))))


def test_bad_arguments_of_plots_and_reports(methods, tmp_path):
    ours, (pixels, _), path = methods["_ours"], map_evaluations(2), tmp_path / "r.html"
    for call, message in [
        (lambda: plot_curves([ours]), "Give a dict"),
        (lambda: plot_curves({}), "is empty"),
        (lambda: plot_curves(ours.scores()), "Give an Evaluation"),
        (lambda: plot_curves(cases.filled([], [])), "OoDISInstanceAP. Give an Evaluation"),
        (lambda: plot_curves({"a": ours, "b": pixels}), "cannot show masks and pixels together"),
        (lambda: plot_curves(ours, dataset="c"), "no data set 'c'"),
        (lambda: plot_curves(ours, ax=Figure()), "`ax` must be"),
        (lambda: plot_curves(ours, ax=Figure().subplots(1, 3)), "`ax` must be"),
        (lambda: plot_errors(ours, compact="yes"), "`compact` must be"),
        (lambda: plot_errors(pixels), "masks or boxes, but was given one of pixels"),
        (lambda: summary_figures(None), "Give an Evaluation"),
        (lambda: write_report([ours, ours], path), "several evaluations of masks"),
        (lambda: ours.to_html(path, overlays=[Figure()]), "`overlays` must be"),
        (lambda: ours.to_html(path, overlays={3: Figure()}), "`overlays` must be"),
        (lambda: ours.to_html(path, title=None), "`title` must be"),
        (lambda: ours.subset(lambda *_: False).to_html(path), "no frames"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert not path.exists()


@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize(("options", "dataset"), [({}, None), ({"objects": 0}, HOSTILE[0])], ids=["all", "no objects"])
def test_one_report_on_several_evaluations(tmp_path, options, dataset):
    evaluations = map_evaluations(**options)
    write_report(evaluations, tmp_path / "r.html", dataset)
    page = Page((tmp_path / "r.html").read_text(encoding="utf-8"))
    scores = [value for each in evaluations for key, value in each.scores(dataset).items() if "frames" not in key]
    shown = ["n/a" if np.isnan(value) else f"{100 * value:.2f}" for value in scores]
    assert {"Pixels", "Components", HOSTILE[0], *shown} <= set(page.texts) and "script" not in page.tags


def test_the_report_ranks_real_failures_above_leftover_queries(tmp_path):
    objects, leftovers = [(0, 20), (40, 20)], [(0.001, (100 + 20 * n, 10)) for n in range(5)]
    metric = cases.filled(*frame(objects, *((0.99, box) for box in objects), *leftovers, image_id="leftovers"))
    metric.update(*frame(objects, (0.98, (100, 10)), image_id="blind"))
    metric.evaluate().to_html(tmp_path / "r.html")
    texts = list(filter(None, Page((tmp_path / "r.html").read_text(encoding="utf-8")).texts))
    worst, alarms = texts.index("Dropped") + 1, texts.index("Best IoU") + 1
    assert texts[worst : worst + 12] == ["1", "blind", "0", "0", "2", "0", "2", "leftovers", "2", "0", "0", "0"]
    assert texts[alarms : alarms + 4] == ["1", "blind", "background", "0.98"]
