"""A frame of a submission, read as the prediction and the target that the metric takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oodis_metrics.arrays import Size
from oodis_metrics.io import coco_frames
from oodis_metrics.io.categories import Categories, check_known, kept_categories
from oodis_metrics.io.contents import Labels, Submission
from oodis_metrics.io.labels import read_label
from oodis_metrics.io.layout import DATASETS, LARGEST_SIZE, MAX_PAIRS_PER_FRAME, Task
from oodis_metrics.io.mask_lists import MaskFiles, read_mask_list
from oodis_metrics.io.messages import FileError, Notes
from oodis_metrics.io.pairing import Pair


class FrameReader:
    """Reads the frames of these `pairs`, in any order and from any thread. It has checked their categories."""

    def __init__(
        self,
        submission: Submission,
        labels: Labels,
        pairs: Sequence[Pair],
        task: Task,
        chosen: Categories,
        notes: Notes,
    ) -> None:
        self._submission, self._labels, self._notes = submission, labels, notes
        self._scores_masks = task == "segmentation"
        files = {
            names: (submission.coco_files.get(names[0]), labels.coco_files.get(names[1]))
            for names in map(self._coco_names, pairs)
        }
        check_known(chosen, [file for both in files.values() for file in both if file])
        self._categories = {names: kept_categories(*both, chosen, notes) for names, both in files.items()}

    def reads_pixels(self, pair: Pair) -> bool:
        """Whether the frame has a mask or a PNG label, and not just boxes."""
        files = [self._labels.coco_files.get(pair.label.file)]
        files += [self._submission.coco_files.get(pair.prediction.file)] if pair.prediction else []
        return self._scores_masks or not all(file and file.has_boxes for file in files)

    def target(self, pair: Pair) -> dict[str, Any]:
        """The frame's target, with the frame's `"size"` where the label tells it."""
        label = pair.label
        named = {"dataset": pair.dataset, "image_id": label.image_id}
        if (file := self._labels.coco_files.get(label.file)) is None:
            key = self._labels.pngs[label.file]
            values = read_label(self._labels.source, label.file, key)
            return named | {key: values, "size": values.shape}
        as_masks, categories = self._scores_masks or not file.has_boxes, self._categories[self._coco_names(pair)][1]
        target = coco_frames.read_objects(file, label.image_id, categories, as_masks)
        size = tuple(target["masks"][0]["size"]) if target.get("masks") else file.size(label.image_id)
        return named | target | {"size": size}

    def prediction(self, pair: Pair, size: Size | None) -> dict[str, Any]:
        entry, source = pair.prediction, self._submission.source
        if entry is None:
            return {"scores": [], "masks" if self._scores_masks else "boxes": []}
        if (file := self._submission.coco_files.get(entry.file)) is None:
            lines = read_mask_list(source, entry.file)
            masks = MaskFiles(source, [line.mask for line in lines], size, self._notes)
            return {"scores": [line.score for line in lines], "masks": masks}
        as_masks, categories = self._scores_masks or not file.has_boxes, self._categories[self._coco_names(pair)][0]
        pred = coco_frames.read_predictions(file, entry.image_id, categories, as_masks, size)
        size = size or (LARGEST_SIZE if pair.dataset in DATASETS else None)
        if size and coco_frames.runs_far_past(pred.get("boxes", ()), size):
            self._notes.add(f"Boxes in {{}} {coco_frames.FAR_PAST}", [entry.where])
        return pred

    def read(self, pair: Pair) -> tuple[dict[str, Any], dict[str, Any]]:
        """The prediction and the target."""
        target = self.target(pair)
        pred = self.prediction(pair, target["size"])
        predictions, objects = len(pred["scores"]), len(target.get("iscrowd", ()))
        if predictions * objects > MAX_PAIRS_PER_FRAME:
            raise FileError(
                f"{pair.label.where}: frame {pair.label.image_id!r} has {objects:,} objects and {predictions:,} "
                f"predictions, over the limit of {MAX_PAIRS_PER_FRAME:,} pairs. Keep the best predictions."
            )
        return pred, target

    def _coco_names(self, pair: Pair) -> tuple[str, str]:
        """The names of the frame's COCO files of results and of labels, each empty where there is none."""
        results, labels = pair.prediction.file if pair.prediction else "", pair.label.file
        return (
            results if results in self._submission.coco_files else "",
            labels if labels in self._labels.coco_files else "",
        )
