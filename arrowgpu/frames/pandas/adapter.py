"""pandas frames and series. Columns are reached as arrays: making a Series costs more than reading one."""

import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from pandas.api.types import infer_dtype

from arrowgpu.extensions.readers.dense import as_dense
from arrowgpu.extensions.vector_array import VectorArray
from arrowgpu.filters.triples import Triple
from arrowgpu.frames import arrow_columns, object_columns
from arrowgpu.frames.adapter import Adapter, Shape, as_array
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.pandas import private as pandas_private
from arrowgpu.frames.pandas.masks import array_mask
from arrowgpu.vectors.kinds import Vectors

_IS_PANDAS_3 = int(pd.__version__.partition(".")[0]) >= 3
# Under `cudf.pandas`, the function imported here would make proxies.
_BUILDS_FRAMES = _IS_PANDAS_3 and sys.modules["pandas"] is pd
if _BUILDS_FRAMES:
    from pandas.api.internals import create_dataframe_from_blocks

# Past this, pandas' own `take` wins: it moves all the columns of one type together.
_MOST_COLUMNS_TAKEN_SINGLY = 32


class PandasAdapter(Adapter):
    library = "pandas"
    holds = frozenset({"cpu", "cuda"})

    def __init__(self, data: Any, is_series: bool) -> None:
        super().__init__(data, is_series)
        self._arrays = pandas_private.arrays_of(data)
        self._names = (data.name,) if is_series else _names_in(data.columns)

    def array(self, at: int) -> Any:
        return self._arrays[at]

    def labels(self) -> pd.Index:
        return self.data.index

    def names(self) -> Sequence[Hashable]:
        return self._names

    def type_name(self, at: int) -> str:
        return str(self._arrays[at].dtype)

    def vector_columns(self) -> list[int]:
        return [at for at, array in enumerate(self._arrays) if _holds_vectors(array)]

    def blank_columns(self) -> list[int]:
        return [
            at
            for at, array in enumerate(self._arrays)
            if _is_objects(array) and object_columns.is_blank(array)
        ]

    def is_typed(self, at: int) -> bool:
        array = self._arrays[at]
        return isinstance(array, VectorArray) or (
            _is_arrow(array) and arrow_columns.is_typed(_type_of(array))
        )

    def vectors(self, at: int, first: int | None = None, fallback_shape: Shape | None = None) -> Vectors:
        array = self._arrays[at] if first is None else self._arrays[at][:first]
        if isinstance(array, VectorArray):
            return array._vectors
        if _is_objects(array):
            return object_columns.read(array, fallback_shape)
        if _is_arrow(array):
            return arrow_columns.read(array.__arrow_array__(), None, fallback_shape)
        if array.dtype.kind != "O" and not pd.isna(array).all():
            raise arrow_columns.not_vectors(array.dtype)
        return as_dense(np.asarray(array, object), fallback_shape=fallback_shape)

    def numbers(self, at: int) -> np.ndarray | None:
        array = self._arrays[at]
        if array.dtype.kind in "iuf":
            is_numpy = isinstance(array, np.ndarray)
            return (
                array if is_numpy else np.ma.array(array.to_numpy(np.float64, na_value=0), mask=array.isna())
            )
        # A row of a frame whose columns differ in type.
        is_numbers = _is_objects(array) and infer_dtype(array) in (
            "floating",
            "integer",
            "mixed-integer-float",
        )
        try:
            return array.astype(np.float64) if is_numbers and not pd.isna(array).any() else None
        except OverflowError:
            return None

    def flags(self, at: int) -> np.ndarray | None:
        return flags_of(self._arrays[at])

    def passes(self, at: int, triple: Triple) -> np.ndarray:
        return array_mask(self._arrays[at], triple)

    def take(self, positions: np.ndarray, columns: Sequence[int], added: Mapping[str, np.ndarray]) -> Any:
        frame = self.data
        if is_plain(frame, len(columns)):
            arrays = [self._arrays[at].take(positions) for at in columns] + list(added.values())
            names = (*(self._names[at] for at in columns), *added)
            return plain_frame(names, arrays, _labels_at(frame.index, positions))
        if list(columns) != list(range(len(self._arrays))):
            # Dropping columns first spares gathering them, but before pandas 3 it copies those that stay.
            frame = frame.iloc[:, list(columns)] if _IS_PANDAS_3 else self._shared(columns)
        hits = frame.take(positions)
        # Asked for every row in order, pandas shares the memory, which is safe only within a whole frame.
        if len(positions) == len(frame) and (np.diff(positions) == 1).all():
            hits = hits.copy()
        lower_levels = ("",) * (hits.columns.nlevels - 1)
        for name, values in added.items():
            hits.insert(len(hits.columns), (name, *lower_levels) if lower_levels else name, values)
        return hits

    def without(self, columns: Collection[int]) -> Any:
        return self.with_arrays({at: np.zeros(len(self), np.int8) for at in columns})

    def replace(self, columns: Mapping[int, Vectors]) -> Any:
        return self.with_arrays({at: as_array(rows) for at, rows in columns.items()})

    def with_arrays(self, columns: Mapping[int, Any]) -> Any:
        data = self.data
        if self.is_series and 0 in columns:
            made = data._constructor(columns[0], index=data.index, name=data.name, copy=False)
            return made.__finalize__(data)
        if self.is_series:
            return data.copy(deep=not _IS_PANDAS_3)
        made = data.copy(deep=False)
        for at, array in enumerate(self._arrays):
            # Before pandas 3, writes reach through a shallow copy.
            if at in columns or not _IS_PANDAS_3:
                pandas_private.set_column(made, at, columns[at] if at in columns else array.copy())
        return made

    def _shared(self, columns: Sequence[int]) -> pd.DataFrame:
        arrays, frame = [self._arrays[at] for at in columns], self.data
        header = frame.columns[list(columns)]
        return pandas_private.frame_like(frame, arrays, header, frame.index, verify=True).__finalize__(frame)


def is_plain(frame: Any, columns: int) -> bool:
    """Whether a result of so many columns needs nothing of `frame` but its arrays, names and labels."""
    return (
        _BUILDS_FRAMES
        and columns <= _MOST_COLUMNS_TAKEN_SINGLY
        and type(frame).__module__.partition(".")[0] == "pandas"
        and not frame.attrs
        and frame.flags.allows_duplicate_labels
        and frame.columns.name is None
        and frame.columns.dtype == "str"
    )


def plain_frame(names: tuple[Hashable, ...], arrays: Sequence[Any], labels: pd.Index) -> pd.DataFrame:
    """It takes over `arrays`, with no copy and no check. The names are text."""
    blocks = [
        (array[None] if isinstance(array, np.ndarray) else array, np.array([at]))
        for at, array in enumerate(arrays)
    ]
    return create_dataframe_from_blocks(blocks, labels, _header(names).view())


def flags_of(array: Any) -> np.ndarray | None:
    """The values of a boolean NumPy or pandas array, with False for null. None if it holds anything else."""
    if array.dtype.kind == "b":
        is_numpy = isinstance(array, np.ndarray)
        return np.ma.filled(array, False) if is_numpy else array.to_numpy(bool, na_value=False)
    if not _is_objects(array):
        return None if array.size else np.zeros(0, bool)
    present = pd.notna(array)
    if present.any() and infer_dtype(array[present]) != "boolean":
        return None
    return np.where(present, array, False).astype(bool)


_last_names: tuple[pd.Index | None, tuple[Hashable, ...]] = None, ()


def _names_in(columns: pd.Index) -> tuple[Hashable, ...]:
    """An Index never changes, and listing one of strings takes a tenth of a whole search."""
    global _last_names
    known, names = _last_names
    if known is not columns:
        names = tuple(columns.tolist())
        _last_names = columns, names
    return names


@lru_cache(maxsize=64)
def _header(names: tuple[Hashable, ...]) -> pd.Index:
    return pd.Index(names, dtype="str")


def _labels_at(index: pd.Index, positions: np.ndarray) -> pd.Index:
    if type(index) is not pd.RangeIndex:
        return index.take(positions)
    # `take` would check the bounds, and then look for a range in the result.
    labels = positions * index.step
    if index.start:
        labels += index.start
    return pandas_private.unchecked_index(labels, index.name)


def _holds_vectors(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return array.dtype == object and object_columns.holds_vectors(array)
    return isinstance(array, VectorArray) or (
        _is_arrow(array) and arrow_columns.holds_vectors(_type_of(array))
    )


def _is_objects(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == object


def _is_arrow(array: Any) -> bool:
    return hasattr(array.dtype, "pyarrow_dtype")


def _type_of(arrow_backed: Any) -> Any:
    return arrow_backed.dtype.pyarrow_dtype
