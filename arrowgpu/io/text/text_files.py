"""The text of a file as UTF-8 with LF line ends. The libraries decompress and decode it."""

import bz2
import gzip
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidValueError
from arrowgpu.io.source import Source

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")

_END_OF_FILE = b"\x1a"


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise InvalidValueError("it is a spreadsheet workbook, not text; save the sheet as CSV")
    if len(names) != 1:
        raise InvalidValueError(f"the zip archive holds {len(names)} files, expected one; unpack it first")
    return archive.open(names[0])


def _with_pyarrow(codec: str, file: IO[bytes]) -> Any:
    # Given the file itself, pyarrow would close it.
    return pa.input_stream(pa.py_buffer(file.read()), compression=codec)


# By first bytes, since a file need have no suffix. No one library opens all six.
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"PK\x03\x04": _only_member,
    rb"\x28\xb5\x2f\xfd": partial(_with_pyarrow, "zstd"),
    rb"\x04\x22\x4d\x18": partial(_with_pyarrow, "lz4"),
}


def read_text(source: Source, encoding: str | None) -> bytes:
    return as_text(decompressed(source), encoding)


def decompressed(source: Source, size: int | None = None) -> bytes:
    """The file's content, or the first `size` bytes of it."""
    with source.open() as file:
        head = file.read(10)
    opener = next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)
    # Opened afresh, since a buffered reader would copy the whole file to join it to its first bytes.
    with source.open() as file:
        if opener is None:
            return file.read() if size is None else file.read(size)
        try:
            with opener(file) as stream:
                return stream.read(size)
        except InvalidValueError:
            raise
        except (
            OSError,
            EOFError,
            ValueError,
            RuntimeError,
            lzma.LZMAError,
            zipfile.error,
            zlib.error,
        ) as error:
            raise InvalidValueError(
                f"the compressed data is damaged or cut short ({error}); copy it again"
            ) from None


def as_text(raw: bytes, encoding: str | None, errors: str = "strict") -> bytes:
    # This tells UTF-8, UTF-16 and UTF-32 apart, and nothing else.
    encoding = encoding or json.detect_encoding(raw)
    try:
        is_ready = encoding == "utf-8" and raw.isascii()
        text = raw if is_ready else raw.decode(encoding, errors).lstrip("\ufeff").encode()
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InvalidValueError(
            f"line {line} is not in the encoding {encoding}: it has the byte "
            f"{error.object[error.start]:#04x}. Pass the file's encoding (Excel on Western Windows writes "
            "encoding='cp1252'), or save it as UTF-8"
        ) from None
    except (LookupError, TypeError, ValueError):
        raise InvalidValueError(
            f"encoding must name a text encoding, such as 'cp1252', not {encoding!r}"
        ) from None
    if b"\0" in text:
        raise InvalidValueError(
            f"line {line_at(text, text.index(0))} has a NUL byte, which {encoding} text does not; "
            "remove it, or pass encoding="
        )
    # Universal newlines would rewrite a CR inside a value, and double the CR CR LF of Python's csv module.
    line_end = re.search(rb"\r*\n|\r", text)
    if line_end and line_end[0] != b"\n":
        text = text.replace(line_end[0], b"\n").replace(b"\r\n", b"\n")
    return text.removesuffix(_END_OF_FILE)


def line_at(text: bytes, at: int) -> int:
    """The line, counted from 1, that holds byte `at`."""
    return text.count(b"\n", 0, at) + 1


def lines_of(text: bytes) -> pa.Array:
    return pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
