"""The `where` argument, as one boolean a row."""

from functools import partial
from typing import Any

import numpy as np

from arrowgpu.backends.placement import move, move_array
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.filters.masks import REFUSALS, column_mask
from arrowgpu.filters.triples import MEMBERSHIPS, Triple, combined, expression_library, read_triples
from arrowgpu.frames import arrow_columns
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import column_named
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.frames.libraries import try_adapt
from arrowgpu.frames.pandas.adapter import flags_of
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense

_EXPECTED = "where must be a boolean mask or (column, op, value) triples"


def allowed_rows(frame: Adapter, where: Any) -> Array | None:
    if where is None:
        return None
    if type(where).__name__ == "ndarray" and where.dtype == bool and where.shape == (len(frame),):
        return where
    alternatives = read_triples(where)
    if alternatives is not None:
        return combined(alternatives, partial(_passes, frame))
    library = expression_library(where)
    mask = _as_mask(frame, where if library is None else _evaluated(frame, where, library))
    _check_length(frame, len(mask))
    return mask


def _passes(frame: Adapter, triple: Triple) -> Array:
    at = column_named(frame, triple.column, "where")
    tags = _as_tags(frame, at, triple) if frame.is_typed(at) else None
    try:
        if tags is None:
            return frame.passes(at, triple)
        return move_array(column_mask(tags, triple), frame.device)
    except REFUSALS as error:
        # Plain lists of numbers may be vectors or tags.
        held = "vectors or lists" if at in frame.vector_columns() else frame.type_name(at)
        raise triple.refusal(f"where: {frame.describe(at)}", held, error) from error


def _as_tags(frame: Adapter, at: int, triple: Triple) -> Any:
    """Lists of ids that happen to be equally long are typed by a conversion, and must still be tested."""
    rows = frame.vectors(at)
    if triple.op in MEMBERSHIPS and isinstance(rows, Dense) and rows.dtype.kind in "iu":
        return arrow_columns.write(move(rows, "cpu"))
    raise InvalidTypeError(f"where: {frame.describe(at)} holds vectors; filter on a column of scalars")


def _evaluated(frame: Adapter, expression: Any, library: str) -> Any:
    if frame.is_series:
        raise InvalidTypeError(
            f"where is a {library} expression, and there is no frame to evaluate it on; give a boolean mask"
        )
    if library != frame.library:
        raise InvalidTypeError(
            f"where is a {library} expression and the frame is of {frame.library}; give a boolean mask, or "
            "(column, op, value) triples such as ('year', '>', 2020)"
        )
    try:
        return frame.evaluated(expression)
    except ValueError as error:
        raise InvalidValueError(
            f"where: {library} cannot evaluate the expression: {error}; correct it, or give triples"
        ) from error


def _as_mask(frame: Adapter, where: Any) -> Array:
    series = try_adapt(where)
    if series is None:
        return _array_as_mask(unwrap(where))
    mask = series.flags(0) if series.is_series else None
    if mask is None:
        found = f"a series of {series.type_name(0)}" if series.is_series else "a frame"
        raise InvalidTypeError(f"{_EXPECTED}, and found {found}; compare it with something first")
    _check_length(frame, len(mask))
    if not frame.lines_up_with(series):
        raise InvalidValueError(
            "where is a Series whose index differs from the frame's, and masks are not aligned; "
            "pass where.reindex(frame.index) to go by label, or where.to_numpy() to go by position"
        )
    return mask


def _array_as_mask(where: Any) -> Array:
    if is_partitioned(where):
        raise InvalidTypeError("where is a Dask series and the frame is local; call .compute() on it first")
    if type(where).__module__ == "cupy" or hasattr(where, "__cuda_array_interface__"):
        import cupy

        array = cupy.asarray(where)
        mask = array if array.dtype == bool else None
    elif isinstance(where, list | tuple):
        array = np.fromiter(where, object, len(where))
        mask = flags_of(array)
    elif hasattr(type(where), "__array__") and hasattr(where, "shape"):
        keeps_nulls = isinstance(where, np.ma.MaskedArray) or hasattr(where, "isna")
        array = where if keeps_nulls else np.asarray(where)
        mask = flags_of(array)
    else:
        raise InvalidTypeError(f"{_EXPECTED}, and found {type(where).__name__} {where!r:.80}")
    if array.ndim != 1:
        raise InvalidValueError(f"where must hold one boolean a row, and has shape {tuple(array.shape)}")
    if mask is None:
        raise InvalidTypeError(
            f"{_EXPECTED}, and found values such as {array[:3].tolist()!r:.80}; "
            "for a list of positions, set them to True in a mask"
        )
    return mask


def _check_length(frame: Adapter, length: int) -> None:
    if length != len(frame):
        raise InvalidValueError(
            f"where has {length:,} values and the frame has {len(frame):,} rows; give one boolean a row"
        )
