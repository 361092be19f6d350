"""The code of the README and the manual runs as written, and so do the examples."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import cases
import pytest
import submissions as sub
from test_lightning import events

from oodis_metrics import synthetic
from oodis_metrics.tables import score_table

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
        model.forward = lambda images: [scene.prediction()]
        namespace["trainer"].validate(model, iter([(scene.image()[None], [scene.target()])]), verbose=False)
        assert namespace["trainer"].callback_metrics["val/fishyscapes/frames"] == 1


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


def python(*arguments, cwd=None):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, encoding="utf-8", timeout=240, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_lightning_example(tmp_path):
    out = python(ROOT / "examples/lightning_validation.py", cwd=tmp_path)
    board = events(tmp_path / "runs/lightning_logs/version_0")
    aps = [scalar.value for scalar in board.Scalars("val/ap")]
    assert aps[-1] > aps[0] + 0.3
    assert re.search(r"^weighted .* 61$", out, re.MULTILINE)
    assert [path.name for path in tmp_path.rglob("*.ckpt")] == [f"ap={max(aps):.3f}.ckpt"]
    assert len(board.Tags()["images"]) == 6


def test_the_torchrun_example():
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    out = python(*launcher, "--local-addr=127.0.0.1", ROOT / "examples/torchrun_validation.py")
    assert score_table(cases.score(*synthetic.batch(25))) in out


def test_the_score_map_example():
    assert float(python(ROOT / "examples/score_map.py").splitlines()[-1].split()[1]) > 80


def test_importing_the_metric_loads_neither_lightning_nor_a_logger():
    modules = python("-c", "import sys; from oodis_metrics import OoDISInstanceAP; print(*sys.modules)").split()
    assert "torchmetrics" in modules
    assert not {"lightning", "pytorch_lightning", "tensorboard", "wandb", "cityscapesscripts"} & set(modules)
