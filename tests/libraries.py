"""The `library` fixture: one test, run on every way of holding a vector column.

Frames are built and read with each library's own calls, never with arrowgpu's conversions, but for
`polars_frame`.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.extensions.arrow.polars_columns import has_extension_types, to_polars

ON_GPU = pytest.mark.gpu


def lists_of(rows, nulls=()):
    """Plain Arrow lists, nested once an axis, in which null rows take no room."""
    arrow_type = pa.from_numpy_dtype(rows.dtype)
    for _ in rows.shape[1:]:
        arrow_type = pa.list_(arrow_type)
    return pa.array([None if at in nulls else row.tolist() for at, row in enumerate(rows)], arrow_type)


def tensors_of(rows, nulls=()):
    arrow_type = pa.fixed_shape_tensor(pa.from_numpy_dtype(rows.dtype), rows.shape[1:])
    mask = pa.array(np.isin(np.arange(len(rows)), list(nulls))) if nulls else None
    storage = pa.FixedSizeListArray.from_arrays(rows.ravel(), type=arrow_type.storage_type, mask=mask)
    return pa.ExtensionArray.from_storage(arrow_type, storage)


def objects_of(rows, nulls=()):
    return np.fromiter((None if at in nulls else row for at, row in enumerate(rows)), object, len(rows))


def is_matrix(values):
    return isinstance(values, np.ndarray) and values.ndim > 1


class Library:
    device = "cpu"
    has_index = False
    is_typed = True

    def frame(self, columns, nulls=(), index=None):
        """Each matrix among `columns` becomes a vector column whose rows at `nulls` are null."""
        made = {
            name: self.vectors(values, nulls) if is_matrix(values) else values
            for name, values in columns.items()
        }
        return self.assemble(made, index)

    def numbered(self, rows, nulls=(), index=None):
        return self.frame({"id": np.arange(len(rows)), "embedding": rows}, nulls, index)

    def series(self, rows, nulls=()):
        return self.frame({"embedding": rows}, nulls)["embedding"]

    def scalars(self, values):
        return self.frame({"values": values})["values"]

    def names(self, frame):
        return list(frame.columns)

    def values(self, column):
        return column.to_arrow().to_pylist()

    def matrix(self, column):
        """A vector column's rows, flattened."""
        return np.array([np.ravel(row) for row in self.values(column)])

    def row(self, column, at):
        return column[at]

    def slice(self, frame, start, stop):
        return frame[start:stop]


class Indexed(Library):
    has_index = True

    def row(self, column, at):
        return column.iloc[at]

    def slice(self, frame, start, stop):
        return frame.iloc[start:stop]


class Pandas(Indexed):
    def vectors(self, rows, nulls):
        column = ag.tensor(rows)
        column[list(nulls)] = None
        return column.to_device(self.device)

    def assemble(self, columns, index):
        return pd.DataFrame(columns, index=index)

    def values(self, column):
        return [None if missing else value for value, missing in zip(column, column.isna(), strict=True)]

    def labels(self, frame):
        return frame.index.tolist()

    def concat(self, frames):
        return pd.concat(frames, ignore_index=True)


class PandasOnDevice(Pandas):
    device = "cuda:0"


class PandasObjects(Pandas):
    is_typed = False

    def vectors(self, rows, nulls):
        return objects_of(rows, nulls)


class Arrow(Library):
    def vectors(self, rows, nulls):
        return tensors_of(rows, nulls)

    def assemble(self, columns, index):
        return pa.table(columns)

    def names(self, frame):
        return frame.column_names

    def values(self, column):
        return column.to_pylist()

    def concat(self, frames):
        return pa.concat_tables(frames)


class ArrowLists(Arrow):
    is_typed = False

    def vectors(self, rows, nulls):
        return lists_of(rows, nulls)


class Polars(Library):
    is_typed = False

    def __init__(self):
        self.module = pytest.importorskip("polars")

    def vectors(self, rows, nulls):
        arrays = self.module.Series(rows)
        return arrays.gather([None if at in nulls else at for at in range(len(rows))]) if nulls else arrays

    def assemble(self, columns, index):
        return self.module.DataFrame(columns)

    def concat(self, frames):
        return self.module.concat(frames, rechunk=False)


def polars_with_extension_types():
    polars = pytest.importorskip("polars")
    if polars.__version__.startswith("1.") and not has_extension_types():
        pytest.skip("this Polars keeps no extension types")
    return polars


def polars_frame(table):
    """Without extension types, Polars can be given vector columns only as our verbs give them."""
    polars = pytest.importorskip("polars")
    if has_extension_types():
        return polars.from_arrow(table)
    return polars.DataFrame(list(map(to_polars, table.column_names, table.columns)))


def shared_slices(through_polars_with_nulls):
    """Parts of 20 rows that reach Arrow in place. Polars 1 exports a slice with nulls wrongly."""
    if through_polars_with_nulls and pytest.importorskip("polars").__version__.startswith("1."):
        return [slice(None)]
    return [slice(None), slice(3, 9), slice(10, 20)]


class PolarsTensors(Polars):
    is_typed = True

    def __init__(self):
        self.module = polars_with_extension_types()

    def vectors(self, rows, nulls):
        return self.module.Series(tensors_of(rows, nulls))


class Cudf(Indexed):
    device = "cuda:0"
    is_typed = False

    def __init__(self):
        self.module = pytest.importorskip("cudf")

    def vectors(self, rows, nulls):
        return lists_of(rows, nulls)

    def assemble(self, columns, index):
        frame = self.module.DataFrame.from_arrow(pa.table(columns))
        if index is not None:
            frame.index = self.module.from_pandas(index if isinstance(index, pd.Index) else pd.Index(index))
        return frame

    def labels(self, frame):
        return frame.index.to_pandas().tolist()

    def concat(self, frames):
        return self.module.concat(frames, ignore_index=True)


def _fixture_over(*kinds):
    @pytest.fixture(
        params=[
            pytest.param(kind, id=kind.__name__, marks=ON_GPU if kind.device != "cpu" else ())
            for kind in kinds
        ]
    )
    def each(request):
        return request.param()

    return each


library = _fixture_over(Pandas, PandasOnDevice, PandasObjects, Polars, PolarsTensors, Arrow, ArrowLists, Cudf)
indexed_library = _fixture_over(Pandas, PandasOnDevice, PandasObjects, Cudf)
arrow_library = _fixture_over(Polars, PolarsTensors, Arrow, ArrowLists)
