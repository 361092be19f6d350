"""Predictions as a zip for the leaderboard."""

from __future__ import annotations

import json
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import IO, Any

from oodis_metrics.io.encoding import EncodedFrame, encode_frame
from oodis_metrics.io.layout import (
    CATEGORY,
    DATASETS,
    DESCRIPTION,
    LIST_SUFFIX,
    stem_of,
)
from oodis_metrics.io.source import PathLike
from oodis_metrics.options import BoxFormat, IouType, instance_options
from oodis_metrics.whole_files import whole_file


class SubmissionWriter:
    """Writes predictions, frame by frame, as a zip that the leaderboard accepts.

    Use it in a `with` block. `path` appears, or is replaced, only when the block ends without an error.

    Args:
        path: The zip to write.
        iou_type: `"segm"` for a submission of masks, or `"bbox"` for one of boxes.
        box_format: The format of the boxes that are added, as for the metric.
        anomaly_labels: The values of `"labels"` that mean an anomaly, as for the metric. Only those are written.
        description: For masks, a dict with any of `name`, `paper_link` and `code_link`.

    Attributes:
        path: The zip to write.
        options: The checked options.

    Raises:
        ValueError: If an option is not valid, or if the block ends without any frame.
        OSError: If the zip cannot be written. An earlier one then stays as it was.

    Examples:
        >>> import pathlib, tempfile, zipfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "boxes.zip")
        ...     with SubmissionWriter(path, iou_type="bbox") as writer:
        ...         writer.add("roadanomaly", "zebra0000.jpg", {"boxes": [[10, 20, 50, 80]], "scores": [0.9]})
        ...     with zipfile.ZipFile(path) as archive:
        ...         archive.namelist()
        ['roadanomaly.json']
    """

    def __init__(
        self,
        path: PathLike,
        iou_type: IouType = "segm",
        box_format: BoxFormat = "xyxy",
        anomaly_labels: int | Iterable[int] | None = None,
        description: Mapping[str, str] | None = None,
    ) -> None:
        self.path = Path(path)
        self.options = instance_options(iou_type, box_format=box_format, anomaly_labels=anomaly_labels)
        self._description = _description(description or {}, iou_type)
        self._archive: zipfile.ZipFile | None = None
        if self.path.is_dir():
            raise ValueError(f"{self.path} is a folder. Give the name of the zip to write.")

    def __enter__(self) -> SubmissionWriter:
        self._frames: set[tuple[str, str]] = set()
        self._results: dict[str, IO[bytes]] = {}
        self._without_boxes: list[EncodedFrame] = []
        self._lowest_score = math.inf
        with ExitStack() as stack:
            file = stack.enter_context(whole_file(self.path))
            self._archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
            if self.options.iou_type == "segm":
                for dataset in DATASETS:
                    self._archive.writestr(f"{dataset}/", b"")
            if self._description:
                self._archive.writestr(DESCRIPTION, self._description)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        archive, self._archive = self._open_archive(), None
        if kind is not None:
            self._cleanup.__exit__(kind, error, trace)
            return
        with self._cleanup:
            if not self._frames:
                raise ValueError(f"No frame was added, so {self.path} is not written.")
            self._finish_boxes(archive)

    def add(self, dataset: str, image_name: PathLike, pred: Any) -> None:
        """Add one frame's predictions. A refused frame changes nothing.

        Args:
            dataset: `"fishyscapes"`, `"roadanomaly"` or `"roadobstacle"`.
            image_name: The name or path of the frame's photograph.
            pred: One item of the `preds` that `update()` takes, such as `{"masks": (N, H, W), "scores": (N,)}`.

        Raises:
            ValueError: If the data set is unknown, the frame was added before, or the prediction is not valid.
            TypeError: If the name is no text, or the prediction has a wrong type.
            RuntimeError: Outside the `with` block.
        """
        self.add_encoded(encode_frame(dataset, image_name, pred, self.options))

    def add_encoded(self, frame: EncodedFrame) -> None:
        """Add a frame that `encode_frame` prepared, perhaps in another process.

        Args:
            frame: The result of `encode_frame`, for this writer's options.

        Raises:
            ValueError: If a frame of this name was added before.
        """
        archive = self._open_archive()
        if (frame.dataset, frame.image_id) in self._frames:
            raise ValueError(f"Frame {frame.image_id!r} of {frame.dataset} was added twice. Add each frame once.")
        self._frames.add((frame.dataset, frame.image_id))
        if self.options.iou_type == "bbox":
            self._lowest_score = min([self._lowest_score, *frame.scores])
            if frame.scores:
                self._spool(frame)
            else:
                self._without_boxes.append(frame)
            return
        stem, lines = stem_of(frame.image_id), []
        for number, (png, score) in enumerate(zip(frame.shapes, frame.scores, strict=True)):
            name = f"{stem}_instanceIds_{number}_{CATEGORY}.png"
            archive.writestr(f"{frame.dataset}/{name}", png)
            lines.append(f"{name} {CATEGORY} {score!r}\n")
        archive.writestr(f"{frame.dataset}/{stem}{LIST_SUFFIX}", "".join(lines))

    def _open_archive(self) -> zipfile.ZipFile:
        if self._archive is None:
            raise RuntimeError("Use the writer in a block: `with SubmissionWriter(path) as writer:`.")
        return self._archive

    def _spool(self, frame: EncodedFrame) -> None:
        """Boxes wait on disk, since a zip takes one member at a time and data sets may come mixed."""
        if frame.dataset not in self._results:
            self._results[frame.dataset] = self._cleanup.enter_context(tempfile.TemporaryFile(dir=self.path.parent))  # noqa: SIM115
        file = self._results[frame.dataset]
        for box, score in zip(frame.shapes, frame.scores, strict=True):
            result = {"image_id": frame.image_id, "category_id": CATEGORY, "bbox": box, "score": score}
            file.write(f"{',' if file.tell() else '['}\n{json.dumps(result)}".encode())

    def _finish_boxes(self, archive: zipfile.ZipFile) -> None:
        # A box without area matches nothing, and below all other scores it changes no AP.
        score = min(0.0, math.nextafter(self._lowest_score, -math.inf))
        for frame in self._without_boxes:
            self._spool(EncodedFrame(frame.dataset, frame.image_id, [score], [[0.0, 0.0, 0.0, 0.0]]))
        for dataset, file in sorted(self._results.items()):
            file.write(b"\n]\n")
            file.seek(0)
            with archive.open(f"{dataset}.json", "w") as member:
                shutil.copyfileobj(file, member)


def _description(fields: Mapping[str, str], iou_type: str) -> str:
    if fields and iou_type == "bbox":
        raise ValueError("The leaderboard refuses a description in a submission of boxes. Leave it out.")
    for key, value in fields.items():
        if key not in ("name", "paper_link", "code_link") or not isinstance(value, str) or not value.isprintable():
            raise ValueError(
                f"`description` has {key!r}: {value!r}. It takes name, paper_link and code_link, one line each."
            )
    return "".join(f"{key}: {value}\n" for key, value in fields.items())
