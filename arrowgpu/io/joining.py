"""Several files' tables end to end, with each column in a type that holds all their values."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.errors import InvalidValueError, about
from arrowgpu.extensions.text.numbers import is_text
from arrowgpu.frames import categories
from arrowgpu.io import pandas_metadata, stored_form
from arrowgpu.io.text.json_lines import AS_OBJECTS

_LARGEST_EXACT_FLOAT = 2**53


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Columns are matched by name, and are null in the rows of a table that lacks them."""
    tables = stored_form.in_one_layout(list(tables))
    pieces: defaultdict[str, dict[int, pa.Table]] = defaultdict(dict)
    for at, table in enumerate(tables):
        for position, name in enumerate(table.column_names):
            if at in pieces[name]:
                raise InvalidValueError(f"a part has two columns called {name!r}; read the parts one by one")
            pieces[name][at] = table.select([position]).replace_schema_metadata()
    fields, columns = [], []
    for name, found in pieces.items():
        with about(f"its parts disagree about column {name!r}"):
            whole = _joined_column(
                [
                    found[at] if at in found else pa.table({name: pa.nulls(len(table))})
                    for at, table in enumerate(tables)
                ]
            )
        fields.append(whole.field(0))
        columns.append(whole.column(0))
    schemas = [table.schema for table in tables]
    schema = pa.schema(fields, stored_form.for_joined(schemas))
    return pa.Table.from_arrays(
        columns, schema=schema.with_metadata(pandas_metadata.for_joined(schemas, schema))
    )


def with_united_categories(table: pa.Table) -> pa.Table:
    """Ordered categories stay ordered only if every part agrees with the order that they then have."""
    for at, field in enumerate(table.schema):
        if not pa.types.is_dictionary(field.type) or table.column(at).num_chunks < 2:
            continue
        chunks = table.column(at).chunks
        column = pa.chunked_array(categories.unitable(chunks)).unify_dictionaries()
        places = (pc.index_in(chunk.dictionary, column.chunk(0).dictionary) for chunk in chunks)
        if field.type.ordered and not all(place.equals(place.sort()) for place in places):
            column = column.cast(pa.dictionary(column.type.index_type, column.type.value_type))
        table = table.set_column(at, field.with_type(column.type), column)
    return table


def only_text_holds(tables: Sequence[pa.Table]) -> list[str]:
    """The columns to which text files each gave a type of its own, when no one type holds them all."""
    by_name = defaultdict(list)
    for table in tables:
        for name, column in zip(table.column_names, table.columns, strict=True):
            if column.null_count < len(column):
                by_name[name].append(pa.table({name: column}))
    names = []
    for name, pieces in by_name.items():
        if not any(pa.types.is_nested(piece.field(0).type) for piece in pieces):
            try:
                _joined_column(pieces)
            except InvalidValueError:
                names.append(name)
    return names


def with_own_keys(tables: Sequence[pa.Table]) -> list[pa.Table]:
    """JSON objects keep their own keys when those differ between files, as they do within one."""
    forms = defaultdict(set)
    for table in tables:
        for field, column in zip(table.schema, table.columns, strict=True):
            if column.null_count < len(column):
                keys = frozenset(field.type.names) if pa.types.is_struct(field.type) else None
                forms[field.name].add("objects" if field.metadata == AS_OBJECTS else keys)
    mixed = {name: None not in found for name, found in forms.items() if len(found) > 1}

    def aligned(table: pa.Table) -> pa.Table:
        for at, field in enumerate(table.schema):
            if field.name in mixed and (pa.types.is_struct(field.type) or field.metadata == AS_OBJECTS):
                column = table.column(at)
                if pa.types.is_struct(field.type):
                    cells = (None if cell is None else json.dumps(cell) for cell in column.to_pylist())
                    column = pa.array(cells, pa.large_string())
                mark = AS_OBJECTS if mixed[field.name] else None
                table = table.set_column(at, pa.field(field.name, column.type, metadata=mark), column)
        return table

    return list(map(aligned, tables))


def _joined_column(pieces: list[pa.Table]) -> pa.Table:
    """Each piece has one column. They are tables so that Arrow also joins what their fields say."""
    kinds = list({str(piece.field(0).type): piece.field(0).type for piece in pieces}.values())
    try:
        if len(kinds) > 1:
            pieces = _promotable(pieces)
        whole = pa.concat_tables(pieces, promote_options="permissive")
        if len(kinds) > 1:
            _check_exact(pieces, whole.field(0).type)
    except InvalidValueError:
        raise
    except (pa.ArrowException, TypeError) as error:
        raise _disagreement(kinds, str(error)) from None
    # Arrow keeps what the first field says, even that of a part with no values.
    filled = (piece.field(0) for piece in pieces if piece.column(0).null_count < len(piece))
    if not whole.field(0).metadata and (said := next(filled, whole.field(0))).metadata == AS_OBJECTS:
        return whole.set_column(0, whole.field(0).with_metadata(said.metadata), whole.column(0))
    return whole


def _promotable(pieces: list[pa.Table]) -> list[pa.Table]:
    """`pieces` in types that Arrow can join."""
    columns = [piece.column(0) for piece in pieces]
    typed = [column for column in columns if not pa.types.is_null(column.type)]
    if len({getattr(column.type, "ordered", None) for column in typed}) > 1:
        columns = [_decoded(column) for column in columns]
    # A column with no values was given a type by chance: pandas makes floats of them, or text.
    filled = [column for column in columns if column.null_count < len(column)]
    if any(is_text(column.type) for column in columns) and not _have_a_common_type(columns):
        kept = [column.type for column in filled] or [pa.string(), pa.large_string(), pa.string_view()]
        columns = [column if column.type in kept else pa.nulls(len(column)) for column in columns]
    elif filled and all(pa.types.is_integer(column.type) for column in filled):
        beyond = any(column.type == pa.uint64() and pc.max(column).as_py() >= 2**63 for column in filled)
        large = any(
            max(-pc.min(column).as_py(), pc.max(column).as_py()) > _LARGEST_EXACT_FLOAT for column in filled
        )
        if large:
            columns = [column.cast(pa.uint64() if beyond else pa.int64()) for column in columns]
    if any(column.type == pa.string_view() for column in columns):
        columns = [column.cast(pa.large_string()) if is_text(column.type) else column for column in columns]
    return [
        piece if column.type == piece.field(0).type else pa.table([column], piece.column_names)
        for piece, column in zip(pieces, columns, strict=True)
    ]


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _have_a_common_type(columns: list[pa.ChunkedArray]) -> bool:
    with suppress(pa.ArrowException):
        pa.unify_schemas([pa.schema([("", column.type)]) for column in columns], promote_options="permissive")
        return True
    return False


def _check_exact(pieces: list[pa.Table], kind: pa.DataType) -> None:
    """Arrow checks whole numbers that become floats, but not decimals."""
    for column in (piece.column(0) for piece in pieces):
        is_rounded = pa.types.is_decimal(column.type) and pa.types.is_floating(kind)
        if is_rounded and not column.cast(kind).cast(column.type, safe=False).equals(column):
            raise _disagreement([column.type, kind], "floats would round the decimals")


def _disagreement(kinds: list[pa.DataType], reason: str) -> InvalidValueError:
    found = " and ".join(str(kind) for kind in kinds if not pa.types.is_null(kind))
    return InvalidValueError(
        f"it is {found:.300} ({reason:.200}); state one type in column_types, leave it out of columns=, "
        "or read the parts one by one"
    )
