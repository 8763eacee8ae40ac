"""The rows of a pandas array, or of a column of Python objects, that pass a triple."""

import datetime as dt
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any, cast

import numpy as np
import pyarrow as pa

from arrowgpu.filters import masks
from arrowgpu.filters.conditions import Condition, condition_for, condition_for_objects
from arrowgpu.filters.triples import COMPARISONS, NEGATIONS, ORDERINGS, Triple, plain
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.pandas.private import array_of

_NOT_A_TIME = np.iinfo(np.int64).min
_ROOMY_TABLE = 8192
_LISTS = (list, tuple, set, frozenset, np.ndarray)
_MAY_BE_NULL = (type(None), type(pd.NA), type(pd.NaT), float, complex, Decimal, np.generic)
_NULLABLE = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def array_mask(array: Any, triple: Triple) -> np.ndarray:
    dtype = array.dtype
    if isinstance(array, np.ndarray):
        if _is_number(dtype):
            values = array if dtype.isnative else array.astype(dtype.newbyteorder())
            return _numbers_mask(values, condition_for(pa.from_numpy_dtype(values.dtype), triple))
        return objects_mask(array.astype(object, copy=False), triple)
    if isinstance(array, pd.Categorical):
        return masks.codes_mask(array.codes, _passing_categories(dtype, triple))
    if isinstance(array, pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray):
        return _times_mask(array, triple)
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return masks.column_mask(array.__arrow_array__(), triple)
    if isinstance(array, _NULLABLE):
        return _nullable_mask(array, triple)
    if isinstance(dtype, pd.StringDtype):
        condition_for(pa.string(), triple)
    if isinstance(dtype, pd.StringDtype | pd.SparseDtype):
        return array_mask(array_of(pd.Series(np.asarray(array), copy=False)), triple)
    return _own_mask(array, triple)


def objects_mask(cells: np.ndarray, triple: Triple) -> np.ndarray:
    """Each cell is compared as it would be in a column of its own type."""
    if len(cells) and isinstance(cells[0], str) and (passed := _text_mask(cells, triple)) is not None:
        return passed
    if len(cells) and type(cells[0]) is dt.date and (passed := _dates_mask(cells, triple)) is not None:
        return passed
    return _by_class(cells, triple)


def _by_class(cells: np.ndarray, triple: Triple) -> np.ndarray:
    kinds = set(map(type, cells))
    if len(kinds) == 1 and not any(issubclass(kind, _MAY_BE_NULL) for kind in kinds):
        return _alike_mask(cells, triple)
    passed, present = np.zeros(len(cells), bool), np.flatnonzero(pd.notna(cells))
    cells = cells[present]
    kinds = set(map(type, cells))
    if kinds:
        passed[present] = _alike_mask(cells, triple) if len(kinds) == 1 else _mixed_mask(cells, triple)
    return passed


def _is_number(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def _numbers_mask(values: np.ndarray, condition: Condition) -> np.ndarray:
    if condition.is_direct:
        return masks.numbers_mask(values, condition)
    passed = _among(values, condition, values.dtype)
    return passed & (values == values) if condition.op == "not in" and values.dtype.kind == "f" else passed


def _among(array: Any, condition: Condition, dtype: np.dtype) -> np.ndarray:
    """With the values in the column's own type, pandas converts neither. It cannot hash float16."""
    if dtype == np.float16:
        array, dtype = array.astype(np.float32), np.dtype(np.float32)
    values = np.fromiter(condition.values, dtype, len(condition.values))
    if dtype.kind == "O" and len(values):
        # pandas sizes its hash table by this length, and each collision there is a comparison in Python.
        values = np.resize(values, max(len(values), min(len(array) // 16, _ROOMY_TABLE)))
    found = pd.Series(array, dtype=array.dtype, copy=False).isin(values).to_numpy(bool)
    return found if condition.op == "in" else ~found


def _times_mask(array: Any, triple: Triple) -> np.ndarray:
    if array.dtype.kind == "m":
        kind = pa.duration(array.unit)
    else:
        kind = pa.timestamp(array.unit, None if array.tz is None else "UTC")
    condition, counts = condition_for(kind, triple), array.asi8
    passed = _numbers_mask(counts, condition)
    return passed & (counts != _NOT_A_TIME) if condition.holds_for(_NOT_A_TIME) else passed


def _nullable_mask(array: Any, triple: Triple) -> np.ndarray:
    condition = condition_for(pa.from_numpy_dtype(array.dtype.numpy_dtype), triple)
    if condition.is_direct:
        passed = condition.compare(array).to_numpy(bool, na_value=False)
    else:
        passed = _among(array, condition, array.dtype.numpy_dtype)
    if condition.op != "not in" or (condition.is_direct and array.dtype.kind != "f"):
        return passed
    # A nullable float may also be NaN.
    return passed & (array == array).to_numpy(bool, na_value=False)


def _passing_categories(dtype: Any, triple: Triple) -> np.ndarray:
    categories = dtype.categories
    if not len(categories):
        return np.zeros(0, bool)
    if dtype.ordered and triple.op in ORDERINGS:
        named = _passing_categories(dtype, triple._replace(op="=="))
        if not named.any():
            raise masks.not_a_category(categories[:10].tolist())
        return masks.by_position(named, triple.op)
    if triple.op in ORDERINGS or categories.inferred_type != "string":
        return array_mask(array_of(categories), triple)
    # The index has a hash table, and there may be as many categories as rows.
    op, values = condition = condition_for(pa.string(), triple)
    if condition.is_direct:
        found = [categories.get_loc(value) for value in values if value in categories]
    else:
        found = categories.get_indexer(values)
    named = np.zeros(len(categories) + 1, bool)
    named[found] = True
    return named[:-1] if op == "in" else ~named[:-1]


def _own_mask(array: Any, triple: Triple) -> np.ndarray:
    """For periods, intervals and whatever else only pandas or Python can compare."""
    column, (_, op, value) = pd.Series(array, dtype=array.dtype, copy=False), triple
    passed = COMPARISONS[op](column, value) if op in COMPARISONS else column.isin(value)
    passed = passed.to_numpy(bool, na_value=False)
    return (~passed if op == "not in" else passed) & column.notna().to_numpy()


def _text_mask(cells: np.ndarray, triple: Triple) -> np.ndarray | None:
    """None unless every cell is text or null. This spares a pass for the types, and one for the nulls."""
    has_no_null = pd.api.types.infer_dtype(cells, skipna=False) == "string"
    if not has_no_null and pd.api.types.infer_dtype(cells) != "string":
        return None
    condition = condition_for(pa.string(), triple)
    # pd.NA cannot be compared.
    with suppress(TypeError):
        if has_no_null or condition.op == "in":
            return _compared(cells, condition)
    with suppress(ValueError):
        return masks.column_mask(pa.array(cells, pa.large_string(), from_pandas=True), triple)
    return None


def _dates_mask(cells: np.ndarray, triple: Triple) -> np.ndarray | None:
    """None unless it can spare the pass for the types. pandas counts a datetime, and NaT, as a date."""
    only_dates = pd.api.types.infer_dtype(cells, skipna=False) == "date"
    if not only_dates and pd.api.types.infer_dtype(cells) != "date":
        return None
    # Ordering a null or a datetime against a date raises this, as does a value that is no date.
    with suppress(TypeError):
        op, days = condition = cast(Any, condition_for_objects(cells[0], triple))[0]
        if op in ORDERINGS and triple.op in ORDERINGS:
            return _compared(cells, condition)
        # A value that is no whole day was left out, though a datetime may equal it.
        if triple.op not in ORDERINGS and len(days) == len(triple.literals):
            values = [*days, *(dt.datetime.combine(day, dt.time()) for day in days)]
            passed = _among(cells, Condition(op, values if op == "in" else [*values, pd.NaT]), cells.dtype)
            return passed if op == "in" or only_dates else passed & pd.notna(cells)
    return None


def _alike_mask(cells: np.ndarray, triple: Triple) -> np.ndarray:
    """For cells of one class, of which none is null."""
    first = cells[0]
    if isinstance(first, Mapping):
        raise TypeError("triples do not compare dicts; give a boolean mask")
    is_key = isinstance(first, tuple) and any(isinstance(value, tuple) for value in triple.literals)
    if isinstance(first, _LISTS) and not is_key:
        tested = masks.for_elements(triple)
        lengths = np.fromiter(map(len, cells), np.int64, len(cells))
        elements = np.fromiter(chain.from_iterable(cells), object, lengths.sum())
        return masks.lists_mask(objects_mask(elements, tested), lengths, triple.op)
    if isinstance(first, float | np.generic) and _is_number(dtype := np.asarray(first).dtype):
        return array_mask(cells.astype(dtype), triple)
    if isinstance(first, np.datetime64 | np.timedelta64):
        cells = np.fromiter(map(plain, cells), object, len(cells))
    found = condition_for_objects(cells[0], triple)
    if found is None:
        return _own_mask(cells, triple)
    condition, key = found
    return _compared(cells if key is None else np.fromiter(map(key, cells), object, len(cells)), condition)


def _mixed_mask(cells: np.ndarray, triple: Triple) -> np.ndarray:
    """No cell equals a literal that its type cannot read. One that no cell's type can read is refused."""
    codes, kinds = pd.factorize(np.fromiter(map(type, cells), object, len(cells)))
    passed, parts = np.zeros(len(cells), bool), [np.flatnonzero(codes == at) for at in range(len(kinds))]
    unread: dict[int, TypeError | None] = {}
    for part in parts:
        alike, tested = cells[part], triple
        if triple.op not in ORDERINGS and not isinstance(alike[0], _LISTS):
            readable = []
            for at, value in enumerate(triple.literals):
                try:
                    _alike_mask(alike[:1], Triple(triple.column, "in", [value]))
                except TypeError as error:
                    unread.setdefault(at, error)
                else:
                    unread[at] = None
                    readable.append(value)
            tested = Triple(triple.column, "not in" if triple.op in NEGATIONS else "in", readable)
        passed[part] = _alike_mask(alike, tested)
    for reason in filter(None, unread.values()):
        raise reason
    return passed


def _compared(cells: np.ndarray, condition: Condition) -> np.ndarray:
    if condition.is_direct:
        # NumPy would make text of its own of a bare string, and drop trailing zero bytes.
        return condition._replace(values=[np.array(value, object) for value in condition.values]).compare(
            cells
        )
    return _among(cells, condition, cells.dtype)
