"""The least effort that reaches a recall, measured against exact search."""

from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from arrowgpu.backends.placement import move_array, work_device
from arrowgpu.errors import InvalidTypeError, InvalidValueError
from arrowgpu.index.lookup import IndexSearch
from arrowgpu.index.originals import working_on
from arrowgpu.index.snapshot import Snapshot
from arrowgpu.metrics import Metric
from arrowgpu.progress import Progress
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors
from arrowgpu.vectors.value_types import nearest_float

_QUERIES = 2000
# A fold holds out at most this share of the rows, so that the rest are much like the whole.
_HELD_SHARE = 1 / 16
_MOST_FOLDS = 8
_STANDARD_ERRORS = 2.0
_PRECISION = 1.04
_ROUNDING = 1e-12
# In whole scans: what a pass of an index costs at any effort, and what turning to exact search adds.
_PASS_SHARE, _REDOING_SHARE = 0.2, 0.5
# A scan passes this many rows in the time that room for one more candidate costs, being about a third full.
_ROWS_PER_ROOM = 600
_EXACT = 2**62
_NONE = np.empty(0, np.int64)


class _Fold(NamedTuple):
    snapshot: Snapshot
    allowed: np.ndarray | None
    queries: Vectors


def checked_recall(recall: Any) -> float:
    if not isinstance(recall, Real) or isinstance(recall, bool):
        raise InvalidTypeError(f"recall must be a number, not {recall!r}")
    if not 0 < nearest_float(recall) <= 1:
        raise InvalidValueError(f"recall must be above 0 and at most 1, such as 0.95, not {recall}")
    return float(recall)


def effort_for(snapshot: Snapshot, recall: float, k: int, queries: Vectors | None) -> int:
    """With no `queries`, rows are held out of the index to stand for them."""
    structure = snapshot.body.on(work_device(snapshot.body.device)).structure
    most = structure.most_effort
    if recall == 1 or most == 1 or k > structure.largest_k or snapshot.live_in_body <= k:
        return most
    folds = _held_out(snapshot) if queries is None else [_Fold(_for_tuning(snapshot, _NONE), None, queries)]
    truths = [_distances(fold, k, _EXACT) for fold in folds]
    if not any(np.isfinite(truth).any() for truth in truths):
        raise InvalidValueError(
            "queries: expected vectors to measure with and found none that is not missing"
        )

    def suffices(effort: int) -> bool:
        recalls = np.concatenate(
            [
                _recalls(_distances(fold, k, effort), truth, snapshot.body.metric)
                for fold, truth in zip(folds, truths, strict=True)
            ]
        )
        task.advance()
        return bool(recalls.mean() - _STANDARD_ERRORS * recalls.std() / len(recalls) ** 0.5 >= recall)

    too_little, enough = 0, min(most, structure.default_effort(k))
    with Progress("tuning", unit="trial") as task:
        while enough < most and not suffices(enough):
            too_little, enough = enough, min(most, 2 * enough)
        while enough > max(too_little + 1, too_little * _PRECISION):
            middle = (too_little + enough) // 2
            too_little, enough = (too_little, middle) if suffices(middle) else (middle, enough)
    return most if _exact_is_sooner(snapshot, folds[0], k, enough) else enough


def _exact_is_sooner(snapshot: Snapshot, fold: _Fold, k: int, effort: int) -> bool:
    """Exact search skips most rows of some columns, and their repeated rows crowd an index's queries."""
    assert isinstance(fold.queries, Dense), "only dense rows have an effort to tune"
    search = IndexSearch(fold.snapshot, effort, fold.allowed, adapts_to_filter=False)
    exact = search.exact_share(fold.queries, k)
    search.run(fold.queries, k)
    queries, structure = len(fold.queries), snapshot.body.structure
    passes = _PASS_SHARE * (1 + len(search.retries)) + structure.share_scanned(effort)
    crowding = _ROWS_PER_ROOM * sum(search.retries) / (queries * snapshot.live_in_body)
    redoing = search.redone and _REDOING_SHARE + exact * search.redone / queries
    return exact <= passes + crowding + redoing


def _held_out(snapshot: Snapshot) -> list[_Fold]:
    live = np.flatnonzero(snapshot.live)
    size = min(_QUERIES, max(1, int(len(live) * _HELD_SHARE)))
    count = min(_MOST_FOLDS, len(live), -(-_QUERIES // size))
    folds = []
    for held in np.sort(np.random.default_rng(0).choice(live, (count, size), replace=False)):
        allowed = np.ones(snapshot.count, bool)
        allowed[held] = False
        folds.append(_Fold(_for_tuning(snapshot, held), allowed, snapshot.take(held)))
    return folds


def _for_tuning(snapshot: Snapshot, held: np.ndarray) -> Snapshot:
    """A filter is not enough for a graph: a row that is still a node leads straight to its neighbours."""
    body = snapshot.body.on(work_device(snapshot.body.device))
    prepare = getattr(body.structure, "for_tuning", None)
    if prepare is None:
        return snapshot
    with working_on(body.device):
        structure = prepare(held[held < len(body.rows)], body.rows)
    return replace(snapshot, body=replace(body, structure=structure))


def _distances(fold: _Fold, k: int, effort: int) -> np.ndarray:
    search = IndexSearch(fold.snapshot, effort, fold.allowed, adapts_to_filter=False)
    return move_array(search.run(fold.queries, k).found.distances, "cpu")


def _recalls(found: np.ndarray, truth: np.ndarray, metric: Metric) -> np.ndarray:
    """By distance, so that a row which ties with the last true neighbour counts as one."""
    asked = ~np.isnan(truth[:, -1])
    farthest = truth[asked, -1:]
    slack = _ROUNDING * (1 if metric is Metric.COSINE else np.abs(farthest))
    return (found[asked] <= farthest + slack).mean(axis=1)
