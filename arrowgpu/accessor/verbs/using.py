"""The `using` argument: an index in the place of a frame's column, once it is seen to hold the same rows."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from arrowgpu.accessor.index import Index
from arrowgpu.backends.placement import move_array
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.frames.adapter import Adapter, as_array
from arrowgpu.frames.libraries import adapt
from arrowgpu.index import originals
from arrowgpu.index.lookup import Lookup, checked_effort
from arrowgpu.index.snapshot import Snapshot
from arrowgpu.metrics import Metric, as_metric
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

_SAMPLED_ROWS = 32
_WAY_OUT = "build the index again on this frame, in this order"


class _Sample(NamedTuple):
    positions: np.ndarray
    rows: Vectors
    """On the host."""


_samples: "WeakKeyDictionary[Snapshot, _Sample]" = WeakKeyDictionary()


def metric_without_index(metric: Any, effort: Any) -> Metric:
    if effort is not None:
        raise InvalidValueError("effort applies to an index, and this search is exact; pass one with using=")
    return Metric.EUCLIDEAN if metric is None else as_metric(metric)


def checked_lookup(frame: Adapter, at: int, index: Any, metric: Any, effort: Any) -> Lookup:
    if not isinstance(index, Index):
        raise InvalidTypeError(f"using must be an Index, from build_index or load_index, not {index!r:.60}")
    snapshot = index._snapshot
    own = snapshot.body.metric
    if metric is not None and as_metric(metric) is not own:
        raise InvalidValueError(
            f"the index ranks by {own.value!r} and the search asks for {str(metric)!r}; "
            "leave metric out, or build an index with that one"
        )
    if len(frame) != snapshot.count:
        raise InvalidValueError(
            f"the index has given out {snapshot.count:,} positions and the frame has {len(frame):,} rows; "
            "append the same rows to both, keep removed rows in the frame, and filter with where="
        )
    _check_rows(frame, at, snapshot)
    return Lookup(snapshot, checked_effort(effort))


def _check_rows(frame: Adapter, at: int, snapshot: Snapshot) -> None:
    shape = snapshot.body.rows.cell_shape
    if frame.library == "pandas" and frame.is_typed(at) and frame.vectors(at, first=0).keeps_copies:
        # A write to the column drops this with its other caches.
        column = frame.vectors(at)
        column.derived(
            snapshot.contents, "cpu", lambda: _compare(column.take(_sample(snapshot).positions), snapshot)
        )
        return
    # Reading the whole of a plain column would take longer than the search.
    positions = _sample(snapshot).positions
    taken = adapt(frame.take(move_array(positions, frame.device), [at], {})).vectors(0, fallback_shape=shape)
    if taken.dtype != snapshot.body.rows.dtype and not frame.is_typed(at):
        # The type of Python numbers depends on them all.
        taken = frame.vectors(at, fallback_shape=shape).take(positions)
    _compare(taken, snapshot)


def _sample(snapshot: Snapshot) -> _Sample:
    """Rows from end to end, at uneven steps that no pattern in the frame will follow."""
    sample = _samples.get(snapshot)
    if sample is None:
        live = (
            np.flatnonzero(snapshot.live) if snapshot.live_count < snapshot.count else range(snapshot.count)
        )
        if len(live) > _SAMPLED_ROWS:
            picks = np.random.default_rng(0).integers(len(live), size=_SAMPLED_ROWS - 2)
            live = np.unique([live[pick] for pick in (0, *picks, -1)])
        positions = np.asarray(live, np.int64)
        sample = _samples[snapshot] = _Sample(positions, originals.moved(snapshot.take(positions), "cpu"))
    return sample


def _compare(taken: Vectors, snapshot: Snapshot) -> bool:
    positions, own = _sample(snapshot)
    if not len(positions):
        return True
    if not taken.has_nulls and (type(taken), taken.cell_shape, taken.dtype) != (
        type(own),
        own.cell_shape,
        own.dtype,
    ):
        raise InvalidTypeError(
            f"the index holds {as_array(own).dtype.name} and the column {as_array(taken).dtype.name}; "
            "name the column that it was built on with on=, or build it again"
        )
    taken = originals.moved(taken, "cpu")
    if not _are_same(taken, own):
        at = next(at for at in range(len(own)) if not _are_same(taken[at : at + 1], own[at : at + 1]))
        raise InvalidValueError(
            f"row {positions[at]} is not the one that the index holds there, so this is another "
            f"column, or it has been changed or reordered; {_WAY_OUT}"
        )
    return True


def _are_same(first: Any, second: Any) -> bool:
    if first.has_nulls or type(first) is not type(second):
        return False
    if isinstance(first, Dense):
        return np.array_equal(first.values, second.values)
    return all(map(np.array_equal, first.csr, second.csr))
