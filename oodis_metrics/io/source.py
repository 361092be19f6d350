"""The files of a zip, a folder or a single file, read in place."""

from __future__ import annotations

import io
import os
import posixpath
import threading
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from oodis_metrics.io.layout import MAX_TEXT_BYTES, composed
from oodis_metrics.io.messages import FileError, reading
from oodis_metrics.io.names import path_parts

PathLike = str | os.PathLike[str]

_UTF8_FLAG = 0x800


class Source:
    """Files by their relative POSIX path, without the hidden ones that macOS and editors add.

    With `confined`, no link may lead outside the folder. With `single`, `path` is itself the one file, as a JSON file
    always is. Any thread may read.
    """

    def __init__(self, path: PathLike, confined: bool = False, single: bool = False) -> None:
        self.path = Path(path)
        self.archive: zipfile.ZipFile | None = None
        # Some versions of Python 3.12 and 3.13 mix up the reads of threads that share a ZipFile.
        self._archive_lock = threading.Lock()
        # Links stay as they are, since the names that the user sees are those that name a data set.
        self._absolute = Path(os.path.abspath(path)).as_posix()  # noqa: PTH100
        self._root = self.path.resolve() if confined and self.path.is_dir() else None
        self._files: dict[str, Path | zipfile.ZipInfo] = {}
        self.is_single = single or (self.path.is_file() and self.path.suffix.lower() == ".json")
        if not self.path.exists():
            raise FileError(f"{self.path}: there is no such file or folder.")
        if self.is_single:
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
        """A file's path for messages."""
        return str(self.path) if self.is_single else f"{self.path}/{name}"

    def full_path(self, name: str) -> str:
        """The absolute path with forward slashes, for what the folders above the source say of a file."""
        return self._absolute if self.is_single else f"{self._absolute}/{name}"

    @property
    def own_folders(self) -> list[str]:
        """The source's own name after that of the folder it is in. Either may be a data set's."""
        return path_parts(self._absolute)[-2:]

    def size(self, name: str) -> int:
        """A file's bytes, unpacked."""
        file = self._files[name]
        with reading(self.where(name), "a file"):
            return file.stat().st_size if isinstance(file, Path) else file.file_size

    def open(self, name: str, limit: int) -> IO[bytes]:
        """A file that can seek. One in a zip is unpacked into memory for that, and may have `limit` bytes."""
        file, where = self._files[name], self.where(name)
        if not isinstance(file, Path):
            return io.BytesIO(self.read(name, limit))
        with reading(where, "a file"):
            self._refuse_if_outside(file, where)
            return file.open("rb")

    def read(self, name: str, limit: int) -> bytes:
        """All of a file, which may have `limit` bytes."""
        file, where, size = self._files[name], self.where(name), self.size(name)
        if size > limit:
            raise FileError(f"{where}: has {size:,} bytes, over the limit of {limit >> 20} MiB for its kind.")
        with reading(where, "a file"):
            if isinstance(file, Path):
                self._refuse_if_outside(file, where)
                return file.read_bytes()
            assert self.archive is not None
            with self._archive_lock, open_member(self.archive, file, where) as member:
                return member.read(size + 1)

    def text(self, name: str) -> str:
        with reading(self.where(name), "UTF-8 text"):
            return self.read(name, MAX_TEXT_BYTES).decode("utf-8-sig")

    def _refuse_if_outside(self, path: Path, where: str) -> None:
        # The folders were checked when they were listed, so only a file that is itself a link can lead outside.
        if self._root and path.is_symlink() and not path.resolve().is_relative_to(self._root):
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
            name = normalised(_member_name(info))
            if info.filename.endswith(("/", "\\")) or any(map(_is_hidden, name.split("/"))):
                continue
            if name in self._files:
                self.archive.close()
                raise FileError(f"{self.where(name)}: is in the zip twice. Write the zip anew.")
            self._files[name] = info


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, where: str) -> IO[bytes]:
    """Open a file of a zip, unless Python would unpack it without a bound on memory."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FileError(f"{where}: is not compressed with deflate. Zip it again with the default method.")
    return archive.open(member)


def normalised(path: str) -> str:
    return posixpath.normpath(composed(path).replace("\\", "/"))


def _member_name(info: zipfile.ZipInfo) -> str:
    """The `zip` of Linux and macOS writes names in UTF-8 without saying so, and Python then reads code page 437."""
    if not info.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
