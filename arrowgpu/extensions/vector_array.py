"""What tensor and sparse columns share as pandas extension arrays."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray, ExtensionDtype, no_default
from pandas.api.types import is_integer, is_list_like, pandas_dtype

from arrowgpu.backends import placement
from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.extensions import indexers
from arrowgpu.extensions.arithmetic import Arithmetic
from arrowgpu.extensions.readers.dense_objects import is_null
from arrowgpu.ops import grouped, windows
from arrowgpu.vectors.kinds import are_same_rows

_ROWS_FETCHED_TOGETHER = 1024


class VectorDtype(ExtensionDtype):
    """A subclass gives `name`, `type`, `_metadata`, `construct_array_type` and `_parse`."""

    na_value = pd.NA

    @classmethod
    def _parse(cls, name: str) -> Self | None:
        """The dtype called `name`, or None if it is not one of this class."""
        raise NotImplementedError

    @classmethod
    def construct_from_string(cls, string: str) -> Self:
        # pandas tries every registered dtype in turn, and its tests fix this wording.
        if not isinstance(string, str):
            raise TypeError(f"'construct_from_string' expects a string, got {type(string)}")
        dtype = cls._parse(string)
        if dtype is None:
            raise TypeError(f"Cannot construct a '{cls.__name__}' from '{string}'")
        return dtype

    def __from_arrow__(self, array: pa.Array | pa.ChunkedArray) -> "VectorArray":
        return self.construct_array_type()._from_sequence(array, dtype=self)

    def __repr__(self) -> str:
        return self.name


class VectorArray(Arithmetic, ExtensionArray):
    """A pandas column over `_vectors`, on the host or a GPU.

    `_vectors` is a `Dense` or a `Sparse`. A subclass gives `dtype` and the methods that raise
    `NotImplementedError`.
    """

    _readonly = False

    def __init__(self, vectors: Any) -> None:
        self._vectors = vectors

    @classmethod
    def _read(cls, rows: Any, dtype: Any) -> Any:
        """`vectors` of `dtype` (None: inferred) from a sequence of rows and nulls, or from another column."""
        raise NotImplementedError

    def _row(self, on_host: Any, position: int) -> Any:
        """One row of the vectors `on_host` as a hashable scalar that shares no memory with them."""
        raise NotImplementedError

    def _is_one_row(self, value: Any) -> bool:
        """Whether `value` is a single row rather than a sequence of them."""
        raise NotImplementedError

    def _keys(self) -> np.ndarray:
        """Bytes for each row that are equal where two rows of this column are; None for a null."""
        raise NotImplementedError

    def _equal_rows(self, other: Self) -> np.ndarray:
        """Which rows equal those of `other`, or its only row. The answer at null rows is not used."""
        raise NotImplementedError

    def _values_for_argsort(self) -> np.ndarray:
        """Each row's rank, comparing value by value from the first. pandas places the nulls itself."""
        raise NotImplementedError

    def _to_arrow(self, arrow_type: pa.DataType | None) -> pa.Array:
        """The rows on the host as `arrow_type`, or for None as the column's own extension type."""
        raise NotImplementedError

    @property
    def device(self) -> str:
        """Where the rows live: "cpu" or "cuda:N".

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.tensor([[3, 4]]).device
        'cpu'
        """
        return self._vectors.device

    def to_device(self, device: str) -> Self:
        """This column if it is on `device` ("cpu" or "cuda:N"), else a copy there.

        Examples
        --------
        >>> import arrowgpu as ag
        >>> ag.tensor([[3, 4]]).to_device("cuda:0").device  # doctest: +GPU
        'cuda:0'
        """
        return self if device == self.device else type(self)(placement.move(self._vectors, device))

    @property
    def nbytes(self) -> int:
        return self._vectors.nbytes

    def __len__(self) -> int:
        return len(self._vectors)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.device == "cpu":
            return type(self), (self._vectors,)
        on_host = self.to_device("cpu")
        # An empty column is metadata, for which a scheduler should not have to start CUDA.
        return (_back_on_a_gpu, (on_host,)) if len(self) else on_host.__reduce__()

    def __copy__(self) -> Self:
        return self[:]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.copy()

    def isna(self) -> np.ndarray:
        valid = self._vectors.valid
        return np.zeros(len(self), bool) if valid is None else ~valid

    # Building

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> Self:
        if isinstance(scalars, cls) and (dtype is None or scalars.dtype == dtype):
            return scalars.copy() if copy else scalars
        vectors = cls._read(scalars, None if dtype is None else pandas_dtype(dtype))
        return cls(vectors if vectors.keeps_copies else vectors.copy())

    @classmethod
    def _from_sequence_of_strings(cls, strings: Any, *, dtype: Any, copy: bool = False) -> Self:
        return cls._from_sequence(strings, dtype=dtype)

    @classmethod
    def _from_scalars(cls, scalars: Any, *, dtype: Any) -> Self:
        # pandas offers the results of `map`, `agg` and the like here: only rows should become a column.
        if not all(isinstance(row, dtype.type) or is_null(row) for row in scalars):
            raise InvalidTypeError(f"the values are not all rows of a {dtype} column")
        return cls._from_sequence(scalars, dtype=dtype)

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[Self]) -> Self:
        device = next((part.device for part in to_concat if part.device != "cpu"), "cpu")
        parts = [placement.move(part._vectors, device) for part in to_concat]
        return cls(type(parts[0]).concat(parts))

    def copy(self) -> Self:
        return type(self)(self._vectors.copy())

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = pandas_dtype(dtype)
        if isinstance(dtype, VectorDtype):
            return dtype.construct_array_type()._from_sequence(self, dtype=dtype, copy=copy)
        if isinstance(dtype, np.dtype) and dtype.kind in "US":
            return np.array([str(row) for row in self], dtype)
        return super().astype(dtype, copy=copy)

    # Reading

    def __getitem__(self, key: Any) -> Any:
        key = indexers.only_axis(key)
        if is_integer(key):
            position = indexers.position(key, len(self))
            return next(iter(self[position : position + 1]))
        if isinstance(key, slice):
            view = type(self)(self._vectors[key])
            view._readonly = self._readonly
            return view
        return type(self)(self._taken(indexers.positions(key, self)))

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ROWS_FETCHED_TOGETHER):
            block = placement.move(self._vectors[start : start + _ROWS_FETCHED_TOGETHER], "cpu")
            valid = block.valid
            for position in range(len(block)):
                yield self._row(block, position) if valid is None or valid[position] else pd.NA

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None, axis: int = 0) -> Self:
        positions = indexers.positions_to_take(indices, len(self), allow_fill)
        taken = type(self)(self._taken(positions))
        if allow_fill and not is_null(fill_value):
            taken[positions < 0] = fill_value
        return taken

    def _taken(self, positions: np.ndarray) -> Any:
        """The vectors at positions that are in range, or -1 for a null."""
        return self._vectors.take(positions)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise InvalidValueError(
                "Unable to avoid copy while creating an array of row objects; use .gpuvec.to_numpy()"
            )
        if dtype is not None and np.dtype(dtype).kind != "O":
            raise InvalidTypeError(
                f"a {self.dtype} column has a vector in each row, not one {np.dtype(dtype)}; "
                "use .gpuvec.to_numpy() for the rows as one array, or .gpuvec.astype() for another value type"
            )
        return self._as_objects(pd.NA)

    def to_numpy(self, dtype: Any = None, copy: bool = False, na_value: Any = no_default) -> np.ndarray:
        """One object a row, as pandas needs. `.gpuvec.to_numpy()` gives the rows as one array."""
        if dtype is not None and np.dtype(dtype).kind != "O":
            return self.astype(dtype)
        return self._as_objects(pd.NA if na_value is no_default else na_value)

    def _formatter(self, boxed: bool = False) -> Callable[[Any], str]:
        return repr

    def __arrow_c_array__(self, requested_schema: Any = None) -> tuple[Any, Any]:
        return self._as_requested(requested_schema).__arrow_c_array__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return pa.chunked_array([self._as_requested(requested_schema)]).__arrow_c_stream__()

    def _as_requested(self, schema: Any) -> pa.Array:
        return self._to_arrow(None if schema is None else pa.DataType._import_from_c_capsule(schema))

    # Writing

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._readonly:
            raise InvalidValueError("Cannot modify read-only array")
        key = indexers.only_axis(key)
        if (
            isinstance(key, slice)
            and isinstance(value, VectorArray)
            and are_same_rows(self._vectors[key], value._vectors)
        ):
            # pandas ends each `loc` write by assigning the whole column to itself.
            return
        if is_integer(key):
            positions = np.array([indexers.position(key, len(self))])
            rows = value if isinstance(value, VectorArray) else [value]
        else:
            is_slice = isinstance(key, slice)
            positions = np.arange(*key.indices(len(self))) if is_slice else indexers.positions(key, self)
            rows = [value] if self._is_scalar(value) else value
        vectors = self._read(rows, self.dtype)
        if len(vectors) not in (1, len(positions)):
            raise InvalidValueError(
                f"cannot set {len(positions)} rows from values of length {len(vectors)}; "
                "give one row, or one for each position"
            )
        self._vectors.write(positions, placement.move(vectors, self.device))

    def fillna(self, value: Any = None, limit: int | None = None, copy: bool = True, **options: Any) -> Self:
        if options.get("method") is not None:
            return super().fillna(value, limit=limit, copy=copy, **options)
        if isinstance(value, dict) and not self._is_one_row(value):
            raise InvalidTypeError("ExtensionArray.fillna does not support filling with a dict; give a row")
        missing = np.flatnonzero(self.isna())[:limit]
        if not self._is_scalar(value):
            if len(value) != len(self):
                raise InvalidValueError(
                    f"Length of 'value' does not match. Got ({len(value)})  expected {len(self)}"
                )
            value = self._from_sequence(value, dtype=self.dtype).take(missing)
        filled = self.copy() if copy else self[:]
        if len(missing):
            filled[missing] = value
        return filled

    def _pad_or_backfill(
        self, *, method: str, limit: int | None = None, limit_area: str | None = None, copy: bool = True
    ) -> Self:
        # Without this override, pandas 2 takes our `fillna` for an outdated way to fill forward.
        return super()._pad_or_backfill(method=method, limit=limit, limit_area=limit_area, copy=copy)

    def _putmask(self, mask: np.ndarray, value: Any) -> None:
        self[mask] = value if self._is_scalar(value) else self._from_sequence(value, dtype=self.dtype)[mask]

    def _where(self, mask: np.ndarray, value: Any) -> Self:
        result = self.copy()
        result._putmask(~mask, value)
        return result

    def shift(self, periods: int = 1, fill_value: Any = None) -> Self:
        positions = np.arange(len(self)) - periods
        positions[(positions < 0) | (positions >= len(self))] = -1
        return self.take(positions, allow_fill=True, fill_value=fill_value)

    # Comparing

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, pd.Series | pd.DataFrame | pd.Index):
            return NotImplemented
        rows = self._comparable(other)
        if rows is None:
            return np.zeros(len(self), bool)
        return self._equal_rows(rows) & ~self.isna() & ~rows.isna()

    def __ne__(self, other: Any) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    def __contains__(self, item: Any) -> bool:
        if is_null(item):
            return item is pd.NA and bool(self.isna().any())
        return self._is_one_row(item) and bool((self == item).any())

    def equals(self, other: Any) -> bool:
        if type(other) is not type(self) or other.dtype != self.dtype or len(other) != len(self):
            return False
        return bool((self._keys() == other._keys()).all())

    def isin(self, values: Any) -> np.ndarray:
        values = list(values)
        rows = {row for row in values if isinstance(row, self.dtype.type)}
        rows.update(self._comparable_row(row) for row in values if not isinstance(row, self.dtype.type))
        return np.array([row in rows for row in self._as_objects(None)], bool)

    def _values_for_factorize(self) -> tuple[np.ndarray, Any]:
        return self._keys(), None

    @classmethod
    def _from_factorized(cls, values: np.ndarray, original: Self) -> Self:
        position_of = {key: position for position, key in enumerate(original._keys())}
        return original.take([position_of.get(key, -1) for key in values], allow_fill=True)

    def factorize(self, use_na_sentinel: bool = True) -> tuple[np.ndarray, Self]:
        codes = pd.factorize(self._keys(), use_na_sentinel=use_na_sentinel)[0]
        distinct, first = np.unique(codes, return_index=True)
        return codes, self.take(first[distinct >= 0])

    def unique(self) -> Self:
        return self.factorize(use_na_sentinel=False)[1]

    def duplicated(self, keep: Any = "first") -> np.ndarray:
        return pd.Index(pd.factorize(self._keys())[0]).duplicated(keep)

    def value_counts(self, dropna: bool = True) -> pd.Series:
        codes, distinct = self.factorize(use_na_sentinel=dropna)
        counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
        return pd.Series(counts, index=pd.Index(distinct), name="count", dtype="Int64")

    def _mode(self, dropna: bool = True) -> Self:
        counts = self.value_counts(dropna)
        commonest = counts.index.array[(counts == counts.max()).to_numpy(bool)]
        return commonest.take(commonest.argsort())

    def searchsorted(self, value: Any, side: Any = "left", sorter: Any = None) -> Any:
        one = self._is_scalar(value)
        sought = self._from_sequence([value] if one else value, dtype=self.dtype)
        order = self._concat_same_type([self, sought])._values_for_argsort()
        found = order[: len(self)].searchsorted(order[len(self) :], side, sorter)
        return found[0] if one else found

    # Reducing

    def _reduce(self, name: str, *, skipna: bool = True, keepdims: bool = False, **options: Any) -> Any:
        if name not in grouped.REDUCTIONS:
            return super()._reduce(name, skipna=skipna, keepdims=keepdims, **options)
        reduced = self._reduced_down(name, None, 1, {**options, "skipna": skipna})
        return reduced if keepdims else reduced[0]

    def _reduced_down(self, how: str, codes: np.ndarray | None, count: int, options: dict[str, Any]) -> Self:
        rules = {name: options[name] for name in ("min_count", "ddof") if name in options}
        skip_nulls = options.get("skipna", True)
        return type(self)(
            grouped.reduce_down(self._vectors, how, codes, count, skip_nulls=skip_nulls, **rules)
        )

    def _accumulate(self, name: str, *, skipna: bool = True, **options: Any) -> Any:
        if name != "cumsum":
            return super()._accumulate(name, skipna=skipna, **options)
        return type(self)(windows.cumulative_sum(self._vectors, None, skipna))

    def _groupby_op(self, *, how: str, min_count: int, ngroups: int, ids: np.ndarray, **options: Any) -> Any:
        if how in grouped.REDUCTIONS:
            return self._reduced_down(how, ids, ngroups, {**options, "min_count": min_count})
        if how == "cumsum":
            return type(self)(windows.cumulative_sum(self._vectors, ids, options.get("skipna", True)))
        if how not in ("first", "last"):
            return super()._groupby_op(how=how, min_count=min_count, ngroups=ngroups, ids=ids, **options)
        members = np.flatnonzero((ids >= 0) & ~(self.isna() & options.get("skipna", True)))
        members = members if how == "first" else members[::-1]
        groups, first, counts = np.unique(ids[members], return_index=True, return_counts=True)
        positions = np.full(ngroups, -1)
        positions[groups] = np.where(counts >= min_count, members[first], -1)
        return self.take(positions, allow_fill=True)

    def _comparable(self, other: Any) -> Self | None:
        """`other` as one row or as many as there are here. None if it holds no vectors."""
        one = self._is_scalar(other)
        if not one and len(other) != len(self):
            raise InvalidValueError(f"Lengths must match to compare: {len(self)} rows and {len(other)}")
        if isinstance(other, type(self)):
            return other
        try:
            return type(self)(self._read_for_comparison([other] if one else other))
        except (InvalidTypeError, InvalidValueError):
            return None

    def _read_for_comparison(self, rows: Any) -> Any:
        return self._read(rows, self.dtype)

    def _comparable_row(self, value: Any) -> Any:
        """`value` as one of our scalars: None for a null; NA, which matches nothing, if it is no row."""
        row = self._comparable(value) if self._is_scalar(value) else None
        return pd.NA if row is None else row._as_objects(None)[0]

    def _is_scalar(self, value: Any) -> bool:
        if isinstance(value, VectorArray):
            return False
        return is_null(value) or self._is_one_row(value) or not is_list_like(value)

    def _as_objects(self, na_value: Any) -> np.ndarray:
        return np.fromiter((na_value if row is pd.NA else row for row in self), object, len(self))


def _back_on_a_gpu(column: VectorArray) -> VectorArray:
    """A pickled device column goes to the GPU of whoever loads it, and stays on the host if there is none."""
    return column if availability.why_unusable() else column.to_device(placement.target_gpu())
