"""The `exclude`, `distinct`, `per_group` and `min_distance` arguments, as `Conditions`."""

from collections.abc import Hashable, Mapping, Sequence, Set
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgpu.accessor.arguments.keys import Codes, coded, key_codes, key_columns
from arrowgpu.accessor.arguments.operands import check_paired
from arrowgpu.backends.placement import move, move_array
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.extensions.interchange.foreign_arrays import is_array, view_of
from arrowgpu.extensions.readers.sparse import as_sparse
from arrowgpu.extensions.tensor_row import TensorRow
from arrowgpu.extensions.vector_array import is_null
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import column_named
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.libraries import adapt, try_adapt
from arrowgpu.frames.own_codes import category_codes
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.frames.scalars import scalars_of
from arrowgpu.search.arguments import checked_k, checked_radius
from arrowgpu.search.conditions import NO_CONDITIONS, Conditions, Exclusion, offsets_of
from arrowgpu.vectors.arrays import to_host
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_scipy import is_sparse_matrix

_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_PYTHON_LISTS = (list, tuple, Set, range)


class ValueLists(NamedTuple):
    """A list of values for each query, end to end in a NumPy or a pandas array."""

    values: Any
    offsets: np.ndarray


def read_conditions(
    frame: Adapter,
    vectors_at: int,
    exclusions: Sequence[Exclusion],
    *,
    distinct: Any = None,
    per_group: Any = 1,
    min_distance: Any = None,
) -> Conditions:
    per_group = checked_k(per_group, "per_group")
    conditions = NO_CONDITIONS._replace(exclusions=tuple(exclusions)) if exclusions else NO_CONDITIONS
    if min_distance is not None:
        conditions = conditions._replace(min_distance=checked_radius(min_distance, "min_distance"))
    if distinct is not None:
        keys = key_columns(frame, distinct, "distinct", vectors_at)
        return conditions._replace(distinct=key_codes([frame], [keys], "distinct")[0], per_group=per_group)
    if per_group != 1:
        raise InvalidValueError("per_group counts the hits in each group; name the groups with distinct=")
    return conditions


def check_in_step(exclude: Any, is_batch: bool, *queries: Any) -> None:
    """A series of exclusions in another order, as a groupby gives, would go to the wrong queries."""
    if exclude is not None and is_batch:
        for values, batch in product(
            exclude.values() if isinstance(exclude, Mapping) else [exclude], queries
        ):
            check_paired(values, batch, "exclude")


def excluded_values(exclude: Any, queries: int, is_batch: bool) -> dict[Hashable, ValueLists]:
    """The `exclude` of a search, by column."""
    if exclude is None:
        return {}
    if not isinstance(exclude, Mapping):
        raise InvalidTypeError(
            f"exclude must be a dict of the values to leave out, by column, not {exclude!r:.60}; "
            "write {'id': [3, 7]}"
        )
    lists = {}
    for name, values in exclude.items():
        with about(f"exclude: column {name!r}"):
            lists[name] = _for_queries(values, is_batch)
            _check_count(lists[name].offsets, queries)
    return lists


def excluding_values(frame: Adapter, lists: Mapping[Hashable, ValueLists]) -> list[Exclusion]:
    sides = "in the values given", "in the frame"
    return [
        _excluding(own, name, frame, column_named(frame, name, "exclude"), sides)
        for name, own in lists.items()
    ]


def excluded_columns(exclude: Any) -> dict[Hashable, Hashable]:
    """The `exclude` of a join: for each right column, the left one."""
    if exclude is None or isinstance(exclude, Mapping):
        return dict(exclude or {})
    names = exclude if isinstance(exclude, list) else [exclude]
    if not all(map(pd.api.types.is_hashable, names)):
        raise InvalidTypeError(
            f"exclude must be a column's name, or a dict of right and left names, not {exclude!r:.60}; "
            "write {'item': 'seen'}"
        )
    return {name: name for name in names}


def excluding_columns(left: Adapter, right: Adapter, names: Mapping[Hashable, Hashable]) -> list[Exclusion]:
    exclusions = []
    for right_name, left_name in names.items():
        with about("the right frame"):
            right_at = column_named(right, right_name, "exclude")
        with about("the left frame"):
            left_at = column_named(left, left_name, "exclude")
            with about(f"exclude: {left.describe(left_at)}"):
                lists = _lists_in(left, left_at)
        if lists is None:
            found = coded([left, right], [[left_at], [right_at]], "exclude")
            exclusions.append(_by_key(found, np.arange(len(left) + 1)))
        else:
            exclusions.append(_excluding(lists, left_name, right, right_at, ("on the left", "on the right")))
    return exclusions


def excluded_positions(exclude: Any, is_batch: bool) -> Exclusion:
    """The `exclude` of `kneighbors`, not yet checked. Only a matrix has `levels`, which are its columns."""
    with about("exclude"):
        if (matrix := _as_matrix(exclude)) is not None:
            offsets, indices, values = move(matrix, "cpu").csr
            is_set = values != 0
            return Exclusion(None, offsets_of(is_set)[offsets], indices[is_set].astype(np.int64), matrix.dim)
        if isinstance(exclude, Mapping):
            raise InvalidTypeError(
                "expected a list of positions for each query and found a dict; search takes values by column"
            )
        values, offsets = _for_queries(exclude, is_batch)
        if pd.isna(values).any():
            is_given = ~np.asarray(pd.isna(values))
            values, offsets = values[is_given], offsets_of(is_given)[offsets]
        values = _typed(values.tolist()) if values.dtype == object else values
        if len(values) and values.dtype.kind not in "iu":
            raise InvalidTypeError(
                f"expected whole numbers as positions and found {values[:3].tolist()!r:.60}; "
                "np.flatnonzero(mask) gives those of a mask"
            )
        positions = np.asarray(values, np.uint64 if values.dtype.kind == "u" else np.int64)
        if len(positions) and positions.max() > np.iinfo(np.int64).max:
            raise InvalidValueError(f"position {positions.max()} is past any row; leave it out")
        return Exclusion(None, offsets, positions.astype(np.int64, copy=False), 0)


def checked_positions(exclusion: Exclusion, queries: int, rows: int) -> Exclusion:
    """Without the -1 that fills a result of `kneighbors`."""
    with about("exclude"):
        _check_count(exclusion.offsets, queries)
        if exclusion.levels not in (0, rows):
            raise InvalidValueError(
                f"expected a matrix with a column for each of the {rows:,} rows and found "
                f"{exclusion.levels:,}; give it the shape (queries, rows)"
            )
        least, most = exclusion.codes.min(initial=0), exclusion.codes.max(initial=-1)
        if least < -1 or most >= rows:
            raise InvalidValueError(
                f"position {least if least < -1 else most} is outside the {rows:,} rows; "
                "give positions from 0, not labels or ids"
            )
    return exclusion.among(0, rows) if least < 0 else exclusion._replace(levels=max(rows, 1))


def excluding_positions(exclude: Any, queries: int, is_batch: bool, rows: int) -> Exclusion | None:
    return (
        None if exclude is None else checked_positions(excluded_positions(exclude, is_batch), queries, rows)
    )


def _excluding(
    lists: ValueLists, name: Hashable, frame: Adapter, at: int, sides: tuple[str, str]
) -> Exclusion:
    given = pd.Series(lists.values, dtype=lists.values.dtype, copy=False).to_frame()
    given.columns = pd.Index([name], tupleize_cols=False)
    return _by_key(coded([adapt(given), frame], [[0], [at]], "exclude", sides=sides), lists.offsets)


def _by_key(found: Codes, offsets: np.ndarray) -> Exclusion:
    codes, keys = (move_array(part, "cpu") for part in found.parts)
    return Exclusion(keys, offsets, codes, found.levels)


def _check_count(offsets: np.ndarray, queries: int) -> None:
    if len(offsets) - 1 != queries:
        raise InvalidValueError(
            f"expected an entry for each of the {queries:,} queries and found {len(offsets) - 1:,}; give "
            "each a value or a list, which may be empty. To leave rows out for all queries, use where="
        )


def _for_queries(given: Any, is_batch: bool) -> ValueLists:
    given = unwrap(given)
    if is_batch and (isinstance(given, Set) or not _is_list(given)):
        raise InvalidTypeError(
            f"expected a list with an entry for each query and found {given!r:.60}; "
            "to leave rows out for all queries, use where="
        )
    values = _values_of(given) if _is_list(given) else _typed([given])
    if (lists := _as_lists(values)) is not None:
        return lists
    return ValueLists(values, np.arange(len(values) + 1) if is_batch else np.array([0, len(values)]))


def _is_list(value: Any) -> bool:
    if isinstance(value, Mapping) or is_partitioned(value) or is_sparse_matrix(value):
        raise InvalidTypeError(
            f"expected values, or lists of them, and found a {type(value).__name__}; give a local list"
        )
    if isinstance(
        value, (*_PYTHON_LISTS, TensorRow, pd.Index, pd.api.extensions.ExtensionArray, pa.ListScalar)
    ):
        return True
    if try_adapt(value) is not None or (is_array(value) and getattr(value, "ndim", 1) > 0):
        return True
    if (
        hasattr(value, "__iter__")
        and not isinstance(value, str | bytes)
        and getattr(value, "ndim", None) != 0
    ):
        raise InvalidTypeError(f"expected values, or lists of them, and found {value!r:.60}; give a list")
    return False


def _values_of(given: Any) -> Any:
    """Anything that `_is_list`, as a NumPy or a pandas array, or as `Dense` rows."""
    if isinstance(given, _PYTHON_LISTS):
        return _typed(list(given))
    if isinstance(given, pa.ListScalar):
        given = given.values if given.is_valid else pa.nulls(0)
    elif isinstance(given, pd.Index | pd.api.extensions.ExtensionArray):
        given = pd.Series(given, dtype=given.dtype)
    if (series := try_adapt(given)) is not None:
        if not series.is_series:
            raise InvalidTypeError("expected values and found a frame; give one of its columns")
        return series.vectors(0) if series.is_typed(0) else scalars_of(series, 0)
    if np.ma.is_masked(given):
        raise InvalidTypeError("a masked value could mean null or no value; give lists without those")
    array = np.asarray(given) if isinstance(given, np.ndarray | TensorRow) else to_host(view_of(given)[0])
    return array.astype(object) if array.dtype.kind in "UST" else array


def _lists_in(frame: Adapter, at: int) -> ValueLists | None:
    """None for a column of scalars."""
    if frame.is_typed(at):
        return _as_lists(frame.vectors(at))
    return None if category_codes(frame, at) is not None else _as_lists(scalars_of(frame, at))


def _as_lists(values: Any) -> ValueLists | None:
    """None if no item is a list. Among lists, a null is an empty one."""
    if isinstance(values, Dense | Sparse):
        # Lists of ids that happen to be equally long are typed by a conversion.
        if isinstance(values, Sparse) or values.dtype.kind not in "iu":
            raise InvalidTypeError("expected keys, or lists of them, and found vectors; give another column")
        rows = move(values, "cpu")
        is_given = np.ones(len(rows), bool) if rows.valid is None else rows.valid
        return ValueLists(rows.matrix[is_given].ravel(), offsets_of(is_given * rows.width))
    if isinstance(values, pd.arrays.ArrowExtensionArray):
        column = values.__arrow_array__()
        if not isinstance(column.type, _LIST_TYPES):
            return None
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        return ValueLists(scalars_of(adapt(pc.list_flatten(column)), 0), offsets_of(lengths))
    if values.ndim > 1:
        return ValueLists(values.ravel(), np.arange(len(values) + 1) * int(np.prod(values.shape[1:])))
    return _of_entries(values) if values.dtype == object else None


def _of_entries(entries: np.ndarray) -> ValueLists | None:
    samples = dict(zip(map(type, entries), entries, strict=True))
    listing = {kind for kind, sample in samples.items() if _is_list(sample)}
    if not listing:
        return None
    lists = [_items_of(entry, type(entry) in listing) for entry in entries]
    filled, offsets = [each for each in lists if len(each)], offsets_of(np.array(list(map(len, lists))))
    if all(isinstance(each, np.ndarray) for each in filled) and len({each.dtype for each in filled}) == 1:
        return ValueLists(np.concatenate(filled), offsets)
    return ValueLists(_typed(list(chain.from_iterable(filled))), offsets)


def _items_of(entry: Any, is_list: bool) -> Any:
    if not is_list:
        return () if is_null(entry) else (entry,)
    items = entry if isinstance(entry, _PYTHON_LISTS) else _values_of(entry)
    if isinstance(items, Dense | Sparse) or getattr(items, "ndim", 1) != 1:
        raise InvalidTypeError(
            "expected a flat list for each query and found one of several axes; flatten it"
        )
    return items


def _typed(items: list[Any]) -> Any:
    """An array of exactly these values, and of their own type where that makes them quicker to compare."""
    kinds = set(map(type, items))
    if any(issubclass(kind, pa.Scalar) and not issubclass(kind, pa.ListScalar) for kind in kinds):
        return _typed([item.as_py() if isinstance(item, pa.Scalar) else item for item in items])
    if kinds == {str}:
        return pd.arrays.ArrowExtensionArray(pa.array(items, pa.large_string()))
    if kinds in ({np.datetime64}, {np.timedelta64}):
        return pd.array(np.array(items))
    if all(kind is int or (issubclass(kind, np.integer) and kind is not np.timedelta64) for kind in kinds):
        try:
            return np.fromiter(items if kinds == {int} else map(int, items), np.int64, len(items))
        except OverflowError:
            pass
    return np.fromiter(items, object, len(items))


def _as_matrix(given: Any) -> Sparse | None:
    if is_sparse_matrix(given):
        return as_sparse(given)
    series = try_adapt(pd.Series(given) if isinstance(given, pd.api.extensions.ExtensionArray) else given)
    rows = series.vectors(0) if series is not None and series.is_series and series.is_typed(0) else None
    return rows if isinstance(rows, Sparse) else None
