"""Single inputs with pixels, such as a frame's masks or its label map, checked and as sources and tables."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oodis_metrics.inputs.model_outputs import SegmentMap
from oodis_metrics.inputs.rle import damage_error, read_rles
from oodis_metrics.overlap.label_map import LabelMap, Segments
from oodis_metrics.overlap.rle_strings import DamagedRle
from oodis_metrics.overlap.stack import MaskStack, stacked
from oodis_metrics.overlap.tables import Origin, Size, Source, Table, table_of


def checked_table(sources: Sequence[Any]) -> Table[Any]:
    """What is wrong with the content of masks shows only as they are read."""
    try:
        table = table_of(sources)
    except DamagedRle:
        raise damage_error(sources) from None
    for stack in sources:
        if isinstance(stack, MaskStack) and not stack.is_binary:
            low, high = (bound.item() for bound in (stack.values.min(), stack.values.max()))
            kind, cut = ("probabilities", 0.5) if low >= 0 and high <= 1 else ("logits or other floats", 0)
            raise ValueError(
                f"{stack.origin.where} holds {kind}, from {low:.3g} to {high:.3g}, but a float mask may hold only "
                f"0 and 1. Choose the threshold yourself, such as `masks > {cut}`."
            )
    return table


def read_in_parts(masks: Any, origin: Origin, device: torch.device | None = None) -> tuple[int, Iterator[Source]]:
    """How many masks there are, and the masks in parts of bounded memory. Dense ones move to the device."""
    if _is_planes(masks):
        device = device or device_of(masks)
        return len(masks), stacked(_planes(masks, origin.where, device), origin, _yields_copies(masks, device))
    source = _read_whole(masks, origin, device)
    return (0, iter([])) if source is None else (len(source), iter([source]))


def _read_whole(masks: Any, origin: Origin, device: torch.device | None) -> Source | None:
    """All masks as one source; None for no masks."""
    where = origin.where
    if _is_rles(masks):
        return read_rles(masks, origin)
    if isinstance(masks, SegmentMap):
        return LabelMap(Segments(_plane(masks.values, where), origin), masks.ids)
    stack = _tensor(masks, where)
    shape = stack.shape
    if shape and not shape[0]:
        return None
    if len(shape) == 4 and shape[1] == 1:
        stack = stack[:, 0]
    if stack.ndim != 3 or 0 in shape:
        remedies = {
            2: " For one mask, pass `mask[None]`.",
            4: " Choose one per instance (SAM: multimask_output=False).",
        }
        remedy = remedies.get(stack.ndim, "")
        raise ValueError(f"{where} has shape {tuple(stack.shape)}. Give masks as (N, H, W) or (N, 1, H, W).{remedy}")
    return _stack_on(device, stack, origin, _needs_copy(masks))


def read_one(mask: Any, origin: Origin, device: torch.device | None) -> Source:
    if isinstance(mask, Mapping):
        return read_rles([mask], origin)
    return _stack_on(device, _plane(mask, origin.where).unsqueeze(0), origin)


def read_segments(label_map: Any, origin: Origin, device: torch.device | None) -> Segments:
    plane = _plane(label_map, origin.where)
    if plane.is_floating_point() or plane.dtype == torch.bool:
        raise TypeError(
            f"{origin.where} is {plane.dtype}. Give one integer id per pixel, untouched by casts and interpolation, "
            'or give one mask per object as "masks".'
        )
    return Segments(plane.to(device), origin)


def check_size(found: Size, expected: Size | None, where: str) -> None:
    if expected is not None and found != expected:
        raise ValueError(
            f"{where} is {found[0]}x{found[1]} pixels (H x W), but the frame is {expected[0]}x{expected[1]}. "
            "Resize predictions to the labels' size (transformers: `target_sizes`), without padding."
        )


def _is_rles(masks: Any) -> bool:
    return isinstance(masks, list | tuple) and bool(masks) and isinstance(masks[0], Mapping)


def _is_planes(masks: Any) -> bool:
    return isinstance(masks, Sequence) and not isinstance(masks, str | bytes) and not _is_rles(masks)


def _stack_on(device: torch.device | None, masks: Tensor, origin: Origin, is_copy: bool = False) -> MaskStack:
    moved = masks.to(device)
    return MaskStack(moved, origin, is_copy or moved is not masks)


def _planes(masks: Sequence[Any], where: str, device: torch.device | None) -> Iterator[Tensor]:
    size = None
    for index, mask in enumerate(masks):
        plane = _plane(mask, f"{where}[{index}]")
        size = size or (plane.shape[0], plane.shape[1])
        check_size((plane.shape[0], plane.shape[1]), size, f"{where}[{index}]")
        yield plane.to(device)


def _yields_copies(masks: Sequence[Any], device: torch.device | None) -> bool:
    """Whether ``_planes`` may take new memory. Other sequences than lists and tuples may decode as they go."""
    return not isinstance(masks, list | tuple) or any(_needs_copy(mask) or device_of(mask) != device for mask in masks)


def _plane(value: Any, where: str) -> Tensor:
    plane = _tensor(value, where)
    if plane.ndim == 3 and len(plane) == 1:
        plane = plane[0]
    if plane.ndim != 2 or not plane.numel():
        raise ValueError(f"{where} has shape {tuple(plane.shape)}. Give it as (H, W), with one value per pixel.")
    return plane


def _tensor(value: Any, where: str) -> Tensor:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        if _needs_copy(value):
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


def _needs_copy(value: Any) -> bool:
    if not isinstance(value, np.ndarray) or not value.itemsize:
        return False
    return not value.dtype.isnative or any(stride < 0 or stride % value.itemsize for stride in value.strides)


def is_strided(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.flags.c_contiguous
    return isinstance(value, Tensor) and value.layout == torch.strided and not value.is_contiguous()


def _is_plain(dtype: torch.dtype) -> bool:
    return not dtype.is_complex and not (dtype.is_floating_point and dtype.itemsize == 1)


def device_of(masks: Any) -> torch.device | None:
    """Where dense predicted masks are counted."""
    if isinstance(masks, SegmentMap):
        masks = masks.values
    elif isinstance(masks, list | tuple) and masks:
        masks = masks[0]
    if isinstance(masks, Tensor):
        return masks.device if masks.numel() else None
    return torch.device("cpu") if isinstance(masks, np.ndarray) and masks.size else None
