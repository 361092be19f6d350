"""The maps that `AnomalyComponentF1` holds until it has found its thresholds."""

import errno
import gc
import os
import pickle
import subprocess
import sys
import tempfile
import tracemalloc
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import cases
import pytest
from test_contract import ALL, FIRST, REST, batch, expected, new, result, stored
from torchmetrics.utilities.distributed import gather_all_tensors

from oodis_metrics import AnomalyComponentF1, synthetic
from oodis_metrics.functional import anomaly_component_f1

FOUND = "found threshold"
MAP_BYTES = 2 * 150 * 300
needs_proc = pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")


@pytest.fixture
def open_files(tmp_path, monkeypatch):
    """The temporary files that this process has open. None of them may ever have a name."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def count():
        assert not list(tmp_path.iterdir())
        return sum(os.path.realpath(link).startswith(str(tmp_path)) for link in Path("/proc/self/fd").iterdir())

    return count


@needs_proc
def test_one_file_without_a_name_lasts_until_the_last_copy_is_reset(open_files):
    new("given threshold", ALL).compute()
    anomaly_component_f1(*batch(FIRST), track="obstacle")
    assert open_files() == 0
    metric = new(FOUND, FIRST)
    for index in REST:
        metric.merge_state(new(FOUND, [index]))
    gc.collect()
    clone = metric.clone()
    metric.reset()
    assert result(clone) == expected(FOUND) and open_files() == 1
    clone.reset()
    assert open_files() == 0


def test_a_process_that_is_killed_leaves_no_file(tmp_path):
    code = (
        "import os; from oodis_metrics import AnomalyComponentF1, synthetic; metric = AnomalyComponentF1('obstacle'); "
        "metric.update(*synthetic.map_batch(2)); print('held', flush=True); os.kill(os.getpid(), 9)"
    )
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}, capture_output=True)
    assert done.stdout.strip() == b"held" and done.returncode
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_memory_does_not_hold_the_maps():
    (pred,), (target,) = synthetic.map_batch(1, size=(512, 1024))
    metric = AnomalyComponentF1("obstacle")
    metric([pred], [target])
    tracemalloc.start()
    try:
        for index in range(40):
            metric.update([{"score_map": pred["score_map"] + index / 100}], [target])
        metric.clone().compute()
        assert tracemalloc.get_traced_memory()[1] < 40 * pred["score_map"].nbytes / 2 / 3
    finally:
        tracemalloc.stop()


def test_a_full_disk_names_the_remedy_and_keeps_the_state(monkeypatch):
    class Full:
        def __init__(self, file):
            self.file, self.is_full = file, False

        def __getattr__(self, name):
            return getattr(self.file, name)

        def write(self, content):
            self.file.write(content[:1000] if self.is_full else content)
            if self.is_full:
                raise OSError(errno.ENOSPC, "No space left on device")

    file = Full(tempfile.TemporaryFile())  # noqa: SIM115
    with mock.patch("tempfile.TemporaryFile", return_value=file):
        metric = new(FOUND, FIRST)
    file.is_full = True
    with pytest.raises(OSError, match=r"No space left.*TMPDIR"):
        metric.update(*batch(REST))
    file.is_full = False
    metric.update(*batch(REST))
    assert result(metric) == expected(FOUND)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_write_over_its_parents_maps():
    metric, wanted, later = new(FOUND, FIRST), expected(FOUND, range(6)), batch([4, 5])
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.read(reader, 1)
            metric.update(*later)
            os._exit(cases.bits(metric.evaluate().scores()) != wanted)
        finally:
            os._exit(2)
    try:
        metric.update(*batch(REST[::-1]))
    finally:
        os.write(writer, b"!")
    assert os.waitpid(child, 0)[1] == 0 and result(metric) == expected(FOUND)
    os.close(reader)
    os.close(writer)


def test_a_checkpoint_has_the_maps_only_while_a_frame_waits_for_its_threshold():
    metric = new(FOUND, FIRST)
    assert stored(metric)["records"].nbytes > 4 * MAP_BYTES
    metric.consolidate()
    assert stored(metric)["records"].nbytes < MAP_BYTES and len(pickle.dumps(metric.clone())) < 2 * MAP_BYTES
    assert result(pickle.loads(pickle.dumps(metric))) == expected(FOUND, FIRST)
    metric.update(*batch(REST[:2]))
    (resumed := new(FOUND)).load_state_dict(stored(metric))
    resumed.update(*batch(REST[2:]))
    assert result(resumed) == expected(FOUND)


def test_a_checkpoint_without_maps_takes_other_data_sets_but_refuses_to_move_a_threshold():
    (metric := new(FOUND, ALL[:4:2])).consolidate()
    (resumed := new(FOUND)).load_state_dict(stored(metric))
    resumed.update(*batch(ALL[1:4:2]))
    assert result(resumed) == expected(FOUND, FIRST)
    resumed.update(*batch(REST))
    for _ in range(2):
        with pytest.raises(ValueError, match=r"'é/1'.* 2 of them .*no rank holds their score maps.*reset"):
            resumed.compute()


def sent_bytes(rank, world):
    sent = []

    def gather(tensor, group):
        sent.append(tensor.nbytes)
        return gather_all_tensors(tensor, group)

    return result(new(FOUND, ALL[rank::world], dist_sync_fn=gather)), sent


def test_no_map_travels_between_ranks(ranks):
    for scores, (tables, components) in ranks.run(2, sent_bytes):
        assert scores == expected(FOUND) and tables < MAP_BYTES and components < 2000


def padded_with_other_scores(rank, world):
    metric = new(FOUND, ALL[rank::world])
    if rank:
        preds, target = batch([0])
        metric.update([{"score_map": preds[0]["score_map"].flip(1)}], target)
    return result(metric)


def test_a_padded_frame_is_measured_on_the_map_that_counts(ranks):
    assert ranks.run(2, padded_with_other_scores) == [expected(FOUND)] * 2


def without_ids(rank, world):
    preds, target = batch(ALL[rank::world])
    metric = new(FOUND, deduplicate=False)
    metric.update(preds, [frame | {"image_id": None} for frame in target])
    return result(metric)


def test_frames_need_no_ids(ranks):
    assert ranks.run(3, without_ids) == [expected(FOUND)] * 3


def with_a_failing_read(rank, world):
    metric = new(FOUND, ALL[rank::world])
    failing = mock.patch("mmap.mmap", side_effect=OSError("unreadable")) if rank else nullcontext()
    with failing, pytest.raises(OSError if rank else ValueError):
        metric.compute()
    return result(metric)


def test_a_rank_that_cannot_read_its_maps_stops_all_and_hangs_none(ranks):
    assert ranks.run(2, with_a_failing_read) == [expected(FOUND)] * 2
