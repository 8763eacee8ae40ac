"""Every call of a private pandas name. Each spares a copy, a check or a Series that the public way makes.

What pandas documents for extension arrays and subclasses, such as `_constructor`, counts as public.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from arrowgpu.frames.cudf.real_pandas import pd


def array_of(data: Any) -> Any:
    """The NumPy or extension array of a series or an index."""
    return data._values


def arrays_of(data: Any) -> list[Any]:
    """The NumPy or extension array of each column of a frame or a series."""
    return [data._values] if data.ndim == 1 else list(data._iter_column_arrays())


def has_nulls(array: Any) -> bool:
    return array._hasna


def is_shared(series: Any) -> bool:
    """Whether another series or frame has the same memory."""
    return not series._mgr._has_no_reference(0)


def set_column(frame: Any, at: int, array: Any) -> None:
    """`isetitem` would copy the array."""
    frame._iset_item_mgr(at, array)


def frame_like(frame: Any, arrays: Sequence[Any], header: Any, index: Any, *, verify: bool) -> Any:
    """A frame of `frame`'s class over `arrays`."""
    return frame._from_arrays(list(arrays), header, index, verify_integrity=verify)


def unchecked_index(labels: np.ndarray, name: Hashable) -> Any:
    return pd.Index._simple_new(labels, name=name)


def grouped_columns(grouped: Any) -> Any:
    """The frame or series that a groupby reduces, without its keys. None for another library's groupby."""
    return getattr(grouped, "_obj_with_exclusions", None)
