"""The verbs of a Dask series that compute within each row. Each gives a lazy series."""

from typing import Any

from dask import is_dask_collection

from arrowgpu.dask.rowwise import series_verb
from arrowgpu.dask.verbs import DaskVerbs
from arrowgpu.errors import InvalidTypeError


class DaskRowVerbs(DaskVerbs):
    """An operand is one local vector for all the rows, or a Dask series with the same partitions."""

    __slots__ = ()

    def row_sum(self, *, out: None = None) -> Any:
        """The sum of each row's values.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.row_sum().compute().tolist()
        [7, 2]
        """
        return series_verb(self._data, "row_sum", out=out)

    def row_mean(self, *, out: None = None) -> Any:
        """The mean of each row's values.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.row_mean().compute().tolist()
        [3.5, 1.0]
        """
        return series_verb(self._data, "row_mean", out=out)

    def row_min(self, *, out: None = None) -> Any:
        """The smallest value of each row.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.row_min().compute().tolist()
        [3, 0]
        """
        return series_verb(self._data, "row_min", out=out)

    def row_max(self, *, out: None = None) -> Any:
        """The largest value of each row.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.row_max().compute().tolist()
        [4, 2]
        """
        return series_verb(self._data, "row_max", out=out)

    def row_argmax(self, *, out: None = None) -> Any:
        """Where each row's largest value first occurs.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.row_argmax().compute().tolist()
        [1, 1]
        """
        return series_verb(self._data, "row_argmax", out=out)

    def norm(self, ord: float = 2, *, out: None = None) -> Any:
        """The length of each row.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.norm().compute().tolist()
        [5.0, 2.0]
        """
        return series_verb(self._data, "norm", ord, out=out)

    def normalize(self, ord: float = 2) -> Any:
        """Each row divided by its `norm`.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.normalize().compute().tolist()
        [[0.6, 0.8], [0, 1]]
        """
        return series_verb(self._data, "normalize", ord)

    def dot(self, other: Any, *, out: None = None) -> Any:
        """Each row's product with `other`.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.dot(ds).compute().tolist()
        [25, 4]
        """
        return series_verb(self._data, "dot", other, out=out)

    def distance(self, other: Any, metric: str = "euclidean", *, out: None = None) -> Any:
        """Each row's distance to `other`.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.distance([0, 0]).compute().tolist()
        [5.0, 2.0]
        """
        return series_verb(self._data, "distance", other, metric, out=out)

    def matmul(self, matrix: Any) -> Any:
        """Each row times a local matrix.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.matmul([[1], [1]]).compute().tolist()
        [[7], [2]]
        """
        return series_verb(self._data, "matmul", matrix)

    def reshape(self, shape: Any) -> Any:
        """The column with cells of another shape.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.reshape((2, 1)).dtype
        tensor[int64, 2x1]
        """
        return series_verb(self._data, "reshape", shape)

    def astype(self, value_type: Any) -> Any:
        """The column with values of another type.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.astype("float32").dtype
        tensor[float32, 2]
        """
        return series_verb(self._data, "astype", value_type)

    def __getitem__(self, key: Any) -> Any:
        """Index within each cell.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec[:1].compute().tolist()
        [[3], [0]]
        """
        if any(map(is_dask_collection, key if isinstance(key, tuple) else [key])):
            raise InvalidTypeError(
                "every partition needs all of the index, so it must be local; compute it first"
            )
        return series_verb(self._data, "__getitem__", key)

    __iter__ = None

    def pack_bits(self) -> Any:
        """uint8 rows of the bits ``value > 0``.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.pack_bits().compute().tolist()
        [[192], [64]]
        """
        return series_verb(self._data, "pack_bits")

    def to_dense(self) -> Any:
        """A tensor column of the same rows.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.to_sparse().gpuvec.to_dense().compute().tolist()
        [[3, 4], [0, 2]]
        """
        return series_verb(self._data, "to_dense")

    def to_sparse(self) -> Any:
        """A sparse column of the values that are not zero.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.to_sparse().compute().tolist()
        [{0: 3, 1: 4}, {1: 2}]
        """
        return series_verb(self._data, "to_sparse")

    def gather_elements(self, pattern: Any) -> Any:
        """This column's values at each row's indices in the sparse Dask series `pattern`.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.gather_elements(ds.gpuvec.to_sparse()).compute().tolist()
        [{0: 3, 1: 4}, {1: 2}]
        """
        return series_verb(self._data, "gather_elements", pattern)

    def scatter_elements(self, sparse: Any, op: str = "set") -> Any:
        """This column with the entries of a sparse Dask series written or added.

        >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
        >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
        >>> ds.gpuvec.scatter_elements(ds.gpuvec.to_sparse(), "add").compute().tolist()
        [[6, 8], [0, 4]]
        """
        return series_verb(self._data, "scatter_elements", sparse, op)
