"""A submission from ``trainer.predict``, on any number of ranks."""

from __future__ import annotations

import base64
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import IO, Any

from oodis_metrics.io.encoding import EncodedFrame, encode_frame
from oodis_metrics.io.source import PathLike
from oodis_metrics.io.writer import SubmissionWriter
from oodis_metrics.lightning.trainers import Callback, share

_BYTES_AT_ONCE = 8 << 20


class OoDISPredictionWriter(Callback):
    """Writes what ``predict_step`` returns as a zip for the leaderboard, each frame once.

    ``predict_step`` returns the ``preds`` that ``update()`` takes. Frames wait compressed in a temporary
    file on their rank and then travel to rank 0, so the ranks need no common file system.

    Args:
        path: The zip to write.
        dataset: The data set's name, or one name per data loader. A frame's own ``"dataset"`` overrides it.
        names: A function from a batch to the file name of each image, or to dicts that hold it as
            ``"image_id"``, such as the targets. Without it, each prediction has its own ``"image_id"``.
        options: Those of :class:`~oodis_metrics.io.SubmissionWriter`.
    """

    def __init__(
        self,
        path: PathLike,
        dataset: str | Sequence[str] | None = None,
        names: Callable[[Any], Sequence[Any]] | None = None,
        **options: Any,
    ) -> None:
        self.dataset = dataset
        self.names = names
        self._writer = SubmissionWriter(path, **options)
        self._spool: IO[bytes] | None = None
        self._seen: set[tuple[str, str]] = set()

    def on_predict_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not isinstance(outputs, list | tuple):
            raise TypeError(
                f"`predict_step` returned a {type(outputs).__name__}. Return a list with one dict per frame."
            )
        names = outputs if self.names is None else self.names(batch)
        frames = [name if isinstance(name, Mapping) else {"image_id": name} for name in names]
        if len(frames) != len(outputs) or not all("image_id" in frame for frame in frames):
            raise ValueError(
                "OoDISPredictionWriter needs one file name for each frame. Give it `names`, a function from a batch "
                'to these names, or put each into its prediction as "image_id".'
            )
        if self._spool is None:
            # Beside the zip, which shows early whether that folder can be written to.
            self._writer.path.parent.mkdir(parents=True, exist_ok=True)
            self._spool = tempfile.TemporaryFile(dir=self._writer.path.parent)  # noqa: SIM115
        for pred, named in zip(outputs, frames, strict=True):
            dataset = named.get("dataset") or self._dataset_of(dataloader_idx)
            frame = encode_frame(dataset, named["image_id"], pred, self._writer.options)
            if (dataset, frame.image_id) in self._seen:
                raise ValueError(f"Two frames of {dataset} are named {frame.image_id!r}. Give each its own name.")
            self._seen.add((dataset, frame.image_id))
            line = json.dumps(vars(frame), default=lambda png: base64.b64encode(png).decode())
            self._spool.write(f"{line}\n".encode())

    def _dataset_of(self, dataloader_idx: int) -> str:
        if isinstance(self.dataset, str):
            return self.dataset
        if self.dataset is None or dataloader_idx >= len(self.dataset):
            raise ValueError(
                f"The frames of data loader {dataloader_idx} have no data set. Give OoDISPredictionWriter a "
                '`dataset` with a name for each loader, or give each frame a "dataset".'
            )
        return self.dataset[dataloader_idx]

    def on_predict_end(self, trainer: Any, pl_module: Any) -> None:
        written = set()
        with self._writer if trainer.is_global_zero else nullcontext() as writer:
            for line in self._lines_of_all_ranks(trainer):
                if writer is None:
                    continue
                frame = EncodedFrame(**json.loads(line))
                frame.shapes = [base64.b64decode(shape) if isinstance(shape, str) else shape for shape in frame.shapes]
                # A sampler that pads gives some frames to two ranks.
                if (frame.dataset, frame.image_id) not in written:
                    written.add((frame.dataset, frame.image_id))
                    writer.add_encoded(frame)
        self._forget()
        trainer.strategy.barrier()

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

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._forget()

    def _forget(self) -> None:
        if self._spool:
            self._spool.close()
        self._spool, self._seen = None, set()
