"""A verb of a series as a Polars expression, whose type is known before any row is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from arrowgpu import options
from arrowgpu.errors import ArrowGpuError, InvalidTypeError, about
from arrowgpu.extensions.arrow.polars_columns import from_polars, to_polars, without_extension
from arrowgpu.extensions.sparse_type import SparseVectorType
from arrowgpu.extensions.tensor_type import value_type_from
from arrowgpu.frames import arrow_columns
from arrowgpu.frames.libraries import adapt
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.sparse import Sparse

_RELEASE = tuple(int(part) for part in pl.__version__.split(".")[:2])
ASKS_FOR_TYPES = _RELEASE >= (1, 33)
"""Whether Polars learns a function's type by calling it on made-up rows. Before, it must be told."""


def _chosen_options() -> dict[str, Any]:
    chosen = {"device": options.device(), "memory_limit": options.memory_limit()}
    return {name: value for name, value in chosen.items() if value not in (None, "auto")}


@dataclass
class RowVerb:
    compute: Callable[..., Any]
    """Takes a series or an Arrow array for each input, and gives one."""
    gives_numbers: bool = False
    width: int = 1
    """A width of rows that `compute` takes, for an input whose type states none."""
    states_shape: bool = False
    """Whether the result's shape follows from the arguments alone."""
    typed_like: Callable[..., pl.Expr] | pl.DataType | None = None
    """For an older Polars: the result's type, or an expression of that type made of the inputs."""
    # Polars' threads do not see the caller's `option_context`.
    chosen: dict[str, Any] = field(default_factory=_chosen_options)

    def over(self, *inputs: pl.Expr) -> pl.Expr:
        if ASKS_FOR_TYPES:
            # Made-up rows have a value in place of this null.
            return pl.map_batches([*inputs, pl.lit(None, pl.Int8)], self._type_or_result, is_elementwise=True)
        told: Any = self.typed_like
        if told is None and _RELEASE == (1, 32):
            # 1.31 goes on without a type.
            raise _too_old("the type that this verb gives")
        told = pl.dtype_of(told(*inputs)) if _is_function(told) else told
        if len(inputs) == 1:
            return inputs[0].map_batches(self._told_result, told, is_elementwise=True)
        both = pl.struct(inputs[0], inputs[1].alias("the other vectors"))
        return both.map_batches(self._told_result_of_fields, told, is_elementwise=True)

    def _type_or_result(self, batches: Sequence[pl.Series]) -> pl.Series:
        *inputs, marker = batches
        first, dtype = inputs[0], self._rehearsed(inputs)
        if marker.null_count() < len(marker):
            # Polars would hide an error here. The rows themselves will raise it.
            return pl.Series(
                first.name, dtype=dtype or (pl.Float64 if self.gives_numbers else first.dtype)
            ).clear(len(first))
        return self._result(inputs, dtype)

    def _told_result_of_fields(self, both: pl.Series) -> pl.Series:
        return self._told_result(*both.struct.unnest())

    def _told_result(self, *inputs: pl.Series) -> pl.Series:
        told = self.typed_like
        if told is None:
            return self._result(inputs, self._rehearsed(inputs))
        if _is_function(told):
            if any(isinstance(batch.dtype, pl.Struct) for batch in inputs):
                raise _too_old("a verb's type on sparse vectors")
            schema = {str(at): batch.dtype for at, batch in enumerate(inputs)}
            told = pl.dtype_of(told(*map(pl.col, schema))).collect_dtype(schema)
        return self._result(inputs, told)

    def _result(self, inputs: Sequence[pl.Series], dtype: Any) -> pl.Series:
        name = inputs[0].name
        if dtype is not None and any(
            batch.null_count() == len(batch) and _sized(batch) is None for batch in inputs
        ):
            # Such a batch does not say how wide its rows are.
            return pl.Series(name, dtype=dtype).clear(max(map(len, inputs), key=lambda count: count != 1))
        with options.option_context(progress=False, **self.chosen), about("in one batch of rows"):
            result = self.compute(*_equally_long(inputs))
        result = _in_polars(name, from_polars(result), keeps_width=hasattr(dtype, "ext_name"))
        if result.dtype == dtype:
            return result
        if dtype is not None and _fits(result.dtype, dtype):
            return result.cast(dtype)
        if not ASKS_FOR_TYPES and dtype is not None:
            raise _too_old(f"that this gives {result.dtype}")
        raise InvalidTypeError(
            f"column {name!r}: the type {inputs[0].dtype} does not tell Polars that this gives "
            f"{result.dtype}; cast the column to pl.Array first, or call the verb on a series"
        )

    def _rehearsed(self, inputs: Sequence[pl.Series]) -> Any:
        """The result's type, from that of the inputs alone. None if the verb refuses them."""
        sized = list(map(_sized, inputs))
        width = next((rows.width for rows in sized if rows is not None), self.width)
        try:
            samples = [
                _sample(batch, width) if rows is None else rows
                for batch, rows in zip(inputs, sized, strict=True)
            ]
            with options.option_context(device="cpu"):
                result = self.compute(*map(arrow_columns.write, samples))
            is_known = self.states_shape or any(rows is not None for rows in sized)
            dtype = _in_polars("", result, keeps_width=is_known).dtype
        except ArrowGpuError:
            return None
        return dtype if is_known else _as_lists(dtype)


def _is_function(told: Any) -> bool:
    return told is not None and not isinstance(told, pl.DataType)


def _sized(batch: pl.Series) -> Vectors | None:
    """One null row of the batch's type, if that states the rows' shape."""
    try:
        return adapt(batch.clear(1)).vectors(0)
    except ArrowGpuError:
        return None


def _sample(batch: pl.Series, width: int) -> Vectors:
    """One null row of this width, for a type that states none."""
    kind = batch.clear().to_arrow().type
    if arrow_columns.is_sparse_struct(kind):
        return Sparse.nulls(1, width, value_type_from(kind.field("entries").type.value_type[1].type))
    axes = len(_axes(batch.dtype)[0])
    return adapt(batch.clear(1)).vectors(0, fallback_shape=(*[1] * (axes - 1), width))


def _equally_long(inputs: Sequence[pl.Series]) -> list[pl.Series]:
    """One row stands for all. The verbs know that only of their argument."""
    first, *others = inputs
    if len(first) == 1 and others and len(others[0]) != 1:
        first = first.gather(np.zeros(len(others[0]), np.int64))
    return [first, *others]


def _in_polars(name: str, array: Any, keeps_width: bool) -> pl.Series:
    """Only sparse rows keep their extension type, and only where it can state their width."""
    is_kept = keeps_width and isinstance(array.type, SparseVectorType)
    return to_polars(name, array if is_kept or not hasattr(array, "storage") else without_extension(array))


def _axes(dtype: Any) -> tuple[list[int | None], Any]:
    """The length of each level of lists, or None where it may vary; and the type of their values."""
    lengths: list[int | None] = []
    while isinstance(dtype, pl.List | pl.Array):
        lengths.append(dtype.size if isinstance(dtype, pl.Array) else None)
        dtype = dtype.inner
    return lengths, dtype


def _as_lists(dtype: Any) -> Any:
    return pl.List(_as_lists(dtype.inner)) if isinstance(dtype, pl.Array) else dtype


def _fits(found: Any, promised: Any) -> bool:
    (ours, leaf), (theirs, wanted) = _axes(found), _axes(promised)
    same_shape = len(ours) == len(theirs) and all(b in (a, None) for a, b in zip(ours, theirs, strict=True))
    return same_shape and (wanted.is_float() or (leaf.is_integer() and wanted.is_integer()))


def _too_old(what: str) -> InvalidTypeError:
    return InvalidTypeError(
        f"Polars {pl.__version__} cannot be told {what}; install Polars 1.33 or later, "
        "or call the verb on a series"
    )
