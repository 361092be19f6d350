"""Records as bytes: a metric's state, its checkpoint, and what travels between ranks.

A chunk holds the records of some frames. Chunks laid end to end hold the joined records, so merging states is
concatenation. Bytes that leave the process are sealed with a version, a header and a checksum.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from oodis_metrics.records.table import AnyRecords, Clue, Records

FORMAT_VERSION = 2
_MAGIC = b"OoDIS\0"
_SEAL = struct.Struct("<6sHI")  # magic, format version, CRC-32 of all that follows
_LENGTH = struct.Struct("<Q")

Buffer = bytes | bytearray | memoryview


class Unsealed(NamedTuple):
    header: dict[str, Any]
    content: memoryview
    version: int
    checksum: int


def pack(records: Records) -> bytearray:
    """One chunk: the length of each table and of the keys, the columns, and the keys as JSON."""
    keys = json.dumps([[dataset for dataset, _ in records.keys], [image_id for _, image_id in records.keys]]).encode()
    lengths = np.array([*records.row_counts().values(), len(keys)], "<u8")
    columns = [np.ascontiguousarray(getattr(records, name), column.dtype) for name, column in records.COLUMNS.items()]
    pieces: list[Any] = [lengths, *columns, keys]
    return bytearray().join(pieces)


def unpack(kind: type[AnyRecords], buffers: Iterable[Buffer], version: int = FORMAT_VERSION) -> AnyRecords:
    """The joined records of buffers that each hold any number of chunks of this format version."""
    # The copy also aligns the columns.
    return kind.join([chunk for buffer in buffers for chunk in _chunks(kind, memoryview(buffer), version)], copy=True)


def _chunks(kind: type[AnyRecords], buffer: memoryview, version: int) -> Iterator[AnyRecords]:
    tables, end = list(dict.fromkeys(column.table for column in kind.COLUMNS.values())), 0
    while end < len(buffer):
        *lengths, key_bytes = struct.unpack_from(f"<{len(tables) + 1}Q", buffer, end)
        rows, columns = dict(zip(tables, lengths, strict=True)), {}
        end += _LENGTH.size * (len(tables) + 1)
        for name, column in kind.COLUMNS.items():
            if column.since > version:
                columns[name] = np.zeros(rows[column.table], column.dtype)
            else:
                columns[name] = np.frombuffer(buffer, column.dtype, rows[column.table], end)
                end += columns[name].nbytes
        if version == 1:
            columns["clues"] |= int(Clue.OLD_FINGERPRINT)
        datasets, image_ids = json.loads(bytes(buffer[end : (end := end + key_bytes)]))
        yield kind(list(zip(datasets, image_ids, strict=True)), **columns)


def seal(header: dict[str, Any], buffers: Iterable[Buffer]) -> bytearray:
    """The buffers behind a header, with a version and a checksum."""
    text = json.dumps(header).encode()
    sealed = bytearray().join([bytes(_SEAL.size), _LENGTH.pack(len(text)), text, *buffers])
    _SEAL.pack_into(sealed, 0, _MAGIC, FORMAT_VERSION, zlib.crc32(memoryview(sealed)[_SEAL.size :]))
    return sealed


def unseal(sealed: memoryview, what: str = "The state") -> Unsealed:
    """The parts of sealed bytes, which a message calls `what`."""
    if len(sealed) < _SEAL.size + _LENGTH.size or sealed[: len(_MAGIC)] != _MAGIC:
        raise ValueError(f"{what} is damaged, or oodis-metrics did not write it: its header is missing.")
    _, version, checksum = _SEAL.unpack_from(sealed)
    if not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"{what} has format version {version}, and this release reads versions up to {FORMAT_VERSION}. "
            "It is damaged or comes from a newer release: upgrade oodis-metrics."
        )
    body = sealed[_SEAL.size :]
    if zlib.crc32(body) != checksum:
        raise ValueError(f"{what} is damaged: its checksum does not match. Use another copy of it.")
    end = _LENGTH.size + _LENGTH.unpack_from(body)[0]
    header = json.loads(bytes(body[_LENGTH.size : end]))
    # The checksum does not cover the version, so the header confirms it: version 1 had one metric and did not name it.
    if version == 1:
        if "metric" in header:
            raise ValueError(f"{what} is damaged: its format version does not fit its header. Use another copy of it.")
        header["metric"] = "OoDISInstanceAP"
    return Unsealed(header, body[end:], version, checksum)
