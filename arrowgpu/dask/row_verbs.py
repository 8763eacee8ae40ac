"""The verbs of a Dask series that compute within each row. Each gives a lazy series."""

from typing import Any

from arrowgpu.dask.rowwise import series_verb
from arrowgpu.dask.verbs import DaskVerbs


class DaskRowVerbs(DaskVerbs):
    """An operand is one local vector for all the rows, or a Dask series with the same partitions.

    Examples
    --------
    >>> import arrowgpu as ag, dask.dataframe as dd, pandas as pd
    >>> ds = dd.from_pandas(pd.Series(ag.tensor([[3, 4], [0, 2]])), npartitions=2)
    >>> ds.gpuvec.norm().compute().tolist(), ds.gpuvec.dot(ds).compute().tolist()
    ([5.0, 2.0], [25, 4])
    >>> ds.gpuvec.matmul([[1], [1]]).dtype
    tensor[int64, 1]
    """

    __slots__ = ()

    def row_sum(self, *, out: None = None) -> Any:
        """The sum of each row's values."""
        return series_verb(self._data, "row_sum", out=out)

    def row_mean(self, *, out: None = None) -> Any:
        """The mean of each row's values."""
        return series_verb(self._data, "row_mean", out=out)

    def row_min(self, *, out: None = None) -> Any:
        """The smallest value of each row."""
        return series_verb(self._data, "row_min", out=out)

    def row_max(self, *, out: None = None) -> Any:
        """The largest value of each row."""
        return series_verb(self._data, "row_max", out=out)

    def row_argmax(self, *, out: None = None) -> Any:
        """Where each row's largest value first occurs."""
        return series_verb(self._data, "row_argmax", out=out)

    def norm(self, ord: float = 2, *, out: None = None) -> Any:
        """The length of each row."""
        return series_verb(self._data, "norm", ord, out=out)

    def normalize(self, ord: float = 2) -> Any:
        """Each row divided by its `norm`."""
        return series_verb(self._data, "normalize", ord)

    def dot(self, other: Any, *, out: None = None) -> Any:
        """Each row's product with `other`."""
        return series_verb(self._data, "dot", other, out=out)

    def distance(self, other: Any, metric: str = "euclidean", *, out: None = None) -> Any:
        """Each row's distance to `other`."""
        return series_verb(self._data, "distance", other, metric, out=out)

    def matmul(self, matrix: Any) -> Any:
        """Each row times a local matrix."""
        return series_verb(self._data, "matmul", matrix)

    def reshape(self, shape: Any) -> Any:
        """The column with cells of another shape."""
        return series_verb(self._data, "reshape", shape)

    def astype(self, value_type: Any) -> Any:
        """The column with values of another type."""
        return series_verb(self._data, "astype", value_type)

    def to_dense(self) -> Any:
        """A tensor column of the same rows."""
        return series_verb(self._data, "to_dense")

    def to_sparse(self) -> Any:
        """A sparse column of the values that are not zero."""
        return series_verb(self._data, "to_sparse")

    def gather_elements(self, pattern: Any) -> Any:
        """This column's values at each row's indices in the sparse Dask series `pattern`."""
        return series_verb(self._data, "gather_elements", pattern)

    def scatter_elements(self, sparse: Any, op: str = "set") -> Any:
        """This column with the entries of a sparse Dask series written or added."""
        return series_verb(self._data, "scatter_elements", sparse, op)
