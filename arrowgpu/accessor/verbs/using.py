"""The `using` argument: an index in the place of a frame's column, as long as it holds the same rows.

A column that knows of every write to it is compared whole, once. Any other is compared on each call: the
hits, and a sample.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast

import numpy as np

from arrowgpu.accessor.index import Index
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Matches
from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, about
from arrowgpu.frames import mirrors
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.tokens import tokens_in, type_name
from arrowgpu.index import originals
from arrowgpu.index.lookup import Lookup, checked_effort
from arrowgpu.index.segmented import SegmentedLookup
from arrowgpu.index.snapshot import Snapshot
from arrowgpu.metrics import Metric, as_search_metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

_SAMPLED_ROWS = 32
# Or the hits of a large join would be a second copy of the column.
_CHECKED_TOGETHER = 1 << 15
_NO_HITS = np.empty(0, np.int64)


def metric_without_index(metric: Any, effort: Any) -> Metric:
    if effort is not None:
        raise InvalidValueError("effort applies to an index, and this search is exact; pass one with using=")
    return Metric.EUCLIDEAN if metric is None else as_search_metric(metric)


def checked_lookup(frame: Adapter, index: Any, metric: Any, effort: Any) -> Lookup:
    if isinstance(index, SegmentedLookup):
        return index
    if not isinstance(index, Index):
        raise InvalidTypeError(f"using must be an Index, from build_index or load_index, not {index!r:.60}")
    snapshot = index._snapshot
    own = snapshot.body.metric
    if metric is not None and as_search_metric(metric) is not own:
        raise InvalidValueError(
            f"the index ranks by {own.value!r} and the search asks for {str(metric)!r}; "
            "leave metric out, or build an index with that one"
        )
    if len(frame) != snapshot.count:
        raise InvalidValueError(
            f"the index has given out {snapshot.count:,} positions and the frame has {len(frame):,} rows; "
            "append the same rows to both, keep removed rows in the frame, and filter with where="
        )
    return Lookup(snapshot, checked_effort(effort))


def checked_hits(frame: Adapter, at: int, name: str, lookup: Lookup, find: Callable[[], Matches]) -> Matches:
    """The hits that `find` gets from the index, if the frame's column has the rows that they stand for."""
    if isinstance(lookup, SegmentedLookup):
        return find()
    snapshot = lookup.snapshot
    with about(name):
        column: Any = _watched(frame, at)
        if column is not None:
            column = tokens_in(frame, at) if snapshot.body.metric is Metric.MAXSIM else column
            _check_type(column, snapshot)
            _refuse(snapshot.stale_in(column), snapshot)
    if column is not None:
        return find()
    try:
        hits = find()
    except ArrowGpuError:
        # Another column would be the better explanation.
        _check_some(frame, at, name, snapshot, _NO_HITS)
        raise
    _check_some(frame, at, name, snapshot, move_array(hits.positions, "cpu"))
    return hits


def _watched(frame: Adapter, at: int) -> Vectors | None:
    """The column, if it keeps copies, which a write drops."""
    if frame.library == "cudf" or not len(frame) or not frame.is_typed(at):
        return None
    first = frame.vectors(at, first=1)
    if frame.library == "pandas":
        return frame.vectors(at) if first.keeps_copies else None
    if not isinstance(first, Dense) or mirrors.original_of(first) is first:
        return None
    column = mirrors.original_of(cast(Dense, frame.vectors(at)))
    return column if column.keeps_copies else None


def _check_some(frame: Adapter, at: int, name: str, snapshot: Snapshot, hits: np.ndarray) -> None:
    # Reading the whole of a plain column would take longer than the search.
    positions = np.sort(np.concatenate([_sample(snapshot.count), hits]))
    positions = positions[np.diff(positions, prepend=-1) > 0]
    with about(name):
        for start in range(0, len(positions), _CHECKED_TOGETHER):
            _check_at(frame, at, snapshot, positions[start : start + _CHECKED_TOGETHER])


def _check_at(frame: Adapter, at: int, snapshot: Snapshot, positions: np.ndarray) -> None:
    shape = snapshot.body.rows.cell_shape

    def read(source: Adapter, at: int) -> Any:
        is_tokens = snapshot.body.metric is Metric.MAXSIM
        return tokens_in(source, at) if is_tokens else source.vectors(at, fallback_shape=shape)

    rows = read(adapt(frame.take(move_array(positions, frame.device), [at], {})), 0)
    if rows.dtype != snapshot.body.rows.dtype and not frame.is_typed(at):
        # The type of Python numbers depends on them all.
        rows = read(frame, at).take(positions)
    _check_type(rows, snapshot)
    _refuse(snapshot.stale_among(rows, positions), snapshot)


@lru_cache(maxsize=16)
def _sample(count: int) -> np.ndarray:
    """Rows from end to end, at uneven steps that no pattern in the frame will follow."""
    if count <= _SAMPLED_ROWS:
        return np.arange(count)
    return np.array([0, *np.random.default_rng(0).integers(count, size=_SAMPLED_ROWS - 2), count - 1])


def _check_type(rows: Vectors, snapshot: Snapshot) -> None:
    own = snapshot.body.rows
    is_alike = (type(rows), rows.cell_shape, rows.dtype) == (type(own), own.cell_shape, own.dtype)
    if not is_alike and snapshot.postponed is None and originals.count_present(rows):
        raise InvalidTypeError(
            f"the index holds {type_name(own)} and the column {type_name(rows)}; "
            "name the column that it was built on with on=, or build it again"
        )


def _refuse(stale: np.ndarray, snapshot: Snapshot) -> None:
    if len(stale) and len(stale := stale[~snapshot.removed_mask()[stale]]):
        raise InvalidValueError(
            f"row {stale[0]} is not the one that the index holds there, so this is another column, or it has "
            "been changed or reordered; build the index again on this frame, in this order, or leave out "
            "the changed rows with index.remove(positions)"
        )
