"""The `carrier` fixture: an Arrow column as each library would hold it, and the rows that a filter finds."""

from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import arrowgpu as ag
from arrowgpu.filters.tables import pushdown, table_mask
from arrowgpu.filters.triples import read_triples
from arrowgpu.flight.server.service import Server
from tests.libraries import tensors_of

NULLABLE = {
    pa.from_numpy_dtype(dtype.numpy_dtype): dtype
    for dtype in map(
        pd.api.types.pandas_dtype,
        [
            "boolean",
            "Float32",
            "Float64",
            *(f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 32, 64)),
        ],
    )
} | {pa.string(): pd.StringDtype("python")}


def line(count):
    return np.arange(count, dtype=np.float32)[:, None]


def table_of(column):
    return pa.table({"id": np.arange(len(column)), "x": column, "v": tensors_of(line(len(column)))})


def leaf_of(kind):
    return leaf_of(kind.value_type) if hasattr(kind, "value_type") else kind


class Carrier:
    def holds(self, kind):
        """Whether the library has a type with the same values."""
        return True

    def load(self, column):
        """A function from `where` to the positions of the rows that pass. The column is called "x"."""
        frame = self.frame(column)
        return lambda where: self.ids(
            ag.gpuvec(frame).search([0], k=len(column), on="v", where=where, columns=["id"])
        )

    def ids(self, hits):
        return hits["id"].to_numpy().tolist()


class Arrow(Carrier):
    def frame(self, column):
        """In chunks, of which one is empty and one starts inside its buffers."""
        return table_of(pa.chunked_array([column[:3], column[:0], column[3:]]))


class Pandas(Carrier):
    """NumPy's types where they will do, and objects elsewhere, as `to_pandas` gives them."""

    def series(self, column):
        if column.type == pa.uuid():
            cells = [None if cell is None else UUID(bytes=cell) for cell in column.storage.to_pylist()]
            return pd.Series(cells, dtype=object)
        if pa.types.is_list(column.type) and column.values.null_count:
            return pd.Series(column.to_pylist(), dtype=object)
        return column.to_pandas(integer_object_nulls=True)

    def holds(self, kind):
        return leaf_of(kind) != pa.time64("ns")

    def frame(self, column):
        count = len(column)
        return pd.DataFrame({"id": np.arange(count), "x": self.series(column), "v": ag.tensor(line(count))})


class PandasNullable(Pandas):
    def holds(self, kind):
        return kind in NULLABLE

    def series(self, column):
        return column.to_pandas(types_mapper=NULLABLE.get)


class PandasArrow(Pandas):
    def holds(self, kind):
        return kind != pa.string_view()

    def series(self, column):
        return pd.Series(pd.arrays.ArrowExtensionArray(column))


class PandasObjects(Pandas):
    def holds(self, kind):
        # Python's floats have 64 bits, and its objects no order of categories.
        is_kept = leaf_of(kind) not in (pa.float16(), pa.float32()) and not getattr(kind, "ordered", False)
        return is_kept and super().holds(kind)

    def series(self, column):
        nulls = [None, np.nan, pd.NA, pd.NaT]
        cells = [nulls[at % 4] if cell is None else cell for at, cell in enumerate(column.to_pylist())]
        return pd.Series(cells, dtype=object)


class Polars(Carrier):
    def __init__(self):
        self.module = pytest.importorskip("polars")

    def holds(self, kind):
        if pa.types.is_dictionary(kind):
            return kind.value_type == pa.string()
        if leaf_of(kind) == pa.float16():
            return hasattr(self.module, "Float16")
        # As binary, a UUID column would take any text.
        return leaf_of(kind) not in (pa.decimal256(50, 10), pa.uuid())

    def frame(self, column):
        pl, count = self.module, len(column)
        if getattr(column.type, "ordered", False):
            tested = pl.Series(column.to_pylist(), dtype=pl.Enum(column.dictionary.to_pylist()))
        else:
            tested = pl.Series(column)
        frame = pl.DataFrame({"id": np.arange(count), "x": tested, "v": line(count)})
        return pl.concat([frame[:3], frame[3:]], rechunk=False)


class Cudf(Carrier):
    def __init__(self):
        self.module = pytest.importorskip("cudf")

    def holds(self, kind):
        leaf, types = leaf_of(kind), pa.types
        if types.is_large_list(kind) or (types.is_list(kind) and types.is_date(leaf)):
            return False
        is_number = (
            types.is_integer(leaf) or leaf in (pa.float32(), pa.float64()) or types.is_decimal128(leaf)
        )
        is_time = types.is_timestamp(leaf) or types.is_duration(leaf) or types.is_date32(leaf)
        return is_number or is_time or leaf in (pa.bool_(), pa.string(), pa.large_string())

    def frame(self, column):
        """A slice, which starts inside its buffers."""
        padded = column.take([0, *range(len(column))])
        ids = np.arange(-1, len(column))
        table = pa.table({"id": ids, "x": padded, "v": [[float(at)] for at in ids]})
        return self.module.DataFrame.from_arrow(table).iloc[1:]


class Dask(Pandas):
    def __init__(self):
        pytest.importorskip("dask", "2025.1")

    def load(self, column):
        from tests.dask.spreading import spread

        frame = spread(self.frame(column), cuts=(0, len(column) // 2))

        def passing(where):
            hits = frame.gpuvec.search([0], k=len(column), on="v", where=where, columns=["id"])
            return self.ids(hits.compute(scheduler="synchronous"))

        return passing


class Flight(Carrier):
    def __init__(self, client):
        self.client = client

    def load(self, column):
        table = table_of(column)
        self.client.put("t", table[:3])
        self.client.put("t", table[3:], mode="append")
        return lambda where: self.ids(
            self.client.search("t", [0], k=len(column), on="v", where=where, columns=["id"])
        )


class Parquet(Carrier):
    """As a reader filters: it skips row groups by `pushdown`, and then takes `table_mask`."""

    def holds(self, kind):
        is_retyped = pa.types.is_dictionary(kind) and kind.value_type != pa.string()
        return not is_retyped and kind != pa.string_view()

    def load(self, column):
        sink = pa.BufferOutputStream()
        pq.write_table(table_of(column).drop_columns("v"), sink, row_group_size=3)
        file = ds.ParquetFileFormat().make_fragment(sink.getvalue())

        def passing(where):
            alternatives = read_triples(where)
            table = file.to_table(filter=pushdown(file.physical_schema, alternatives, "where"))
            return table["id"].to_numpy()[table_mask(table, alternatives, "where")].tolist()

        return passing


KINDS = [Arrow, Pandas, PandasNullable, PandasArrow, PandasObjects, Polars, Dask, Flight, Parquet]


@pytest.fixture(params=[*KINDS, pytest.param(Cudf, marks=pytest.mark.gpu)], ids=lambda kind: kind.__name__)
def carrier(request):
    if request.param is not Flight:
        yield request.param()
        return
    server = Server()
    try:
        with ag.connect(server.address) as client:
            yield Flight(client)
    finally:
        server.close()
    assert server._counters.read()["internal_errors"] == 0
