"""A frame's near-duplicate rows: marked, dropped, or traced to the rows that they repeat."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arrowgpu.accessor.arguments.keys import key_codes, key_columns, worth_of
from arrowgpu.accessor.verbs.compared_rows import own_rows
from arrowgpu.errors import about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.assembly import rows_at
from arrowgpu.frames.columns import column_named, vector_column
from arrowgpu.frames.results import series_like
from arrowgpu.matching import duplicates
from arrowgpu.metrics import as_metric
from arrowgpu.vectors.dense import Dense


def duplicated(frame: Adapter, max_distance: Any, **options: Any) -> Any:
    return aligned_series(frame, _found(duplicates.duplicated, frame, max_distance, **options))


def duplicate_of(frame: Adapter, max_distance: Any, **options: Any) -> Any:
    return aligned_series(frame, _found(duplicates.duplicate_of, frame, max_distance, **options))


def drop_duplicates(frame: Adapter, max_distance: Any, **options: Any) -> Any:
    return rows_at(frame, np.flatnonzero(~_found(duplicates.duplicated, frame, max_distance, **options)))


def aligned_series(frame: Adapter, values: np.ndarray) -> Any:
    """Of a flag or a position for each row."""
    if frame.library == "cudf" and values.dtype == bool:
        # Its adapter writes numbers only.
        return series_like(frame, Dense(values.astype(np.uint8)), None).astype(bool)
    return series_like(frame, Dense(values), None)


def _found(
    find: Callable[..., np.ndarray],
    frame: Adapter,
    max_distance: Any,
    *,
    on: Any,
    metric: Any,
    by: Any,
    keep: Any,
    prefer: Any,
) -> np.ndarray:
    at, metric = vector_column(frame, on), as_metric(metric)
    groups = None if by is None else key_codes([frame], [key_columns(frame, by, "by", at)], "by")[0]
    worth = None if prefer is None else worth_of(frame, column_named(frame, prefer, "prefer"), "prefer", at)
    name = frame.describe(at)
    rows = own_rows(frame, at)
    with about(name):
        return find(rows, max_distance, metric, groups=groups, keep=keep, worth=worth, name=name)
