"""Zips as other tools write them, input beyond the limits, and output that cannot be written."""

import contextlib
import json
import os
import subprocess
import sys
import tracemalloc
import zipfile

import pytest
import submissions as sub
from submissions import A_LIST, BOXES, LABELS, MASKS, write

from oodis_metrics.io import FileError, SubmissionWriter, evaluate_submission

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


class AsInfoZip(zipfile.ZipInfo):
    """A member as `zip -r` writes it: with an extra field, and with a name in UTF-8 that is not marked as such."""

    def _encodeFilenameFlags(self):
        return self.filename.encode(), self.flag_bits


def test_a_zip_from_the_zip_command(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, data in MASKS.items():
            member = AsInfoZip(name)
            member.extra = b"UT\x05\x00\x01\x00\x00\x00\x00"
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    labels, interval = write(tmp_path / "labels", LABELS), sys.getswitchinterval()
    # Frequent switches bring out the race between threads that some versions of `zipfile` have.
    sys.setswitchinterval(1e-6)
    try:
        results = [evaluate_submission(tmp_path / "a.zip", labels).scores() for _ in range(10)]
    finally:
        sys.setswitchinterval(interval)
    assert results == [sub.mask_scores()] * 10


def repeated(start, item, end):
    return {"roadanomaly.json": start + item * ((16 << 20) // len(item)) + end}


RESULT = b'[{"image_id":"zebra0000.png","score":1,'
OVERSIZED = {
    "empty objects": (repeated(b"[", b"{},", b"{}]"), "over the limit of 4,000,000 JSON objects"),
    "empty lists": (repeated(b"[", b"[],", b"[]]"), "cannot be read as a list of COCO results"),
    "a long box": (repeated(RESULT + b'"bbox":[', b"0,", b"0]}]"), "cannot be read as a list of COCO results"),
    "a long polygon": (repeated(RESULT + b'"segmentation":[[', b"0,", b"0]]}]"), "over the limit of 4,000,000 numbers"),
    "many lines": ({A_LIST: b"a\n" * (4 << 20), A_LIST.replace("zebra0000", "zèbre0001"): b""}, "10,000 masks"),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_what_is_refused_takes_little_more_memory_than_its_bytes(tmp_path, case):
    files, message = OVERSIZED[case]
    submission, labels = write(tmp_path / "a.zip", files), write(tmp_path / "labels", LABELS)
    sub.mask_scores()
    tracemalloc.start()
    try:
        with pytest.raises(FileError, match=message):
            evaluate_submission(submission, labels)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


def test_limits_on_what_a_zip_unpacks_to_and_on_a_frame(tmp_path):
    labels = write(tmp_path / "labels", LABELS)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, data in BOXES.items():
            archive.writestr(name, data)
            archive.getinfo(name).file_size = 200 << 20
    with pytest.raises(FileError, match="in all, over the limit of 512 MiB"):
        evaluate_submission(tmp_path / "a.zip", labels)
    results = json.dumps([{"image_id": "zebra0000.png", "score": 1}] * 100_001).encode()
    with pytest.raises(FileError, match="100,001 results, over the limit"):
        evaluate_submission(write(tmp_path / "b.zip", {"roadanomaly.json": results}), labels)
    boxes = [{"image_id": 1, "score": 1, "bbox": [0, 0, 5, 5]}] * 3200
    (tmp_path / "c.json").write_text(json.dumps({"images": [{"id": 1}], "annotations": boxes}))
    with pytest.raises(FileError, match="over the limit of 10,000,000 pairs"):
        evaluate_submission(tmp_path / "c.json", tmp_path / "c.json")


@pytest.fixture
def full_disk():
    """A block in which no file can grow beyond a few bytes."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    @contextlib.contextmanager
    def block():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return block


def test_on_a_full_disk_the_old_file_stays_and_the_error_names_it(run, tmp_path, full_disk):
    boxes, labels = write(tmp_path / "a.zip", BOXES), write(tmp_path / "labels", LABELS)
    old = dict.fromkeys(["scores.txt", "mine.zip", "report.html", "ours.oodis"], b"old")
    out = write(tmp_path / "out", old)
    # Matplotlib writes its list of fonts on first use.
    assert run("evaluate", boxes, labels, "--report", tmp_path / "report.html")[0] == 0
    for name, option in (("scores.txt", None), ("report.html", "--report"), ("ours.oodis", "--save")):
        with full_disk():
            status, table, err = run("evaluate", boxes, labels, *([option, out / name] if option else [out]))
        assert status == 1 and "weighted" in table and err == f"error: {out / name}: File too large.\n"
    for iou_type in ("segm", "bbox"):
        with (
            pytest.raises(OSError, match=r"mine\.zip"),
            full_disk(),
            SubmissionWriter(out / "mine.zip", iou_type, "xywh") as writer,
        ):
            writer.add("roadanomaly", "a.png", sub.frames()[0][0])
    assert {path.name: path.read_bytes() for path in out.iterdir()} == old


@posix_only
def test_a_replaced_file_keeps_its_link_and_its_permissions(run, tmp_path):
    real = write(tmp_path, {"real.txt": b"old"}) / "real.txt"
    real.chmod(0o600)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/scores.txt").symlink_to(real)
    run("evaluate", write(tmp_path / "a.zip", BOXES), write(tmp_path / "labels", LABELS), tmp_path / "out")
    assert real.read_text().startswith("AP: ") and real.stat().st_mode & 0o777 == 0o600


@posix_only
@pytest.mark.parametrize("closed", ["pipe", "descriptors"])
def test_scores_txt_is_written_where_nobody_reads_the_table(tmp_path, closed):
    paths = write(tmp_path / "a.zip", BOXES), write(tmp_path / "labels", LABELS), tmp_path / "out"
    command = [sys.executable, "-m", "oodis_metrics", "evaluate", *paths]
    if closed == "pipe":
        reading, writing = os.pipe()
        os.close(reading)
        assert subprocess.run(command, stdout=writing, stderr=subprocess.PIPE).stderr == b""
        os.close(writing)
    else:
        subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "sh", *command], check=True)
    assert (tmp_path / "out/scores.txt").read_text().startswith(f"AP: {sub.box_scores()['ap'] * 100}\n")
