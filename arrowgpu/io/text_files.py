"""The text of a file as UTF-8 with LF line ends, however it was compressed and encoded."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from pathlib import Path

import pyarrow as pa

from arrowgpu.errors import InvalidValueError

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")

# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_END_OF_FILE = b"\x1a"


def read_text(path: Path, encoding: str | None) -> bytes:
    text = _as_utf8(_decompressed(path.read_bytes()), encoding)
    while text.startswith(codecs.BOM_UTF8):
        text = text.removeprefix(codecs.BOM_UTF8)
    line_end = re.search(rb"\r*\n|\r", text)
    if line_end and line_end[0] != b"\n":
        # Python's csv module writes CR CR LF on Windows unless told not to.
        text = text.replace(line_end[0], b"\n").replace(b"\r\n", b"\n")
    return text.removesuffix(_END_OF_FILE)


def _decompressed(raw: bytes) -> bytes:
    try:
        if raw.startswith(b"\x1f\x8b"):
            return gzip.decompress(raw)
        if re.match(rb"BZh[1-9](1AY&SY|\x17rE8P)", raw):
            return bz2.decompress(raw)
        if raw.startswith(b"\xfd7zXZ\0"):
            return lzma.decompress(raw)
        if raw.startswith(b"PK\x03\x04"):
            return _only_member(zipfile.ZipFile(io.BytesIO(raw)))
        for magic, codec in ((b"\x28\xb5\x2f\xfd", "zstd"), (b"\x04\x22\x4d\x18", "lz4")):
            if raw.startswith(magic):
                return pa.input_stream(pa.py_buffer(raw), compression=codec).read()
    except InvalidValueError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
        lzma.LZMAError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InvalidValueError(
            f"the compressed data is damaged or cut short ({error}); copy it again"
        ) from None
    return raw


def _only_member(archive: zipfile.ZipFile) -> bytes:
    names = [
        name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")
    ]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise InvalidValueError("it is a spreadsheet workbook, not text; save the sheet as CSV")
    if len(names) != 1:
        raise InvalidValueError(f"the zip archive holds {len(names)} files, expected one; unpack it first")
    return archive.read(names[0])


def _as_utf8(raw: bytes, encoding: str | None) -> bytes:
    chosen = encoding or _stated_encoding(raw)
    if chosen == "utf-8" and raw.isascii():
        text = raw
    else:
        try:
            text = raw.decode(chosen).encode()
        except UnicodeDecodeError as error:
            line = raw[: error.start].decode(chosen, "replace").count("\n") + 1
            raise InvalidValueError(
                f"line {line} is not in the encoding {chosen}: it has the byte {raw[error.start]:#04x}. "
                "Pass the file's encoding (Excel on Western Windows writes encoding='cp1252'), "
                "or save it as UTF-8"
            ) from None
        except (LookupError, TypeError, ValueError):
            raise InvalidValueError(
                f"encoding must name a text encoding, such as 'cp1252', not {chosen!r}"
            ) from None
    if b"\0" in text:
        line = text.count(b"\n", 0, text.index(b"\0")) + 1
        raise InvalidValueError(
            f"line {line} has a NUL byte, which {chosen} text does not; remove it, or pass encoding="
        )
    return text


def _stated_encoding(raw: bytes) -> str:
    """Legacy code pages cannot be told apart, so only Unicode is recognised."""
    marked = next((name for mark, name in _MARKS if raw.startswith(mark)), None)
    if marked is not None:
        return marked
    if re.match(rb"([^\0]\0){4}", raw):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(\0[^\0]){4}", raw) else "utf-8"
