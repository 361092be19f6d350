"""Score maps as NumPy and HDF5 files. A map's size and type are checked before its values are read."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Callable, Sequence
from threading import Lock
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from oodis_metrics.arrays import Size, shown
from oodis_metrics.io.layout import MAX_ARRAY_BYTES, MAX_PIXELS
from oodis_metrics.io.messages import FileError, listed, reading
from oodis_metrics.io.source import Source, open_member

_Check = Callable[[tuple[int, ...], np.dtype[Any]], Size]

# NumPy refuses a longer header, but only after it has read it.
_MOST_HEADER_BYTES = 1 << 14
# NumPy parses a header with `ast`, which in some Pythons, such as 3.11.7, fails at random if two threads use it.
_PARSING = Lock()


def read_map_file(source: Source, name: str, size: Size | None, may_be_smaller: bool) -> NDArray[Any]:
    """An `(H, W)` map for a label of this `size`, or of an unknown one."""
    where, extension = source.where(name), name.rpartition(".")[2].lower()

    def check(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Size:
        own = _plane_size(shape, dtype, where)
        if size is None or own == size:
            return own
        is_smaller = own[0] <= size[0] and own[1] <= size[1]
        if is_smaller and may_be_smaller:
            return own
        remedy = "Add --resize to enlarge it." if is_smaller else "Save it at that size, with the height first."
        raise FileError(f"{where}: is {shown(own)} pixels, but its label is {shown(size)}. {remedy}")

    with source.open(name, MAX_ARRAY_BYTES) as file, reading(where, f"a .{extension} file"):
        if extension == "npy":
            values = _read_npy(file, check)
        else:
            values = (_read_npz if extension == "npz" else _read_hdf5)(file, check, where)
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))


def _plane_size(shape: tuple[int, ...], dtype: np.dtype[Any], where: str) -> Size:
    if dtype.kind not in "fiub" or dtype.itemsize > 8:
        found = "pickled Python objects, which are never loaded" if dtype.hasobject else f"values of the type {dtype}"
        raise FileError(f"{where}: holds {found}. Save the scores as an array of real numbers.")
    plane = shape if len(shape) == 2 else tuple(length for length in shape if length != 1)
    if len(plane) != 2 or min(plane) < 1:
        raise FileError(f"{where}: has the shape {shape}. A score map has one score for each pixel, as (H, W).")
    if plane[0] * plane[1] > MAX_PIXELS:
        raise FileError(f"{where}: has {shown(plane)} pixels, over the limit of {MAX_PIXELS:,}.")
    return plane


def _read_npy(file: IO[bytes], check: _Check) -> NDArray[Any]:
    header = io.BytesIO(file.read(_MOST_HEADER_BYTES))
    read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
    with _PARSING:
        shape, is_column_major, dtype = read_header(header)
    size = check(shape, dtype)
    file.seek(header.tell())
    values = np.frombuffer(file.read(math.prod(size) * dtype.itemsize), dtype)
    return values.reshape(size, order="F" if is_column_major else "C")


def _read_npz(file: IO[bytes], check: _Check, where: str) -> NDArray[Any]:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        with open_member(archive, members[_chosen(list(members), "anomaly_scores", where)], where) as member:
            values = _read_npy(member, check)
            # The checksum is compared at the member's end.
            member.read(1)
            return values


def _read_hdf5(file: IO[bytes], check: _Check, where: str) -> NDArray[Any]:
    try:
        import h5py
    except ImportError:
        raise FileError(f'{where}: reading HDF5 needs h5py. Install it with `pip install ".[hdf5]"`.') from None

    with h5py.File(file, "r") as contents:
        name = _chosen(list(contents), "value", where)
        # HDF5 can point to other files, which a submission must not make us read.
        array = contents[name] if isinstance(contents.get(name, getlink=True), h5py.HardLink) else None
        if not isinstance(array, h5py.Dataset) or array.is_virtual or array.external:
            raise FileError(f"{where}: its {name!r} is no array within this file. Save the scores as a plain data set.")
        size = check(array.shape or (), array.dtype)
        if math.prod(array.chunks or ()) > max(4 * math.prod(size), 1 << 22):
            raise FileError(f"{where}: its chunks of {array.chunks} are far larger than the map. Save it anew.")
        values: NDArray[Any] = array[()].reshape(size)
        return values


def _chosen(arrays: Sequence[str], usual: str, where: str) -> str:
    if usual not in arrays and len(arrays) != 1:
        found = f"the arrays {listed(list(arrays))}" if arrays else "no array"
        raise FileError(f"{where}: holds {found}. Save the scores alone, or under the name {usual!r}.")
    return usual if usual in arrays else arrays[0]
