"""The code of the README and the manual runs as written."""

import re
import shlex
from pathlib import Path

import pytest
import submissions as sub
from test_examples import python

from oodis_metrics import synthetic

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_code_of_a_page(page, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lists = "\n".join(name for name in sub.MASKS if name.endswith(".txt"))
    sub.write(tmp_path, {"expected_files.txt": lists.encode(), "images/zebra0000.png": sub.MASKS[sub.A_MASK]})
    for name, files in (("submission.zip", sub.MASKS), ("other.zip", sub.MASKS), ("labels", sub.LABELS)):
        sub.write(tmp_path / name, files)
    namespace = {}
    for block in blocks(page, "python"):
        exec(block, namespace)
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("oodis-metrics"):
            assert run(*shlex.split(line)[1:])[0] == 0

    if page.name == "README.md":
        model, scene = namespace["Model"](), synthetic.scene(0)
        model.forward = lambda images: scene.score_map()[None].sigmoid()
        batch = scene.image()[None], scene.target("semantic_map")["semantic_map"][None], ["a.png"]
        (logged,) = namespace["trainer"].validate(model, iter([batch]), verbose=False)
        assert logged["val/roadobstacle/frames"] == 1 and {"val/ap", "val/pixel_ap", "val/siou"} < set(logged)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_ci_tests_the_lower_bounds():
    bounds = dict(re.findall(r'^    "([\w-]+)>=([\d.]+)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE))
    del bounds["torch"]
    assert dict(re.findall(r"([\w-]+)==([\d.]+)", (ROOT / ".ci/oldest.txt").read_text())) == bounds


def test_importing_the_metric_loads_neither_lightning_nor_a_logger():
    modules = python("-c", "import sys; from oodis_metrics import OoDISInstanceAP; print(*sys.modules)").split()
    assert "torchmetrics" in modules
    assert not {"lightning", "pytorch_lightning", "tensorboard", "wandb", "cityscapesscripts"} & set(modules)
