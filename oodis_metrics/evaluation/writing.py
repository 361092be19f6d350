"""Evaluations as one file.

The file is sealed as a stored state is. Its header lists each evaluation's options and the length of its records,
and the records follow in that order, each compressed by zlib.
"""

from __future__ import annotations

import zlib

from oodis_metrics.analysis.arguments import Evaluations, FilePath, by_task, checked_path, datasets_of
from oodis_metrics.records.packing import pack, seal
from oodis_metrics.whole_files import whole_file


def save_all(evaluations: Evaluations, path: FilePath) -> None:
    """Write the evaluations of one run into one file, which `load_all` opens.

    Args:
        evaluations: A list with one evaluation for each metric. Masks and boxes count as two metrics.
        path: The file. An older one is replaced only once the new one is whole.

    Raises:
        TypeError: If an item is no evaluation, or `path` is no path.
        ValueError: If the list is empty or holds a metric twice.
        OSError: If the file cannot be written.
    """
    parts, path = [datasets_of(each) for each in by_task(evaluations).values()], checked_path(path)
    # The fastest level already takes the records of score maps to a quarter.
    chunks = [zlib.compress(pack(part.records), 1) for part in parts]
    listed = [{"options": part.options.as_json(), "bytes": len(each)} for part, each in zip(parts, chunks, strict=True)]
    with whole_file(path) as file:
        file.write(seal({"evaluations": listed}, chunks))
