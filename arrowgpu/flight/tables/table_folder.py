"""One table on disk: a manifest, replaced atomically, and the files that it names.

docs/internals/formats.md is the specification.
"""

import json
import os
import re
import secrets
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa

from arrowgpu.errors import InvalidValueError
from arrowgpu.io.paths import about_file, replacing

VERSION = 1

_MANIFEST = "manifest"
_OUR_FILE = re.compile(r"(rows|index)-[0-9a-f]{16}\.arrows?")
_OUR_DRAFT = re.compile(r"\.(manifest|index-[0-9a-f]{16}\.arrow)\.[0-9a-f]{16}\.tmp")
_READ_BYTES = 8 << 20
_WRITE_OPTIONS = pa.ipc.IpcWriteOptions(allow_64bit=True, metadata_version=pa.ipc.MetadataVersion.V5)


@dataclass(frozen=True)
class Manifest:
    name: str
    file: str
    bytes: int = 0
    """How much of the file is the table's. Anything after it is an append that was interrupted."""
    crc32: int = 0
    rows: int = 0
    indexes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each indexed column, the index's `file` and how many `rows` that holds."""

    @classmethod
    def new(cls, name: str) -> Self:
        return cls(name, f"rows-{secrets.token_hex(8)}.arrows")

    @property
    def files(self) -> set[str]:
        return {self.file, *(index["file"] for index in self.indexes.values())}


def read_manifest(folder: Path) -> Manifest:
    with about_file(folder / _MANIFEST):
        text, _, checksum = (folder / _MANIFEST).read_bytes().rstrip(b"\n").rpartition(b"\n")
        if checksum != b"%08x" % zlib.crc32(text):
            raise damaged("its checksum is wrong")
        try:
            fields = json.loads(text)
            check_version(fields.pop("version"))
            manifest = Manifest(**fields)
            if all(map(_OUR_FILE.fullmatch, manifest.files)):
                return manifest
        except InvalidValueError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError):
            pass
        raise damaged("it is not a table's manifest")


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """The files that it names reach the disk first. Sync the folder to make it last."""
    text = json.dumps({"version": VERSION, **asdict(manifest)}).encode()
    sync(folder)
    with replacing(folder / _MANIFEST) as file:
        file.write(b"%s\n%08x\n" % (text, zlib.crc32(text)))


def read_rows(folder: Path, manifest: Manifest) -> Iterator[pa.RecordBatch]:
    """One batch at least."""
    path, checksum, rows = folder / manifest.file, 0, 0
    with about_file(path), path.open("rb") as file:
        while block := file.read(min(_READ_BYTES, manifest.bytes - file.tell())):
            checksum = zlib.crc32(block, checksum)
        if file.tell() < manifest.bytes:
            raise damaged(f"it holds {file.tell():,} bytes of {manifest.bytes:,}")
        if checksum != manifest.crc32:
            raise damaged("its checksum is wrong")
    with pa.OSFile(str(path)) as source:
        while source.tell() < manifest.bytes:
            for batch in pa.ipc.open_stream(source):
                rows += len(batch)
                yield batch
    if rows != manifest.rows:
        with about_file(path):
            raise damaged(f"it holds {rows:,} rows and its manifest states {manifest.rows:,}")


def append_rows(folder: Path, manifest: Manifest, batches: Sequence[pa.RecordBatch]) -> Manifest:
    """The manifest that would make these rows part of the table. They are on the disk on return."""
    with (folder / manifest.file).open("r+b" if manifest.bytes else "xb") as file:
        file.truncate(manifest.bytes)
        file.seek(manifest.bytes)
        summed = _Summed(file, manifest.crc32)
        with pa.ipc.new_stream(summed, batches[0].schema, options=_WRITE_OPTIONS) as writer:
            for batch in batches:
                writer.write_batch(batch)
        file.flush()
        os.fsync(file.fileno())
        rows = manifest.rows + sum(map(len, batches))
        return replace(manifest, bytes=file.tell(), crc32=summed.checksum, rows=rows)


def new_index_file() -> str:
    return f"index-{secrets.token_hex(8)}.arrow"


def tidy(folder: Path, manifest: Manifest) -> None:
    """Remove what replaced and interrupted work left behind. A file that is not ours stays."""
    with suppress(OSError):
        for path in folder.iterdir():
            is_ours = _OUR_FILE.fullmatch(path.name) or _OUR_DRAFT.fullmatch(path.name)
            if is_ours and path.name not in manifest.files:
                path.unlink()
        if (folder / manifest.file).stat().st_size > manifest.bytes:
            os.truncate(folder / manifest.file, manifest.bytes)


def sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_version(version: Any) -> None:
    if version > VERSION:
        raise InvalidValueError(
            f"it was written by a later arrowgpu, in data format version {version}, and this one reads up to "
            f"version {VERSION}; upgrade arrowgpu"
        )


def damaged(fault: str) -> InvalidValueError:
    return InvalidValueError(
        f"the file is damaged: {fault}. Nothing was changed; restore it from a backup, or move its table's "
        "folder elsewhere to start without that table"
    )


class _Summed:
    """A file that keeps the checksum of what is written to it."""

    closed = False

    def __init__(self, file: IO[bytes], checksum: int) -> None:
        self._file, self.checksum = file, checksum

    def write(self, data: Any) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        return self._file.write(data)
