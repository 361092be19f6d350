import os
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("agg")
os.environ.update(WANDB_MODE="offline", WANDB_SILENT="true", WANDB_ERROR_REPORTING="false")


@pytest.fixture(scope="session")
def shared_data():
    """The folder with `benchmark/` and `coco100/`, which are not part of the repository."""
    folder = os.environ.get("OODIS_TEST_DATA")
    if not folder:
        pytest.skip("OODIS_TEST_DATA is not set")
    return Path(folder)
