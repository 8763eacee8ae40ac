"""Ordinary columns as the integer codes that their own library has or makes for them."""

from importlib import import_module
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.categories import unitable
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.libraries import adapt

_ROWS_TOGETHER = 1 << 16


class OwnCodes(NamedTuple):
    codes: np.ndarray
    """From 0, or -1 for null. Rows of one code have one value."""
    column: Any
    """A series or an array of any library, with the same rows."""
    is_ordered: bool = False
    """Whether the type orders its values, and the codes rise with them."""

    def one_of_each(self) -> tuple[Adapter, np.ndarray]:
        """A series with a row of each code in use, and each code's place in it. The last is null's."""
        codes = self.codes
        members = np.full(int(codes.max(initial=-1)) + 2, -1)
        sought = members if codes.min(initial=0) < 0 else members[:-1]
        # The first rows usually have every code.
        for start in range(0, len(codes), _ROWS_TOGETHER):
            part = codes[start : start + _ROWS_TOGETHER]
            members[part] = np.arange(start, start + len(part))
            if len(sought) <= _ROWS_TOGETHER and sought.min() >= 0:
                break
        is_used = members >= 0
        take = self.column.gather if hasattr(type(self.column), "gather") else self.column.take
        return adapt(take(members[is_used])), np.cumsum(is_used) - 1


def own_codes(frame: Adapter, at: int) -> OwnCodes | None:
    """Those of a categorical column, or of cuDF's text. None for any other."""
    found = category_codes(frame, at)
    if found is None and frame.library == "cudf":
        column = frame.data.iloc[:, at]
        codes = import_module("arrowgpu.frames.cudf.codes").text_codes(column)
        return None if codes is None else OwnCodes(codes, column)
    return found


def category_codes(frame: Adapter, at: int) -> OwnCodes | None:
    """None unless the column is categorical."""
    if frame.library == "pyarrow":
        return _of_dictionary(frame.data.column(at))
    if frame.library == "polars":
        polars, column = import_module("polars"), frame.data.to_series(at)
        if not isinstance(column.dtype, polars.Categorical | polars.Enum):
            return None
        codes = column.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
        return OwnCodes(codes, column, isinstance(column.dtype, polars.Enum))
    if frame.library == "cudf":
        column = frame.data.iloc[:, at]
        return _of_dictionary(column.to_arrow()) if column.dtype.name == "category" else None
    array = cast(Any, frame).array(at)
    if isinstance(array.dtype, pd.ArrowDtype):
        return _of_dictionary(array.__arrow_array__())
    if not isinstance(array, pd.Categorical):
        return None
    return OwnCodes(array.codes, frame.data.iloc[:, at], bool(array.ordered))


def _of_dictionary(column: pa.Array | pa.ChunkedArray) -> OwnCodes | None:
    if not pa.types.is_dictionary(column.type) or not len(column):
        return None
    if isinstance(column, pa.ChunkedArray):
        try:
            chunks = unitable(column.chunks)
            column = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
        except pa.ArrowException:
            # Arrow cannot unite dictionaries that hold nulls or nested values.
            return None
    codes = column.indices
    if column.null_count or not pa.types.is_signed_integer(codes.type):
        codes = codes.cast(pa.int64()).fill_null(-1)
    return OwnCodes(codes.to_numpy(), column, column.type.ordered and not column.dictionary.null_count)
