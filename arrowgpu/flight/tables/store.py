"""The data folder of `serve --data`. Each change is on the disk, whole, before its method returns."""

import errno
import json
import re
import secrets
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrowgpu.accessor.index import Index, load_index
from arrowgpu.errors import InvalidValueError
from arrowgpu.flight.tables import table_folder
from arrowgpu.flight.tables.table_folder import Manifest, sync
from arrowgpu.io.paths import FileError, about_file, replacing

_FORMAT = "arrowgpu server data"
_TABLE = re.compile(r"[0-9a-f]{16}")
# A table's folder has this suffix before its first put is whole, and after it is dropped.
_ABSENT = ".absent"
_MOST_GROWTH = 1.5


class StoredTable(NamedTuple):
    name: str
    batches: Iterator[pa.RecordBatch]
    """With the removed rows."""
    rows: int
    removed: np.ndarray


class Store:
    """Calls for one table must not overlap."""

    def __init__(self, folder: Path) -> None:
        self._tables = folder / "tables"
        self._kept: dict[str, tuple[Path, Manifest]] = {}
        self._schemas: dict[str, pa.Schema] = {}
        self._overheads: dict[str, int] = {}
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
            batches = self._noting(name, table_folder.read_rows(folder, manifest))
            yield StoredTable(name, batches, manifest.rows, table_folder.read_removed(folder, manifest))

    def rows(self, name: str) -> int:
        """Those in the table's file, removed or not."""
        return self._kept[name][1].rows

    def has_removed(self, name: str) -> bool:
        return self._kept[name][1].removed is not None

    def is_wasteful(self, name: str, live_bytes: int) -> bool:
        """Whether removed rows take enough room to repay writing the table anew."""
        fresh = live_bytes + self._overheads.get(name, 0)
        return self.has_removed(name) and sum(self._kept[name][1].logs.values()) > fresh * _MOST_GROWTH

    def takes(self, name: str, *schemas: pa.Schema) -> bool:
        """Whether rows of these schemas can be appended. A file has one."""
        return all(map(self._schemas[name].equals, schemas))

    def indexes(self, name: str) -> Iterator[tuple[str, Index, int]]:
        """Each indexed column, its index as it was saved, and how many rows the file had then."""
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

    def replace(
        self, name: str, batches: Sequence[pa.RecordBatch], nbytes: int, indexes: Mapping[str, Index]
    ) -> None:
        """`nbytes` is the size of the batches in memory. Only a table that is here can have `indexes`."""
        if name not in self._kept:
            self._create(name, batches)
        else:
            with self._changing(name) as (folder, _):
                manifest = table_folder.append_rows(folder, Manifest.new(name), batches)
                saved = {column: _saved(folder, manifest, index) for column, index in indexes.items()}
                self._commit(folder, replace(manifest, indexes=saved))
        self._schemas[name] = batches[0].schema
        self._overheads[name] = max(0, self._kept[name][1].bytes - nbytes)

    def change(self, name: str, removed: np.ndarray, added: Sequence[pa.RecordBatch]) -> None:
        """Remove the rows at these places in the table's file and append those `added`, both or neither."""
        with self._changing(name) as (folder, manifest):
            if len(removed):
                manifest = table_folder.append_removed(folder, manifest, removed)
            if added:
                manifest = table_folder.append_rows(folder, manifest, added)
            self._commit(folder, manifest)

    def set_index(self, name: str, column: str, index: Index | None) -> None:
        """`index` has every row of the table's file."""
        with self._changing(name) as (folder, manifest):
            indexes = {other: saved for other, saved in manifest.indexes.items() if other != column}
            if index is not None:
                indexes[column] = _saved(folder, manifest, index)
            self._commit(folder, replace(manifest, indexes=indexes))

    def drop(self, name: str) -> None:
        self._refuse_if_in_doubt()
        folder = self._kept[name][0]
        absent = folder.rename(folder.with_suffix(_ABSENT))
        self._settle(self._tables)
        del self._kept[name], self._schemas[name]
        self._overheads.pop(name, None)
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
        self._marker = folder / "arrowgpu.json"
        self._version, self._upgrading = _version_in(self._marker), threading.Lock()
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
        self._prepare()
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
        self._prepare()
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

    def _prepare(self) -> None:
        """An older folder is marked only now, so that until a change its own release can still open it."""
        self._refuse_if_in_doubt()
        with self._upgrading:
            if self._version < table_folder.VERSION:
                _mark(self._marker)
                sync(self._marker.parent)
                self._version = table_folder.VERSION

    def _refuse_if_in_doubt(self) -> None:
        if self._in_doubt:
            raise OSError(
                errno.EIO, "an earlier write may or may not have reached the disk; restart the server"
            )


def _saved(folder: Path, manifest: Manifest, index: Index) -> dict[str, Any]:
    name = table_folder.new_index_file()
    index.save(folder / name)
    return {"file": name, "rows": manifest.rows}


def _mark(marker: Path) -> None:
    with replacing(marker) as file:
        file.write(json.dumps({"format": _FORMAT, "version": table_folder.VERSION}).encode() + b"\n")


def _version_in(marker: Path) -> int:
    with about_file(marker):
        if not marker.exists():
            _mark(marker)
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
    return version
