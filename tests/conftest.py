import os
from importlib.util import find_spec
from pathlib import Path

import matplotlib
import pytest
from rank_pool import RankPool

from oodis_metrics.cli import main

matplotlib.use("agg")
os.environ.update(WANDB_MODE="offline", WANDB_SILENT="true", WANDB_ERROR_REPORTING="false")


def pytest_terminal_summary(terminalreporter):
    if missing := [name for name in ("cityscapesscripts", "scipy", "tensorboard", "wandb") if not find_spec(name)]:
        terminalreporter.write_line(f'Some tests need {", ".join(missing)}: pip install ".[test]"')


@pytest.fixture(scope="session")
def shared_data():
    """The folder with `benchmark/` and `coco100/`, which are not part of the repository."""
    folder = os.environ.get("OODIS_TEST_DATA")
    if not folder:
        pytest.skip("OODIS_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def ranks():
    pool = RankPool()
    yield pool
    pool.close()


@pytest.fixture
def run(capsys, monkeypatch):
    """Run the command line in this process: its exit status, standard output and standard error."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
