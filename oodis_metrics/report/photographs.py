"""The image that an overlay is drawn on, as a network's input left it: normalised, resized or padded."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oodis_metrics.arrays import Size, shown
from oodis_metrics.inputs.columns import as_array

_CHANNELS = (1, 3, 4)
# A band of one colour that is thinner than this share of the image would move no outline visibly.
_THIN_BAND = 0.01


def channels_last(image: Any) -> NDArray[Any]:
    """`(H, W, 1)` or `(H, W, 3)`, from a grey or colour image with its channels first or last."""
    pixels = given = as_array(image)
    if pixels.ndim == 3 and pixels.shape[0] in _CHANNELS and pixels.shape[2] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or pixels.shape[2] not in _CHANNELS or pixels.dtype.kind not in "biuf" or not pixels.size:
        raise ValueError(
            f"The image has shape {given.shape} and type {given.dtype}. Give it as (3, H, W) or (H, W, 3)."
        )
    return pixels[..., :3]


def as_bytes(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """`(H, W, 3)` in the visible range, to which a normalised image is stretched back."""
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
        low, high = min(0, pixels.min()), max(1, pixels.max())
        pixels = (255 * (pixels - low) / (high - low)).astype(np.uint8)
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3))


def without_padding(pixels: NDArray[Any], frame: Size) -> NDArray[Any]:
    """The part of an image that shows a frame of this size.

    Shapes alone cannot tell a padded image from a resized one, but padding shows in the pixels: it has one colour, or
    repeats the picture's edge. An image without padding is the whole frame, whatever its proportions.
    """
    size = pixels.shape[0], pixels.shape[1]
    if size == frame:
        return pixels
    if size == frame[::-1]:
        raise ValueError(
            f"The image is {shown(size)}, but its frame is {shown(frame)} (H x W). Give the image the way up that "
            "the labels have, as (3, H, W) or (H, W, 3)."
        )
    differs = (pixels != pixels[-1, -1]).any(axis=2)
    rows, columns = np.flatnonzero(differs.any(axis=1)), np.flatnonzero(differs.any(axis=0))
    if not len(rows):
        return pixels
    first, end, whole = np.array([rows[0], columns[0]]), np.array([rows[-1], columns[-1]]) + 1, np.array(size)

    is_in_corner = not first.any()
    is_letterboxed = (abs(first + end - whole) <= 1).all() and (end - first > 0.75 * whole).any()
    if (is_in_corner or is_letterboxed) and _is_proportional(end - first, frame):
        return pixels[first[0] : end[0], first[1] : end[1]]
    if _is_proportional(whole, frame):
        return pixels
    # The picture's own edge may have the colour of the padding. It then has the frame's size, or fills one side.
    for height, width in (frame, np.round(np.multiply(frame, (whole / frame).min())).astype(int)):
        is_within = height <= size[0] and width <= size[1]
        if is_within and (all(end <= (height, width)) or _repeats_its_edge(pixels, height, width)):
            return pixels[:height, :width]
    # A band on one side alone is more likely part of the picture, such as a hood that was painted over.
    if is_in_corner and (whole - end > 1 + _THIN_BAND * whole).all():
        raise ValueError(
            f"The image is {shown(size)} (H x W), and seems to be padded around a picture of {shown(end)}, which "
            f"lacks the proportions of its frame, {shown(frame)}. Cut off the padding, or give the original image."
        )
    return pixels


def _is_proportional(size: Any, frame: Size) -> bool:
    """Whether one scale gives this size, with each side rounded either way."""
    return bool(abs(size[0] * frame[1] - size[1] * frame[0]) < sum(frame))


def _repeats_its_edge(pixels: NDArray[Any], height: int, width: int) -> bool:
    margins = (0, pixels.shape[0] - height), (0, pixels.shape[1] - width), (0, 0)
    picture = pixels[:height, :width]
    modes: tuple[Any, ...] = ("edge", "reflect", "symmetric")
    return any(np.array_equal(np.pad(picture, margins, mode), pixels) for mode in modes)
