"""The data folder of `serve --data`. Each change is on the disk, whole, before its method returns."""

import errno
import json
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from arrowgpu.accessor.index import Index, load_index
from arrowgpu.errors import InvalidValueError
from arrowgpu.flight.protocol.messages import batches_of
from arrowgpu.flight.tables import table_folder
from arrowgpu.flight.tables.table_folder import Manifest, sync
from arrowgpu.io.paths import FileError, about_file, replacing

_FORMAT = "arrowgpu server data"
_TABLE = re.compile(r"[0-9a-f]{16}")
# A table's folder has this suffix before its first put is whole, and after it is dropped.
_ABSENT = ".absent"


class StoredTable(NamedTuple):
    name: str
    batches: Iterator[pa.RecordBatch]
    rows: int


class Store:
    """Calls for one table must not overlap."""

    def __init__(self, folder: Path) -> None:
        self._tables = folder / "tables"
        self._kept: dict[str, tuple[Path, Manifest]] = {}
        self._schemas: dict[str, pa.Schema] = {}
        self._in_doubt = False
        with about_file(folder):
            made = [path for path in (folder.absolute(), *folder.absolute().parents) if not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = (folder / "lock").open("a")
        try:
            self._open(folder, made)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._lock.close()

    def tables(self) -> Iterator[StoredTable]:
        for name, (folder, manifest) in self._kept.items():
            yield StoredTable(
                name, self._noting(name, table_folder.read_rows(folder, manifest)), manifest.rows
            )

    def indexes(self, name: str) -> Iterator[tuple[str, Index, int]]:
        """Each indexed column, its index as it was built, and how many rows the table had then."""
        folder, manifest = self._kept[name]
        for column, saved in manifest.indexes.items():
            yield column, load_index(folder / saved["file"]), saved["rows"]

    def tidy(self) -> None:
        """Clear up after interrupted work. Call it only once everything has been read."""
        for path in self._tables.glob(f"*{_ABSENT}"):
            if _TABLE.fullmatch(path.stem):
                shutil.rmtree(path, ignore_errors=True)
        for folder, manifest in self._kept.values():
            table_folder.tidy(folder, manifest)

    def replace(self, name: str, batches: Sequence[pa.RecordBatch], whole: pa.Table) -> None:
        """`whole` is the table that `batches` make, whose codes may be wider than theirs."""
        if not batches[0].schema.equals(whole.schema):
            batches = batches_of(whole)
        if name not in self._kept:
            self._create(name, batches)
        else:
            with self._changing(name) as (folder, _):
                self._commit(folder, table_folder.append_rows(folder, Manifest.new(name), batches))
        self._schemas[name] = whole.schema

    def append(self, name: str, batches: Sequence[pa.RecordBatch], whole: pa.Table) -> None:
        """`whole` ends with `batches`. A file has one schema, so a change to that writes the table anew."""
        with self._changing(name) as (folder, manifest):
            if not all(map(whole.schema.equals, (self._schemas[name], batches[0].schema))):
                manifest, batches = replace(Manifest.new(name), indexes=manifest.indexes), batches_of(whole)
            self._commit(folder, table_folder.append_rows(folder, manifest, batches))
        self._schemas[name] = whole.schema

    def set_index(self, name: str, column: str, index: Index | None) -> None:
        with self._changing(name) as (folder, manifest):
            indexes = {other: saved for other, saved in manifest.indexes.items() if other != column}
            if index is not None:
                indexes[column] = {"file": table_folder.new_index_file(), "rows": manifest.rows}
                index.save(folder / indexes[column]["file"])
            self._commit(folder, replace(manifest, indexes=indexes))

    def drop(self, name: str) -> None:
        self._refuse_if_in_doubt()
        folder = self._kept[name][0]
        absent = folder.rename(folder.with_suffix(_ABSENT))
        self._settle(self._tables)
        del self._kept[name], self._schemas[name]
        shutil.rmtree(absent, ignore_errors=True)

    def _noting(self, name: str, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            self._schemas[name] = batch.schema
            yield batch

    def _open(self, folder: Path, made: list[Path]) -> None:
        import fcntl

        with about_file(folder):
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FileError("another server is using this folder; stop it, or name another") from None
        _check_or_mark(folder / "arrowgpu.json")
        with about_file(folder):
            self._tables.mkdir(exist_ok=True)
            for path in (folder, *(path.parent for path in made)):
                sync(path)
            found = sorted(path for path in self._tables.iterdir() if _TABLE.fullmatch(path.name))
        for path in found:
            manifest = table_folder.read_manifest(path)
            if manifest.name in self._kept:
                raise InvalidValueError(
                    f"{path} and {self._kept[manifest.name][0]} both hold a table called {manifest.name!r}; "
                    "move one of them elsewhere"
                )
            self._kept[manifest.name] = path, manifest

    def _create(self, name: str, batches: Sequence[pa.RecordBatch]) -> None:
        self._refuse_if_in_doubt()
        folder = self._tables / secrets.token_hex(8)
        draft = folder.with_suffix(_ABSENT)
        draft.mkdir()
        try:
            manifest = table_folder.append_rows(draft, Manifest.new(name), batches)
            table_folder.write_manifest(draft, manifest)
            sync(draft)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        self._settle(self._tables)
        self._kept[name] = folder, manifest

    @contextmanager
    def _changing(self, name: str) -> Iterator[tuple[Path, Manifest]]:
        self._refuse_if_in_doubt()
        try:
            yield self._kept[name]
        finally:
            if not self._in_doubt:
                table_folder.tidy(*self._kept[name])

    def _commit(self, folder: Path, manifest: Manifest) -> None:
        table_folder.write_manifest(folder, manifest)
        self._settle(folder)
        self._kept[manifest.name] = folder, manifest

    def _settle(self, folder: Path) -> None:
        """Make a rename last. If that fails, nobody knows which state the disk will keep."""
        try:
            sync(folder)
        except OSError:
            self._in_doubt = True
            raise

    def _refuse_if_in_doubt(self) -> None:
        if self._in_doubt:
            raise OSError(
                errno.EIO, "an earlier write may or may not have reached the disk; restart the server"
            )


def _check_or_mark(marker: Path) -> None:
    with about_file(marker):
        if not marker.exists():
            with replacing(marker) as file:
                file.write(json.dumps({"format": _FORMAT, "version": table_folder.VERSION}).encode() + b"\n")
        try:
            stated = json.loads(marker.read_bytes())
            version = stated["version"] if stated["format"] == _FORMAT else None
        except (ValueError, TypeError, KeyError):
            version = None
        if type(version) is not int:
            raise InvalidValueError(
                "it does not describe a server's data; restore it, or name another folder"
            )
        table_folder.check_version(version)
