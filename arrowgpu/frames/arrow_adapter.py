"""pyarrow tables, record batches, arrays and chunked arrays."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgpu.extensions.arrow.lists import is_number, mask, null_mask
from arrowgpu.filters.masks import column_mask
from arrowgpu.filters.triples import Triple
from arrowgpu.frames import arrow_columns
from arrowgpu.frames.adapter import Adapter, Shape, as_array
from arrowgpu.vectors.kinds import Vectors


class ArrowAdapter(Adapter):
    library = "pyarrow"
    holds = frozenset({"cpu"})

    def column(self, at: int) -> pa.Array | pa.ChunkedArray:
        return self.data if self.is_series else self.data.column(at)

    def names(self) -> Sequence[Hashable]:
        return [None] if self.is_series else self.data.schema.names

    def type_name(self, at: int) -> str:
        return str(self.column(at).type)

    def vector_columns(self) -> list[int]:
        types = [self.data.type] if self.is_series else self.data.schema.types
        return [at for at, arrow_type in enumerate(types) if arrow_columns.holds_vectors(arrow_type)]

    def is_typed(self, at: int) -> bool:
        return arrow_columns.is_typed(self.column(at).type)

    def vectors(self, at: int, first: int | None = None, fallback_shape: Shape | None = None) -> Vectors:
        column = self.column(at)
        field = None if self.is_series else self.data.schema.field(at)
        return arrow_columns.read(column if first is None else column.slice(0, first), field, fallback_shape)

    def numbers(self, at: int) -> np.ndarray | None:
        column = self.column(at)
        if not is_number(column.type):
            return None
        return np.ma.array(column.to_numpy(zero_copy_only=False), mask=null_mask(column))

    def flags(self, at: int) -> np.ndarray | None:
        column = self.column(at)
        is_mask = pa.types.is_boolean(column.type) or pa.types.is_null(column.type)
        return mask(column.cast(pa.bool_())) if is_mask else None

    def passes(self, at: int, triple: Triple) -> np.ndarray:
        return column_mask(self.column(at), triple)

    def evaluated(self, expression: Any) -> pa.ChunkedArray:
        from pyarrow import acero

        table = self.data if isinstance(self.data, pa.Table) else pa.Table.from_batches([self.data])
        steps = [
            acero.Declaration("table_source", acero.TableSourceNodeOptions(table)),
            acero.Declaration("project", acero.ProjectNodeOptions([expression])),
        ]
        try:
            # Threads would not keep the rows in order.
            return acero.Declaration.from_sequence(steps).to_table(use_threads=False).column(0)
        except pa.ArrowException as error:
            raise ValueError(str(error).partition("\n")[0]) from error

    def take(self, positions: np.ndarray, columns: Sequence[int], added: Mapping[str, np.ndarray]) -> Any:
        schema = self.data.schema
        arrays = [self.taken(at, positions) for at in columns] + list(map(pa.array, added.values()))
        fields = [schema.field(at) for at in columns]
        fields += [pa.field(name, pa.from_numpy_dtype(values.dtype)) for name, values in added.items()]
        dropped = set(schema.names) - {schema.names[at] for at in columns}
        metadata = arrow_columns.without_range_index(schema, dropped)
        return type(self.data).from_arrays(arrays, schema=pa.schema(fields, metadata))

    def taken(self, at: int, positions: np.ndarray) -> pa.Array | pa.ChunkedArray:
        return _take(self.column(at), positions)

    def without(self, columns: Collection[int]) -> Any:
        return self.with_arrays({at: (pa.array(np.zeros(len(self), np.int8)), "int8") for at in columns})

    def replace(self, columns: Mapping[int, Vectors]) -> Any:
        return self.with_arrays(
            {at: (arrow_columns.write(rows), as_array(rows).dtype.name) for at, rows in columns.items()}
        )

    def with_arrays(self, columns: Mapping[int, tuple[pa.Array, str]]) -> Any:
        """Each new column comes with the name of its pandas dtype."""
        data = self.data
        if not columns:
            return data
        if self.is_series:
            array = columns[0][0]
            return (
                array if isinstance(data, pa.Array) else pa.chunked_array(getattr(array, "chunks", [array]))
            )
        names = data.schema.names
        for at, (array, _) in columns.items():
            data = data.set_column(at, names[at], array)
        return arrow_columns.with_pandas_dtypes(
            data, {names[at]: dtype for at, (_, dtype) in columns.items()}
        )


def _take(column: pa.Array | pa.ChunkedArray, positions: np.ndarray) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array):
        return _take_from_chunk(column, positions)
    if not len(positions):
        return column.slice(0, 0)
    if column.num_chunks == 1:
        return _take_from_chunk(column.chunk(0), positions)
    # Arrow would join all the chunks first: a copy of the whole column, for the sake of a few rows.
    starts = np.cumsum([0, *map(len, column.chunks)])
    order = np.argsort(positions)
    by_chunk = np.split(positions[order], np.searchsorted(positions[order], starts[1:-1]))
    parts = [
        _take_from_chunk(chunk, wanted - start)
        for chunk, wanted, start in zip(column.chunks, by_chunk, starts, strict=False)
        if len(wanted)
    ]
    return _take_from_chunk(pa.concat_arrays(parts), np.argsort(order))


def _take_from_chunk(array: pa.Array, positions: np.ndarray) -> pa.Array:
    try:
        return array.take(positions)
    except pa.ArrowNotImplementedError:
        # There is no kernel for string views, which Polars writes, at any depth of nesting.
        return pa.concat_arrays([array.slice(0, 0), *(array.slice(at, 1) for at in positions.tolist())])
