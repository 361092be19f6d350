"""From a model's raw output to one frame's prediction, for `update`, the writers and `plot_frame`.

Tensors give tensors on the same device. NumPy arrays give NumPy arrays, and need no torch.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from oodis_metrics.analysis.arguments import checked_threshold, unwrapped
from oodis_metrics.arrays import Floats, Size, blocks
from oodis_metrics.geometry import bilinear
from oodis_metrics.geometry.components import components
from oodis_metrics.geometry.pixels import from_plane
from oodis_metrics.geometry.regions import Regions, areas, select
from oodis_metrics.geometry.runs import to_runs
from oodis_metrics.geometry.threads import spread
from oodis_metrics.inputs.dicts import Array
from oodis_metrics.inputs.planes import read_pixels, read_plane
from oodis_metrics.inputs.score_maps import extremes, on_host, read_score_map, widened
from oodis_metrics.options import choose, is_integer, is_number

__all__ = ["InstanceScore", "from_queries", "from_score_map", "resized"]

InstanceScore = Literal["mean", "max"]
"""How an instance's score follows from those of its pixels."""

# On a device, so many pixels are enlarged at once.
_PIXELS_AT_ONCE = 1 << 22


def from_score_map(
    score_map: Array,
    threshold: float,
    size: Sequence[int] | None = None,
    min_area: float = 10,
    score: InstanceScore = "mean",
) -> dict[str, Any]:
    """Make one instance of each 8-connected component of `score_map > threshold`.

    Args:
        score_map: `(H, W)` or `(1, H, W)` scores of any real dtype and finite range. Higher is more anomalous.
        threshold: Pixels with a higher score are predicted. It is compared as `score_map > threshold` compares it.
        size: The height and width of the label, to which the map is first resized (bilinear).
        min_area: Components with fewer pixels are left out.
        score: Whether an instance's score is the `"mean"` or the `"max"` of its pixels' scores.

    Returns:
        A prediction for all three metrics. Its `instance_map` is `(H, W)` int32, with 0 for nothing and ids from 1 in
        the order of the instances' first pixels. `scores` is `(N,)`, and `score_map` is the `(H, W)` map, resized.

    Raises:
        ValueError: If the map has a wrong shape or is not finite, or an option has a wrong value.
        TypeError: If the map is not a tensor or an array of real numbers.

    Examples:
        >>> import torch
        >>> score_map = torch.tensor([[0.75, 0.0, 0.0, 1.0], [0.0, 1.0, 0.0, 0.0]])
        >>> pred = from_score_map(score_map, threshold=0.5, min_area=1)
        >>> pred["instance_map"].tolist(), pred["scores"].tolist()
        ([[1, 0, 0, 2], [0, 1, 0, 0]], [0.875, 1.0])
    """
    choose("score", score, get_args(InstanceScore))
    threshold = checked_threshold("threshold", threshold)
    if not (is_number(min_area) and min_area >= 0):
        raise ValueError(f"`min_area` must be a number of pixels, 0 or more, but is {min_area!r}.")
    plane = read_plane(score_map if size is None else resized(score_map, size), "`score_map`")
    values = on_host(read_score_map(plane, "`score_map`"))
    with np.errstate(over="ignore"):
        found = components(from_plane(plane > threshold))
    instances = select(found, np.flatnonzero(areas(found) >= min_area))
    instance_map, scores = _painted(instances, values, score)
    pred = {"instance_map": instance_map, "scores": scores.astype(values.dtype), "score_map": plane}
    return {key: _like(score_map, value) for key, value in pred.items()}


def resized(score_map: Array, size: Sequence[int]) -> Array:
    """Resize a score map bilinearly, with `align_corners=False`.

    Args:
        score_map: `(h, w)` or `(1, h, w)` scores of any real dtype and finite range.
        size: The new height and width.

    Returns:
        The `(H, W)` map, as float32 or, where that would lose digits, float64. A map of that size keeps its dtype.

    Raises:
        ValueError: If the map has a wrong shape or is not finite, or `size` is not two positive integers.
        TypeError: If the map is not a tensor or an array of real numbers.
    """
    new_size, plane = _checked_size("size", size), read_plane(score_map, "`score_map`")
    values = read_score_map(plane, "`score_map`")
    if tuple(plane.shape) != new_size:
        is_array = isinstance(score_map, np.ndarray)
        plane = bilinear.resized(values, new_size) if is_array else _interpolated(_like(score_map, values), new_size)
    result: Array = _like(score_map, plane)
    return result


def from_queries(
    mask_logits: Array,
    scores: Array | Sequence[float],
    size: Sequence[int],
    input_size: Sequence[int] | None = None,
    padded_size: Sequence[int] | None = None,
) -> dict[str, Any]:
    """Make masks of the low-resolution logits of a query model such as Mask2Former.

    The masks are those of enlarging the logits to `padded_size`, cropping to `input_size`, resizing to `size` (both
    bilinear, with `align_corners=False`, in float32 at least) and keeping what is above 0. On the host, only the
    surroundings of each query's positive logits are resized.

    Args:
        mask_logits: `(Q, h, w)` logits, which cover the whole input of the network, its padding too.
        scores: `(Q,)` the confidence of each query.
        size: The height and width of the label.
        input_size: The height and width of the picture within the network's input, at its top left.
        padded_size: The height and width of the network's input. Either of the two defaults to the other. Without
            both, the logits are resized to `size` in one step.

    Returns:
        A prediction with bool `masks` `(Q, H, W)` and `scores` `(Q,)`. Every query is kept, also one with no pixel.

    Raises:
        ValueError: If a shape or a size is wrong, or a logit is not finite.
        TypeError: If the logits or the scores are not real numbers.

    Examples:
        >>> import torch
        >>> logits = torch.tensor([[[5.0, -5.0], [-5.0, -5.0]]])
        >>> from_queries(logits, torch.tensor([0.9]), size=(2, 4))["masks"].int().tolist()
        [[[1, 1, 0, 0], [0, 0, 0, 0]]]
    """
    logits = read_pixels(mask_logits, "`mask_logits`")
    if logits.ndim != 3 or 0 in logits.shape[1:]:
        raise ValueError(f"`mask_logits` has shape {tuple(logits.shape)}. Give one frame's logits as (Q, h, w).")
    confidences = _checked_scores(scores, len(logits))
    final = _checked_size("size", size)
    picture = None if input_size is None else _checked_size("input_size", input_size)
    padded = (picture or final) if padded_size is None else _checked_size("padded_size", padded_size)
    picture = picture or padded
    if picture[0] > padded[0] or picture[1] > padded[1]:
        raise ValueError(
            f"`input_size` is {picture[0]} x {picture[1]}, which does not fit into the `padded_size` of {padded[0]} x "
            f"{padded[1]}. Give both as (height, width)."
        )
    if not all(map(math.isfinite, extremes(logits))):
        raise ValueError("`mask_logits` are not all finite. Look for an overflow in the model.")
    is_on_host = isinstance(logits, np.ndarray) or logits.device.type == "cpu"
    masks = (_masks_on_host if is_on_host else _masks_on_device)(logits, padded, picture, final)
    return {"masks": _like(mask_logits, masks), "scores": _like(mask_logits, confidences)}


def _painted(instances: Regions, values: Any, score: InstanceScore) -> tuple[Any, Floats]:
    """The instance map and the scores, in one pass over the frame each, however many instances there are."""
    start, end, instance = to_runs(instances)
    order = start.argsort()
    edges, instance = np.column_stack([start, end])[order].ravel(), instance[order]
    ids = np.zeros(len(edges) + 1, np.int32)
    ids[1::2] = instance + 1
    lengths = np.diff(edges, prepend=0, append=values.size)
    # The last run needs no edge at the end of the frame, where `reduceat` would refuse one.
    pixels, edges = values.ravel()[: np.max(end, initial=0)], edges[:-1]
    if score == "mean":
        scores = np.bincount(instance, np.add.reduceat(pixels, edges, dtype=np.float64)[::2]) / areas(instances)
    else:
        scores = np.full(len(instances), -np.inf)
        np.maximum.at(scores, instance, np.maximum.reduceat(pixels, edges)[::2].astype(np.float64))
    return ids.repeat(lengths).reshape(values.shape), scores


def _masks_on_host(logits: Any, padded: Size, picture: Size, final: Size) -> Any:
    # Pages of zeros take no memory until a mask is written to them.
    masks = np.zeros((len(logits), *final), bool)
    dtype = widened(logits[:0], "`mask_logits`").dtype.type
    steps = [bilinear.step(tuple(logits.shape[1:]), padded, picture, dtype)]
    steps += [bilinear.step(picture, final, dtype=dtype)] if picture != final else []

    def fill(query: int) -> None:
        bilinear.positive_after(widened(logits[query], "`mask_logits`"), steps, masks[query])

    spread(fill, range(len(logits)), masks.nbytes)
    return masks


def _masks_on_device(logits: Any, padded: Size, picture: Size, final: Size) -> Any:
    import torch

    masks = torch.empty(len(logits), *final, dtype=torch.bool, device=logits.device)
    for part in blocks(0, len(logits), max(1, _PIXELS_AT_ONCE // max(math.prod(padded), math.prod(final)))):
        enlarged = _interpolated(widened(logits[part], "`mask_logits`"), padded)[:, : picture[0], : picture[1]]
        masks[part] = (enlarged if picture == final else _interpolated(enlarged, final)) > 0
    return masks


def _interpolated(planes: Any, size: Size) -> Any:
    import torch

    batch = planes.reshape(-1, 1, *planes.shape[-2:])
    new = torch.nn.functional.interpolate(batch, size, mode="bilinear", align_corners=False)
    return new.reshape(*planes.shape[:-2], *size)


def _like(given: Any, result: Any) -> Any:
    """A result as the same kind of array as the input, on its device."""
    if isinstance(given, np.ndarray) or not isinstance(result, np.ndarray):
        return result
    import torch

    # MPS has no float64.
    is_narrowed = given.device.type == "mps" and result.dtype == np.float64
    return torch.from_numpy(result.astype(np.float32) if is_narrowed else result).to(given.device)


def _checked_scores(scores: Any, queries: int) -> Any:
    if isinstance(scores, Sequence):
        numbers = list(map(unwrapped, scores))
        if not all(map(is_number, numbers)):
            raise TypeError(f"`scores` must hold one finite number for each query, but is {scores!r:.80}.")
        scores = np.array(numbers, np.float64)
    checked = read_pixels(scores, "`scores`")
    if tuple(checked.shape) != (queries,):
        raise ValueError(
            f"`scores` has shape {tuple(checked.shape)}, but there are {queries} queries. Give one score for each, and "
            "filter both alike."
        )
    # torch takes no array that is reversed or read-only.
    return checked.copy() if isinstance(checked, np.ndarray) else checked


def _checked_size(name: str, size: Any) -> Size:
    lengths = size.tolist() if hasattr(size, "tolist") else size
    lengths = list(map(unwrapped, lengths)) if isinstance(lengths, Sequence) else []
    if not (len(lengths) == 2 and all(is_integer(n) and n > 0 for n in lengths)):
        raise ValueError(f"`{name}` must be a height and a width, as two positive integers, but is {size!r}.")
    return int(lengths[0]), int(lengths[1])
