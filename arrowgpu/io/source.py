"""A file or folder, whether it lies on this machine, on a pyarrow file system or behind a file object."""

import bz2
import errno
import gzip
import io
import lzma
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from arrowgpu.errors import InvalidTypeError, InvalidValueError, MissingPackageError
from arrowgpu.io.paths import FileError, local_path

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

_URI = re.compile(r"([A-Za-z][\w+.-]+)://")
# Their readers start from the footer, so where the file object stands means nothing.
_READ_FROM_THE_END = (b"PAR1", b"ARRO")


@dataclass(frozen=True, slots=True)
class Source:
    """A file that can be opened any number of times, each time at its start; or a folder of such files.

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
    def name(self) -> str:
        return PurePath(self.path).name

    @property
    def suffix(self) -> str:
        return PurePath(self.path).suffix

    @property
    def stem(self) -> str:
        return PurePath(self.path).stem

    @property
    def parent(self) -> "Source":
        if self.filesystem is None:
            return Source(os.path.dirname(os.path.abspath(self.path)))
        above, slash, _ = self.path.rpartition("/")
        return Source(above or slash, self.filesystem)

    def __truediv__(self, name: str) -> "Source":
        if self.filesystem is None:
            return Source(os.path.join(self.path, name))
        return Source(f"{self.path.rstrip('/')}/{name}" if self.path else name, self.filesystem)

    def exists(self) -> bool:
        if self.filesystem is None:
            return self.file is not None or os.path.lexists(self.path)
        return self.filesystem.get_file_info(self.path).type.name != "NotFound"

    def is_folder(self) -> bool:
        if self.filesystem is None:
            return self.file is None and os.path.isdir(self.path or ".")
        return self.filesystem.get_file_info(self.path).type.name == "Directory"

    def entries(self) -> dict[str, bool]:
        """The names in this folder, and whether each is a folder too."""
        if self.filesystem is None:
            with os.scandir(self.path or ".") as found:
                return {entry.name: entry.is_dir() for entry in found}
        from pyarrow.fs import FileSelector

        listed = self.filesystem.get_file_info(FileSelector(self.path))
        return {info.path.rstrip("/").rpartition("/")[2]: info.type.name == "Directory" for info in listed}

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """A seekable binary file of the bytes as they are stored: nothing is decompressed."""
        if self.file is not None:
            at = self.file.tell()
            self.file.seek(0)
            try:
                yield self.file
            finally:
                self.file.seek(at)
        else:
            with open(self.path, "rb") if self.is_local else self.open_arrow() as file:
                yield file

    def open_arrow(self) -> AbstractContextManager[pa.NativeFile]:
        """The same for pyarrow's readers, whose threads may share it."""
        if self.is_local:
            # pyarrow's errors for a missing or forbidden file say less than Python's.
            open(self.path, "rb").close()
            return pa.OSFile(self.path)
        if self.filesystem is None:
            return self._borrowed()
        try:
            return self.filesystem.open_input_file(self.path)
        except OSError:
            if self.exists():
                raise
            raise FileNotFoundError(errno.ENOENT, self.path) from None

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


def source_at(path: Any, filesystem: Any) -> Source:
    """A path or a URI, on a file system of pyarrow's or fsspec's."""
    is_path = isinstance(path, str | bytes | os.PathLike)
    if isinstance(path, bytes) and b"\0" in path:
        raise InvalidValueError(
            "expected a path, found bytes that name no file; pass content as io.BytesIO(content)"
        )
    if not is_path or (filesystem is None and not _URI.match(os.fsdecode(path))):
        return Source(str(local_path(path)))
    from pyarrow import fs

    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise InvalidValueError(f"expected the path of a file, found {text!r}")
    if filesystem is None or (isinstance(filesystem, fs.LocalFileSystem) and text.startswith("file://")):
        filesystem, text = _from_uri(text)
    elif isinstance(filesystem, fs.FileSystem):
        if scheme := _URI.match(text):
            raise InvalidValueError(
                f"with a pyarrow file system, expected a path on it and found a URI; leave out {scheme[0]!r}"
            )
    elif hasattr(filesystem, "_strip_protocol"):
        text = filesystem._strip_protocol(text)
        if type(filesystem).__module__ == "fsspec.implementations.local":
            return Source(text)
        filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
    else:
        raise InvalidTypeError(
            f"filesystem must be a file system of pyarrow.fs or of fsspec, not a {type(filesystem).__name__}"
        )
    if isinstance(filesystem, fs.LocalFileSystem):
        return Source(str(local_path(text)))
    return Source(text.rstrip("/") or "/", filesystem)


def source_behind(file: Any) -> Source:
    """What is left of a binary file object; all of it, if it stands at its end, as after writing it."""
    try:
        if not isinstance(file.read(0), bytes):
            raise InvalidTypeError(
                "the file object gives text, expected bytes; open the file with 'rb', or pass "
                "io.BytesIO(text.encode())"
            )
    except InvalidTypeError:
        raise
    except (OSError, ValueError) as error:
        raise InvalidValueError(f"the file object cannot be read ({error}); open it with 'rb'") from None
    names = (getattr(file, "name", None), getattr(file, "path", None))
    name = next(
        (os.fsdecode(name) for name in names if name and isinstance(name, str | os.PathLike)), "<file>"
    )
    if isinstance(file, gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile):
        # What it gives is no longer compressed, and each step back would start it again.
        return Source(re.sub(r"(?i)\.(gz|bz2|xz)$", "", name), file=io.BytesIO(file.read()))
    if not (hasattr(file, "readinto") and hasattr(file, "seekable") and file.seekable()):
        return Source(name, file=io.BytesIO(file.read()))
    whole, at = Source(name, file=file), file.tell()
    with whole.open():
        if at in (0, size_of(file)) or file.read(4) in _READ_FROM_THE_END:
            return whole
        file.seek(at)
        return Source(name, file=io.BytesIO(file.read()))


def _from_uri(uri: str) -> tuple["FileSystem", str]:
    from pyarrow.fs import FileSystem

    def cause(error: Exception) -> str:
        # A URI may hold a password, which has no place in a log.
        return str(error).replace(uri, uri.partition("://")[0] + "://…")

    try:
        return FileSystem.from_uri(uri)
    except ImportError as error:
        raise MissingPackageError(f"the URI needs another package ({cause(error)}); install it") from None
    except OSError as error:
        raise FileError(f"the URI cannot be reached ({cause(error)}); check it, and your access") from None
    except (ValueError, pa.ArrowException) as error:
        raise InvalidValueError(
            f"pyarrow does not open this URI ({cause(error)}); download the file, or pass its path with "
            "a file system of pyarrow's or fsspec's as filesystem="
        ) from None
