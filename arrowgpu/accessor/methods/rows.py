"""The verbs of a series that compute within each row."""

from math import prod
from typing import Any

import numpy as np

from arrowgpu.accessor.arguments.operands import read_array, read_other, read_rows
from arrowgpu.accessor.methods import Verbs
from arrowgpu.backends.placement import move_array
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.interchange.foreign_arrays import is_array
from arrowgpu.extensions.operands import as_out
from arrowgpu.extensions.tensor_type import as_cell_shape, shape_text, value_type_from
from arrowgpu.frames.columns import vectors_in
from arrowgpu.frames.libraries import adapt
from arrowgpu.metrics import as_metric
from arrowgpu.ops import cells, products, rowwise
from arrowgpu.vectors.arrays import Array
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors


class RowVerbs(Verbs):
    __slots__ = ()

    def row_sum(self, *, out: Any = None) -> Any:
        """The sum of each row's values. Integers add up in 64 bits, and 16-bit floats give float32.

        Here and in the other verbs that give one number a row, `out` is a contiguous array to fill and return
        in place of a series. If it and the column are on a GPU, nothing is allocated or waited for.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, pandas as pd
        >>> s = pd.Series(ag.tensor([[3.0, 4.0], [1.0, 0.5]]))
        >>> s.gpuvec.row_sum().tolist()
        [7.0, 1.5]
        >>> s.gpuvec.row_sum(out=np.empty(2))
        array([7. , 1.5])
        """
        return self._reduced("sum", out)

    def row_mean(self, *, out: Any = None) -> Any:
        """The mean of each row's values, a sparse row's zeros included.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[3, 4], [1, 1]])).gpuvec.row_mean().tolist()
        [3.5, 1.0]
        """
        return self._reduced("mean", out)

    def row_min(self, *, out: Any = None) -> Any:
        """The smallest value of each row; NaN if it holds one.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[3, 4], [1, -1]])).gpuvec.row_min().tolist()
        [3, -1]
        """
        return self._reduced("min", out)

    def row_max(self, *, out: Any = None) -> Any:
        """The largest value of each row; NaN if it holds one.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[3, 4], [1, -1]])).gpuvec.row_max().tolist()
        [4, 1]
        """
        return self._reduced("max", out)

    def row_argmax(self, *, out: Any = None) -> Any:
        """Where each row's largest value, or its NaN, first occurs in the flattened cell.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[3, 4, 4], [1, -1, 0]])).gpuvec.row_argmax().tolist()
        [1, 0]
        """
        return self._reduced("argmax", out)

    def norm(self, ord: float = 2, *, out: Any = None) -> Any:
        """The length of each row. `ord` is a positive order, inf, or 0 to count the nonzero values.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> s = pd.Series(ag.tensor([[3.0, -4.0]]))
        >>> s.gpuvec.norm().tolist(), s.gpuvec.norm(1).tolist()
        ([5.0], [7.0])
        """
        return self._series_of(lambda _, rows: rowwise.norm(rows, ord, as_out(out)), out)

    def normalize(self, ord: float = 2) -> Any:
        """Each row divided by its `norm`. A zero row stays zero.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[3.0, 4.0], [0.0, 0.0]])).gpuvec.normalize()
        0    [0.6, 0.8]
        1        [0, 0]
        dtype: tensor[float32, 2]
        """
        return self._series_of(lambda _, rows: rowwise.normalize(rows, ord))

    def dot(self, other: Any, *, out: Any = None) -> Any:
        """Each row's product with one vector, or with the row in the same position of another column.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> s = pd.Series(ag.tensor([[1, 2], [3, 4]]))
        >>> s.gpuvec.dot([10, 1]).tolist(), s.gpuvec.dot(s).tolist()
        ([12, 34], [5, 25])
        """
        return self._series_of(
            lambda series, rows: rowwise.dot(rows, read_other(series, other, rows), as_out(out)), out
        )

    def distance(self, other: Any, metric: str = "euclidean", *, out: Any = None) -> Any:
        """Each row's float64 distance to one vector, or to the row in the same position of another column.

        The metrics are those of `search`. A zero row has no cosine, and gives NaN.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[3, 4], [0, 1]])).gpuvec.distance([0, 0]).tolist()
        [5.0, 1.0]
        """
        chosen = as_metric(metric)
        return self._series_of(
            lambda series, rows: rowwise.distance(rows, read_other(series, other, rows), chosen, as_out(out)),
            out,
        )

    def pairwise(self, other: Any = None, *, metric: str = "euclidean") -> Array:
        """The distance from every row to every row of `other`, or of this column.

        Returns
        -------
        A float64 array of shape (rows, other rows), in NumPy or CuPy as the column lives. A row that search
        would never match (null, holding NaN or inf, or zero under cosine) has NaN for all its distances.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[0, 0], [3, 4]])).gpuvec.pairwise()
        array([[0., 5.],
               [5., 0.]])
        """
        series, chosen = adapt(self._data), as_metric(metric)
        with about(series.describe(0)):
            rows = vectors_in(series, 0)
            with about("other"):
                others = rows if other is None else read_rows(other, rows)[0]
            return products.pairwise(rows, others, chosen)

    def matmul(self, matrix: Any) -> Any:
        """Each row times a matrix of shape (width, k), as a tensor column.

        A cell with several axes is multiplied along its last, as in NumPy, or else flattened.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[1, 2], [3, 4]])).gpuvec.matmul([[1, 0, 1], [0, 1, 1]])
        0    [1, 2, 3]
        1    [3, 4, 7]
        dtype: tensor[int64, 3]
        """
        return self._series_of(lambda _, rows: products.matmul(rows, read_array(matrix, "matrix")))

    def reshape(self, shape: Any) -> Any:
        """The column with cells of another shape. One axis may be -1, for whatever length fits.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[1, 2, 3, 4, 5, 6]])).gpuvec.reshape((2, -1)).dtype
        tensor[int64, 2x3]
        """
        return self._series_of(lambda _, rows: _reshaped(rows, shape))

    def astype(self, value_type: Any) -> Any:
        """The column with values of another type. Floats may round; any other change of a value is an error.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[0.5, 2.0]])).gpuvec.astype("float16").dtype
        tensor[float16, 2]
        """
        return self._series_of(lambda _, rows: rowwise.converted(rows, value_type_from(value_type)))

    def __getitem__(self, key: Any) -> Any:
        """Index within each cell, as NumPy would index one: with slices, whole numbers and lists of them.

        The result is a copy. An index that chooses a single value gives a series of numbers.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> s = pd.Series(ag.tensor([[1, 2, 3], [4, 5, 6]]))
        >>> s.gpuvec[:2].tolist(), s.gpuvec[[2, 0]].tolist(), s.gpuvec[-1].tolist()
        ([[1, 2], [4, 5]], [[3, 1], [6, 4]], [3, 6])
        """
        return self._series_of(lambda _, rows: cells.indexed(rows, _index_of(key)))

    # Or Python would iterate by asking for one dimension after another.
    __iter__ = None

    def pack_bits(self) -> Any:
        """uint8 rows of the bits ``value > 0``, as `np.packbits` packs a cell's last axis.

        They are what the metrics "bit_hamming" and "bit_jaccard" compare.

        Examples
        --------
        >>> import arrowgpu as ag, pandas as pd
        >>> pd.Series(ag.tensor([[0.5, -1, 0, 0, 0, 0, 0, 2, 3]])).gpuvec.pack_bits()
        0    [129, 128]
        dtype: tensor[uint8, 2]
        """
        return self._series_of(lambda _, rows: cells.pack_bits(rows))

    def _reduced(self, how: str, out: Any) -> Any:
        return self._series_of(lambda _, rows: rowwise.reduce_rows(rows, how, as_out(out)), out)


def _index_of(key: Any) -> tuple[Any, ...]:
    """With any library's arrays as NumPy's."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(
        move_array(read_array(part, "the index"), "cpu") if is_array(part) and np.ndim(part) else part
        for part in parts
    )


def _reshaped(rows: Vectors, shape: Any) -> Vectors:
    axes = list(shape) if np.iterable(shape) else [shape]
    known = as_cell_shape([1 if axis == -1 else axis for axis in axes] if axes.count(-1) == 1 else axes)
    wanted = tuple(rows.width // prod(known) if axis == -1 else int(axis) for axis in axes)
    if prod(wanted) != rows.width:
        raise InvalidValueError(
            f"cells of {shape_text(rows.cell_shape)} values cannot take the shape {shape}; "
            f"give one whose axes multiply to {rows.width}"
        )
    if wanted == rows.cell_shape:
        return rows.copy()
    if not isinstance(rows, Dense):
        raise InvalidTypeError("a sparse row has one axis; convert the column with .gpuvec.to_dense() first")
    return rows.reshape(wanted)
