"""The dicts that describe a frame."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    Array: TypeAlias = Tensor | NDArray[Any]
else:
    # Naming the tensor's class would import torch, which the command line does without.
    Array = Any

Mask: TypeAlias = Array | Mapping[str, Any] | Sequence[Sequence[float]]


class Prediction(TypedDict, total=False):
    """What a model predicts for one frame of H x W pixels. Values are tensors on any device, or NumPy arrays.

    Attributes:
        scores: `(N,)`: the confidence of each instance, in any finite range.
        masks: `(N, H, W)`, `(N, 1, H, W)` or a list of N masks, each `(H, W)`, a COCO RLE or COCO polygons. A mask has
            one value besides 0, which is 1 if it holds floats.
        instance_map: `(H, W)` integers in place of `masks`: 0 is nothing, and id i has `scores[i - 1]`.
        boxes: `(N, 4)` in pixels, in the metric's `box_format`.
        labels: `(N,)`: the class of each instance, among which `anomaly_labels` chooses.
        score_map: `(H, W)` or `(1, H, W)`: each pixel's score, in any finite range. Higher is more anomalous.
        image_id: Optional. It must then name the same frame as the target's.
    """

    scores: Array | Sequence[float]
    masks: Array | Sequence[Mask]
    instance_map: Array
    boxes: Array
    labels: Array | Sequence[int]
    score_map: Array
    image_id: int | str | Array


class Target(TypedDict, total=False):
    """The ground truth of one frame of H x W pixels. It has `boxes`, or one of the first four keys, or both.

    Attributes:
        semantic_map: `(H, W)` integers: 0 is inlier, 1 anomaly and `ignore_index` void. The objects are the
            8-connected components of the anomaly.
        instance_map: `(H, W)` integers: 0 is background, `ignore_index` is void, and any other value is one object.
        cityscapes_ids: `(H, W)` integers, as in the benchmark's `*_instanceIds.png`. Here 0 is void.
        masks: One mask for each of the M objects, in the forms of a prediction's.
        boxes: `(M, 4)` in pixels, in the metric's `box_format`.
        ignore: One mask of void.
        iscrowd: `(M,)`: which objects are crowds, and so regions to ignore.
        labels: `(M,)`: the class of each object, among which `anomaly_labels` chooses.
        area: `(M,)`: the area that decides each object's size class.
        image_id: The frame's name, unique within its data set. It is needed on several ranks.
        dataset: The name of the frame's data set. It overrides the argument of `update`.
    """

    semantic_map: Array
    instance_map: Array
    cityscapes_ids: Array
    masks: Array | Sequence[Mask]
    boxes: Array
    ignore: Mask
    iscrowd: Array | Sequence[int]
    labels: Array | Sequence[int]
    area: Array | Sequence[float]
    image_id: int | str | Array
    dataset: str


# A type checker takes a dict that was built in a variable for a plain one. SAM gives a list of dicts for each frame.
Predictions: TypeAlias = Sequence[Prediction | Mapping[str, Any] | Sequence[Mapping[str, Any]]]
Targets: TypeAlias = Sequence[Target | Mapping[str, Any]]
