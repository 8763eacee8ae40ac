"""A groupby for vector columns that works alike in every library."""

from functools import partial
from typing import Any

import numpy as np
from pandas.api.types import infer_dtype

from arrowgpu.accessor.arguments.keys import ranked
from arrowgpu.accessor.verbs.row_values import row_values
from arrowgpu.accessor.verbs.to_device import on_quickest_device
from arrowgpu.backends import placement
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import selected_columns, vector_column, vectors_in
from arrowgpu.frames.cudf.real_pandas import pd
from arrowgpu.frames.results import with_column
from arrowgpu.ops.grouped import check_weighable, checked_reduction, reduce_down
from arrowgpu.vectors.value_types import nearest_float

_OBJECTS_OF_NUMBERS = "boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"


def aggregate(frame: Adapter, by: Any, how: Any, on: Any, dropna: bool, weights: Any = None) -> Any:
    at, keys = vector_column(frame, on), selected_columns(frame, by, "by")
    checked_reduction(how, "how")
    if not keys or at in keys:
        raise InvalidValueError(f"by must name one or more columns of keys, other than {frame.describe(at)}")
    if weights is not None:
        check_weighable(how, "how")
        weights = read_weights(frame, weights)
    codes, members = groups_of(frame, keys, dropna)
    with about(frame.describe(at)):
        rows = vectors_in(frame, at)
        work = partial(reduce_down, rows, how, codes, len(members), weights=weights)
        reduced = on_quickest_device(frame, [rows], work)
        key_columns = frame.take(placement.move_array(members, frame.device), keys, {})
        return with_column(key_columns, frame.names()[at], reduced)


def read_weights(frame: Adapter, given: Any) -> np.ndarray:
    """A float64 for each row, which is NaN for null."""
    values, _ = row_values(frame, given, "weights", "give a column of numbers")
    if values.dtype.kind not in "biuf":
        values = values.astype(object)
        if infer_dtype(values.dropna()) not in _OBJECTS_OF_NUMBERS:
            raise InvalidTypeError(
                f"weights: expected real numbers and found {values.dropna().iloc[0]!r:.60}; cast them"
            )
        values = values.map(nearest_float, na_action="ignore").where(values.notna(), np.nan)
    return values.to_numpy(np.float64, na_value=np.nan)


def groups_of(frame: Adapter, keys: list[int], dropna: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, numbered in the order of the keys, or -1; and the position of one row of each."""
    codes, count = np.zeros(0, np.int64), 0
    for at in keys:
        own, levels = ranked(frame, at, "by")
        if not dropna and (own < 0).any():
            own, levels = np.where(own < 0, levels, own), levels + 1
        if at == keys[0]:
            codes, count = own.astype(np.int64), levels
            continue
        present = (codes >= 0) & (own >= 0)
        codes[present], pairs = pd.factorize((codes * levels + own)[present], sort=True)
        codes[~present], count = -1, len(pairs)
    # The place after the last is for the rows of no group.
    members = np.zeros(count + 1, np.int64)
    members[codes] = np.arange(len(codes))
    return codes, members[:count]
