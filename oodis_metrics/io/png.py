"""Masks and labels as PNG files."""

from __future__ import annotations

import io
from functools import reduce
from typing import Any

import numpy as np
from kornia_rs import io as kornia
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from oodis_metrics.arrays import shown
from oodis_metrics.io.layout import MAX_IMAGE_BYTES, MAX_PIXELS
from oodis_metrics.io.messages import FileError, reading
from oodis_metrics.io.source import Source

# kornia-rs decodes these colour types, at 8 and 16 bits, up to twenty times faster than Pillow.
_KORNIA_MODES = {0: "mono", 2: "rgb", 6: "rgba"}


class Png:
    """A PNG whose header has been read and checked."""

    def __init__(self, source: Source, name: str) -> None:
        self.where = source.where(name)
        self._data = source.read(name, MAX_IMAGE_BYTES)
        with reading(self.where, "a PNG"):
            self._image = PngImageFile(io.BytesIO(self._data))
        self.size = self._image.height, self._image.width
        self._bits, self._colour_type = self._data[24:26]
        if self.size[0] * self.size[1] > MAX_PIXELS:
            raise FileError(f"{self.where}: has {shown(self.size)} pixels, over the limit of {MAX_PIXELS:,}.")

    def label(self) -> NDArray[Any]:
        """The `(H, W)` values of a label."""
        pixels = self._channels()
        if self._image.mode == "P":
            return self._palette_label(pixels[..., 0])
        # OpenCV saves a label that it has read with its default flags as three equal channels.
        has_alpha = pixels.shape[2] % 2 == 0
        if any((pixels[..., 0] != pixels[..., channel]).any() for channel in range(1, pixels.shape[2] - has_alpha)):
            raise FileError(f"{self.where}: is a colour image. A label is a greyscale PNG of ids.")
        return np.ascontiguousarray(pixels[..., 0], np.uint8 if pixels.dtype == bool else None)

    def mask(self) -> tuple[NDArray[Any], bool]:
        """The `(H, W)` mask, non-zero where the image is not black, and whether it has several non-zero values."""
        pixels = self._channels()
        if self._image.mode == "P":
            values = self._palette_mask(pixels[..., 0])
        else:
            has_alpha = pixels.shape[2] % 2 == 0
            colours = [pixels[..., channel] for channel in range(pixels.shape[2] - has_alpha)]
            values = reduce(np.bitwise_or, colours)
            if has_alpha:
                self._check_alpha(values, pixels[..., -1])
            if values[0, 0] and values.all() and any(map(_varies, colours)):
                raise self._ambiguous("has several colours but no black background")
        return values, _has_several_values(values)

    def _check_alpha(self, values: NDArray[Any], alpha: NDArray[Any]) -> None:
        """The leaderboard reads the colours alone, so the alpha channel must not show another shape than they do."""
        if not _varies(alpha):
            return
        if not _varies(values):
            raise self._ambiguous("has its shape only in the alpha channel")
        if values[alpha == 0].any():
            raise self._ambiguous("has one shape in its colours and another in the alpha channel")

    def is_read_alike(self, mask: NDArray[Any]) -> bool:
        """Whether the leaderboard, which converts each mask to 8-bit grey, sees these same pixels."""
        if self._colour_type == 0:
            return True
        with reading(self.where, "a PNG"):
            self._image.info.pop("transparency", None)
            return np.array_equal(np.asarray(self._image.convert("L")) != 0, mask != 0)

    def _palette(self) -> NDArray[np.uint8]:
        """The `(256, 3)` colours."""
        palette = np.zeros(256 * 3, np.uint8)
        given = (self._image.getpalette() or [])[: len(palette)]
        palette[: len(given)] = given
        return palette.reshape(-1, 3)

    def _palette_label(self, indices: NDArray[Any]) -> NDArray[Any]:
        """A palette mostly just colours the values. But a PNG optimiser renumbers them, and keeps them as greys."""
        palette, used = self._palette(), np.bincount(indices.ravel()).nonzero()[0]
        greys = palette[used, 0]
        are_grey = (palette[used] == greys[:, None]).all() and len(set(greys)) == len(greys)
        if not are_grey or not set(greys) <= {0, 1, 2, 255} or not greys.any() or (greys == used).all():
            return indices
        if set(greys) <= {0, 255}:
            raise FileError(
                f"{self.where}: has a black and white palette, in which white may be the anomaly or void. "
                "Save the label as greyscale, with 0 for inliers, 1 for anomalies and 255 for void."
            )
        values: NDArray[Any] = palette[indices, 0]
        return values

    def _palette_mask(self, indices: NDArray[Any]) -> NDArray[Any]:
        mask: NDArray[Any] = self._palette().max(axis=1)[indices]
        if mask.all() and _varies(indices):
            raise self._ambiguous("has several colours but no black background")
        # Pillow writes an all-black palette where it was given none.
        return mask if mask.any() or not _varies(indices) else indices

    def _ambiguous(self, cause: str) -> FileError:
        return FileError(f"{self.where}: {cause}. Save the mask as greyscale, with 0 off the object.")

    def _channels(self) -> NDArray[Any]:
        """`(H, W, channels)`; for a palette image, its indices."""
        with reading(self.where, "a PNG"):
            if self._bits >= 8 and self._colour_type in _KORNIA_MODES:
                decode: Any = kornia.decode_image_png_u8 if self._bits == 8 else kornia.decode_image_png_u16
                return np.asarray(decode(self._data, self.size, _KORNIA_MODES[self._colour_type]))
            if self._bits == 16:
                raise self._ambiguous("is 16-bit grey with alpha")
            # Pillow checks the checksums of the pixel data only here.
            PngImageFile(io.BytesIO(self._data)).verify()
            return np.array(self._image).reshape(*self.size, -1)


def encode_mask(mask: NDArray[np.bool_]) -> bytes:
    """A 1-bit PNG, the smallest and the fastest to write."""
    file = io.BytesIO()
    Image.fromarray(mask).save(file, "png")
    return file.getvalue()


def _has_several_values(mask: NDArray[Any]) -> bool:
    """Whether there is more than one non-zero value. Only the rows that hold any are read more than once."""
    if mask.dtype == bool:
        return False
    highest = mask.max(axis=1)
    rows = highest.nonzero()[0]
    # Subtracting 1 wraps 0 around to the highest value, which leaves the lowest non-zero one as the minimum.
    return len(rows) > 0 and bool((mask[rows[0] : rows[-1] + 1] - 1).min() != highest.max() - 1)


def _varies(values: NDArray[Any]) -> bool:
    return bool(values.min() != values.max())
