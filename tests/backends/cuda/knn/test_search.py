"""Which search a column gets: every answer is exact, and none costs a float64 scan of the whole column."""

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.backends.placement import move
from arrowgpu.metrics import Metric
from arrowgpu.search.neighbours import kneighbors
from arrowgpu.vectors import cache
from arrowgpu.vectors.dense import Dense
from benchmarks import everyday_columns
from tests.backends.hard_cases import SEEDS, hard_case, in_groups
from tests.reference import ABSOLUTE_METRICS, METRICS, assert_exact, normal
from tests.routes import force

pytestmark = pytest.mark.gpu
ROWS, QUERIES = 200_000, 2000


@pytest.fixture
def float64_work(monkeypatch):
    """The queries that were given to a direct search, and the most distances that any other took."""
    from arrowgpu.backends.cuda.knn import pruned, screened_launches
    from arrowgpu.backends.cuda.knn.brute_force import DirectSearch
    from arrowgpu.backends.cuda.runtime.constants import DEFERRED
    from arrowgpu.backends.cuda.topk.batch import leftovers_of

    work, run = {"scans": 0, "most distances": 0}, DirectSearch.run

    def scanned(self, batch, found):
        work["scans"] += len(batch.queries)
        return run(self, batch, found)

    def counted(states, measured, *rest):
        # A query that overflows its list is charged for distances that it does not take.
        work["most distances"] = max(work["most distances"], int((measured * (states != DEFERRED)).max()))
        return leftovers_of(states, measured, *rest)

    monkeypatch.setattr(DirectSearch, "run", scanned)
    for module in (pruned, screened_launches):
        monkeypatch.setattr(module, "leftovers_of", counted)
    return work


def everyday(name):
    import cupy

    column = everyday_columns.make(name, cupy, ROWS + QUERIES)
    return column[:ROWS], column[ROWS:], everyday_columns.METRICS[name]


@pytest.mark.parametrize("name", everyday_columns.METRICS)
def test_no_query_of_an_everyday_column_scans_it_in_float64(name, float64_work, monkeypatch):
    from arrowgpu.backends.cuda.runtime.card import current_card

    rows, queries, metric = everyday(name)
    column, before = Dense(rows), cache.cached_bytes("cuda:0")
    first, later = (kneighbors(column, Dense(queries), 10, Metric(metric)) for _ in range(2))
    assert float64_work["scans"] == 0
    # Left to itself, a job this small is done directly, which is sooner than the launches of a screen.
    monkeypatch.setenv("ARROWGPU_CUDA_PATH", current_card().path())
    alone = kneighbors(column, Dense(queries[:1]), 10, Metric(metric))
    assert float64_work["scans"] == 0
    assert float64_work["most distances"] < ROWS // 10
    assert (first.positions == later.positions).all() and (first.distances == later.distances).all()
    assert (alone.positions == first.positions[:1]).all()
    assert_exact(*(part[:3] for part in first), rows.get(), queries[:3].get(), 10, metric)
    if rows.shape[1] >= 128:
        assert cache.cached_bytes("cuda:0") - before <= rows.nbytes // 2


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::arrowgpu.VectorWarning")
@pytest.mark.parametrize("make", [hard_case, in_groups])
@pytest.mark.parametrize("route", ["cells", "tree"])
@pytest.mark.parametrize("seed", SEEDS)
def test_hard_cases_are_exact(seed, route, make, monkeypatch):
    force(route, monkeypatch)
    rows, queries = make(seed)
    metrics = METRICS
    if route == "tree":
        rows, queries, metrics = (
            rows[:, : 1 + seed % 8],
            queries[:, : 1 + seed % 8],
            METRICS[:2] + ABSOLUTE_METRICS,
        )
    allowed = None if seed % 3 else np.arange(len(rows)) % 3 > 0
    for metric in metrics:
        found = kneighbors(
            Dense(rows.copy()), Dense(queries.copy()), 1 + seed, Metric(metric), allowed=allowed
        )
        assert_exact(*found, rows, queries, 1 + seed, metric, allowed)


@pytest.mark.parametrize("count", [33, 1025, 32_769])
@pytest.mark.parametrize("metric", ["euclidean", "chebyshev"])
def test_a_tree_of_any_height_breaks_ties_by_position(count, metric, monkeypatch):
    force("tree", monkeypatch)
    grid = np.random.default_rng(0).integers(0, 12, (count + 9, 3)).astype(np.int16)
    found = kneighbors(Dense(grid[:count]), Dense(grid[count:]), 33, Metric(metric))
    expected = np.linalg.norm(
        grid[:count] - grid[count:, None], 2 if metric == "euclidean" else np.inf, axis=2
    )
    assert found.positions.tolist() == np.argsort(expected, kind="stable")[:, :33].tolist()


def test_a_filter_may_leave_only_the_last_of_many_equal_rows(monkeypatch):
    force("cells", monkeypatch)
    rows = normal(3000, 70)
    rows[::2] = rows[0]
    column = move(Dense(rows), "cuda:0")
    for first in (0, 2990, 0):
        found = kneighbors(column, Dense(rows[:1]), 5, Metric.EUCLIDEAN, allowed=np.arange(3000) >= first)
        assert found.positions.tolist() == [list(range(first, first + 10, 2))]


@pytest.mark.parametrize(
    ("name", "is_exact"),
    [("glosses", False), ("blobs_384", False), ("places", True), ("all_equal", True), ("zeros", True)],
)
def test_tuning_chooses_exact_search_where_that_is_sooner(name, is_exact):
    rows, _, metric = everyday(name)
    index = pd.Series(ag.tensor(rows)).gpuvec.build_index("ivf", metric=metric, n_lists=1000)
    assert (index.tune(0.9).effort == index.tune(1).effort) == is_exact


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.filterwarnings("ignore::arrowgpu.VectorWarning")
def test_where_float64_is_slow_a_narrow_filter_is_screened_by_itself(
    metric, stand_in_for, float64_work, monkeypatch
):
    from arrowgpu.backends.cuda.knn import search

    stand_in_for("t4")
    sizes, among_gathered = [], search._among_gathered
    monkeypatch.setattr(
        search, "_among_gathered", lambda *given: sizes.append(given[3].size) or among_gathered(*given)
    )
    rows, queries = normal(ROWS, 200), normal(QUERIES, 200, 1)
    rows[:3000:100], rows[5000], queries[1] = queries[0], np.nan, np.nan
    valid, allowed = np.arange(ROWS) % 700 > 0, np.arange(ROWS) % 100 == 0
    found = kneighbors(
        move(Dense(rows, valid), "cuda:0"), Dense(queries), 10, Metric(metric), allowed=allowed
    )
    assert (sizes, float64_work["scans"]) == ([(valid & allowed).sum()], 0)
    assert (found.positions[1] == -1).all()
    assert_exact(*(part[::500] for part in found), rows, queries[::500], 10, metric, valid & allowed)


@pytest.mark.parametrize(("count", "asked"), [(300, 5000), (5000, 40), (20_000, 1)])
def test_where_float64_is_slow_a_small_column_is_screened(count, asked, stand_in_for, float64_work):
    stand_in_for("l4")
    rows, queries = normal(count, 384), normal(asked, 384, 1)
    found = kneighbors(move(Dense(rows), "cuda:0"), Dense(queries), 10, Metric.COSINE)
    assert float64_work["scans"] == 0
    assert_exact(*(part[:3] for part in found), rows, queries[:3], 10, "cosine")
