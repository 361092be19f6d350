"""Which score maps are scored, against which labels and by which rules."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.io import names
from oodis_metrics.io.categories import checked_categories
from oodis_metrics.io.contents import Labels, Submission, pair_files
from oodis_metrics.io.frames import FrameReader
from oodis_metrics.io.jobs import LABEL_KINDS, Job, note_brush_masks, options_of
from oodis_metrics.io.layout import Task
from oodis_metrics.io.messages import FileError, Notes, listed
from oodis_metrics.io.pairing import Pair
from oodis_metrics.io.score_maps import read_map_file
from oodis_metrics.io.source import Source
from oodis_metrics.map_options import (
    ComponentOptions,
    PixelOptions,
    PixelProtocol,
    Track,
    component_options,
    pixel_options,
)
from oodis_metrics.options import ProtocolName, is_number
from oodis_metrics.predictions import resized

# As SegmentMeIfYouCan scores them.
_TRACKS: dict[str | None, Track] = {
    "roadanomaly": "anomaly",
    "fishyscapes": "anomaly",
    "fs_static": "anomaly",
    "roadobstacle": "obstacle",
}


@dataclass(frozen=True)
class MapJob(Job):
    """The frames to score, of which no map has been read yet. `options` are those of the instance scores."""

    resize: bool
    threshold: float | None
    tracks: dict[str | None, Track]
    pixel_options: PixelOptions
    component_options: ComponentOptions | None

    def read(self, pair: Pair) -> tuple[NDArray[Any], dict[str, Any]]:
        """A frame's score map, at the size of its label, and its target."""
        assert pair.prediction is not None
        target = self.reader.target(pair)
        size = target["size"]
        score_map = read_map_file(self.submitted, pair.prediction.file, size, self.resize)
        return score_map if size in (None, score_map.shape) else np.asarray(resized(score_map, size)), target


def plan_maps(
    submission: Submission,
    labels: Labels,
    notes: Notes,
    *,
    threshold: float | None,
    track: Track | None,
    resize: bool,
    pixel_protocol: PixelProtocol,
    task: Task,
    protocol: ProtocolName | None,
    category: int | Iterable[int] | None,
) -> MapJob:
    """Pair score maps with their labels. The options are those of `evaluate_score_maps`."""
    source, options, categories = submission.source, options_of(task, protocol), checked_categories(category)
    if threshold is not None and not is_number(threshold):
        raise ValueError(f"`threshold` must be a finite number, but is {threshold!r}.")
    if not submission.score_maps:
        raise FileError(
            f"{source.path}: holds no score map (*.npy, *.npz or *.hdf5). --threshold, --track, --resize and "
            "--pixel-protocol are for those alone."
        )
    notes.add("Not scored, as they are no score maps: {}.", [*submission.mask_lists, *submission.coco_files])
    pairs = pair_files(submission, submission.score_maps, labels, LABEL_KINDS["segmentation"], notes)
    if lost := [pair.label.where for pair in pairs if pair.prediction is None]:
        raise FileError(
            f"{source.path}: lacks the score map for {listed(lost, most=1)}. Every labelled frame needs one."
        )
    note_brush_masks(labels, pairs, notes)
    tracks = _tracks(pairs, source, labels.source, track, notes)
    one_track = next(iter(tracks.values())) if len(set(tracks.values())) == 1 else None
    components = (
        component_options(one_track or {str(name): each for name, each in tracks.items()}, threshold)
        if tracks
        else None
    )
    reader = FrameReader(submission, labels, pairs, "segmentation", categories, notes)
    pixels = pixel_options(pixel_protocol)
    return MapJob(task, options, pairs, reader, source, labels, resize, threshold, tracks, pixels, components)


def _tracks(
    pairs: list[Pair], maps: Source, labels: Source, given: Track | None, notes: Notes
) -> dict[str | None, Track]:
    """The track of each data set, or of none if that of one is not known."""
    datasets = list(dict.fromkeys(pair.dataset for pair in pairs))
    # A single data set may be named by the folders that were given.
    folders = [*reversed(labels.own_folders), *reversed(maps.own_folders)] if datasets == [None] else []
    tracks = {}
    for dataset in datasets:
        # Within the folder `fishyscapes`, `LostAndFound` is not the set of that name.
        spellings = [names.path_parts(labels.full_path(dataset))[-1], dataset] if dataset else folders
        if track := given or next(filter(None, map(_track_of, spellings)), None):
            tracks[dataset] = track
    if unknown := [dataset or "these frames" for dataset in datasets if dataset not in tracks]:
        notes.add("Component scores are left out, as the track of {} is not known. Give it as --track.", unknown)
        return {}
    return tracks


def _track_of(name: str) -> Track | None:
    is_lost_and_found = "lostandfound" in name.lower().replace("_", "").replace("&", "and")
    return _TRACKS.get(names.known_set(name), "obstacle" if is_lost_and_found else None)
