"""A frame's near-duplicate rows, marked or dropped."""

from typing import Any

import numpy as np

from arrowgpu.accessor.arguments.keys import key_codes, key_columns
from arrowgpu.accessor.verbs.compared_rows import own_rows
from arrowgpu.errors import about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.assembly import rows_at
from arrowgpu.frames.columns import vector_column
from arrowgpu.frames.results import series_like
from arrowgpu.metrics import as_metric
from arrowgpu.search import duplicates
from arrowgpu.vectors.dense import Dense


def duplicated(frame: Adapter, max_distance: Any, on: Any, metric: Any, by: Any, keep: Any) -> Any:
    flags = _flags(frame, max_distance, on, metric, by, keep)
    if frame.library == "cudf":
        # Its adapter writes numbers only.
        return series_like(frame, Dense(flags.astype(np.uint8)), None).astype(bool)
    return series_like(frame, Dense(flags), None)


def drop_duplicates(frame: Adapter, max_distance: Any, on: Any, metric: Any, by: Any, keep: Any) -> Any:
    return rows_at(frame, np.flatnonzero(~_flags(frame, max_distance, on, metric, by, keep)))


def _flags(frame: Adapter, max_distance: Any, on: Any, metric: Any, by: Any, keep: Any) -> np.ndarray:
    at, metric = vector_column(frame, on), as_metric(metric)
    groups = None if by is None else key_codes([frame], [key_columns(frame, by, "by", at)], "by")[0]
    name = frame.describe(at)
    rows = own_rows(frame, at)
    with about(name):
        flags = duplicates.duplicated(rows, max_distance, metric, groups=groups, keep=keep, name=name)
    return np.ascontiguousarray(flags)
