"""What stands in for a patch that failed: Dask's own methods refuse the vector columns that needed it.

Only Dask's public names are used here, and a frame without vector columns is passed on untouched.
"""

from collections.abc import Callable, Hashable
from functools import partial, wraps
from typing import Any

import dask.dataframe as dd
from pandas.api.types import is_hashable, is_list_like

from arrowgpu.dask import patches
from arrowgpu.extensions.vector_array import VectorDtype

_DIVIDING = ("mean", "var", "std")


def instead_of_groupby() -> None:
    for collection in (dd.DataFrame, dd.Series):
        collection.groupby = _guarding(collection.groupby)


def instead_of_rows() -> None:
    for name in ("sum", "mean", "min", "max"):
        _refuse(dd.Series, name, "dtypes.register_rows", "call .compute() first")


def instead_of_arrow() -> None:
    _refuse(dd.DataFrame, "to_parquet", "dtypes.register_arrow", "write each partition with ag.write")


def _refuse(collection: type, name: str, patch: str, way_out: str) -> None:
    method = getattr(collection, name)

    @wraps(method)
    def refusing(data: Any, *arguments: Any, **options: Any) -> Any:
        if _vector_names(data):
            patches.require(patch, f"{name} of a vector column", way_out)
        return method(data, *arguments, **options)

    setattr(collection, name, refusing)


def _vector_names(data: Any) -> set[Hashable]:
    dtypes = data.dtypes.items() if data.ndim == 2 else [(data.name, data.dtype)]
    return {name for name, dtype in dtypes if isinstance(dtype, VectorDtype)}


def _guarding(groupby: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(groupby)
    def guarded(data: Any, *arguments: Any, **options: Any) -> Any:
        grouped, vectors = groupby(data, *arguments, **options), _vector_names(data)
        columns = set(data.columns) if data.ndim == 2 else set()
        return _GuardedGroupBy(grouped, columns, vectors) if vectors else grouped

    return guarded


class _GuardedGroupBy:
    """Dask's groupby, less the means and variances of `vectors`, which it may get wrong without an error."""

    def __init__(self, grouped: Any, columns: set[Hashable], vectors: set[Hashable]) -> None:
        self._grouped, self._columns, self._vectors = grouped, columns, vectors

    def __getitem__(self, key: Any) -> Any:
        grouped = self._grouped[key]
        is_one = is_hashable(key) and key in self._columns
        columns, vectors = (set(), self._vectors & {key}) if is_one else (set(key), self._vectors & set(key))
        return _GuardedGroupBy(grouped, columns, vectors) if vectors else grouped

    def __getattr__(self, name: str) -> Any:
        # Through `vars`, since `copy` and `pickle` ask before there are any attributes.
        grouped = vars(self).get("_grouped")
        found = getattr(grouped, name)
        if name in _DIVIDING:
            return partial(self._reduce, name, found)
        if name in ("agg", "aggregate"):
            return partial(self._aggregate, found)
        is_column = not hasattr(type(grouped), name) and name in self._columns
        return self[name] if is_column else found

    def _reduce(self, name: str, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if not options.get("numeric_only", name == "mean" and any(arguments[:1])):
            _refuse_dividing(name)
        return method(*arguments, **options)

    def _aggregate(self, method: Callable[..., Any], arg: Any = None, *arguments: Any, **options: Any) -> Any:
        if arg is None:
            # Each result is named, as `name=(column, how)` or for one column as `name=how`.
            pairs = [pair for pair in options.values() if isinstance(pair, tuple) and len(pair) == 2]
            hows = [how for column, how in pairs if column in self._vectors] or [
                how for how in options.values() if not isinstance(how, tuple)
            ]
        elif isinstance(arg, dict):
            hows = [how for column, how in arg.items() if column in self._vectors or not self._columns]
        else:
            hows = [arg]
        _refuse_dividing(hows)
        return method(arg, *arguments, **options)


def _refuse_dividing(how: Any) -> None:
    """`how` is a name, a function, or any nesting of them."""
    if is_list_like(how):
        for part in how.values() if isinstance(how, dict) else how:
            _refuse_dividing(part)
    elif isinstance(how, partial):
        _refuse_dividing(how.func)
    elif (name := str(getattr(how, "__name__", how))) in _DIVIDING:
        way_out = f"use .gpuvec.aggregate(by, {name!r}), on the computed frame if need be"
        patches.require("groupby.register", f"Dask's groupby {name} of a vector column", way_out)
