"""Records as bytes: the metric's state, its checkpoint, and what travels between ranks.

A chunk holds one table of records. Chunks laid end to end hold the joined table, so merging states
is concatenation. Bytes that leave the process are sealed with a version, the options and a checksum.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from oodis_metrics.records import COLUMNS, Records, join

FORMAT_VERSION = 1
_MAGIC = b"OoDIS\0"
_SEAL = struct.Struct("<6sHI")  # magic, format version, CRC-32 of all that follows
_LENGTH = struct.Struct("<Q")
_CHUNK = struct.Struct("<5Q")  # rows of each table, then bytes of the keys, which follow the columns as JSON
_TABLES = ("frames", "predictions", "regions", "pairs")

Buffer = bytes | bytearray | memoryview


def pack(records: Records) -> bytearray:
    """One chunk."""
    keys = json.dumps([[dataset for dataset, _ in records.keys], [image_id for _, image_id in records.keys]]).encode()
    rows = len(records), len(records.score), len(records.region_area), len(records.pair_region)
    columns = [np.ascontiguousarray(getattr(records, name), dtype) for name, (_, dtype) in COLUMNS.items()]
    pieces: list[Any] = [_CHUNK.pack(*rows, len(keys)), *columns, keys]
    return bytearray().join(pieces)


def unpack(buffers: Iterable[Buffer]) -> Records:
    """The joined records of buffers that each hold any number of chunks."""
    # The copy also aligns the columns.
    return join([chunk for buffer in buffers for chunk in _chunks(memoryview(buffer))], copy=True)


def _chunks(buffer: memoryview) -> Iterator[Records]:
    end = 0
    while end < len(buffer):
        *lengths, key_bytes = _CHUNK.unpack_from(buffer, end)
        rows, columns = dict(zip(_TABLES, lengths, strict=True)), {}
        end += _CHUNK.size
        for name, (table, dtype) in COLUMNS.items():
            columns[name] = np.frombuffer(buffer, dtype, rows[table], end)
            end += columns[name].nbytes
        datasets, image_ids = json.loads(bytes(buffer[end : (end := end + key_bytes)]))
        yield Records(list(zip(datasets, image_ids, strict=True)), **columns)


def seal(header: dict[str, Any], buffers: Iterable[Buffer]) -> bytearray:
    """The buffers behind a header, with a version and a checksum."""
    text = json.dumps(header).encode()
    sealed = bytearray().join([bytes(_SEAL.size), _LENGTH.pack(len(text)), text, *buffers])
    _SEAL.pack_into(sealed, 0, _MAGIC, FORMAT_VERSION, zlib.crc32(memoryview(sealed)[_SEAL.size :]))
    return sealed


def unseal(sealed: memoryview) -> tuple[dict[str, Any], memoryview]:
    """The header and the content of sealed bytes."""
    if len(sealed) < _SEAL.size + _LENGTH.size or sealed[: len(_MAGIC)] != _MAGIC:
        raise ValueError("The state is damaged, or OoDISInstanceAP did not write it: its header is missing.")
    _, version, checksum = _SEAL.unpack_from(sealed)
    if version != FORMAT_VERSION:
        raise ValueError(
            f"The state has format version {version}, and this release reads version {FORMAT_VERSION}. "
            "It is damaged or comes from a newer release: upgrade oodis-metrics."
        )
    body = sealed[_SEAL.size :]
    if zlib.crc32(body) != checksum:
        raise ValueError("The state is damaged: its checksum does not match. Use another copy of it.")
    end = _LENGTH.size + _LENGTH.unpack_from(body)[0]
    return json.loads(bytes(body[_LENGTH.size : end])), body[end:]
