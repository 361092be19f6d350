"""The one way in which files are written: whole, or not at all."""

from __future__ import annotations

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

# A failed write raises one of these without the name of its file.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file to write to, which takes the place of `path` only when the block ends without an error.

    Missing folders are made. A file that is replaced keeps its permissions, and a link to it stays a link. An `OSError`
    of the writing names `path`.
    """
    path = Path(path)
    target = path.resolve()
    partial = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex}.partial")
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device such as /dev/stdout must not be replaced, and a folder is refused here.
            with path.open("wb") as file:
                yield file
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            yield file
            file.flush()
            # Network file systems report a full disk only now.
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        if error.filename == str(partial) or (error.filename is None and error.errno in _NO_ROOM):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            partial.unlink()
