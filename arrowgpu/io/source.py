"""One file to read, whether it lies on this machine, on a pyarrow file system or behind a file object."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem


@dataclass(frozen=True, slots=True)
class Source:
    """A file that can be opened any number of times, each time at its start.

    `path` is on `filesystem`, or on this machine if there is none. With `file`, which must be seekable and
    is never closed, `path` is only a name to take the suffix from.
    """

    path: str
    filesystem: "FileSystem | None" = None
    file: IO[bytes] | None = None

    @property
    def is_local(self) -> bool:
        return self.filesystem is None and self.file is None

    @property
    def suffix(self) -> str:
        return PurePath(self.path).suffix

    @property
    def stem(self) -> str:
        return PurePath(self.path).stem

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """A seekable binary file of the bytes as they are stored: nothing is decompressed."""
        if self.file is not None:
            self.file.seek(0)
            yield self.file
        elif self.filesystem is not None:
            with self.filesystem.open_input_file(self.path) as file:
                yield file
        else:
            with open(self.path, "rb") as file:
                yield file

    def open_arrow(self) -> AbstractContextManager[pa.NativeFile]:
        """The same for pyarrow's readers, whose threads may share it."""
        if self.is_local:
            # pyarrow's errors for a missing or forbidden file say less than Python's.
            open(self.path, "rb").close()
            return pa.OSFile(self.path)
        if self.filesystem is not None:
            return self.filesystem.open_input_file(self.path)
        return self._borrowed()

    @contextmanager
    def _borrowed(self) -> Iterator[pa.NativeFile]:
        with self.open() as file:
            yield pa.PythonFile(file, "r")

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()


def size_of(file: IO[bytes]) -> int:
    at = file.tell()
    file.seek(0, os.SEEK_END)
    size = file.tell()
    file.seek(at)
    return size
