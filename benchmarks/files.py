"""The command line as a whole process, beside the Cityscapes suite on the same files."""

import json
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import workloads
from PIL import Image
from timing import ms, race, ratio, table

from oodis_metrics import synthetic
from oodis_metrics.io import SubmissionWriter

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from references import cityscapes_files

FRAMES, MASKS = 50, 20
DATASETS = "fishyscapes", "roadanomaly", "roadobstacle"
COMMAND = [sys.executable, "-m", "oodis_metrics"]


def _command(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=True).stdout


def _peak_mib(*arguments):
    process, peak = psutil.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL), 0
    while True:
        peak = max(peak, process.memory_info().rss)
        try:
            process.wait(0.01)
        except psutil.TimeoutExpired:
            continue
        return f"{peak / 2**20:.0f} MiB"


def _write_masks(root):
    """8-bit masks as Pillow saves them by default, with the label 26 that the Cityscapes suite needs."""
    for folder in ("labels", "masks"):
        (root / folder).mkdir()
    for seed in range(FRAMES):
        scene, stem = synthetic.scene(seed, workloads.FULL, predictions=MASKS), f"f{seed}_instanceIds"
        ids = scene.target("cityscapes_ids")["cityscapes_ids"].numpy()
        Image.fromarray(ids.astype(np.uint16)).save(root / f"labels/{stem}.png")
        for number, mask in enumerate(scene.prediction()["masks"].numpy()):
            Image.fromarray(mask * np.uint8(255)).save(root / f"masks/{stem}_{number}_1.png")
        lines = [f"{stem}_{number}_1.png 26 {score}\n" for number, score in enumerate(scene.scores.tolist())]
        (root / f"masks/{stem}_pred.txt").write_text("".join(lines))


def _write_tenfold(root):
    shutil.copytree(root / "masks", root / "more masks", ignore=shutil.ignore_patterns("*.txt"))
    (root / "more labels").mkdir()
    for copy in range(10):
        for source, pattern in (("labels", "*.png"), ("masks", "*.txt")):
            for path in (root / source).glob(pattern):
                shutil.copy(path, root / f"more {source}" / f"{copy}{path.name}")


def _write_boxes(root):
    preds, target = workloads.boxes(787, 20)
    with SubmissionWriter(root / "boxes.zip", "bbox") as writer:
        for index, pred in enumerate(preds):
            writer.add(DATASETS[index % 3], f"{index}.png", pred)
    lists = (f"{DATASETS[index % 3]}/{index}_instanceIds_pred.txt\n" for index in range(len(preds)))
    (root / "expected_files.txt").write_text("".join(lists))
    for first, dataset in enumerate(DATASETS):
        frames = {f"{index}.png": target[index]["boxes"].tolist() for index in range(first, len(target), 3)}
        boxes = [{"image_id": i, "bbox": [x, y, r - x, b - y]} for i, each in frames.items() for x, y, r, b in each]
        labels = {"images": [{"id": image} for image in frames], "annotations": boxes}
        (root / f"labels/{dataset}_label.json").write_text(json.dumps(labels))


def _mask_row(masks, labels, turns):
    lists = sorted(masks.glob("*.txt"))
    suite = partial(cityscapes_files, sorted(labels.glob("*.png")), lists, masks)
    times, results = race({"suite": suite, "ours": partial(_command, "evaluate", masks, labels, "--json")}, most=turns)
    if abs(json.loads(results["ours"])["ap"] - results["suite"].mean()) > 1e-12:
        raise AssertionError(f"We give {results['ours']}, and the suite gives {results['suite'].mean()}")
    spent = ms(times["ours"]), ratio(times["suite"], times["ours"])
    return f"{len(lists)} frames of {MASKS} masks", *spent, _peak_mib("evaluate", masks, labels)


def files(_):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for write in (_write_masks, _write_tenfold, _write_boxes):
            write(root)
        rows = [
            _mask_row(root / "masks", root / "labels", turns=5),
            _mask_row(root / "more masks", root / "more labels", turns=1),
        ]
        table("Mask files", ["`evaluate`", "Time", "`cityscapesscripts`", "Peak memory"], rows)
        runs = {
            "`evaluate`, 787 frames of 20 boxes": partial(_command, "evaluate", root / "boxes.zip", root / "labels"),
            "`verify`, the same boxes": partial(
                _command, "verify", root / "boxes.zip", "--expected-files", root / "expected_files.txt"
            ),
            "`--help`": partial(_command, "--help"),
        }
        table("Other commands", ["Run", "Time"], [(name, ms(time)) for name, time in race(runs, most=5)[0].items()])
