"""The similarity join: check the arguments, find the pairs, and put the two frames' rows side by side."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from arrowgpu.accessor.arguments.conditions import excluded_columns, excluding_columns, read_conditions
from arrowgpu.accessor.arguments.index import index_queries
from arrowgpu.accessor.arguments.keys import coded, key_columns
from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.accessor.verbs.compared_rows import (
    DescribedColumn,
    own_rows,
    own_tokens,
    rows_and_queries,
    second_frame,
)
from arrowgpu.accessor.verbs.result_columns import DISTANCE
from arrowgpu.accessor.verbs.using import checked_hits, checked_lookup, metric_without_index
from arrowgpu.backends.placement import move_array
from arrowgpu.backends.protocol import Matches
from arrowgpu.errors import InvalidTypeError, InvalidValueError, about
from arrowgpu.frames.adapter import Adapter, as_array
from arrowgpu.frames.assembly import JoinColumns, assembler_for, joined, rows_at
from arrowgpu.frames.columns import column_named, places_named, top_level, vector_column
from arrowgpu.frames.cudf.proxies import unwrap
from arrowgpu.index import originals
from arrowgpu.index.lookup import Lookup
from arrowgpu.index.snapshot import Snapshot
from arrowgpu.matching.one_to_one import find_pairs
from arrowgpu.metrics import Metric
from arrowgpu.search.cutoff import DEFAULT_JOIN_K, Cutoff, read_cutoff
from arrowgpu.search.matches import find_matches
from arrowgpu.search.shared_terms import warn_of_unshared
from arrowgpu.vectors.kinds import Vectors

_ADDED = ("index_right", DISTANCE)
FILTERS = ("semi", "anti")
"""The kinds of join that only choose among the left rows."""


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
    where: Any = None,
    columns: Any = None,
    one_to_one: Any = False,
    exclude: Any = None,
    distinct: Any = None,
    per_group: Any = 1,
    min_distance: Any = None,
    **cutoff: Any,
) -> Any:
    """`using` is the caller's index, or a `Lookup` that is known to hold the right frame's rows."""
    right = left if unwrap(other) is left.data else second_frame(other, "right")
    _check_options(left, right, how, exclusive, suffixes)
    check_on(on, left_on, right_on)
    left_at, left_keys = columns_of(left, "left", on, left_on, by)
    right_at, right_keys = columns_of(right, "right", on, right_on, by)
    chosen = join_columns(left, right, right_keys, how, suffixes, columns)
    with about("the right frame"):
        allowed = allowed_rows(right, where)
    exclusions = excluding_columns(left, right, excluded_columns(exclude))
    with about("the right frame"):
        conditions = read_conditions(
            right, right_at, exclusions, distinct=distinct, per_group=per_group, min_distance=min_distance
        )

    groups = None
    if by is not None:
        left_codes, right_codes = coded([left, right], [left_keys, right_keys], "by").parts
        groups = right_codes, move_array(left_codes, "cpu")
    name = f"{right.describe(right_at)} of the right frame"
    asking = left, left_at, f"{left.describe(left_at)} of the left frame"
    rows: Vectors | Lookup
    queries: Vectors | None = None
    if using is None:
        ranked_by = metric_without_index(metric, effort)
        rows, queries = rows_and_queries((right, right_at, name), asking, ranked_by)
    else:
        with about(name):
            rows = using if isinstance(using, Lookup) else checked_lookup(right, using, metric, effort)
        ranked_by = rows.snapshot.body.metric

    with about(name):
        wanted = join_cutoff(how, **cutoff)
    _check_one_to_one(one_to_one, cutoff["k"], using)

    def find() -> Matches:
        asked = _queries_for(rows.snapshot, asking) if isinstance(rows, Lookup) else queries
        scope: dict[str, Any] = {
            "allowed": allowed,
            "groups": groups,
            "exclusive": bool(exclusive),
            "conditions": conditions,
            "name": name,
        }
        with about(name):
            if one_to_one:
                hits = find_pairs(rows, asked, ranked_by, radius=wanted.radius, **scope)
            else:
                hits = find_matches(rows, asked, metric=ranked_by, **scope, **wanted._asdict())
        if metric is None and ranked_by is Metric.EUCLIDEAN:
            warn_of_unshared(rows, asked, hits, name)
        return hits

    if isinstance(rows, Lookup) and rows is not using:
        hits = checked_hits(right, right_at, name, rows, find)
    else:
        hits = find()
    return join_result(left, right, (hits.queries, hits.positions, hits.distances), chosen, how)


def join_cutoff(how: str, **cutoff: Any) -> Cutoff:
    wanted = read_cutoff(DEFAULT_JOIN_K, **cutoff)
    # One match shows that there is one, however many lie within the distance.
    return wanted._replace(k=1) if how in FILTERS else wanted


def join_columns(
    left: Adapter, right: Adapter, right_keys: Sequence[int], how: str, suffixes: Any, columns: Any
) -> JoinColumns:
    """`columns` is the caller's choice, None for all. The added columns come last, named or not."""
    count = len(left.names())
    if how in FILTERS:
        theirs, names, added = [], list(left.names()), range(0)
    else:
        theirs = [at for at in range(len(right.names())) if at not in right_keys]
        names = _result_names(left, [right.names()[at] for at in theirs], suffixes)
        added = range(count + len(theirs), len(names))
    if columns is None:
        return JoinColumns(range(count), theirs, names, range(len(names)))
    shown = [top_level(name) if at in added else name for at, name in enumerate(names)]
    wanted = [*(at for at in places_named(shown, columns, "columns") if at not in added), *added]
    # Left's come first while the result is put together.
    taken = sorted(wanted, key=lambda at: at >= count)
    place_of = {at: place for place, at in enumerate(taken)}
    return JoinColumns(
        [at for at in taken if at < count],
        [theirs[at - count] for at in taken if at >= count and at not in added],
        [names[at] for at in taken],
        [place_of[at] for at in wanted],
    )


def join_result(
    left: Adapter,
    right: Adapter,
    pairs: tuple[np.ndarray, np.ndarray, np.ndarray],
    chosen: JoinColumns,
    how: str,
) -> Any:
    """The joined frame, from each pair's left row, right row and distance."""
    if how in FILTERS:
        return filtered(left, pairs[0], chosen, how)
    return joined(left, right, _with_unmatched(*pairs, len(left)) if how == "left" else pairs, chosen)


def filtered(left: Adapter, matched: np.ndarray, chosen: JoinColumns, how: str) -> Any:
    """The left rows at the positions `matched`, or under "anti" the others."""
    has_match = np.bincount(matched, minlength=len(left)) > 0
    return rows_at(left, np.flatnonzero(has_match == (how == "semi")), chosen.left)


def check_on(on: Any, left_on: Any, right_on: Any) -> None:
    if on is not None and (left_on is not None or right_on is not None):
        raise InvalidValueError("give on= for a name that both frames share, or left_on= and right_on=")


def _queries_for(snapshot: Snapshot, asking: DescribedColumn) -> Any:
    frame, at, name = asking
    if snapshot.body.metric is Metric.MAXSIM:
        return own_tokens(*asking)
    rows = own_rows(frame, at)
    if not originals.count_present(rows):
        return originals.nulls_like(snapshot.body.rows, len(rows))
    with about(name):
        return index_queries(snapshot, as_array(rows)).rows


def _check_options(left: Adapter, right: Adapter, how: Any, exclusive: Any, suffixes: Any) -> None:
    if not isinstance(how, str) or how not in ("inner", "left", *FILTERS):
        raise InvalidValueError(
            f"how must be 'inner' or 'left', or 'semi' or 'anti' to filter the left rows, not {how!r}; "
            "to keep every right row, swap the frames"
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


def _check_one_to_one(one_to_one: Any, k: int | None, using: Any) -> None:
    if not isinstance(one_to_one, bool | np.bool_):
        raise InvalidTypeError(f"one_to_one must be True or False, not {one_to_one!r}")
    if one_to_one and k not in (None, 1):
        raise InvalidValueError(
            f"one_to_one=True gives each row one match at most, and k is {k}; leave k out"
        )
    if one_to_one and using is not None:
        raise InvalidValueError(
            "one_to_one=True is exact and searches both frames, so it takes no index; leave using out"
        )


def columns_of(frame: Adapter, side: str, on: Any, own_on: Any, by: Any) -> tuple[int, list[int]]:
    """The vector column and the key columns of one side."""
    with about(f"the {side} frame"):
        argument = f"{side}_on"
        at = vector_column(frame, on, argument) if own_on is None else column_named(frame, own_on, argument)
        return at, [] if by is None else key_columns(frame, by, "by", at)


def _result_names(left: Adapter, right_names: Sequence[Hashable], suffixes: Any) -> list[Hashable]:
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
