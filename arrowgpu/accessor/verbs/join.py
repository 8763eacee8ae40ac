"""The similarity join: check the arguments, find the pairs, and put the two frames' rows side by side."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from arrowgpu.accessor.arguments.index import index_queries
from arrowgpu.accessor.arguments.keys import key_codes, key_columns
from arrowgpu.accessor.verbs.compared_rows import DescribedColumn, own_rows, rows_and_queries, second_frame
from arrowgpu.accessor.verbs.result_columns import DISTANCE
from arrowgpu.accessor.verbs.using import checked_hits, checked_lookup, metric_without_index
from arrowgpu.backends.protocol import Matches
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.frames.adapter import Adapter, as_array
from arrowgpu.frames.assembly import assembler_for, joined
from arrowgpu.frames.columns import column_named, top_level, vector_column
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.index import originals
from arrowgpu.index.lookup import Lookup
from arrowgpu.index.snapshot import Snapshot
from arrowgpu.metrics import Metric
from arrowgpu.search.constraints import DEFAULT_JOIN_K, read_constraints
from arrowgpu.search.matches import find_matches
from arrowgpu.search.shared_terms import warn_of_unshared
from arrowgpu.vectors.kinds import Vectors

_ADDED = ("index_right", DISTANCE)


def join_nearest(
    left: Adapter,
    other: Any,
    *,
    on: Any,
    left_on: Any,
    right_on: Any,
    by: Any,
    metric: Any,
    how: Any,
    exclusive: Any,
    suffixes: Any,
    using: Any = None,
    effort: Any = None,
    **constraints: Any,
) -> Any:
    """`using` is the caller's index, or a `Lookup` that is known to hold the right frame's rows."""
    right = left if unwrap(other) is left.data else second_frame(other, "right")
    _check_options(left, right, how, exclusive, suffixes)
    check_on(on, left_on, right_on)
    left_at, left_keys = columns_of(left, "left", on, left_on, by)
    right_at, right_keys = columns_of(right, "right", on, right_on, by)
    right_columns = [at for at in range(len(right.names())) if at not in right_keys]
    names = result_names(left, [right.names()[at] for at in right_columns], suffixes)

    groups = None
    if by is not None:
        left_codes, right_codes = key_codes([left, right], [left_keys, right_keys], "by")
        groups = right_codes, left_codes
    name = f"{right.describe(right_at)} of the right frame"
    asking = left, left_at, f"{left.describe(left_at)} of the left frame"
    rows: Vectors | Lookup
    queries: Vectors | None = None
    if using is None:
        ranked_by = metric_without_index(metric, effort)
        rows, queries = rows_and_queries((right, right_at, name), asking)
    else:
        with about(name):
            rows = using if isinstance(using, Lookup) else checked_lookup(right, using, metric, effort)
        ranked_by = rows.snapshot.body.metric

    def find() -> Matches:
        asked = _queries_for(rows.snapshot, asking) if isinstance(rows, Lookup) else queries
        with about(name):
            hits = find_matches(
                rows,
                asked,
                metric=ranked_by,
                groups=groups,
                exclusive=bool(exclusive),
                name=name,
                **read_constraints(DEFAULT_JOIN_K, **constraints)._asdict(),
            )
        if metric is None and ranked_by is Metric.EUCLIDEAN:
            warn_of_unshared(rows, asked, hits, name)
        return hits

    if isinstance(rows, Lookup) and rows is not using:
        hits = checked_hits(right, right_at, name, rows, find)
    else:
        hits = find()
    return join_result(left, right, right_columns, (hits.queries, hits.positions, hits.distances), names, how)


def join_result(
    left: Adapter,
    right: Adapter,
    right_columns: Sequence[int],
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray],
    names: list[Hashable],
    how: str,
) -> Any:
    """The joined frame, from each pair's left row, right row and distance."""
    if how == "left":
        pairs = _with_unmatched(*pairs, len(left))
    return joined(left, right, right_columns, pairs, names)


def check_on(on: Any, left_on: Any, right_on: Any) -> None:
    if on is not None and (left_on is not None or right_on is not None):
        raise InvalidValueError("give on= for a name that both frames share, or left_on= and right_on=")


def _queries_for(snapshot: Snapshot, asking: DescribedColumn) -> Vectors:
    frame, at, name = asking
    rows = own_rows(frame, at)
    if not originals.count_present(rows):
        return originals.nulls_like(snapshot.body.rows, len(rows))
    with about(name):
        return index_queries(snapshot, as_array(rows)).rows


def _check_options(left: Adapter, right: Adapter, how: Any, exclusive: Any, suffixes: Any) -> None:
    if not isinstance(how, str) or how not in ("inner", "left"):
        raise InvalidValueError(
            f"how must be 'inner' or 'left', not {how!r}; to keep every right row, swap the frames"
        )
    if not isinstance(exclusive, bool | np.bool_):
        raise InvalidTypeError(f"exclusive must be True or False, not {exclusive!r}")
    if exclusive and len(left) != len(right):
        raise InvalidValueError(
            f"exclusive=True is for a frame joined with itself, and the left has {len(left):,} rows and the "
            f"right {len(right):,}; join the same rows on both sides, or leave it out"
        )
    is_pair = isinstance(suffixes, tuple | list) and len(suffixes) == 2
    if not is_pair or not all(suffix is None or isinstance(suffix, str) for suffix in suffixes):
        raise InvalidTypeError(
            f"suffixes must be two strings, such as ('_left', '_right'), of which one may be None, "
            f"not {suffixes!r}"
        )


def columns_of(frame: Adapter, side: str, on: Any, own_on: Any, by: Any) -> tuple[int, list[int]]:
    """The vector column and the key columns of one side."""
    with about(f"the {side} frame"):
        argument = f"{side}_on"
        at = vector_column(frame, on, argument) if own_on is None else column_named(frame, own_on, argument)
        return at, [] if by is None else key_columns(frame, by, "by", at)


def result_names(left: Adapter, right_names: Sequence[Hashable], suffixes: Any) -> list[Hashable]:
    """A name that two of left, right and the added columns share takes its side's suffix."""
    assembler = assembler_for(left)
    ours, theirs, added = (list(map(assembler.spelled, part)) for part in (left.names(), right_names, _ADDED))
    clashing = (set(ours) & set(theirs)) | set(added)
    parts = [
        [_suffixed(name, suffix) if name in clashing else name for name in names]
        for names, suffix in zip((ours, theirs), suffixes, strict=True)
    ]
    names = [*parts[0], *parts[1], *added]
    # Names that repeat within one frame may go on repeating where the library allows that.
    origins = [(side, name) for side, part in enumerate((ours, theirs, added)) for name in part]
    counted = [name for name, _ in dict.fromkeys(zip(names, origins, strict=True))]
    repeated = [
        top_level(name)
        for name, count in Counter(counted if assembler.repeats_names else names).items()
        if count > 1
    ]
    if repeated:
        raise InvalidValueError(
            f"with suffixes {tuple(suffixes)!r} the result would have several columns called "
            f"{', '.join(map(repr, repeated))}; choose other suffixes, or rename or drop those columns"
        )
    return names


def _suffixed(name: Hashable, suffix: str | None) -> Hashable:
    if not suffix:
        return name
    return (f"{name[0]}{suffix}", *name[1:]) if isinstance(name, tuple) and name else f"{name}{suffix}"


def _with_unmatched(
    left_rows: np.ndarray, right_rows: np.ndarray, distances: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs, and in its place among them one with no right row for each left row that has none."""
    unmatched = np.flatnonzero(np.bincount(left_rows, minlength=count) == 0)
    places = np.searchsorted(left_rows, unmatched)
    return (
        np.insert(left_rows, places, unmatched),
        np.insert(right_rows, places, -1),
        np.insert(distances, places, np.nan),
    )
