"""Arrays of pixels, checked. Those on the host come back as NumPy views, and the others as plain tensors."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from oodis_metrics.arrays import Size


def read_pixels(value: Any, where: str) -> Any:
    """An array of any shape. It stays a tensor on an accelerator, and as bfloat16, which NumPy lacks."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        dtype = value.dtype
        is_real = not dtype.is_complex and not (dtype.is_floating_point and dtype.itemsize == 1)
        if is_real and value.layout is torch.strided:
            if value.device.type == "cpu" and dtype is not torch.bfloat16:
                return value.numpy(force=True)
            # A subclass, such as torchvision's Mask, would slow down every operation.
            return value.detach().as_subclass(torch.Tensor)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return np.asarray(value, None if value.dtype.isnative else value.dtype.newbyteorder("="))
    kind = f"{type(value).__name__} of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
    raise TypeError(f"{where} is a {kind}. Give a dense tensor or NumPy array of bools or real numbers.")


def read_plane(value: Any, where: str, kinds: str = "biuf") -> Any:
    """An `(H, W)` array, which may be given as `(1, H, W)`. For a map of ids, `kinds` leaves out floats or bools."""
    plane = read_pixels(value, where)
    if plane.ndim == 3 and len(plane) == 1:
        plane = plane[0]
    if plane.ndim != 2 or 0 in plane.shape:
        raise ValueError(f"{where} has shape {tuple(plane.shape)}. Give it as (H, W), with one value per pixel.")
    if (plane.dtype.kind if isinstance(plane, np.ndarray) else _kind_of_tensor(plane)) not in kinds:
        raise TypeError(
            f"{where} is {value.dtype}. Give one integer per pixel, untouched by casts and interpolation, or give one "
            'mask per object as "masks".'
        )
    return plane


def _kind_of_tensor(tensor: Any) -> str:
    return "f" if tensor.is_floating_point() else "b" if tensor.dtype is sys.modules["torch"].bool else "i"


def check_size(found: Size, expected: Size | None, where: str) -> None:
    """Refuse pixels at another size than their frame, where that is known."""
    if expected is not None and found != expected:
        raise ValueError(
            f"{where} is {found[0]}x{found[1]} pixels (H x W), but the frame is {expected[0]}x{expected[1]}. "
            "Resize predictions to the labels' size (transformers: `target_sizes`), without padding."
        )
