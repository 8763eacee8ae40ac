"""The files that a path, a folder, a glob or a list of them stands for."""

import errno
import os
import re
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from arrowgpu.errors import InvalidValueError
from arrowgpu.io import parquet
from arrowgpu.io.partitions import keys_in
from arrowgpu.io.paths import MissingFileError, about_file
from arrowgpu.io.replacement import refuse_half_replaced
from arrowgpu.io.source import Source, source_at, source_behind

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_TABLE_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}
_ICEBERG_RECORD = re.compile(r"v?\d.*\.metadata\.json(\.gz)?|snap-\d.*\.avro|version-hint\.text")


class Listed(NamedTuple):
    """`title` names the file in errors, if it is one of several. `keys` are the text of its folders' keys."""

    source: Source
    title: str | None
    keys: dict[str, str | None]


class Listing(NamedTuple):
    """`format` is known for a folder."""

    title: str
    files: list[Listed]
    format: str | None = None


def list_files(given: Any, filesystem: Any) -> Listing:
    if _is_file_object(given) or not isinstance(
        given, list | tuple | Iterator | Set | np.ndarray | pd.Series
    ):
        source = _source_of(given, filesystem)
        with about_file(source.path):
            if source.is_folder():
                paths = _parts_of(source)
                return Listing(
                    source.path, [Listed(source / at, f"part {at}", keys_in(at)) for at in paths], "parquet"
                )
            files = _matches(source)
        return Listing(source.path, [Listed(source, None, {})] if files is None else _with_keys(files))
    sources = [
        _source_of(one, filesystem) for one in (sorted(given, key=str) if isinstance(given, Set) else given)
    ]
    if not sources:
        raise InvalidValueError("the list of files is empty; give at least one path")
    found: list[Source] = []
    for source in sources:
        with about_file(source.path):
            found += (
                [source / at for at in _parts_of(source)]
                if source.is_folder()
                else _matches(source) or [source]
            )
    more = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    return Listing(sources[0].path + more, _with_keys(found))


def _is_file_object(given: Any) -> bool:
    return callable(getattr(given, "read", None)) and not isinstance(given, os.PathLike)


def _source_of(given: Any, filesystem: Any) -> Source:
    if not _is_file_object(given):
        return source_at(given, filesystem)
    if filesystem is not None:
        raise InvalidValueError("a file object is open already, so filesystem= has no use; leave it out")
    return source_behind(given)


def _with_keys(files: list[Source]) -> list[Listed]:
    """Files that were picked from several folders have no common top, so every key in their paths counts."""
    return [Listed(file, f"part {file.path}", {} if file.file else keys_in(file.path)) for file in files]


def _parts_of(folder: Source) -> list[str]:
    _refuse_table_above(folder)
    parts = sorted(_parquet_under(folder), key=_in_counting_order)
    if not parts:
        raise InvalidValueError(
            "the folder holds no Parquet files; give the path of a file, or a glob such as "
            f"{(folder / '*.csv').path!r}"
        )
    return parts


def _parquet_under(folder: Source) -> Iterator[str]:
    entries = folder.entries()
    refuse_half_replaced(entries)
    _refuse_table(folder, entries.__contains__)
    for name, is_folder in entries.items():
        # Spark and Dask keep their own records under names that start with a dot or an underscore.
        if name.startswith((".", "_")) and not (is_folder and "=" in name):
            continue
        if is_folder:
            yield from (f"{name}/{below}" for below in _parquet_under(folder / name))
        elif _is_parquet(folder / name):
            yield name


def _is_parquet(source: Source) -> bool:
    if source.suffix.lower() in parquet.SUFFIXES:
        return True
    with source.open() as file:
        return file.read(len(parquet.MAGIC)) == parquet.MAGIC


def _matches(source: Source) -> list[Source] | None:
    """None if `source` is no glob. A name that exists is itself, whatever characters it has."""
    if not _WILDCARD.search(source.path) or source.exists():
        return None
    names = PurePath(source.path).parts
    for known in reversed(range(len(names))):
        top = Source(PurePath(*names[:known]).as_posix() if known else "", source.filesystem)
        if not known or top.is_folder():
            break
    found = {file.path: file for file in _matches_under(top, names[known:])}
    if not found:
        error = MissingFileError("no file has this name or matches it as a glob; check the path")
        error.errno = errno.ENOENT
        raise error
    if any(file.suffix.lower() in parquet.SUFFIXES for file in found.values()):
        _refuse_table_above(top)
    return [found[path] for path in sorted(found, key=_in_counting_order)]


def _matches_under(folder: Source, pattern: tuple[str, ...]) -> list[Source]:
    first, rest = pattern[0], pattern[1:]
    entries = folder.entries()
    refuse_half_replaced(entries)
    found = _matches_under(folder, rest or ("*",)) if first == "**" else []
    for name, is_folder in entries.items():
        if name != first and (_is_hidden(name, is_folder, first) or not fnmatchcase(name, first)):
            continue
        if is_folder and (rest or first == "**"):
            found += _matches_under(folder / name, pattern if first == "**" else rest)
        elif is_folder:
            found += [folder / name / below for below in _parquet_under(folder / name)]
        elif not rest and first != "**":
            found.append(folder / name)
    if any(file.suffix.lower() in parquet.SUFFIXES for file in found):
        _refuse_table(folder, entries.__contains__)
    return found


def _is_hidden(name: str, is_folder: bool, pattern: str) -> bool:
    """As in a shell, and also such records as `_SUCCESS` and `_temporary`, though not `_draft.csv`."""
    is_record = name.startswith("_") and ("=" if is_folder else ".") not in name
    return (name.startswith(".") or is_record) and pattern[0] != name[0]


def _in_counting_order(path: str) -> tuple[list[Any], str]:
    """Part 2 before part 10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", path))], path


def _refuse_table_above(folder: Source) -> None:
    """A table's partitions, and Iceberg's `data` folder, hold deleted rows too."""
    folder = Source(os.path.abspath(folder.path)) if folder.is_local else folder
    with suppress(OSError):
        while "=" in folder.name or folder.name == "data":
            folder = folder.parent
            _refuse_table(folder, lambda name, above=folder: (above / name).exists())


def _refuse_table(folder: Source, has: Callable[..., bool]) -> None:
    kind = next((kind for log, kind in _TABLE_LOGS.items() if has(log)), None)
    records = folder / "metadata"
    if has("metadata") and records.is_folder() and any(map(_ICEBERG_RECORD.fullmatch, records.entries())):
        kind = kind or "an Iceberg"
    if kind is not None:
        raise InvalidValueError(
            f"{folder.path or '.'} is {kind} table, whose files include deleted rows; read it with that "
            "library, and pass its Arrow table to ag.to_pandas"
        )
