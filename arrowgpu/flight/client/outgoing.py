"""A user's frames and queries as the batches and tickets that a client sends."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.accessor.arguments.conditions import ValueLists, excluded_values
from arrowgpu.accessor.arguments.queries import Queries, read_queries, read_sparse_queries, read_token_queries
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.flight.protocol import limits, messages
from arrowgpu.flight.protocol.arrow_types import without_views
from arrowgpu.flight.protocol.messages import Unit
from arrowgpu.frames import arrow_columns
from arrowgpu.frames.convert import to_arrow
from arrowgpu.frames.libraries import try_adapt
from arrowgpu.frames.tokens import as_lists
from arrowgpu.index.originals import moved
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.tokens import Tokens

_FLOAT64 = np.dtype("<f8")
_JSON_ENTRY_BYTES = 48
_PLAIN_NUMBERS = {int, float}


def is_frame(data: Any) -> bool:
    return try_adapt(data) is not None


def unit_of(frame: Any) -> Unit:
    table = to_arrow(frame)
    if not isinstance(table, pa.Table):
        raise InvalidTypeError(
            f"expected a frame and found a {type(frame).__name__}; make a frame of it first"
        )
    if not table.num_columns:
        raise InvalidValueError("expected a frame with one column or more, and found none")
    return messages.batches_of(without_views(table))


def units_of(batches: Any) -> Iterator[Unit]:
    """One frame, or any number, each converted only when it is wanted."""
    if is_frame(batches):
        return map(unit_of, [batches])
    if not isinstance(batches, Iterable) or isinstance(batches, str | bytes | Mapping | np.ndarray):
        raise InvalidTypeError(
            "expected a frame of pandas, Polars, cuDF or pyarrow, or an iterable of them, "
            f"and found a {type(batches).__name__}"
        )
    return _in_known_types(map(unit_of, batches))


def _in_known_types(units: Iterator[Unit]) -> Iterator[Unit]:
    """An object column without a value has no type of its own, and takes the one that it had before."""
    known: dict[str, pa.DataType] = {}
    for unit in units:
        for at, field in enumerate(unit[0].schema):
            if not pa.types.is_null(field.type):
                known[field.name] = field.type
            elif (kind := known.get(field.name)) is not None:
                unit = [
                    batch.set_column(at, field.with_type(kind), pa.nulls(len(batch), kind)) for batch in unit
                ]
        yield unit


def flat_values(query: Any) -> bytes | None:
    """The usual query, which means the same whatever the column, as float64. None for any other."""
    if type(query) is list and query and set(map(type, query)) <= _PLAIN_NUMBERS:
        try:
            query = np.array(query, _FLOAT64)
        except OverflowError:
            return None
    is_usual = type(query) is np.ndarray and query.ndim == 1 and query.size and query.dtype.kind in "fiu"
    return query.astype(_FLOAT64, copy=False).tobytes() if is_usual else None


def is_maxsim(metric: Any) -> bool:
    return isinstance(metric, str) and metric == Metric.MAXSIM


def queries_for(query: Any, vectors: Callable[[], dict[str, Any]], on: Any, metric: Any) -> Queries:
    """`vectors` describes the table's vector columns, which settle what a query means."""
    if is_maxsim(metric):
        return read_token_queries(query)
    found = [column for name, column in vectors().items() if on in (None, name)]
    column = found[0] if len(found) == 1 else None
    if column is not None and column["kind"] == "sparse":
        rows, is_batch = read_sparse_queries(query, column["shape"][0])
    else:
        rows, is_batch = read_queries(query, None if column is None else tuple(column["shape"]))
    return Queries(moved(rows, "cpu"), is_batch)


def unit_of_queries(queries: Mapping[str, Queries], exclude: Any) -> tuple[Unit, dict[str, str] | None]:
    """A batch of queries beside the values that each excludes, and the command's field that names those."""
    columns = {name: _written(own.rows) for name, own in queries.items()}
    count, is_batch = len(next(iter(columns.values()))), any(own.is_batch for own in queries.values())
    spare, names = (name for at in itertools.count() if (name := f"exclude {at}") not in queries), {}
    for column, lists in excluded_values(exclude, count, is_batch).items():
        names[column_name(column, "exclude")] = own = next(spare)
        with about(f"exclude: column {column!r}"):
            columns[own] = _list_column(lists)
    return [pa.record_batch(columns)], names or None


def column_name(name: Any, argument: str) -> str:
    if not isinstance(name, str):
        raise InvalidTypeError(f"{argument}: a served table's columns are named by text, not by {name!r:.60}")
    return name


def _written(rows: Any) -> pa.Array:
    if isinstance(rows, Tokens):
        return as_lists(rows)
    # They are sent before the call returns, so the caller's own memory will do.
    return arrow_columns.write(Dense(rows.values, rows.valid) if isinstance(rows, Dense) else rows)


def _list_column(lists: ValueLists) -> pa.Array:
    limits.check_excluded(int(np.diff(lists.offsets).max(initial=0)))
    values = pd.Series(lists.values, dtype=lists.values.dtype, copy=False).to_frame("values")
    return pa.LargeListArray.from_arrays(lists.offsets, messages.as_one(unit_of(values)).column(0))


def single(rows: Vectors, room: int) -> bytes | dict[str, Any] | None:
    """One query as a ticket with `room` bytes to spare carries it. None if only an exchange can."""
    nbytes = rows.values.size * (_FLOAT64.itemsize if isinstance(rows, Dense) else _JSON_ENTRY_BYTES)
    if rows.has_nulls or rows.dtype.kind == "c" or nbytes + _JSON_ENTRY_BYTES > room:
        return None
    if isinstance(rows, Dense):
        return rows.values.astype(_FLOAT64).tobytes()
    return {"indices": rows.csr.indices.tolist(), "values": rows.values.astype(_FLOAT64).tolist()}
