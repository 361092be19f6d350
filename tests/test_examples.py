"""The examples run as a user would start them."""

import re
import subprocess
import sys
from pathlib import Path

import cases
from trainers import events

from oodis_metrics import synthetic
from oodis_metrics.tables import score_table

ROOT = Path(__file__).parents[1]


def python(*arguments, cwd=None):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, encoding="utf-8", timeout=240, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_lightning_example(tmp_path):
    out = python(ROOT / "examples/lightning_validation.py", cwd=tmp_path)
    board = events(tmp_path / "runs/lightning_logs/version_0")
    aps = [scalar.value for scalar in board.Scalars("val/ap")]
    assert aps[-1] > aps[0] + 0.3
    assert board.Scalars("val/pixel_ap")[-1].value > 0.8 and board.Scalars("val/siou")[-1].value > 0.5
    assert len(re.findall(r"^weighted .* 61$", out, re.MULTILINE)) == len(list(tmp_path.rglob("*.oodis"))) == 3
    assert re.search(rf"^weighted +{100 * max(aps):.2f} ", out, re.MULTILINE)
    assert [path.name for path in tmp_path.rglob("*.ckpt")] == [f"ap={max(aps):.3f}.ckpt"]
    assert len(board.Tags()["images"]) == 8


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
