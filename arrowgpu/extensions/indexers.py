"""The keys that pandas indexes a column of `length` rows with, as checked positions.

pandas' conformance tests fix much of the wording of the errors.
"""

from collections.abc import Sized
from typing import Any

import numpy as np
from pandas.api.indexers import check_array_indexer
from pandas.api.types import is_list_like

from arrowgpu.errors import InvalidValueError, OutOfRangeError


def only_axis(key: Any) -> Any:
    """The part of `key` that picks rows: pandas also passes `(..., key)`, `(key, ...)` and `(key,)`."""
    if not isinstance(key, tuple):
        return slice(None) if key is Ellipsis else key
    axes = [axis for axis in key if axis is not Ellipsis]
    if len(axes) > 1:
        raise OutOfRangeError("too many indices for array: a column has one axis")
    return axes[0] if axes else slice(None)


def position(key: int, length: int) -> int:
    if not -length <= key < length:
        raise OutOfRangeError(f"index {key} is out of bounds for axis 0 with size {length}")
    return int(key) % length


def positions(key: Any, column: Sized) -> np.ndarray:
    """Those that an array of integers or booleans picks."""
    if not is_list_like(key):
        raise OutOfRangeError(
            "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or "
            f"boolean arrays are valid indices; found {key!r}"
        )
    key = check_array_indexer(column, key)
    if key.ndim != 1:
        raise OutOfRangeError(f"a column has one axis, and the positions have {key.ndim}")
    return np.flatnonzero(key) if key.dtype == bool else _in_range(key.astype(np.int64), len(column), False)


def positions_to_take(indices: Any, length: int, allow_fill: bool) -> np.ndarray:
    wanted = np.asarray(indices, dtype=np.int64)
    if wanted.ndim != 1:
        raise InvalidValueError(f"expected a list of positions, found an array of shape {wanted.shape}")
    if len(wanted) and not length and (not allow_fill or wanted.max() >= 0):
        raise OutOfRangeError("cannot do a non-empty take from an empty axes: it is out of bounds")
    return _in_range(wanted, length, allow_fill)


def _in_range(wanted: np.ndarray, length: int, allow_fill: bool) -> np.ndarray:
    """A negative position counts from the end, or under `allow_fill` is -1 for a null."""
    if not len(wanted):
        return wanted
    lowest, highest = wanted.min(), wanted.max()
    if highest >= 0:
        position(highest, length)
    if allow_fill and lowest < -1:
        raise InvalidValueError(f"positions must be -1, for a null, or more; found {lowest}")
    if allow_fill or lowest >= 0:
        return wanted
    position(lowest, length)
    return wanted % length
