"""`hybrid_search`: one search for each column, fused by rank."""

from collections.abc import Hashable, Mapping
from math import inf
from numbers import Real
from typing import Any

from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.accessor.verbs.result_columns import SCORE, result_columns
from arrowgpu.accessor.verbs.search import with_queries
from arrowgpu.errors import InvalidTypeError, InvalidValueError, UnknownColumnError, about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import column_named
from arrowgpu.metrics import DEFAULT_METRIC, as_metric, is_unstated
from arrowgpu.search.arguments import checked_k
from arrowgpu.search.fusion import fuse
from arrowgpu.search.matches import find_matches
from arrowgpu.search.shared_terms import warn_of_unshared
from arrowgpu.vectors.value_types import nearest_float

_FEWEST_CANDIDATES = 100


def hybrid_search(
    frame: Adapter,
    queries: Any,
    k: Any,
    *,
    metrics: Any,
    weights: Any,
    where: Any,
    candidates: Any,
    columns: Any,
) -> Any:
    if not isinstance(queries, Mapping):
        raise InvalidTypeError(
            f"expected a dict with a query for each column to search, and found {queries!r:.60}; "
            "write {'column': query}, or use search"
        )
    if not queries:
        raise InvalidValueError("expected a query for at least one column and found none")
    searched = [column_named(frame, name, "queries") for name in queries]
    k = checked_k(k)
    given = _for_each(queries, metrics, "metrics", DEFAULT_METRIC)
    metrics = list(map(as_metric, given))
    weights = list(map(_checked_weight, _for_each(queries, weights, "weights", 1.0), queries))
    depth = max(k, _FEWEST_CANDIDATES) if candidates is None else checked_k(candidates, "candidates")
    allowed = allowed_rows(frame, where)

    asked = []
    for at, query in zip(searched, queries.values(), strict=True):
        with about(frame.describe(at)):
            asked.append(with_queries(frame, at, query))
    counts = [len(batch.rows) for _, batch in asked]
    if len(set(counts)) > 1:
        found = ", ".join(f"{count:,} for {name!r}" for name, count in zip(queries, counts, strict=True))
        raise InvalidValueError(
            f"expected as many queries for each column, and found {found}; put None where one is missing"
        )
    result = result_columns(frame, columns, any(batch.is_batch for _, batch in asked), SCORE)
    rankings = []
    for at, (rows, batch), metric, stated in zip(searched, asked, metrics, given, strict=True):
        name = frame.describe(at)
        with about(name):
            rankings.append(find_matches(rows, batch.rows, depth, metric, allowed=allowed, name=name))
        if is_unstated(stated):
            warn_of_unshared(rows, batch.rows, rankings[-1], name)
    return result.take(frame, fuse(rankings, weights, len(frame), k))


def _for_each(queries: Mapping[Hashable, Any], given: Any, argument: str, default: Any) -> list[Any]:
    """A setting for each searched column, from one for all, a dict by name, or a list in their order."""
    if isinstance(given, Mapping):
        for name in given:
            if name not in queries:
                raise UnknownColumnError(
                    f"{argument}: column {name!r} has no query; the searched columns are {list(queries)}"
                )
        return [given.get(name, default) for name in queries]
    if not isinstance(given, list | tuple) and not getattr(given, "ndim", 0):
        return [default if given is None else given] * len(queries)
    if len(given) != len(queries):
        raise InvalidValueError(
            f"{argument}: expected one for each of {list(queries)} and found {len(given)}; "
            "give a dict to leave some out"
        )
    return list(given)


def _checked_weight(weight: Any, name: Hashable) -> float:
    if not isinstance(weight, Real) or isinstance(weight, bool):
        raise InvalidTypeError(f"weights: expected a number for column {name!r} and found {weight!r:.60}")
    if not 0 <= nearest_float(weight) < inf:
        raise InvalidValueError(
            f"weights: expected a finite number, 0 or more, for column {name!r} and found {weight}"
        )
    return float(weight)
