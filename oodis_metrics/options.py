"""The options of the metrics, checked once and frozen."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, TypedDict, TypeGuard, TypeVar, get_args

from oodis_metrics.protocols import PROTOCOLS, Protocol

IouType = Literal["segm", "bbox"]
ProtocolName = Literal["cityscapes", "coco"]
BoxFormat = Literal["xyxy", "xywh", "cxcywh"]

AnyOptions = TypeVar("AnyOptions", bound="Options")


@dataclass(frozen=True)
class Options:
    """The options that every metric has. The metrics' docstrings give their meaning."""

    METRIC: ClassVar[str]
    """The name of the metric's class, which is stored with its records."""
    RECORDING: ClassVar[tuple[str, ...]] = ("anomaly_labels", "ignore_index")
    """The options that decide what a frame is reduced to. The others only decide how records are scored."""
    SCORING: ClassVar[tuple[str, ...]] = ("dataset_weights",)
    """The options that two models must share if their scores are to be compared."""

    anomaly_labels: tuple[int, ...] | None
    ignore_index: int | None
    dataset_weights: tuple[tuple[str, float], ...] | None
    deduplicate: bool

    @classmethod
    def names(cls) -> list[str]:
        """The names of all options."""
        return [field.name for field in fields(cls)]

    def as_json(self) -> dict[str, Any]:
        """The metric's name and the options, as `json.loads` would return them."""
        plain: dict[str, Any] = json.loads(json.dumps({"metric": self.METRIC, **asdict(self)}))
        return plain

    def differences(self, theirs: Mapping[str, Any], names: Iterable[str] | None = None) -> str:
        """How these options differ from a result of `as_json`, in words; empty where they agree."""
        return differences(self.as_json(), theirs, self.names() if names is None else names)


@dataclass(frozen=True)
class InstanceOptions(Options):
    """The options of `OoDISInstanceAP`."""

    METRIC = "OoDISInstanceAP"
    RECORDING = ("iou_type", "protocol", "box_format", "min_area", *Options.RECORDING)
    SCORING = ("iou_type", "protocol", "iou_thresholds", "max_detection_thresholds", "min_area", *Options.SCORING)

    iou_type: IouType
    protocol: ProtocolName
    box_format: BoxFormat
    iou_thresholds: tuple[float, ...]
    max_detection_thresholds: tuple[int, ...]
    min_area: float

    @property
    def rules(self) -> Protocol:
        """What the protocol prescribes."""
        return PROTOCOLS[self.protocol]

    def threshold_near(self, iou: float) -> float:
        """The float that stands for `iou`: one of the metric's thresholds, the protocol's, or itself."""
        return known_threshold("iou", iou, (*self.iou_thresholds, *self.rules.thresholds))


class InstanceKeywords(TypedDict, total=False):
    """The options of `OoDISInstanceAP`, for the functions that hand them on."""

    iou_type: IouType
    protocol: ProtocolName | None
    box_format: BoxFormat
    iou_thresholds: Iterable[float] | None
    max_detection_thresholds: Iterable[int] | None
    min_area: float | None
    anomaly_labels: int | Iterable[int] | None
    ignore_index: int | None
    dataset_weights: Mapping[str, float] | None
    deduplicate: bool


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any], names: Iterable[str]) -> str:
    """The options on which two results of `as_json` differ, in words; empty where they agree."""
    names = names if ours["metric"] == theirs.get("metric") else ["metric"]
    return "; ".join(
        f"{name} is {ours[name]!r} against {theirs.get(name)!r}" for name in names if ours[name] != theirs.get(name)
    )


def common_options(
    anomaly_labels: int | Iterable[int] | None = None,
    ignore_index: int | None = 255,
    dataset_weights: Mapping[str, float] | None = None,
    deduplicate: bool = True,
) -> dict[str, Any]:
    """The checked fields of `Options`."""
    choose("deduplicate", deduplicate, (True, False))
    if anomaly_labels is not None:
        labels = [anomaly_labels] if is_integer(anomaly_labels) else anomaly_labels
        anomaly_labels = tuple(map(int, sorted_numbers("anomaly_labels", labels, is_integer, "integers")))
    if ignore_index is not None and not (is_integer(ignore_index) and ignore_index != 0):
        raise ValueError(
            f"`ignore_index` must be None or an integer other than 0, the background, but is {ignore_index!r}."
        )
    return {
        "anomaly_labels": anomaly_labels,
        "ignore_index": None if ignore_index is None else int(ignore_index),
        "dataset_weights": None if dataset_weights is None else _weights(dataset_weights),
        "deduplicate": bool(deduplicate),
    }


def instance_options(
    iou_type: IouType = "segm",
    protocol: ProtocolName | None = None,
    box_format: BoxFormat = "xyxy",
    iou_thresholds: Iterable[float] | None = None,
    max_detection_thresholds: Iterable[int] | None = None,
    min_area: float | None = None,
    anomaly_labels: int | Iterable[int] | None = None,
    ignore_index: int | None = 255,
    dataset_weights: Mapping[str, float] | None = None,
    deduplicate: bool = True,
    **unknown: object,
) -> InstanceOptions:
    """Check the options of `OoDISInstanceAP`, and fill in the protocol's defaults."""
    if unknown:
        known = ", ".join(InstanceOptions.names())
        raise ValueError(f"Unknown option {', '.join(map(repr, unknown))}. The options are {known}.")
    choose("iou_type", iou_type, get_args(IouType), " For both, put two metrics in a MetricCollection.")
    choose("box_format", box_format, get_args(BoxFormat))
    protocols: tuple[ProtocolName, ...] = get_args(ProtocolName) if iou_type == "segm" else ("coco",)
    protocol = protocols[0] if protocol is None else protocol
    choose("protocol", protocol, protocols, f" These are the rules for iou_type={iou_type!r}.")
    rules = PROTOCOLS[protocol]

    thresholds = rules.thresholds if iou_thresholds is None else iou_thresholds
    limits = (1, 10, 100) if max_detection_thresholds is None else max_detection_thresholds
    thresholds = sorted_numbers("iou_thresholds", thresholds, _is_threshold, "numbers in (0, 1]")
    limits = sorted_numbers("max_detection_thresholds", limits, lambda k: is_integer(k) and k > 0, "positive integers")
    min_area = rules.min_area if min_area is None else min_area
    if not (is_number(min_area) and min_area >= 0):
        raise ValueError(f"`min_area` must be a number of pixels, 0 or more, but is {min_area!r}.")
    return InstanceOptions(
        iou_type=iou_type,
        protocol=protocol,
        box_format=box_format,
        iou_thresholds=tuple(map(float, thresholds)),
        max_detection_thresholds=tuple(map(int, limits)),
        min_area=float(min_area),
        **common_options(anomaly_labels, ignore_index, dataset_weights, deduplicate),
    )


def is_integer(value: object) -> TypeGuard[int]:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and not isinstance(value, bool) and -math.inf < float(value) < math.inf


def known_threshold(name: str, given: float, known: Iterable[float]) -> float:
    """The one of the `known` floats that a user's threshold in (0, 1] stands for, or else the threshold itself."""
    if not _is_threshold(given):
        raise ValueError(f"`{name}` must be a number in (0, 1], but is {given!r}.")
    return float(next((threshold for threshold in known if abs(threshold - given) < 1e-9), given))


def _is_threshold(value: object) -> bool:
    return is_number(value) and 0 < value <= 1


def choose(name: str, value: object, choices: Sequence[object], remedy: str = "") -> None:
    if value not in choices:
        raise ValueError(f"`{name}` must be {' or '.join(map(repr, choices))}, but is {value!r}.{remedy}")


def sorted_numbers(name: str, values: Any, valid: Callable[[Any], bool], expected: str) -> list[Any]:
    listed = values.tolist() if hasattr(values, "tolist") else values
    listed = list(listed) if isinstance(listed, Iterable) else []
    if not listed or not all(map(valid, listed)) or len(set(listed)) < len(listed):
        raise ValueError(f"`{name}` must be a list of one or more different {expected}, but is {values!r}.")
    return sorted(listed)


def _weights(weights: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    if not (
        isinstance(weights, Mapping)
        and all(isinstance(name, str) and is_number(weight) and weight >= 0 for name, weight in weights.items())
        and any(weights.values())
    ):
        raise ValueError(
            "`dataset_weights` must map data set names to finite weights, none negative and not all 0, "
            f"but is {weights!r}."
        )
    return tuple(sorted((name, float(weight)) for name, weight in weights.items()))
