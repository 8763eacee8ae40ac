"""Reading a frame's vectors to compare them with each other, or with another frame's."""

from typing import Any, TypeAlias

import numpy as np

from arrowgpu.accessor.verbs.search import with_queries
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.tensor_type import shape_text
from arrowgpu.frames.adapter import Adapter, as_array
from arrowgpu.frames.columns import vectors_in
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.range_labels import with_named_range
from arrowgpu.frames.tokens import tokens_in
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.tokens import Tokens

DescribedColumn: TypeAlias = tuple[Adapter, int, str]
"""A frame, the position of its vector column, and what messages call that."""


def second_frame(data: Any, argument: str) -> Adapter:
    with about(argument):
        frame = data if isinstance(data, Adapter) else adapt(data)
    if frame.is_series:
        raise InvalidTypeError(f"{argument}: expected a frame and found a series; make a frame of it first")
    return adapt(with_named_range(data)) if frame.library == "pyarrow" and frame is not data else frame


def own_tokens(frame: Adapter, at: int, name: str) -> Tokens:
    with about(name):
        return tokens_in(frame, at)


def own_rows(frame: Adapter, at: int) -> Vectors:
    """The rows of a column that is to be compared with itself."""
    rows = _read(frame, at, frame.describe(at))
    return _nulls(frame) if rows is None else rows


def rows_and_queries(
    searched: DescribedColumn, asking: DescribedColumn, metric: Metric | None = None
) -> tuple[Any, Any]:
    """The rows of both columns, in forms that can be compared."""
    if metric is Metric.MAXSIM:
        tokens = own_tokens(*searched)
        return tokens, tokens if searched[:2] == asking[:2] else own_tokens(*asking)
    rows = _read(*searched)
    queries = rows if searched[:2] == asking[:2] else _read(*asking)
    # A column with no values may not say how wide its rows are, and matches nothing whatever they are.
    if rows is None or queries is None:
        return _nulls(searched[0]), _nulls(asking[0])
    have_axes = min(len(rows.cell_shape), len(queries.cell_shape)) > 1
    if rows.width != queries.width or (have_axes and rows.cell_shape != queries.cell_shape):
        raise InvalidValueError(
            f"expected vectors of one shape, and {asking[2]} has {shape_text(queries.cell_shape)} values in "
            f"a row where {searched[2]} has {shape_text(rows.cell_shape)}; embed both with the same model"
        )
    if type(rows) is type(queries):
        return rows, queries
    with about(searched[2]):
        same, asked = with_queries(searched[0], searched[1], as_array(queries))
    return same, asked.rows


def _read(frame: Adapter, at: int, name: str) -> Vectors | None:
    """The column's rows, or None if it has no row that is not null."""
    if not len(frame) or at in frame.blank_columns():
        return None
    with about(name):
        rows = vectors_in(frame, at)
    return rows if rows.valid is None or rows.valid.any() else None


def _nulls(frame: Adapter) -> Dense:
    # Bytes, because every metric takes them.
    return Dense.nulls(len(frame), (1,), np.dtype(np.uint8))
