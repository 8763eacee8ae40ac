"""`hybrid_search`: one search for each column, fused by rank."""

from collections.abc import Hashable, Mapping
from math import inf
from numbers import Real
from typing import Any, NamedTuple

from arrowgpu.accessor.arguments.conditions import (
    check_in_step,
    excluded_values,
    excluding_values,
    read_conditions,
)
from arrowgpu.accessor.arguments.index import index_queries
from arrowgpu.accessor.arguments.queries import Queries
from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.accessor.verbs.result_columns import SCORE, result_columns
from arrowgpu.accessor.verbs.search import with_queries
from arrowgpu.accessor.verbs.using import checked_hits, checked_lookup
from arrowgpu.backends.protocol import Matches
from arrowgpu.errors import InvalidTypeError, InvalidValueError, UnknownColumnError, about
from arrowgpu.frames.adapter import Adapter
from arrowgpu.frames.columns import column_named
from arrowgpu.index.lookup import Lookup
from arrowgpu.matching.fusion import fuse
from arrowgpu.metrics import DEFAULT_METRIC, Metric, as_search_metric, is_unstated
from arrowgpu.search.arguments import checked_k
from arrowgpu.search.choice import Rows
from arrowgpu.search.conditions import Conditions
from arrowgpu.search.matches import find_matches
from arrowgpu.search.shared_terms import warn_of_unshared
from arrowgpu.vectors.value_types import nearest_float

_FEWEST_CANDIDATES = 100


class Fusion(NamedTuple):
    """The checked arguments. The lists have an item for each searched column."""

    searched: list[int]
    metrics: list[Any]
    """As the caller gave them."""
    weights: list[float]
    k: int
    depth: int


def hybrid_search(
    frame: Adapter,
    queries: Any,
    k: Any,
    *,
    where: Any,
    columns: Any,
    using: Any,
    exclude: Any = None,
    distinct: Any = None,
    per_group: Any = 1,
    **settings: Any,
) -> Any:
    fusion = read_fusion(frame, queries, k, **settings)
    indexes, allowed = _indexes_for(queries, using), allowed_rows(frame, where)
    asked: list[tuple[Rows | Lookup, Queries]] = []
    for at, query, metric, index in zip(
        fusion.searched, queries.values(), fusion.metrics, indexes, strict=True
    ):
        with about(frame.describe(at)):
            if index is None:
                asked.append(with_queries(frame, at, query, as_search_metric(metric)))
            else:
                lookup = checked_lookup(frame, index, None if is_unstated(metric) else metric, None)
                asked.append((lookup, index_queries(lookup.snapshot, query)))
    check_counts(queries, [len(batch.rows) for _, batch in asked])
    result = result_columns(frame, columns, any(batch.is_batch for _, batch in asked), SCORE)
    check_in_step(exclude, result.is_batch, *queries.values())
    exclusions = excluding_values(frame, excluded_values(exclude, len(asked[0][1].rows), result.is_batch))
    conditions = read_conditions(
        frame, fusion.searched[0], exclusions, distinct=distinct, per_group=per_group
    )
    rankings = [
        _ranking(frame, at, rows, batch.rows, metric, fusion.depth, allowed, conditions)
        for at, (rows, batch), metric in zip(fusion.searched, asked, fusion.metrics, strict=True)
    ]
    codes = conditions.distinct
    groups = None if codes is None else [codes[ranking.positions] for ranking in rankings]
    return result.take(
        frame, fuse(rankings, fusion.weights, len(frame), fusion.k, groups, conditions.per_group)
    )


def read_fusion(
    frame: Adapter, queries: Any, k: Any, *, metrics: Any, weights: Any, candidates: Any
) -> Fusion:
    if not isinstance(queries, Mapping):
        raise InvalidTypeError(
            f"expected a dict with a query for each column to search, and found {queries!r:.60}; "
            "write {'column': query}, or use search"
        )
    if not queries:
        raise InvalidValueError("expected a query for at least one column and found none")
    searched = [column_named(frame, name, "queries") for name in queries]
    k = checked_k(k)
    metrics = _for_each(queries, metrics, "metrics", DEFAULT_METRIC)
    for metric in metrics:
        as_search_metric(metric)
    weights = list(map(_checked_weight, _for_each(queries, weights, "weights", 1.0), queries))
    depth = max(k, _FEWEST_CANDIDATES) if candidates is None else checked_k(candidates, "candidates")
    return Fusion(searched, metrics, weights, k, depth)


def check_counts(queries: Mapping[Hashable, Any], counts: list[int]) -> None:
    if len(set(counts)) > 1:
        found = ", ".join(f"{count:,} for {name!r}" for name, count in zip(queries, counts, strict=True))
        raise InvalidValueError(
            f"expected as many queries for each column, and found {found}; put None where one is missing"
        )


def _indexes_for(queries: Mapping[Hashable, Any], using: Any) -> list[Any]:
    if using is not None and not isinstance(using, Mapping):
        raise InvalidTypeError(
            f"using must be a dict with an index for some of the searched columns, not {using!r:.60}; "
            "write {'column': index}"
        )
    return _for_each(queries, using, "using", None)


def _ranking(
    frame: Adapter,
    at: int,
    rows: Rows | Lookup,
    queries: Rows,
    given: Any,
    depth: int,
    allowed: Any,
    conditions: Conditions,
) -> Matches:
    name = frame.describe(at)
    metric = rows.snapshot.body.metric if isinstance(rows, Lookup) else as_search_metric(given)

    def find() -> Matches:
        with about(name):
            return find_matches(
                rows, queries, depth, metric, allowed=allowed, conditions=conditions, name=name
            )

    hits = checked_hits(frame, at, name, rows, find) if isinstance(rows, Lookup) else find()
    if is_unstated(given) and metric is Metric.EUCLIDEAN:
        warn_of_unshared(rows, queries, hits, name)
    return hits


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
