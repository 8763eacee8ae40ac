"""The verbs of a Polars expression: those of a series that work within each row."""

import sys
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from math import prod
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from arrowgpu.accessor.arguments.operands import read_array, read_rows
from arrowgpu.accessor.frame import FrameAccessor
from arrowgpu.accessor.series import SeriesAccessor
from arrowgpu.backends.program import HALVES
from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.tensor_type import as_cell_shape, value_type_from
from arrowgpu.frames.columns import vectors_in
from arrowgpu.frames.libraries import adapt
from arrowgpu.metrics import as_metric
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.row_moves import copy_rows
from arrowgpu.vectors.sparse import Sparse

_WIDEST = 2**31 - 1
_MOST_AXES = 4


class NotAnExpressionError(ArrowGpuError, AttributeError):
    """The verb needs more than one row at a time."""


def is_expression(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("polars"), "Expr", ()))


class ExpressionAccessor:
    """``pl.col("v").gpuvec``: the verbs of a series that work within each row, eager or lazy.

    Dense results are ``Array`` columns, or ``List`` ones where the input's type does not state its width.
    """

    __slots__ = ("_expression",)

    def __init__(self, expression: Any) -> None:
        self._expression = expression

    def row_sum(self) -> Any:
        """The sum of each row's values.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.row_sum()).to_series().to_list()
        [-1.0]
        """
        return self._numbers(methodcaller("row_sum"), _total)

    def row_mean(self) -> Any:
        """The mean of each row's values.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.row_mean()).to_series().to_list()
        [-0.5]
        """
        return self._numbers(methodcaller("row_mean"), _ratio)

    def row_min(self) -> Any:
        """The smallest value of each row.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.row_min()).to_series().to_list()
        [-4.0]
        """
        return self._numbers(methodcaller("row_min"), _value)

    def row_max(self) -> Any:
        """The largest value of each row.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.row_max()).to_series().to_list()
        [3.0]
        """
        return self._numbers(methodcaller("row_max"), _value)

    def row_argmax(self) -> Any:
        """Where each row's largest value first occurs.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.row_argmax()).to_series().to_list()
        [0]
        """
        return self._numbers(methodcaller("row_argmax"), _polars().Int64())

    def norm(self, ord: float = 2) -> Any:
        """The length of each row.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.norm()).to_series().to_list()
        [5.0]
        """
        return self._numbers(methodcaller("norm", ord), _ratio)

    def normalize(self, ord: float = 2) -> Any:
        """Each row divided by its `norm`.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.normalize()).to_series().to_list()
        [[0.6, -0.8]]
        """
        return self._vectors(methodcaller("normalize", ord), lambda rows: rows / rows)

    def dot(self, other: Any) -> Any:
        """Each row's product with one vector, or with its row of another expression or named column.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.dot([10, 1])).to_series().to_list()
        [26.0]
        """
        return self._paired("dot", other, gives_numbers=True, typed_like=partial(_product, _type_of(other)))

    def distance(self, other: Any, metric: str = "euclidean") -> Any:
        """Each row's float64 distance to `other`, which is as in `dot`.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.distance([0, 0])).to_series().to_list()
        [5.0]
        """
        return self._paired(
            "distance", other, as_metric(metric), gives_numbers=True, typed_like=_polars().Float64()
        )

    def matmul(self, matrix: Any) -> Any:
        """Each row times a matrix of shape (width, k).

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.matmul([[1, 0, 1], [0, 1, 1]])).to_series().to_list()
        [[3.0, -4.0, -1.0]]
        """
        matrix = copy_rows(read_array(matrix, "matrix"))
        width, columns = (*matrix.shape, 1, 1)[:2]
        return self._vectors(
            methodcaller("matmul", matrix),
            lambda rows: _product(matrix.dtype, rows).reshape((-1, max(columns, 1))),
            width=max(width, 1),
            states_shape=True,
        )

    def reshape(self, shape: Any) -> Any:
        """The rows with cells of another shape. One axis may be -1.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.reshape((2, 1))).to_series().to_list()
        [[[3.0], [-4.0]]]
        """
        axes = tuple(shape) if np.iterable(shape) else (shape,)
        known, is_stated = as_cell_shape([1 if axis == -1 else axis for axis in axes]), -1 not in axes
        typed_like = partial(_cells, known) if is_stated else None
        return self._vectors(
            methodcaller("reshape", axes), typed_like, width=prod(known), states_shape=is_stated
        )

    def astype(self, value_type: Any) -> Any:
        """The rows with values of another type.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.astype("int8")).to_series().to_list()
        [[3, -4]]
        """
        return self._vectors(methodcaller("astype", value_type_from(value_type)))

    def __getitem__(self, key: Any) -> Any:
        """Index within each cell, as NumPy would index one.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec[:1]).to_series().to_list()
        [[3.0]]
        """
        key = deepcopy(key)
        width, shape = _reach(key)
        typed_like = None if shape is None else partial(_cells, shape)
        return self._mapped(
            partial(_of_series, itemgetter(key)),
            gives_numbers=shape == (),
            width=width,
            typed_like=typed_like,
        )

    # Or Python would iterate by asking for one dimension after another.
    __iter__ = None

    def pack_bits(self) -> Any:
        """uint8 rows of the bits ``value > 0``.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]])})
        >>> df.select(pl.col("v").gpuvec.pack_bits()).to_series().to_list()
        [[128]]
        """
        return self._vectors(methodcaller("pack_bits"))

    def to_dense(self) -> Any:
        """The rows with their zeros written out.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"s": pl.Series([[0.0, 9.0]]).gpuvec.to_sparse()})
        >>> df.select(pl.col("s").gpuvec.to_dense()).to_series().to_list()
        [[0.0, 9.0]]
        """
        return self._vectors(methodcaller("to_dense"))

    def to_sparse(self) -> Any:
        """The values that are not zero, as a sparse column.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[0.0, 2.0]])})
        >>> df.select(pl.col("v").gpuvec.to_sparse().gpuvec.row_argmax()).to_series().to_list()
        [1]
        """
        return self._vectors(methodcaller("to_sparse"))

    def gather_elements(self, pattern: Any) -> Any:
        """A sparse column of each row's values at its indices in `pattern`, an expression or a name.

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]]), "s": pl.Series([[0.0, 9.0]]).gpuvec.to_sparse()})
        >>> df.select(pl.col("v").gpuvec.gather_elements("s").gpuvec.to_dense()).to_series().to_list()
        [[0.0, -4.0]]
        """
        return self._paired("gather_elements", pattern)

    def scatter_elements(self, sparse: Any, op: str = "set") -> Any:
        """The rows with the entries of `sparse`, an expression or a name, written ("set") or added ("add").

        Examples
        --------
        >>> import arrowgpu as ag, numpy as np, polars as pl
        >>> df = pl.DataFrame({"v": np.array([[3.0, -4.0]]), "s": pl.Series([[0.0, 9.0]]).gpuvec.to_sparse()})
        >>> df.select(pl.col("v").gpuvec.scatter_elements("s")).to_series().to_list()
        [[3.0, 9.0]]
        """
        return self._paired("scatter_elements", sparse, op)

    def __getattr__(self, name: str) -> Any:
        if name[0] != "_" and (hasattr(SeriesAccessor, name) or hasattr(FrameAccessor, name)):
            whose = "df[name]" if hasattr(SeriesAccessor, name) else "df"
            raise NotAnExpressionError(
                f".gpuvec.{name} is no Polars expression, since it does not work on each row alone; "
                f"collect the frame, and call {whose}.gpuvec.{name}"
            )
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)

    def _numbers(self, verb: Callable[[Any], Any], typed_like: Any) -> Any:
        return self._mapped(partial(_of_series, verb), gives_numbers=True, typed_like=typed_like)

    def _vectors(self, verb: Callable[[Any], Any], typed_like: Any = None, **known: Any) -> Any:
        return self._mapped(partial(_of_series, verb), typed_like=typed_like, **known)

    def _paired(self, verb: str, other: Any, *arguments: Any, **known: Any) -> Any:
        if (column := _as_column(other)) is not None:
            return self._mapped(partial(_of_two, verb, arguments), column, **known)
        if not known.get("gives_numbers"):
            raise InvalidTypeError(
                f"{verb} takes an expression, a column's name or a Polars series, and found "
                f"{type(other).__name__}; add the sparse rows to the frame as a column"
            )
        width = _width_of(_read_alone(other))
        return self._mapped(partial(_with_vector, verb, deepcopy(other), arguments), width=width, **known)

    def _mapped(self, compute: Callable[..., Any], *others: Any, **known: Any) -> Any:
        from arrowgpu.accessor.verbs.polars_batches import RowVerb

        return RowVerb(compute, **known).over(self._expression, *others)


def _polars() -> Any:
    return sys.modules["polars"]


def _of_series(verb: Callable[[Any], Any], batch: Any) -> Any:
    return verb(SeriesAccessor(batch))


def _of_two(verb: str, arguments: tuple[Any, ...], batch: Any, other: Any) -> Any:
    if len(other) and adapt(other).numbers(0) is not None:
        # A series of numbers would be taken for one vector.
        raise InvalidTypeError(
            "other: expected a column of vectors and found numbers; give one vector as a list or an array"
        )
    return getattr(SeriesAccessor(batch), verb)(other, *arguments)


def _with_vector(verb: str, vector: Any, arguments: tuple[Any, ...], batch: Any) -> Any:
    with about("other"):
        rows = read_rows(vector, vectors_in(adapt(batch), 0))[0]
    if len(rows) != 1:
        # Polars may cut the frame into batches, and could not cut these to match.
        raise InvalidValueError(
            f"other: expected one vector and found {len(rows):,}; add them to the frame, and name the column"
        )
    return getattr(SeriesAccessor(batch), verb)(vector, *arguments)


def _as_column(other: Any) -> Any:
    """The expression for an argument with a vector for each row. None for any other."""
    if isinstance(other, str):
        return _polars().col(other)
    if isinstance(other, _polars().Series) and not other.dtype.is_numeric():
        return _polars().lit(other)
    return other if is_expression(other) else None


def _read_alone(vector: Any) -> Vectors:
    """An argument as rows, with no column to give it a width."""
    with about("other"):
        return read_rows(vector, Sparse.nulls(1, _WIDEST, np.dtype(np.uint8)))[0]


def _width_of(rows: Vectors) -> int:
    if isinstance(rows, Sparse) and rows.dim == _WIDEST:
        return int(rows.csr.indices.max(initial=0)) + 1
    return rows.width


def _reach(key: Any) -> tuple[int, tuple[int, ...] | None]:
    """A width of rows that `key` can index, and the shape that it gives if that is so for wider ones too."""
    part = key[-1] if isinstance(key, tuple) and key else key
    places = [part.start or 0, part.stop or 0] if isinstance(part, slice) else part
    width = 1
    with suppress(IndexError, TypeError, ValueError):
        numbers = np.asarray(places)
        width = len(numbers) if numbers.dtype == bool else min(2 * int(np.abs(numbers).max()) + 1, _WIDEST)
        shape, widest = (np.broadcast_to(False, size)[key].shape for size in (width, _WIDEST))
        return width, shape if shape == widest else None
    return width, None


# Expressions that are never run, and have the types of results. Polars before 1.33 learns those no other way.


def _value(rows: Any) -> Any:
    for _ in range(_MOST_AXES):
        rows = rows.explode()
    return rows


def _cells(shape: tuple[int, ...], rows: Any) -> Any:
    # Those releases state the axes of a reshaped column in reverse.
    return _value(rows).reshape((-1, *reversed(shape)))


def _ratio(rows: Any) -> Any:
    return _value(rows) / _value(rows)


def _total(rows: Any) -> Any:
    return _value(rows).product()


def _product(constant_type: Any, rows: Any, others: Any = None) -> Any:
    if others is None:
        dtype = np.float32 if constant_type in HALVES else constant_type
        others = _polars().lit(_polars().Series(np.zeros(1, dtype)))
    return (_value(rows) * _value(others)).product()


def _type_of(other: Any) -> np.dtype | None:
    return _read_alone(other).dtype if _as_column(other) is None else None
