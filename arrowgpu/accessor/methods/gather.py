"""The verbs of a series that gather and scatter."""

from numbers import Number
from typing import Any

import numpy as np

from arrowgpu.accessor.arguments.lists import holds_lists, read_lists
from arrowgpu.accessor.arguments.operands import check_paired, read_array, read_rows, read_sparse
from arrowgpu.accessor.methods import Verbs
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.operands import as_out
from arrowgpu.frames.adapter import Adapter
from arrowgpu.ops import elements, gathering, pooling
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.kinds import Vectors, densified, sparsified
from arrowgpu.vectors.sparse import Sparse


class GatherVerbs(Verbs):
    __slots__ = ()

    def gather(self, rows: Any, *, reduce: str | None = None, weights: Any = None, out: Any = None) -> Any:
        """The rows at these positions, or one pooled row for each list of them, numbered afresh.

        Parameters
        ----------
        rows
            Positions: a list, or an array or series of any library. -1 gives a null row; any other position
            outside the column is an error.
        reduce : {"sum", "mean", "max", "min"}, optional
            Pools each list of positions into one row. `rows` is then a list of lists of any lengths, a list
            column of any library, or a matrix. -1, null positions and null rows are left out, and the result
            is null if nothing remains.
        weights : optional
            For "sum" and "mean": lists as long as those of `rows`. A position whose weight is null or NaN is
            left out, and a mean is null where the weights add up to 0.
        out : array, optional
            A contiguous array to fill and return in place of a series. Null rows become NaN.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> s = pd.Series(ag.tensor([[1.0, 2.0], [3.0, 4.0]]))
        >>> s.gpuvec.gather([1, -1])
        0    [3, 4]
        1      <NA>
        dtype: tensor[float32, 2]
        >>> s.gpuvec.gather([[0, 1], [1], []], reduce="mean")
        0    [2, 3]
        1    [3, 4]
        2      <NA>
        dtype: tensor[float32, 2]
        >>> s.gpuvec.gather([[0, 1], [1]], reduce="sum", weights=[[10, 1], [2]]).tolist()
        [[13, 24], [6, 8]]
        """

        def gathered(_: Adapter, column: Vectors) -> Any:
            if reduce is None:
                return gathering.gather(column, _single_positions(rows, weights), as_out(out))
            check_paired(weights, rows, "weights")
            factors = None if weights is None else read_lists(weights, "weights")
            return pooling.pool(column, read_lists(rows, "rows"), reduce, factors, as_out(out))

        return self._series_of(gathered, out, aligned=False)

    def scatter(self, rows: Any, values: Any, op: str = "set") -> Any:
        """A copy of the column with rows written at these positions. It keeps its value type.

        Parameters
        ----------
        rows
            Positions, which may repeat. One outside the column is an error.
        values
            A vector for each position, or one vector or number for all.
        op : {"set", "add", "min", "max"}
            Under "set" the last writer of a row wins, whole. The others combine the row with all its writers,
            in a fixed order, and give null if any of them is null.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> s = pd.Series(ag.tensor([[1, 2], [3, 4]]))
        >>> s.gpuvec.scatter([0, 0], [[10, 10], [20, 20]], op="add")
        0    [31, 32]
        1      [3, 4]
        dtype: tensor[int64, 2]
        """
        return self._series_of(
            lambda _, column: gathering.scatter(
                column, read_array(rows, "rows"), _rows_for(column, values), op
            )
        )

    def gather_elements(self, pattern: Any) -> Any:
        """A sparse column of this dense one's values at each row's indices in the sparse column `pattern`.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> s = pd.Series(ag.tensor([[10, 20, 30], [40, 50, 60]]))
        >>> s.gpuvec.gather_elements(ag.sparse([{2: 1, 0: 1}, {1: 1}], dim=3))
        0    {0: 10, 2: 30}
        1           {1: 50}
        dtype: sparse_vector[int64, 3]
        """
        return self._series_of(
            lambda series, rows: elements.gather_elements(rows, read_sparse(series, pattern, rows, "pattern"))
        )

    def scatter_elements(self, sparse: Any, op: str = "set") -> Any:
        """A copy of this dense column with the entries of a sparse one written ("set") or added ("add").

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> s = pd.Series(ag.tensor([[10, 20, 30], [40, 50, 60]]))
        >>> s.gpuvec.scatter_elements(ag.sparse([{2: 1}, {0: 2}], dim=3), op="add")
        0    [10, 20, 31]
        1    [42, 50, 60]
        dtype: tensor[int64, 3]
        """
        return self._series_of(
            lambda series, rows: elements.scatter_elements(
                rows, read_sparse(series, sparse, rows, "sparse"), op
            )
        )


def _single_positions(rows: Any, weights: Any) -> Array:
    if weights is not None:
        raise InvalidValueError("weights apply to lists that are pooled; add reduce='sum' or 'mean'")
    try:
        return read_array(rows, "rows")
    except (InvalidTypeError, InvalidValueError):
        if not holds_lists(rows):
            raise
    raise InvalidValueError(
        "rows: expected single positions and found lists of them; add reduce= to pool each"
    )


def _rows_for(column: Vectors, values: Any) -> Vectors:
    """`values` as rows that are dense or sparse as the column's are."""
    with about("values"):
        if isinstance(values, Number):
            values = np.full(column.cell_shape, values)
        rows, _ = read_rows(values, column)
        if isinstance(column, Sparse):
            return sparsified(rows)
        dense = densified(rows)
        return dense.reshape(column.cell_shape) if dense.cell_shape == (column.width,) else dense
