"""The files of a zip, a folder or a single file, read in place."""

from __future__ import annotations

import json
import os
import posixpath
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oodis_metrics.io.layout import MAX_JSON_BYTES, MAX_TEXT_BYTES, composed

PathLike = str | os.PathLike[str]


class FileError(ValueError):
    """A file cannot be used. The message names it and the cause."""


@contextmanager
def reading(where: str, what: str) -> Iterator[None]:
    """Turn a decoder's failure into a :class:`FileError`. On damaged data, decoders raise all sorts of types."""
    try:
        yield
    except FileError:
        raise
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise FileError(f"{where}: cannot be read as {what} ({cause}).") from None


class Source:
    """Files by their relative POSIX path, without the hidden ones that macOS and editors add.

    With ``confined``, no link may lead outside the folder. With ``single``, ``path`` is itself the one file.
    """

    def __init__(self, path: PathLike, confined: bool = False, single: bool = False) -> None:
        self.path = Path(path)
        self.archive: zipfile.ZipFile | None = None
        self._root = self.path.resolve() if confined and self.path.is_dir() else None
        self._files: dict[str, Path | zipfile.ZipInfo] = {}
        self._is_single = single or (self.path.is_file() and self.path.suffix == ".json")
        if not self.path.exists():
            raise FileError(f"{self.path}: there is no such file or folder.")
        if self._is_single:
            self._files[self.path.name] = self.path
        elif self.path.is_dir():
            self._list_folder()
        else:
            self._list_archive()
        self.names = sorted(self._files)

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *_: object) -> None:
        if self.archive:
            self.archive.close()

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def where(self, name: str) -> str:
        return str(self.path) if self._is_single else f"{self.path}/{name}"

    def full_path(self, name: str) -> str:
        """The absolute path with forward slashes, for what the folders above the source say of a file."""
        path = Path(os.path.abspath(self.path)).as_posix()  # noqa: PTH100
        return path if self._is_single else f"{path}/{name}"

    def read(self, name: str, limit: int) -> bytes:
        file, where = self._files[name], self.where(name)
        with reading(where, "a file"):
            size = file.stat().st_size if isinstance(file, Path) else file.file_size
            if size > limit:
                raise FileError(f"{where}: has {size:,} bytes, over the limit of {limit >> 20} MiB for its kind.")
            if isinstance(file, Path):
                self._refuse_if_outside(file, where)
                return file.read_bytes()
            # Python unpacks the other methods without a bound on memory.
            if file.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or self.archive is None:
                raise FileError(f"{where}: is not compressed with deflate. Zip it again with the default method.")
            with self.archive.open(file) as member:
                return member.read(size + 1)

    def text(self, name: str) -> str:
        with reading(self.where(name), "UTF-8 text"):
            return self.read(name, MAX_TEXT_BYTES).decode("utf-8-sig")

    def json(self, name: str) -> Any:
        with reading(self.where(name), "JSON"):
            return json.loads(self.read(name, MAX_JSON_BYTES))

    def _refuse_if_outside(self, path: Path, where: str) -> None:
        if self._root and not path.resolve().is_relative_to(self._root):
            raise FileError(f"{where}: is a link that leads outside the submission. Copy what it points to in.")

    def _list_folder(self) -> None:
        def refuse(error: OSError) -> None:
            raise FileError(f"{error.filename}: cannot be listed ({error.strerror}).")

        for parent, folders, files in os.walk(self.path, onerror=refuse, followlinks=True):
            folder = Path(parent)
            if folder != self.path and folder.is_symlink():
                self._refuse_if_outside(folder, str(folder))
                if any(map(folder.samefile, folder.parents)):
                    folders.clear()
                    continue
            folders[:] = sorted(name for name in folders if not _is_hidden(name))
            prefix = folder.relative_to(self.path).as_posix() + "/"
            for name in files:
                # A broken link stays listed, so that reading it fails and no frame goes missing in silence.
                if not _is_hidden(name) and ((file := folder / name).is_file() or not file.exists()):
                    self._files[composed(prefix.removeprefix("./") + name)] = file

    def _list_archive(self) -> None:
        with reading(str(self.path), "a zip"):
            self.archive = zipfile.ZipFile(self.path)
        for info in self.archive.infolist():
            name = normalised(info.filename)
            if info.filename.endswith(("/", "\\")) or any(map(_is_hidden, name.split("/"))):
                continue
            if name in self._files:
                self.archive.close()
                raise FileError(f"{self.where(name)}: is in the zip twice. Write the zip anew.")
            self._files[name] = info


def normalised(path: str) -> str:
    return posixpath.normpath(composed(path).replace("\\", "/"))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
