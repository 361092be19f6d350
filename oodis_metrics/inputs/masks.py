"""One frame's masks, label map and ignore pixels, checked and as regions."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.inputs import label_ids
from oodis_metrics.inputs.batch import Batch
from oodis_metrics.inputs.columns import Side
from oodis_metrics.inputs.model_outputs import SegmentMap
from oodis_metrics.inputs.rle import read_rles
from oodis_metrics.overlap.label_map import LabelMap, Segments
from oodis_metrics.overlap.masks import MaskFrame, MaskPart, Regions, Truth, stacked
from oodis_metrics.overlap.stack import MaskStack

Size = tuple[int, int]

_FORMS = ("masks", "instance_map", "cityscapes_ids")


def read_masks(frame: Batch) -> MaskFrame:
    """A batch of one frame. Its predicted masks are checked as they are read."""
    # The target is the smaller side, so it is the one that moves.
    device = _device(frame.preds.values("masks")[0])
    truth = read_regions(frame, device)
    ignore = read_ignore(frame.target, device)
    size = frame_size(frame.target, truth.regions, ignore)

    instances = truth.instance.nonzero()[0]
    objects = [len(instances)]
    crowd, keep = frame.crowd(objects), frame.anomalies(frame.target, objects)
    truth.ignore = ignore
    truth.crowd[instances], truth.instance[instances], truth.sizes[instances] = (
        crowd,
        ~crowd,
        frame.sizes(objects),
    )
    if keep is not None:
        truth.crowd[instances[~keep]] = truth.instance[instances[~keep]] = False
    return MaskFrame(frame.keys[0], read_predicted_masks(frame, size), truth)


def read_predicted_masks(frame: Batch, size: Size | None) -> Iterator[MaskPart]:
    """The predicted masks in parts, each with those of its masks that count as predictions."""
    scores, counts = frame.preds.scores()
    is_anomaly, end = frame.anomalies(frame.preds, counts), 0
    for masks in read_mask_parts(frame, counts, size):
        part = slice(end, end := end + len(masks))
        counted = masks.areas >= (0 if frame.options.rules.keeps_empty_masks else 1)
        kept = (counted if is_anomaly is None else counted & is_anomaly[part]).nonzero()[0]
        yield MaskPart(masks, kept, scores[part][kept])


def read_mask_parts(frame: Batch, counts: list[int], size: Size | None) -> Iterator[Regions]:
    """All predicted masks in parts. They must be as many as ``counts`` says, and of one ``size``."""
    masks, where = frame.preds.values("masks")[0], frame.preds.where(0, "masks")
    length, parts = _parts(masks, where, None)
    frame.preds.check_counts("masks", [length], counts)
    for part in parts:
        _check_size(part.size, size, where)
        size = part.size
        yield part


def read_regions(frame: Batch, device: torch.device | None) -> Truth:
    """The target's masks or label map, before any of the optional keys."""
    target = frame.target
    forms = [form for form in _FORMS if target.has(form)]
    if len(forms) != 1:
        found = " and ".join(f'"{form}"' for form in forms) or f"only {list(target.items[0])}"
        raise ValueError(
            f'{target.where(0)} has {found}. Give exactly one of "masks", "instance_map" and "cityscapes_ids", '
            'or use iou_type="bbox" to score boxes.'
        )
    value, where = target.items[0][forms[0]], target.where(0, forms[0])
    regions: Regions | None
    if forms[0] == "masks":
        if isinstance(value, Sequence) and len(value) and not isinstance(value[0], Mapping):
            planes = list(_planes(value, where))
            if len(dtypes := {str(plane.dtype) for plane in planes}) > 1:
                raise TypeError(f"{where} mixes {' and '.join(sorted(dtypes))}. Give all masks one dtype.")
            value = torch.stack(planes)
        instances, parts = _parts(value, where, device)
        regions = next(parts, None)
    else:
        segments = Segments(_label_map(value, where).to(device))
        if forms[0] == "instance_map":
            objects, void = label_ids.from_instance_map(segments.values, frame.options.ignore_index, where)
        else:
            objects, void = label_ids.from_cityscapes_ids(segments.values, where)
        instances, regions = len(objects), LabelMap(segments, objects + void)
    instance = np.arange(0 if regions is None else len(regions)) < instances
    return Truth(regions, instance, np.zeros(len(instance), bool), ~instance, np.zeros(len(instance)), None)


def read_ignore(target: Side, device: torch.device | None) -> Regions | None:
    value, where = target.items[0].get("ignore"), target.where(0, "ignore")
    if value is None:
        return None
    if isinstance(value, Mapping):
        return read_rles([value], where)
    return _stack(_plane(value, where)[None].to(device), where)


def frame_size(target: Side, regions: Regions | None, ignore: Regions | None) -> Size | None:
    if ignore is None:
        return None if regions is None else regions.size
    _check_size(ignore.size, None if regions is None else regions.size, target.where(0, "ignore"))
    return ignore.size


def _check_size(found: Size, expected: Size | None, where: str) -> None:
    if expected is not None and found != expected:
        raise ValueError(
            f"{where} is {found[0]}x{found[1]} pixels (H x W), but the frame is {expected[0]}x{expected[1]}. "
            "Resize predictions to the labels' size (transformers: `target_sizes`), without padding."
        )


def _parts(masks: Any, where: str, device: torch.device | None) -> tuple[int, Iterator[Regions]]:
    """How many masks there are, and the masks in parts."""
    if isinstance(masks, SegmentMap):
        return len(masks.ids), iter([LabelMap(Segments(_plane(masks.values, where)), masks.ids)])
    if isinstance(masks, Sequence) and not isinstance(masks, str | bytes):
        if isinstance(masks, list | tuple) and masks and isinstance(masks[0], Mapping):
            return len(masks), iter([read_rles(masks, where)])
        return len(masks), (_stack(stack, where) for stack in stacked(_planes(masks, where)))
    stack = _tensor(masks, where)
    if stack.ndim and not len(stack):
        return 0, iter([])
    if stack.ndim == 4 and stack.shape[1] == 1:
        stack = stack[:, 0]
    if stack.ndim != 3 or not stack.numel():
        remedies = {
            2: " For one mask, pass `mask[None]`.",
            4: " Choose one per instance (SAM: multimask_output=False).",
        }
        remedy = remedies.get(stack.ndim, "")
        raise ValueError(f"{where} has shape {tuple(stack.shape)}. Give masks as (N, H, W) or (N, 1, H, W).{remedy}")
    return len(stack), iter([_stack(stack.to(device), where)])


def _stack(masks: Tensor, where: str) -> MaskStack:
    stack = MaskStack(masks)
    if not stack.is_binary:
        low, high = (bound.item() for bound in (masks.min(), masks.max()))
        kind, cut = ("probabilities", 0.5) if low >= 0 and high <= 1 else ("logits or other floats", 0)
        raise ValueError(
            f"{where} holds {kind}, from {low:.3g} to {high:.3g}, but a float mask may hold only 0 and 1. "
            f"Choose the threshold yourself, such as `masks > {cut}`."
        )
    return stack


def _planes(masks: Sequence[Any], where: str) -> Iterator[Tensor]:
    first = None
    for index, mask in enumerate(masks):
        plane = _plane(mask, f"{where}[{index}]")
        first = first or ((plane.shape[0], plane.shape[1]), plane.device)
        _check_size((plane.shape[0], plane.shape[1]), first[0], f"{where}[{index}]")
        yield plane.to(first[1])


def _plane(value: Any, where: str) -> Tensor:
    plane = _tensor(value, where)
    if plane.ndim == 3 and len(plane) == 1:
        plane = plane[0]
    if plane.ndim != 2 or not plane.numel():
        raise ValueError(f"{where} has shape {tuple(plane.shape)}. Give it as (H, W), with one value per pixel.")
    return plane


def _label_map(value: Any, where: str) -> Tensor:
    plane = _plane(value, where)
    if plane.is_floating_point() or plane.dtype == torch.bool:
        raise TypeError(
            f"{where} is {plane.dtype}. Give one integer id per pixel, untouched by casts and interpolation, "
            'or give one mask per object as "masks".'
        )
    return plane


def _tensor(value: Any, where: str) -> Tensor:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        if not value.dtype.isnative or any(stride < 0 or stride % value.itemsize for stride in value.strides):
            value = value.astype(value.dtype.newbyteorder("="), order="C")
        if value.flags.writeable:
            return torch.from_numpy(value)
        with warnings.catch_warnings():
            # Nothing here writes to an input.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return torch.from_numpy(value)
    if isinstance(value, Tensor) and value.layout == torch.strided and _is_plain(value.dtype):
        # A subclass, such as torchvision's Mask, would slow down every operation.
        return value if type(value) is Tensor and not value.requires_grad else value.detach().as_subclass(Tensor)
    kind = f"{type(value).__name__} of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
    raise TypeError(
        f"{where} is a {kind}. Give a dense tensor or NumPy array of bools or real numbers. Masks may also be "
        "a list of COCO RLE dicts; `pycocotools.mask.frPyObjects` makes them from polygons."
    )


def _is_plain(dtype: torch.dtype) -> bool:
    return not dtype.is_complex and not (dtype.is_floating_point and dtype.itemsize == 1)


def _device(masks: Any) -> torch.device | None:
    """Where dense predicted masks are counted."""
    if isinstance(masks, SegmentMap):
        masks = masks.values
    elif isinstance(masks, list | tuple) and masks:
        masks = masks[0]
    if isinstance(masks, Tensor):
        return masks.device if masks.numel() else None
    return torch.device("cpu") if isinstance(masks, np.ndarray) and masks.size else None
