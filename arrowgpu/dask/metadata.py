"""A row that stands for a Dask frame. A verb run on it finds the caller's mistakes and the result's types."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from arrowgpu import errors, options
from arrowgpu.dask.partitions import dtypes_of, is_blank, ones, position_of
from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.vector_array import VectorDtype
from arrowgpu.frames.adapter import Adapter, as_array
from arrowgpu.frames.assembly import assembler_for
from arrowgpu.frames.columns import column_named, vector_column, vector_columns, vectors_in
from arrowgpu.frames.libraries import adapt

_ROWS_SAMPLED = 1024
_AS_TEXT = (
    "Dask turns a column of objects into text, which loses digits; give it ag.tensor(column) instead, or set "
    "Dask's 'dataframe.convert-string' to False. If it was text all along, read it with "
    ".astype('tensor[float32, WIDTH]')"
)


@contextmanager
def rehearsal() -> Iterator[None]:
    """Work on samples: the client may have no GPU, and their warnings would come again."""
    with errors.collecting_warnings(), options.option_context(device="cpu"):
        yield


def vector_name(data: Any, on: Any, argument: str = "on") -> Hashable:
    """The name of the column `on`, or else of the only one that holds vectors."""
    meta = adapt(data._meta)
    if meta.is_series or on is not None:
        at = 0 if meta.is_series else column_named(meta, on, argument)
        refuse_text(meta, at)
        if at not in possible_vectors(meta):
            raise InvalidTypeError(
                f"{meta.describe(at)}: expected vectors and found {meta.type_name(at)}; name another column"
            )
        return meta.names()[at]
    candidates = meta.vector_columns()
    if not any(map(meta.is_typed, candidates)):
        candidates = plain_columns(meta)
    if not candidates and any(_is_text(meta, at) for at in range(len(meta.names()))):
        raise InvalidValueError(
            f"the frame has no vector column among {list(meta.names())!r:.400}. {_AS_TEXT}"
        )
    return meta.names()[vector_column(_among_others(data, candidates))]


def vector_series(data: Any, on: Any) -> Any:
    """The column that `vector_name` names, as a Dask series."""
    name = vector_name(data, on)
    return data if data.ndim == 1 else data[name]


def vector_names(data: Any) -> list[Hashable]:
    meta = adapt(data._meta)
    return [meta.names()[at] for at in vector_columns(_among_others(data, plain_columns(meta)))]


def possible_vectors(meta: Adapter) -> list[int]:
    """The columns of vectors, and those of objects, which Dask's metadata says no more about."""
    return sorted({*meta.vector_columns(), *meta.blank_columns()})


def plain_columns(meta: Adapter) -> list[int]:
    """The columns that may hold vectors, of a width that their type does not give a sample."""
    dtypes = dtypes_of(meta)
    return [at for at in possible_vectors(meta) if not isinstance(dtypes[at], VectorDtype)]


def refuse_text(meta: Adapter, at: int) -> None:
    if _is_text(meta, at):
        raise InvalidTypeError(f"{meta.describe(at)}: expected vectors and found text. {_AS_TEXT}")


def sample_of(data: Any, read: Sequence[Hashable]) -> Any:
    """One row: a vector in each typed column and in each plain one of `read`, and null in the others.

    A plain column's vector is its first, which has to be computed.
    """
    meta = adapt(data._meta)
    names, columns = meta.names(), _null_columns(meta, 1)
    for at, dtype in enumerate(dtypes_of(meta)):
        if isinstance(dtype, VectorDtype):
            columns[at] = ones(dtype, 1)
    for at in plain_columns(meta):
        if names[at] in read and len(first := _first_value(data, names[at])):
            (columns[at],) = assembler_for(adapt(first.to_frame())).columns()
    assembler = assembler_for(adapt(type(_as_frame(meta.data))({"row": [0]})))
    return assembler.series(names[0], columns[0]) if meta.is_series else assembler.frame(names, columns)


def meta_of(result: Any, source: Any) -> Any:
    """The metadata of a series like the sample's `result`, aligned with the Dask frame or series `source`."""
    return null_series(result.iloc[:0], source._meta)


def null_series(meta: Any, aligned_with: Any) -> Any:
    """Nulls of a series' type, with a frame's or a series' index. Whole numbers become nullable."""
    (column,) = _null_columns(adapt(meta), len(aligned_with))
    return assembler_for(adapt(_as_frame(aligned_with))).series(meta.name, column)


def dtype_of(data: Any, name: Hashable) -> Any:
    """The vector dtype of a typed or a plain column."""
    sample = adapt(sample_of(data, [name]))
    at = position_of(sample, name)
    with about(sample.describe(at)):
        return as_array(vectors_in(sample, at)).dtype


def _among_others(data: Any, candidates: list[int]) -> Adapter:
    """A sample in which lists that gave no vector do not count, if another column did give one."""
    names = adapt(data._meta).names()
    sample = adapt(sample_of(data, [names[at] for at in candidates]))
    found = sample.vector_columns()
    blank = [at for at in found if is_blank(sample, at)]
    return adapt(sample.without(blank)) if 0 < len(blank) < len(found) else sample


def _null_columns(meta: Adapter, count: int) -> list[Any]:
    assembler = assembler_for(adapt(_as_frame(meta.data)))
    return [assembler.spread(column, np.full(count, -1)) for column in assembler.columns()]


def _first_value(data: Any, name: Hashable) -> Any:
    """A series of the first value that is not null, if any. It is kept for as long as `data` is."""
    known = vars(data.expr).setdefault("_gpuvec_first_values", {})
    if name not in known:
        column = data if data.ndim == 1 else data[name]
        firsts = column.map_partitions(_first_in, meta=column._meta, enforce_metadata=False)
        found = firsts.partitions[0].compute()
        known[name] = found if len(found) or data.npartitions == 1 else firsts.compute().iloc[:1]
    return known[name]


def _first_in(column: Any) -> Any:
    head = column.iloc[:_ROWS_SAMPLED]
    head = head.dropna() if head.count() else column.dropna().iloc[:_ROWS_SAMPLED]
    frame, first = adapt(head), head.iloc[:1].copy()
    if not len(head) or not frame.vector_columns():
        return first
    try:
        rows = frame.vectors(0)
    except ArrowGpuError:
        # One row of tags or tokens would pass for a vector. If the column is used, its partition will object.
        return null_series(head.iloc[:0], first)
    # Python's lists have no value type, and the first may happen to hold only whole numbers.
    return frame.replace({0: rows}).iloc[:1].copy() if head.dtype == np.dtype(object) else first


def _as_frame(data: Any) -> Any:
    return data.to_frame() if data.ndim == 1 else data


def _is_text(meta: Adapter, at: int) -> bool:
    return isinstance(dtypes_of(meta)[at], pd.StringDtype)
