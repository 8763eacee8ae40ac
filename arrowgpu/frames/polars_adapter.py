"""Polars frames and series. Their vector columns are read through Arrow, without a copy."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from arrowgpu.extensions.arrow.polars_columns import from_polars, to_polars
from arrowgpu.filters.conditions import condition_for
from arrowgpu.filters.masks import column_mask
from arrowgpu.filters.triples import Triple
from arrowgpu.frames import arrow_columns, object_columns
from arrowgpu.frames.adapter import Adapter, Shape
from arrowgpu.frames.pandas.masks import objects_mask
from arrowgpu.vectors.kinds import Vectors

# Smaller chunks are joined sooner than they are read one by one.
_SMALLEST_CHUNK_BYTES = 256 << 10


class PolarsAdapter(Adapter):
    library = "polars"
    holds = frozenset({"cpu"})

    def column(self, at: int) -> pl.Series:
        return self.data if self.is_series else self.data.to_series(at)

    def names(self) -> Sequence[Hashable]:
        return [self.data.name] if self.is_series else self.data.columns

    def type_name(self, at: int) -> str:
        return str(self.column(at).dtype)

    def vector_columns(self) -> list[int]:
        dtypes = [self.data.dtype] if self.is_series else self.data.dtypes
        return [at for at, dtype in enumerate(dtypes) if self._holds_vectors(at, dtype)]

    def is_typed(self, at: int) -> bool:
        return hasattr(self.column(at).dtype, "ext_name") and arrow_columns.is_typed(self._arrow_type(at))

    def vectors(self, at: int, first: int | None = None, fallback_shape: Shape | None = None) -> Vectors:
        column = self.column(at) if first is None else self.column(at).head(first)
        if column.dtype == pl.Object:
            return object_columns.read(column.to_numpy(), fallback_shape)
        return arrow_columns.read(_in_chunks(column), None, fallback_shape)

    def numbers(self, at: int) -> np.ndarray | None:
        column = self.column(at)
        is_numbers = column.dtype.is_integer() or column.dtype.is_float()
        return np.ma.array(column.to_numpy(), mask=column.is_null().to_numpy()) if is_numbers else None

    def flags(self, at: int) -> np.ndarray | None:
        column = self.column(at)
        return _to_mask(column.cast(pl.Boolean)) if column.dtype in (pl.Boolean, pl.Null) else None

    def passes(self, at: int, triple: Triple) -> np.ndarray:
        # Polars would read a name such as "^x$" or "*" as a pattern.
        column = self.column(at).alias("tested")
        if column.dtype == pl.String:
            # Arrow's kernels would need a copy of the text.
            op, values = condition = condition_for(pa.string(), triple)
            if condition.is_direct:
                return _to_mask(condition.compare(column))
            found = column.is_in(pl.Series(values, dtype=pl.String).implode())
            return _to_mask(found if op == "in" else ~found)
        cells = self.objects(at)
        return column_mask(from_polars(column), triple) if cells is None else objects_mask(cells, triple)

    def evaluated(self, expression: pl.Expr) -> pl.Series:
        try:
            result = self.data.select(expression)
        except pl.exceptions.PolarsError as error:
            raise ValueError(str(error).partition("\n")[0]) from error
        if result.width != 1:
            raise ValueError(f"it gives {result.width} columns, where pl.all_horizontal would give one")
        # As in `filter`, one value stands for every row.
        return result.to_series().new_from_index(0, len(self)) if len(result) == 1 else result.to_series()

    def take(self, positions: np.ndarray, columns: Sequence[int], added: Mapping[str, np.ndarray]) -> Any:
        taken = pl.DataFrame([self.column(at) for at in columns])[positions].get_columns() if columns else []
        return pl.DataFrame(taken + [pl.Series(name, values) for name, values in added.items()])

    def without(self, columns: Collection[int]) -> Any:
        return self.with_arrays({at: np.zeros(len(self), np.int8) for at in columns})

    def replace(self, columns: Mapping[int, Vectors]) -> Any:
        return self.with_arrays({at: arrow_columns.write(rows) for at, rows in columns.items()})

    def objects(self, at: int) -> np.ndarray | None:
        """The cells of a column that Arrow cannot take. Polars would give its objects' addresses."""
        column = self.column(at)
        if column.dtype != pl.Object and not str(column.dtype).endswith("Int128"):
            return None
        return np.fromiter(column.to_list(), object, len(column))

    def with_arrays(self, columns: Mapping[int, Any]) -> Any:
        names = self.names()
        made = [to_polars(names[at], array) for at, array in columns.items()]
        if self.is_series:
            return made[0] if made else self.data.clone()
        return self.data.with_columns(made)

    def _holds_vectors(self, at: int, dtype: pl.DataType) -> bool:
        if dtype == pl.Object:
            return object_columns.holds_vectors(self.column(at).drop_nulls().head(64).to_numpy())
        may_hold = dtype.is_nested() or hasattr(dtype, "ext_name")
        return may_hold and arrow_columns.holds_vectors(self._arrow_type(at))

    def _arrow_type(self, at: int) -> pa.DataType:
        return self.column(at).clear().to_arrow().type


def _in_chunks(column: pl.Series) -> pa.Array | pa.ChunkedArray:
    """Polars would join the chunks first: a copy of the column, at every call."""
    chunks = column.n_chunks()
    if chunks == 1 or column.estimated_size() < chunks * _SMALLEST_CHUNK_BYTES:
        return from_polars(column)
    return pa.chunked_array(map(from_polars, column.get_chunks()))


def _to_mask(flags: pl.Series) -> np.ndarray:
    return flags.fill_null(False).to_numpy()
