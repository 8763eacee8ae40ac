"""The files of one `read`, opened, cut down to the columns and row groups needed, and made one table."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.errors import ArrowGpuError, InvalidValueError
from arrowgpu.filters.triples import Alternatives
from arrowgpu.frames import arrow_columns
from arrowgpu.io import joining, labels, pandas_metadata, parquet_filters, partitions, stored_form
from arrowgpu.io.column_types import with_stated_types
from arrowgpu.io.formats import format_of
from arrowgpu.io.listing import Listed
from arrowgpu.io.parquet import ParquetFooter
from arrowgpu.io.paths import about_file
from arrowgpu.io.request import Request
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse

_MOST_THREADS = 4

T = TypeVar("T")


@dataclass
class Part:
    """Of a Parquet file only the footer has been read. Otherwise `content` is what its reader gave."""

    file: Listed
    content: ParquetFooter | pa.Table | dict[str, Any]
    is_text: bool = False
    keys: dict[str, pa.Array] = field(default_factory=dict)
    groups: list[int] | None = None

    @cached_property
    def held(self) -> ParquetFooter | pa.Table:
        if not isinstance(self.content, dict):
            return self.content
        return stored_form.to_stored(as_table(self.content), for_parquet=False)

    @cached_property
    def range(self) -> pd.RangeIndex | None:
        return labels.stored_range(self.held.schema, self.held.num_rows)

    @cached_property
    def levels(self) -> list[str]:
        return pandas_metadata.index_names(self.held.schema.metadata)

    def wanted(self, names: Sequence[str] | None) -> list[int]:
        """The positions of the columns `names`, and of the index."""
        needed = None if names is None else {*names, *self.levels}
        return [at for at, name in enumerate(self.held.schema.names) if needed is None or name in needed]

    def positions(self) -> np.ndarray | slice:
        if self.groups is None or not isinstance(self.held, ParquetFooter):
            return slice(None)
        return self.held.positions(self.groups)


class Rows(NamedTuple):
    """`labels` is None where the files have no index. A table of no columns forgets its `length`."""

    table: pa.Table
    labels: pd.Index | None
    length: int


def as_table(columns: dict[str, Any]) -> pa.Table:
    arrays = (
        arrow_columns.write(one) if isinstance(one, Dense | Sparse) else one for one in columns.values()
    )
    return pa.table(list(arrays), list(columns))


def open_parts(
    files: list[Listed], format: str | None, request: Request, alternatives: Alternatives | None
) -> list[Part]:
    def opened(file: Listed) -> Part | ArrowGpuError:
        try:
            return _opened(file, format, request)
        except ArrowGpuError as error:
            return error

    found = _each(opened, files, files)
    parts = [one for one in found if isinstance(one, Part)]
    names = dict.fromkeys(name for file in files for name in file.keys)
    schemas = [part.held.schema for part in parts] if names else []
    # Polars keeps the keys in the files too, where they have their own types.
    keys = {
        name: partitions.key_column(
            name, [file.keys.get(name) for file in files], schemas, request.column_types.get(name)
        )
        for name in names
        if not schemas or not all(name in schema.names for schema in schemas)
    }
    left = _left_to_test(alternatives, keys, schemas, len(files))
    for at, one in enumerate(found):
        if isinstance(one, Part):
            one.keys = {name: column[at : at + 1] for name, column in keys.items()}
        # A partition that the filter rules out may be damaged, or still being written.
        elif not parts or left is None or left[at]:
            raise one
    if len(parts) > 1 and all(part.is_text for part in parts):
        _type_by_all_rows(parts, format, request)
    if left is not None:
        _choose_groups(
            parts, [own for own, one in zip(left, found, strict=True) if isinstance(one, Part)], request
        )
    return parts


def names_in(parts: list[Part]) -> list[str]:
    """Every name by which a column or a level of the index can be asked for."""
    ranges = [part.range.name for part in parts if part.range is not None and part.range.name is not None]
    columns = [name for part in parts for name in (*part.held.schema.names, *part.keys)]
    return list(dict.fromkeys([*columns, *map(str, ranges)]))


def read_parts(parts: list[Part], request: Request) -> Rows:
    # A column that is the index of one part belongs to the index of all.
    named = [part.levels if part.range is None else [part.range.name] for part in parts]
    levels = next((names for names in named if names and None not in names), [])
    needed = None if request.columns is None else [*request.columns, *map(str, levels)]
    pieces = _each(lambda part: _read(part, needed, request), parts, [part.file for part in parts])
    if len(pieces) == 1:
        return pieces[0]
    count = sum(piece.length for piece in pieces)
    pieces = [_with_index_from(piece, levels) if piece.labels is None else piece for piece in pieces]
    # A part with no rows has no say in the kind of index.
    counted = [(part, piece) for part, piece in zip(parts, pieces, strict=True) if part.held.num_rows] or [
        (parts[0], pieces[0])
    ]
    indexes = [
        pd.RangeIndex(part.held.num_rows)[part.positions()] if piece.labels is None else piece.labels
        for part, piece in counted
    ]
    index = None
    if len({one.nlevels for one in indexes}) > 1:
        pieces = list(map(_with_index_as_columns, pieces))
    elif any(piece.labels is not None for _, piece in counted):
        index = labels.joined(indexes)
    tables = [piece.table if piece.table.num_columns else _placeholder(piece) for piece in pieces]
    table = joining.joined(tables)
    is_placeholder = any(not piece.table.num_columns for piece in pieces)
    return Rows(table.drop_columns(_NOTHING) if is_placeholder else table, index, count)


_NOTHING = "\0"


def _placeholder(piece: Rows) -> pa.Table:
    return pa.table({_NOTHING: pa.nulls(piece.length)}, metadata=piece.table.schema.metadata)


def _each(work: Callable[[Any], T], items: Sequence[Any], files: Sequence[Listed]) -> list[T]:
    # The same file object may be listed twice, and has one position.
    if len(items) == 1 or any(file.source.file is not None for file in files):
        return list(map(work, items))
    with ThreadPoolExecutor(min(_MOST_THREADS, pa.cpu_count())) as pool:
        return list(pool.map(work, items))


def _about(file: Listed) -> Any:
    return nullcontext() if file.title is None else about_file(file.title)


def _opened(file: Listed, format: str | None, request: Request) -> Part:
    with _about(file):
        kind = format_of(file.source, format, request)
        if request.memory_map and not kind.can_map:
            raise InvalidValueError(
                "memory_map=True needs Arrow IPC, .npy or .fbin, whose values lie in the file as they "
                "would in memory; leave it out, or save the frame as .arrow with ag.write"
            )
        content = kind.read(file.source, request)
        if (
            not isinstance(content, ParquetFooter)
            and not getattr(content, "columns", content)
            and request.columns is not None
        ):
            # With none of its columns, it would not know how many rows it has.
            content = kind.read(file.source, replace(request, columns=None))
        if not isinstance(content, dict):
            stored_form.stated_columns(content.schema)
        return Part(file, content, kind.is_text)


def _type_by_all_rows(parts: list[Part], format: str | None, request: Request) -> None:
    """`501` in one text file and `00501` in the next make a column of text, as they would in one file."""
    names = joining.only_text_holds([part.held for part in parts])
    if names:
        as_text = replace(request, column_types=request.column_types | dict.fromkeys(names, pa.string()))
        files = [part.file for part in parts]
        again = _each(lambda file: _opened(file, format, as_text), files, files)
        for part, opened in zip(parts, again, strict=True):
            part.held = with_stated_types(opened.held, as_text.column_types)
    for part, table in zip(parts, joining.with_own_keys([part.held for part in parts]), strict=True):
        part.held = table


def _left_to_test(
    alternatives: Alternatives | None, keys: dict[str, pa.Array], schemas: list[pa.Schema], count: int
) -> list[Alternatives] | None:
    if alternatives is None:
        return None
    alone = {name: column for name, column in keys.items() if not any(name in one.names for one in schemas)}
    return parquet_filters.given_keys(alternatives, pa.table(alone)) if alone else [alternatives] * count


def _choose_groups(parts: list[Part], left: list[Alternatives], request: Request) -> None:
    footers = [part.content for part in parts if isinstance(part.content, ParquetFooter)]
    if len(footers) < len(parts):
        return
    schemas = [
        pa.schema([*part.held.schema, *((name, key.type) for name, key in part.keys.items())])
        for part in parts
    ]
    decidable = parquet_filters.decidable_among(schemas, request.column_types)

    def matching(at: int) -> list[int]:
        with _about(parts[at].file):
            own = [list(filter(decidable, all_of)) for all_of in left[at]]
            return parquet_filters.matching_groups(
                footers[at], own, parts[at].range, parts[at].wanted(request.columns)
            )

    chosen = _each(matching, range(len(parts)), [part.file for part in parts])
    if all(
        len(groups) == footer.metadata.num_row_groups for groups, footer in zip(chosen, footers, strict=True)
    ):
        return
    shown = {
        name
        for schema in schemas
        for name in schema.names
        if request.columns is None or name in request.columns
    }
    traits = []
    for part, footer in zip(parts, footers, strict=True):
        present = {*footer.schema.names, *(name for name, key in part.keys.items() if not key.null_count)}
        traits.append(parquet_filters.traits_of(footer, part.wanted(request.columns), shown - present))
    for part, groups in zip(parts, parquet_filters.with_witnesses(traits, chosen), strict=True):
        part.groups = groups


def _read(part: Part, names: Sequence[str] | None, request: Request) -> Rows:
    with _about(part.file):
        held, wanted, positions = part.held, part.wanted(names), part.positions()
        table = held.read(wanted, part.groups) if isinstance(held, ParquetFooter) else held.select(wanted)
        count = held.num_rows if isinstance(positions, slice) else len(positions)
        keys = {
            name: key.take(np.zeros(count, np.int8))
            for name, key in part.keys.items()
            if names is None or name in names or name in part.levels
        }
        table = _retyped(partitions.with_keys(table, keys), request)
        index, levels = labels.stored_levels(table, part.levels)
        if part.range is not None:
            index = part.range[positions]
            if str(index.name) in request.column_types and index.name not in table.column_names:
                index = labels.of_columns(_retyped(pa.table({str(index.name): index.to_numpy()}), request))
        table = table.drop_columns(levels)
        metadata = pandas_metadata.without_index(table.schema.metadata, table.column_names)
        return Rows(table.replace_schema_metadata(metadata), index, count)


def _retyped(table: pa.Table, request: Request) -> pa.Table:
    if not request.column_types:
        return table
    metadata = pandas_metadata.as_objects(table.schema.metadata, set(request.column_types))
    return with_stated_types(table, request.column_types).replace_schema_metadata(metadata)


def _with_index_from(piece: Rows, levels: list[Any]) -> Rows:
    if not levels or any(piece.table.column_names.count(name) != 1 for name in levels):
        return piece
    return Rows(piece.table.drop_columns(levels), labels.of_columns(piece.table.select(levels)), piece.length)


def _with_index_as_columns(piece: Rows) -> Rows:
    """No one index holds labels of one level and of two."""
    if piece.labels is None:
        return piece
    columns = dict(zip(piece.table.column_names, piece.table.columns, strict=True))
    for at, name in enumerate(piece.labels.names):
        title = f"__index_level_{at}__" if name is None or str(name) in columns else str(name)
        columns[title] = pa.array(piece.labels.get_level_values(at))
    return Rows(pa.table(columns, metadata=piece.table.schema.metadata), None, piece.length)
