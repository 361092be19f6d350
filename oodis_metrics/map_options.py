"""The options of the two metrics on score maps, checked once and frozen."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from oodis_metrics.options import Options, choose, common_options, is_number

PixelProtocol = Literal["exact", "smiyc"]
Track = Literal["anomaly", "obstacle"]

_LARGEST_FLOAT16 = 65504


class Floors(NamedTuple):
    """The fewest pixels with which a component counts."""

    prediction: int
    object: int


FLOORS = {"anomaly": Floors(500, 100), "obstacle": Floors(50, 10)}


@dataclass(frozen=True)
class PixelOptions(Options):
    """The options of `AnomalyPixelAP`."""

    METRIC = "AnomalyPixelAP"
    RECORDING = ("protocol", *Options.RECORDING)
    SCORING = ("protocol", *Options.SCORING)

    protocol: PixelProtocol


@dataclass(frozen=True)
class ComponentOptions(Options):
    """The options of `AnomalyComponentF1`. An option that was given for each data set is a tuple of pairs."""

    METRIC = "AnomalyComponentF1"
    RECORDING = ("track", "threshold", *Options.RECORDING)
    # Each model has a scale of its own, and so a threshold of its own.
    SCORING = ("track", *Options.SCORING)

    track: Track | tuple[tuple[str, Track], ...]
    threshold: float | tuple[tuple[str, float | None], ...] | None

    @property
    def finds_thresholds(self) -> bool:
        """Whether the threshold of any data set is left to be found."""
        return None in (dict(self.threshold).values() if isinstance(self.threshold, tuple) else [self.threshold])

    def floors_of(self, dataset: str | None) -> Floors:
        """The floors of a data set's track."""
        return FLOORS[_value_for(dataset, "track", self.track)]

    def threshold_of(self, dataset: str | None) -> float | None:
        """The threshold that was given for a data set, or None if it is to be found."""
        threshold: float | None = _value_for(dataset, "threshold", self.threshold)
        return threshold


def pixel_options(protocol: PixelProtocol = "exact", **common: Any) -> PixelOptions:
    """Check the options of `AnomalyPixelAP`."""
    choose("protocol", protocol, get_args(PixelProtocol))
    return PixelOptions(protocol=protocol, **common_options(**common))


def component_options(
    track: Track | Mapping[str, Track], threshold: float | Mapping[str, float | None] | None = None, **common: Any
) -> ComponentOptions:
    """Check the options of `AnomalyComponentF1`."""
    return ComponentOptions(
        track=_one_or_each("track", track, _track),
        threshold=_one_or_each("threshold", threshold, _threshold),
        **common_options(**common),
    )


def _one_or_each(option: str, given: object, checked: Callable[[Any], Any]) -> Any:
    if not isinstance(given, Mapping):
        return checked(given)
    if not given or not all(isinstance(name, str) and name for name in given):
        raise ValueError(f"`{option}` must be one value, or map data set names to values, but is {given!r}.")
    return tuple(sorted((str.__str__(name), checked(value)) for name, value in given.items()))


def _track(track: Any) -> str:
    remedy = ' SegmentMeIfYouCan scores RoadAnomaly21 and Fishyscapes as "anomaly", and the others as "obstacle".'
    choose("track", track, get_args(Track), remedy)
    return str.__str__(track)


def _threshold(threshold: object) -> float | None:
    if threshold is None:
        return None
    if not (is_number(threshold) and abs(threshold) <= _LARGEST_FLOAT16):
        raise ValueError(
            f"`threshold` must be None or a number of at most {_LARGEST_FLOAT16} in size, but is {threshold!r}. "
            "It is rounded to float16, as the scores are."
        )
    return float(threshold)


def _value_for(dataset: str | None, option: str, given: Any) -> Any:
    if not isinstance(given, tuple):
        return given
    values = dict(given)
    if dataset not in values:
        raise ValueError(
            f"`{option}` names {list(values)}, but a frame has the data set {dataset!r}. Give a {option} for each "
            "data set, and name every frame's set with `update(..., dataset=...)`."
        )
    return values[dataset]
