"""A submission from `trainer.predict`, on any number of ranks."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import nullcontext
from functools import partial
from typing import IO, Any, NamedTuple

from oodis_metrics.io.encoding import EncodedFrame, encode_frame
from oodis_metrics.io.writer import SubmissionWriter
from oodis_metrics.lightning.ranks import share
from oodis_metrics.lightning.trainers import Callback, dealt_indices, prediction_loaders
from oodis_metrics.options import BoxFormat, IouType

_BYTES_AT_ONCE = 8 << 20


class _Origin(NamedTuple):
    """What tells a frame that a sampler gave to two ranks from another frame of the same name."""

    given_name: str
    identity: str
    """Its index in a Dataset that the ranks share. Where that is unknown, a checksum of its predictions."""


class OoDISPredictionWriter(Callback):
    """Writes what `predict_step` returns as a zip for the leaderboard, each frame once.

    `predict_step` returns the `preds` that `update()` takes. Frames wait compressed in a temporary file on their rank
    and then travel to rank 0, so the ranks need no common file system.

    Only a whole run replaces `path`. Under `fast_dev_run` the frames are checked and nothing is written. A run that
    `limit_predict_batches` cuts short goes to `<name>.shortened.zip`, with a warning.

    Args:
        path: The zip to write.
        dataset: The data set's name, or one name for each data loader. A frame's own `"dataset"` overrides it.
        names: A function from a batch to the file name of each image, or to dicts that hold it as `"image_id"`, such
            as the targets. Without it, each prediction has its own `"image_id"`.
        iou_type: `"segm"` to write masks, or `"bbox"` to write boxes.
        box_format: As for the metric.
        anomaly_labels: As for the metric.
        description: For masks: any of `name`, `paper_link` and `code_link`.

    Raises:
        ValueError: If an option has a wrong value; during the run, if a frame is refused or two have one name.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        dataset: str | Sequence[str] | None = None,
        names: Callable[[Any], Sequence[Any]] | None = None,
        iou_type: IouType = "segm",
        box_format: BoxFormat = "xyxy",
        anomaly_labels: int | Iterable[int] | None = None,
        description: Mapping[str, str] | None = None,
    ) -> None:
        self.dataset = dataset
        self.names = names
        self._writer = SubmissionWriter(path, iou_type, box_format, anomaly_labels, description)
        options = self._writer.options
        self._writer_to = partial(
            SubmissionWriter,
            iou_type=iou_type,
            box_format=box_format,
            anomaly_labels=options.anomaly_labels,
            description=description,
        )
        self._spool: IO[bytes] | None = None
        self._origins: dict[tuple[str, str], _Origin] = {}
        self._batches: Counter[int] = Counter()

    def on_predict_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Check and compress the frames of one batch."""
        labels = self._labels(outputs, batch)
        self._batches[dataloader_idx] += 1
        indices = dealt_indices(trainer, dataloader_idx, batch_idx)
        for place, (pred, label) in enumerate(zip(outputs, labels, strict=True)):
            own_dataset = label.get("dataset") or (pred.get("dataset") if isinstance(pred, Mapping) else None)
            dataset = own_dataset or self._dataset_of(dataloader_idx)
            frame = encode_frame(dataset, label["image_id"], pred, self._writer.options)
            line = json.dumps(vars(frame), default=lambda png: base64.b64encode(png).decode()).encode() + b"\n"
            is_dealt = len(indices) == len(outputs)
            identity = f"{dataloader_idx}/{indices[place]}" if is_dealt else hashlib.sha256(line).hexdigest()
            key, origin = (dataset, frame.image_id), _Origin(os.fspath(label["image_id"]), identity)
            if key in self._origins:
                raise _named_twice(key, self._origins[key], origin)
            self._origins[key] = origin
            if not trainer.fast_dev_run:
                self._open_spool().write(line)

    def on_predict_end(self, trainer: Any, pl_module: Any) -> None:
        """Move the frames to rank 0, which writes the zip."""
        own = {"origins": list(self._origins.items()), "is_shortened": self._is_shortened(trainer)}
        headers = [header for header, _ in share(trainer, own, [])]
        _check_names([header["origins"] for header in headers])
        if not trainer.fast_dev_run:
            is_shortened = any(header["is_shortened"] for header in headers)
            self._write(trainer, self._writer_of_a_shortened_run() if is_shortened else self._writer)
        self._forget()
        trainer.strategy.barrier()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Drop the frames that wait."""
        self._forget()

    def _labels(self, outputs: Any, batch: Any) -> list[Mapping[str, Any]]:
        """For each frame, a dict with its `"image_id"`."""
        if not isinstance(outputs, list | tuple):
            raise TypeError(
                f"`predict_step` returned a {type(outputs).__name__}. Return a list with one dict per frame."
            )
        names = outputs if self.names is None else self.names(batch)
        labels = [name if isinstance(name, Mapping) else {"image_id": name} for name in names]
        if len(labels) != len(outputs) or not all("image_id" in label for label in labels):
            raise ValueError(
                "OoDISPredictionWriter needs one file name for each frame. Give it `names`, a function from a batch "
                'to these names, or put each into its prediction as "image_id".'
            )
        return labels

    def _dataset_of(self, dataloader_idx: int) -> str:
        if isinstance(self.dataset, str):
            return self.dataset
        if self.dataset is None or dataloader_idx >= len(self.dataset):
            raise ValueError(
                f"The frames of data loader {dataloader_idx} have no data set. Give OoDISPredictionWriter a "
                '`dataset` with a name for each loader, or give each frame a "dataset".'
            )
        return self.dataset[dataloader_idx]

    def _open_spool(self) -> IO[bytes]:
        if self._spool is None:
            # Beside the zip, which shows early whether that folder can be written to.
            self._writer.path.parent.mkdir(parents=True, exist_ok=True)
            self._spool = tempfile.TemporaryFile(dir=self._writer.path.parent)  # noqa: SIM115
        return self._spool

    def _is_shortened(self, trainer: Any) -> bool:
        """A loader that does not know its length is taken to have more batches if it reached the limit."""
        limits = zip(prediction_loaders(trainer), trainer.num_predict_batches, strict=True)
        return any(limit < _length(loader, self._batches[index] + 1) for index, (loader, limit) in enumerate(limits))

    def _writer_of_a_shortened_run(self) -> SubmissionWriter:
        path = self._writer.path
        writer = self._writer_to(path.with_suffix(f".shortened{path.suffix}"))
        message = f"`limit_predict_batches` cut the run short, so its frames go to {writer.path} and not to {path}."
        warnings.warn(message, stacklevel=1)
        return writer

    def _write(self, trainer: Any, writer: SubmissionWriter) -> None:
        written = set()
        with writer if trainer.is_global_zero else nullcontext():
            for line in self._lines_of_all_ranks(trainer):
                if not trainer.is_global_zero:
                    continue
                frame = EncodedFrame(**json.loads(line))
                frame.shapes = [base64.b64decode(shape) if isinstance(shape, str) else shape for shape in frame.shapes]
                # A sampler that pads gives some frames to two ranks.
                if (frame.dataset, frame.image_id) not in written:
                    written.add((frame.dataset, frame.image_id))
                    writer.add_encoded(frame)

    def _lines_of_all_ranks(self, trainer: Any) -> Iterator[bytes]:
        if self._spool:
            self._spool.seek(0)
        while True:
            lines = self._spool.readlines(_BYTES_AT_ONCE) if self._spool else []
            contents = [content for _, content in share(trainer, {}, [*lines])]
            if not any(contents):
                return
            for content in contents:
                yield from bytes(content).splitlines()

    def _forget(self) -> None:
        if self._spool:
            self._spool.close()
        self._spool, self._origins, self._batches = None, {}, Counter()


def _length(loader: Sized, default: int) -> int:
    try:
        return len(loader)
    except TypeError:
        return default


def _check_names(ranks: list[list[Any]]) -> None:
    """Refuse different frames of one name on several ranks. All ranks see the same lists, so all raise."""
    first: dict[tuple[str, str], _Origin] = {}
    for origins in ranks:
        for (dataset, image_id), fields in origins:
            key, origin = (dataset, image_id), _Origin(*fields)
            if first.setdefault(key, origin) != origin:
                raise _named_twice(key, first[key], origin)


def _named_twice(key: tuple[str, str], first: _Origin, second: _Origin) -> ValueError:
    dataset, image_id = key
    return ValueError(
        f"Two frames of {dataset} are named {image_id!r}: {first.given_name!r} and {second.given_name!r}. The "
        "leaderboard knows a frame by its file name without the folder. Give each frame its own name."
    )
