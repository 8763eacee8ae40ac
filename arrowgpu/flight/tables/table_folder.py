"""One table on disk: a manifest, replaced atomically, and the files that it names.

docs/internals/formats.md is the specification.
"""

import json
import os
import re
import secrets
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa

from arrowgpu.errors import InvalidValueError
from arrowgpu.io.paths import about_file, replacing

VERSION = 2

_MANIFEST = "manifest"
_OUR_FILE = re.compile(r"(rows|index)-[0-9a-f]{16}\.arrows?|removed-[0-9a-f]{16}\.int64")
_OUR_DRAFT = re.compile(r"\.(manifest|index-[0-9a-f]{16}\.arrow)\.[0-9a-f]{16}\.tmp")
_READ_BYTES = 8 << 20
_PLACE = np.dtype("<i8")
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
    removed: dict[str, Any] | None = None
    """The `file` that lists the removed rows, its valid `bytes` and their `crc32`. Version 1 has none."""

    @classmethod
    def new(cls, name: str) -> Self:
        return cls(name, f"rows-{secrets.token_hex(8)}.arrows")

    @property
    def logs(self) -> dict[str, int]:
        """The files that grow, and their valid bytes."""
        return {self.file: self.bytes} | (
            {self.removed["file"]: self.removed["bytes"]} if self.removed else {}
        )

    @property
    def files(self) -> set[str]:
        return {*self.logs, *(index["file"] for index in self.indexes.values())}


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
    path, rows = folder / manifest.file, 0
    _check_log(path, manifest.bytes, manifest.crc32)
    with pa.OSFile(str(path)) as source:
        while source.tell() < manifest.bytes:
            for batch in pa.ipc.open_stream(source):
                rows += len(batch)
                yield batch
    if rows != manifest.rows:
        with about_file(path):
            raise damaged(f"it holds {rows:,} rows and its manifest states {manifest.rows:,}")


def read_removed(folder: Path, manifest: Manifest) -> np.ndarray:
    """The ascending places, in the file of rows, of those that are removed."""
    if manifest.removed is None:
        return np.empty(0, np.int64)
    path, nbytes = folder / manifest.removed["file"], manifest.removed["bytes"]
    _check_log(path, nbytes, manifest.removed["crc32"])
    with about_file(path):
        places = np.sort(np.fromfile(path, _PLACE, nbytes // _PLACE.itemsize)).astype(np.int64, copy=False)
        if (np.diff(places, prepend=-1, append=manifest.rows) <= 0).any():
            raise damaged(f"it does not list distinct rows of the table's {manifest.rows:,}")
    return places


def append_rows(folder: Path, manifest: Manifest, batches: Sequence[pa.RecordBatch]) -> Manifest:
    """The manifest that would make these rows part of the table. They are on the disk on return."""
    with (
        _appending(folder / manifest.file, manifest.bytes, manifest.crc32) as file,
        pa.ipc.new_stream(file, batches[0].schema, options=_WRITE_OPTIONS) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)
    rows = manifest.rows + sum(map(len, batches))
    return replace(manifest, bytes=file.nbytes, crc32=file.checksum, rows=rows)


def append_removed(folder: Path, manifest: Manifest, places: np.ndarray) -> Manifest:
    """Likewise, for the removal of the rows at these places in the file of rows."""
    log = manifest.removed or {"file": f"removed-{secrets.token_hex(8)}.int64", "bytes": 0, "crc32": 0}
    with _appending(folder / log["file"], log["bytes"], log["crc32"]) as file:
        file.write(places.astype(_PLACE).tobytes())
    return replace(manifest, removed={**log, "bytes": file.nbytes, "crc32": file.checksum})


def new_index_file() -> str:
    return f"index-{secrets.token_hex(8)}.arrow"


def tidy(folder: Path, manifest: Manifest) -> None:
    """Remove what replaced and interrupted work left behind. A file that is not ours stays."""
    with suppress(OSError):
        for path in folder.iterdir():
            is_ours = _OUR_FILE.fullmatch(path.name) or _OUR_DRAFT.fullmatch(path.name)
            if is_ours and path.name not in manifest.files:
                path.unlink()
        for name, nbytes in manifest.logs.items():
            if (folder / name).stat().st_size > nbytes:
                os.truncate(folder / name, nbytes)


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
    """A file that keeps the size and checksum of what is written to it."""

    closed = False

    def __init__(self, file: IO[bytes], nbytes: int, checksum: int) -> None:
        self._file, self.nbytes, self.checksum = file, nbytes, checksum

    def write(self, data: Any) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        self.nbytes += (written := self._file.write(data))
        return written


@contextmanager
def _appending(path: Path, nbytes: int, checksum: int) -> Iterator[_Summed]:
    """What is written follows the file's valid bytes, and is on the disk at the end."""
    with path.open("r+b" if nbytes else "xb") as file:
        file.truncate(nbytes)
        file.seek(nbytes)
        yield _Summed(file, nbytes, checksum)
        file.flush()
        os.fsync(file.fileno())


def _check_log(path: Path, nbytes: int, expected: int) -> None:
    checksum = 0
    with about_file(path), path.open("rb") as file:
        while block := file.read(min(_READ_BYTES, nbytes - file.tell())):
            checksum = zlib.crc32(block, checksum)
        if file.tell() < nbytes:
            raise damaged(f"it holds {file.tell():,} bytes of {nbytes:,}")
        if checksum != expected:
            raise damaged("its checksum is wrong")
