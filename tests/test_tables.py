"""The table of methods, read back by a parser of each format."""

import csv
import io
import shutil
import subprocess

import cases
import pytest
import torch
from map_cases import filled
from test_report import Page

from oodis_metrics import AnomalyComponentF1, AnomalyPixelAP, OoDISInstanceAP, synthetic
from oodis_metrics.tables import comparison_table, results_table, score_table

NAMES = [
    "[1] M2F_v2 & RbA, 50% #3",
    r"*a* **b** `c` \input{x} $y^2$ ~z~",
    '<b>"bold"</b> | &amp; --- [link](x)',
    "(ours) + loss",
    "=1+1",
]


def evaluation_of(noise=0.1, frames=12, iou_type="segm", seed=0, **options):
    preds, target = synthetic.batch(frames, seed, iou_type, noise=noise)
    return cases.filled(preds, cases.in_datasets(target), iou_type=iou_type, **options).evaluate()


@pytest.fixture(scope="module")
def methods():
    return {"Baseline": evaluation_of(0.2), "Ours": evaluation_of(0.05)}


def read_csv(*arguments, **options):
    return list(csv.DictReader(io.StringIO(results_table(*arguments, format="csv", **options))))


def test_each_cell_has_its_score_and_interval(methods):
    rows = read_csv(methods, scores=["ar10", "ppf"], intervals=True, digits=4, samples=50, level=0.8, seed=2)
    for row, (name, evaluation) in zip(rows, methods.items(), strict=True):
        scores, intervals = evaluation.scores(), evaluation.confidence_intervals(50, 0.8, 2)
        expected = {"Method": name}
        for label, prefix in (("a", "a/"), ("b", "b/"), ("Weighted", "")):
            for key, scale in (("ar10", 100), ("ppf", 1)):
                values = zip(("", " low", " high"), (scores[prefix + key], *intervals[prefix + key]), strict=True)
                expected |= {f"{label} {key.upper()}{end}": f"{scale * value:.4f}" for end, value in values}
        assert list(row.items()) == list(expected.items())


def test_the_best_is_marked_with_its_ties_and_ppf_has_none(methods):
    ours, baseline = (methods[name].scores() for name in ("Ours", "Baseline"))
    assert ours["ap"] > baseline["ap"]
    table = results_table({**methods, "Twin": methods["Ours"]}, "latex", ["ap", "ppf"], [None]).splitlines()
    best = rf"\textbf{{{100 * ours['ap']:.2f}}} & {ours['ppf']:.2f} \\"
    worse = rf"Baseline & {100 * baseline['ap']:.2f} & {baseline['ppf']:.2f} \\"
    assert table[-5:-2] == [worse, f"Ours & {best}", f"Twin & {best}"]
    assert "**" not in results_table({"Alone": methods["Ours"]}, "markdown")


def test_the_columns_follow_the_data_sets(methods):
    ours = methods["Ours"]
    assert list(read_csv({"x": ours.subset(lambda dataset, _: dataset == "b")})[0]) == ["Method", "b AP", "b AP50"]
    assert list(read_csv({"x": cases.filled(*synthetic.batch(2)).evaluate()})[0]) == ["Method", "AP", "AP50"]
    assert list(read_csv(methods, scores=["ap"], datasets=[None, "a"])[0]) == ["Method", "Weighted AP", "a AP"]


def test_masks_and_boxes_stand_side_by_side(methods):
    boxes = evaluation_of(iou_type="bbox")
    rows = read_csv({"both": [methods["Ours"], boxes], "boxes": boxes}, scores=["ap"], datasets=[None])
    mask_ap, box_ap = (f"{100 * each.scores()['ap']:.2f}" for each in (methods["Ours"], boxes))
    assert rows == [
        {"Method": "both", "Weighted Mask AP": mask_ap, "Weighted Box AP": box_ap},
        {"Method": "boxes", "Weighted Mask AP": "", "Weighted Box AP": box_ap},
    ]


def test_an_undefined_score_is_not_the_best():
    empty = cases.filled(*synthetic.batch(2, objects=0)).evaluate()
    table = results_table({"a": empty, "b": empty}, "markdown", intervals=True, samples=5)
    assert table.count("n/a") == 4 and "**" not in table


@pytest.fixture(scope="module")
def awkward():
    preds, target = synthetic.batch(4)
    return dict.fromkeys(NAMES, cases.filled(preds, cases.in_datasets(target, NAMES[:2])).evaluate())


def test_names_stay_text_in_csv(awkward):
    rows = read_csv(awkward | {"two\nlines": awkward[NAMES[0]]})
    assert [row["Method"] for row in rows] == [*NAMES[:-1], "'=1+1", r"two\nlines"]
    assert f"{NAMES[0]} AP" in rows[0]


def test_names_stay_text_in_markdown(awkward):
    markdown = pytest.importorskip("markdown")
    page = Page(markdown.markdown(results_table(awkward, "markdown"), extensions=["tables"]))
    assert page.tags == {"table", "thead", "tbody", "tr", "th", "td", "strong"}
    assert {*NAMES, f"{NAMES[1]} AP ↑"} <= set(page.texts)


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler")
def test_names_stay_text_in_latex(awkward, tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs}\usepackage[paperwidth=40cm]{geometry}\begin{document}"
    symbols = ["λ ≥ 0.5, τ", "αβγδεζηθικμνξπρσυφχψωΓΔΘΛΞΠΣΦΨΩ≤≠≈∞\N{MINUS SIGN}e\N{COMBINING ACUTE ACCENT}"]
    table = results_table(awkward | dict.fromkeys(symbols, awkward[NAMES[0]]), scores=["ap"], intervals=True, samples=5)
    (tmp_path / "table.tex").write_text(f"{preamble}\n{table}\n\\end{{document}}\n")
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "table.tex"], cwd=tmp_path, check=True)
    text = subprocess.check_output(["pdftotext", "-layout", "table.pdf", "-"], cwd=tmp_path, encoding="utf-8")
    # LaTeX's default font draws an underscore as a rule, and has only accents and curly quotes for the others.
    lookalikes = str.maketrans({"_": "", " ": "", "^": "ˆ", "~": "˜", '"': "”"})  # noqa: RUF001
    for name in [*NAMES, symbols[0]]:
        assert name.translate(lookalikes) in text.translate(lookalikes)


def test_methods_of_another_task_are_refused(methods):
    preds, target = synthetic.batch(12)
    relabelled = cases.in_datasets([{**target[1], "image_id": 0}, *target[1:]])
    for other, message in [
        (evaluation_of(frames=10), "2 are only in 'Baseline' and 0 only in 'Other', such as image 10"),
        (evaluation_of(seed=1, iou_type="bbox"), "only in the masks of 'Baseline'.*only in the boxes of 'Other'"),
        (cases.filled(preds, relabelled).evaluate(), "between 'Baseline' and 'Other', the ground truth differs"),
        (evaluation_of(protocol="coco"), "same rules.*protocol is 'cityscapes' against 'coco'"),
        (cases.filled([], []).evaluate(), "'Other' has no frames"),
    ]:
        with pytest.raises(ValueError, match=message):
            results_table({**methods, "Other": other})


@pytest.mark.parametrize("make", [OoDISInstanceAP, AnomalyPixelAP, lambda: AnomalyComponentF1("obstacle")])
def test_the_form_of_a_label_may_differ_but_not_its_void_or_its_objects(make):
    scenes = [synthetic.scene(seed, (67, 131), objects=5) for seed in range(3)]
    preds = [each.prediction() | each.prediction("score_map") for each in scenes]
    target, ids, masks = (
        [each.target(form) for each in scenes] for form in ("instance_map", "cityscapes_ids", "masks")
    )
    rles = [each | {"masks": cases.to_rles(each["masks"].flip(0))} for each in masks]

    def table(other):
        return read_csv({name: filled(make(), preds, each).evaluate() for name, each in (("a", target), ("b", other))})

    for same in (ids, masks, rles):
        first, second = table(same)
        assert first | {"Method": "b"} == second
    without_void = [each | {"ignore": None} for each in masks]
    # Both keep the anomaly's area in each frame.
    merged = [each | {"masks": each["masks"].any(0, keepdim=True)} for each in masks]
    mirrored = [each | {"instance_map": each["instance_map"].flip(1)} for each in target]
    for other in (without_void, merged if make is OoDISInstanceAP else mirrored):
        with pytest.raises(ValueError, match="the ground truth differs in frame 0"):
            table(other)


def test_frames_in_another_order_are_the_same_frames(methods):
    preds, target = synthetic.batch(12, noise=0.05)
    backwards = cases.filled(preds[::-1], cases.in_datasets(target)[::-1]).evaluate()
    assert results_table({**methods, "Ours": backwards}) == results_table(methods)


@pytest.mark.parametrize(
    "arguments",
    [
        {"format": "html"},
        {"scores": "ap"},
        {"scores": ["fpr95"]},
        {"scores": []},
        {"datasets": ["c"]},
        {"datasets": ["a", "a"]},
        {"intervals": 0.95},
        {"digits": -1},
        {"level": 95, "intervals": True},
    ],
    ids=str,
)
def test_bad_options(methods, arguments):
    with pytest.raises(ValueError, match=f"`{next(iter(arguments))}` must"):
        results_table(methods, **arguments)


def test_bad_methods(methods):
    ours, metric = methods["Ours"], cases.filled(*synthetic.batch(1))
    for wrong, message in [
        (ours, "Give a dict"),
        ([ours], "Give a dict"),
        ({}, "is empty"),
        ({1: ours}, "must be text"),
        ({"x": []}, "is empty"),
        ({"x": metric}, r"\['x'\] is of type OoDISInstanceAP. Give an Evaluation"),
        ({"x": ours.scores()}, "Give an Evaluation"),
        ({"x": "run.oodis"}, "load"),
        ({"x": [ours, ours]}, "several evaluations of masks"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            results_table(wrong)


def test_the_terminal_tables_refuse_other_results(methods):
    ours = methods["Ours"]
    for wrong in (ours, {"Ours": ours.scores()}, ours.confidence_intervals(2)):
        with pytest.raises(TypeError, match=r"`scores` .* Give the result of"):
            score_table(wrong)
        with pytest.raises(TypeError, match=r"`differences` .* Give the result of"):
            comparison_table(wrong, 0.95)


def test_the_terminal_table_takes_the_scores_of_several_metrics():
    scores = {"ap": 0.5, "frames": 3, "siou": 0.25, "a/ap": 0.5, "a/frames": 3}
    assert [line.split() for line in score_table(scores).splitlines()] == [
        ["data", "set", "AP", "sIoU", "frames"],
        ["a", "50.00", "n/a", "3"],
        ["weighted", "50.00", "25.00", "3"],
    ]


def test_a_method_brings_several_metrics_and_a_lower_fpr95_is_better():
    preds, target = synthetic.map_batch(6)
    target, noise = cases.in_datasets(target), torch.rand(128, 256, generator=torch.Generator().manual_seed(0))
    runs = {}
    for name, strength in (("noisy", 2), ("clean", 0)):
        metrics = AnomalyPixelAP(), AnomalyComponentF1("obstacle", 0.5 + strength / 2)
        for metric in metrics:
            metric.update([{"score_map": each["score_map"] + strength * noise} for each in preds], target)
        runs[name] = [metric.evaluate() for metric in metrics]
    runs["clean"].append(evaluation_of(frames=6))
    noisy, clean = (run[0].scores() for run in runs.values())
    assert clean["fpr95"] < noisy["fpr95"] and clean["pixel_ap"] > noisy["pixel_ap"]

    lines = results_table(runs, "markdown", datasets=[None]).replace("Weighted ", "").splitlines()
    head, _, first, second = ([cell.strip() for cell in line.split("|")[2:-1]] for line in lines)
    assert head == ["Pixel AP ↑", "FPR95 ↓", "sIoU ↑", "PPV ↑", "Component F1 ↑", "AP ↑", "AP50 ↑"]
    assert second[:2] == [f"**{100 * clean[key]:.2f}**" for key in ("pixel_ap", "fpr95")]
    assert first[:2] + first[-2:] == [*(f"{100 * noisy[key]:.2f}" for key in ("pixel_ap", "fpr95")), "-", "-"]
