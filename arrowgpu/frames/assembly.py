"""Results made of the columns of two frames, which may belong to different libraries."""

from collections.abc import Hashable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from arrowgpu.backends.placement import move_array
from arrowgpu.extensions.arrow.polars_columns import to_polars
from arrowgpu.frames import convert
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.assemblers import ArrowAssembler, Assembler, PandasAssembler, PolarsAssembler
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.libraries import adapt

_ON_HOST: dict[str, type[Assembler]] = {
    "pandas": PandasAssembler,
    "pyarrow": ArrowAssembler,
    "polars": PolarsAssembler,
}


def assembler_for(frame: Adapter) -> Assembler:
    if frame.library == "cudf":
        return import_module("arrowgpu.frames.cudf.assembler").CudfAssembler(frame.data)
    return _ON_HOST[frame.library](frame.data)


def rows_at(frame: Adapter, positions: np.ndarray, columns: Sequence[int] | None = None) -> Any:
    """A frame of these columns, or of all, at host positions."""
    columns = range(len(frame.names())) if columns is None else columns
    return frame.take(move_array(positions, frame.device), columns, {})


class JoinColumns(NamedTuple):
    """Some of left's columns, some of right's, right's labels and the distances."""

    left: Sequence[int]
    right: Sequence[int]
    names: Sequence[Hashable]
    """One for each of those, in that order."""
    order: Sequence[int]
    """Which of them comes first in the result, which second, and so on."""


def joined(
    left: Adapter, right: Adapter, pairs: tuple[np.ndarray, np.ndarray, np.ndarray], chosen: JoinColumns
) -> Any:
    """`pairs` holds a left position, a right position (-1 for none) and a distance for each result row."""
    left_columns, right_columns, names, order = chosen
    left_rows, right_rows, distances = pairs
    matched = right_rows >= 0
    if not matched.all():
        right_rows = right_rows[matched]
    ours, theirs = _taken(left, left_rows, left_columns), _taken(right, right_rows, right_columns)
    is_foreign = left.library != right.library
    labels = theirs.labels(portable=is_foreign)
    columns = [*theirs.columns(), theirs.numbers(right_rows.copy()) if labels is None else labels]
    if is_foreign:
        columns = _converted(theirs, names[len(left_columns) : -1], columns, left.library)
    columns.append(ours.numbers(distances.copy() if len(right_rows) == len(matched) else distances[matched]))
    return ours.frame_in_order(names, [*ours.columns(), *_spread(ours, columns, matched)], order)


def looked_up(frame: Adapter, source: Adapter, at: int, positions: np.ndarray, name: Hashable) -> Any:
    """A series aligned with `frame`, of the values in a column of `source` at `positions`; -1 gives null."""
    found = positions >= 0
    ours, theirs = assembler_for(frame), _taken(source, positions[found], [at])
    columns = theirs.columns()
    if frame.library != source.library:
        columns = _converted(theirs, [source.names()[at]], columns, frame.library)
    return ours.series(name, _spread(ours, columns, found)[0])


def _taken(frame: Adapter, positions: np.ndarray, columns: Sequence[int] | None) -> Assembler:
    return assembler_for(adapt(rows_at(frame, positions, columns)))


def _spread(assembler: Assembler, columns: list[Any], present: np.ndarray) -> list[Any]:
    if present.all():
        return columns
    slots = np.where(present, np.cumsum(present) - 1, -1)
    return [assembler.spread(column, slots) for column in columns]


def _converted(owner: Assembler, names: Sequence[Hashable], columns: list[Any], library: str) -> list[Any]:
    """Only the rows that a result needs come this way, never a whole frame."""
    # The names are for error messages, and the numbers keep them distinct.
    bare = owner.bare_frame([f"{name!r} [{at}]" for at, name in enumerate(names)], columns)
    if library == "cudf":
        return assembler_for(adapt(convert.to_cudf(bare))).columns()
    if library == "pandas":
        arrays = PandasAssembler(convert.to_pandas(bare)).columns()
        # Arrow's conversion leaves the codes of categories read-only.
        return [
            array.copy() if isinstance(array, pd.Categorical) else _with_nullable_flags(array)
            for array in arrays
        ]
    table = convert.to_arrow(bare)
    if library == "pyarrow":
        return ArrowAssembler(table).columns()
    return [to_polars("", column) for column in table.columns]


def _with_nullable_flags(converted: Any) -> Any:
    """The libraries' own conversions make objects of booleans if any is null."""
    is_flags = converted.dtype == object and pd.api.types.infer_dtype(converted) == "boolean"
    return pd.array(converted, "boolean") if is_flags else converted
