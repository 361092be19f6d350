"""What the readers have to say about files: errors that end the work, and notes that do not."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

_MOST_LISTED = 5
_MOST_FAULTS_OF_A_FILE = 20


class FileError(ValueError):
    """A file cannot be used. The message names it and the cause."""


class Notes:
    """Sentences for the user about what was left out or looks wrong. Any thread may add to them."""

    def __init__(self) -> None:
        self._subjects: dict[str, set[str]] = {}

    def add(self, sentence: str, subjects: Iterable[str] | None = None) -> None:
        """Note a sentence once. With `subjects`, it is noted only if there are any, and they fill its `{}`."""
        named = None if subjects is None else set(subjects)
        if named is None or named:
            self._subjects.setdefault(sentence, set()).update(named or ())

    def __iter__(self) -> Iterator[str]:
        return (text.replace("{}", listed(sorted(each))) if each else text for text, each in self._subjects.items())

    def warn(self) -> None:
        """Give each note as a warning to the caller of the calling function."""
        for note in self:
            warnings.warn(note, stacklevel=3)


def first_faults(faults: Iterable[str], where: str) -> list[str]:
    """The first faults of one file, and a line that counts the others."""
    remaining = iter(faults)
    first = list(islice(remaining, _MOST_FAULTS_OF_A_FILE))
    more = sum(1 for _ in remaining)
    return [*first, f"{where}: has {more:,} more faults."] if more else first


@contextmanager
def collecting(faults: list[str]) -> Iterator[None]:
    """End the block at a `FileError`, and add its message to `faults`."""
    try:
        yield
    except FileError as error:
        faults.append(str(error))


def listed(names: list[str], most: int = _MOST_LISTED) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@contextmanager
def reading(where: str, what: str) -> Iterator[None]:
    """Turn a decoder's failure into a `FileError`. On damaged data, decoders raise all sorts of types."""
    try:
        yield
    except FileError:
        raise
    except MemoryError:
        raise FileError(f"{where}: does not fit into the free memory.") from None
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise FileError(f"{where}: cannot be read as {what} ({cause}).") from None
