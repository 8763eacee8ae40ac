"""The bounds of a search in cells. Whole answers would seldom show one that is a little wrong."""

import numpy as np
import pytest

from arrowgpu.backends.placement import move, move_array
from arrowgpu.backends.protocol import Question
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from tests.backends.hard_cases import SEEDS, hard_case, in_groups
from tests.reference import METRICS, assert_exact, distances_to, normal
from tests.routes import small_cells

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
each_case = pytest.mark.parametrize("make", [hard_case, in_groups])
each_precision = pytest.mark.parametrize("half", [False, True], ids=["int8", "float16"])


@pytest.fixture(autouse=True)
def _many_cells(monkeypatch):
    small_cells(monkeypatch)


def rounds_of(rows, queries, metric, half=True, k=10):
    from arrowgpu.backends.cuda.knn import pruned
    from arrowgpu.backends.cuda.runtime.card import current_card
    from arrowgpu.backends.cuda.scan.quantize import fitted_copy_of
    from arrowgpu.backends.cuda.topk.batch import Batch
    from arrowgpu.backends.cuda.topk.results import unwritten

    column, question = move(Dense(rows), "cuda:0"), Question(k, Metric(metric))
    copy = fitted_copy_of(column, question.metric, half, 1 << 30)
    search = pruned.PrunedSearch(current_card(), copy, column.matrix, question, None, None, 1 << 30)
    return copy, pruned._Rounds(search, Batch(move_array(queries, "cuda:0"))), unwritten(len(queries), k)


@each_case
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("card", [None, "t4"])
def test_no_row_is_nearer_than_its_cells_floor(seed, make, card, stand_in_for):
    if card:
        stand_in_for(card)
    rows, queries = make(seed)
    for metric in METRICS:
        copy, rounds, _ = rounds_of(rows, queries, metric)
        floors = rounds._cell_bounds()["floors"].get()[:, copy.cells.labels.get()]
        for query, least in zip(queries, floors, strict=True):
            assert not (distances_to(rows, query, metric) < least).any(), metric


@each_case
@each_precision
@pytest.mark.parametrize("seed", SEEDS)
def test_the_true_score_is_under_the_bound_in_every_cell(seed, half, make, path, monkeypatch):
    from arrowgpu.backends.cuda.knn import pruned

    monkeypatch.setenv("ARROWGPU_CUDA_PATH", path)
    # So the first round takes every row, and its candidates stay unranked.
    monkeypatch.setattr(pruned, "_FEWEST_FIRST_ROWS", 1 << 20)
    all_maps = []
    monkeypatch.setattr(pruned._Rounds, "_rerank", lambda self, maps, *rest: all_maps.append(maps.get()))
    rows, queries = make(seed)
    for metric in ("sqeuclidean", "cosine", "dot"):
        copy, rounds, found = rounds_of(rows, queries, metric, half, k=len(rows))
        rounds.run(found)
        listed = rounds._lists["candidates"].get().view([("upper", "f4"), ("slot", "i4")])
        counts, visits = rounds._lists["candidate_counts"].get(), rounds._tickets.get()
        positions, cells = copy.positions.get(), copy.tile_cells.get()
        is_open = (rounds._states.get() == 0) & (counts > 0)
        assert is_open.sum() >= 12
        for at in np.flatnonzero(is_open):
            distances, candidates = distances_to(rows, queries[at], metric), listed[at, : counts[at]]
            assert sorted(positions[candidates["slot"]]) == np.flatnonzero(~np.isnan(distances)).tolist()
            distances = distances[positions[candidates["slot"]]]
            base, slope, rounding = all_maps[-1][visits[at, cells[candidates["slot"] // 128]]].T
            assert (candidates["upper"] >= base - slope * distances - rounding * abs(distances)).all(), metric


@each_precision
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_far_cells_are_not_scanned(metric, half, monkeypatch):
    from arrowgpu.backends.cuda.knn import pruned

    # As for many queries. A few start with more rows than a cell here has.
    monkeypatch.setattr(pruned, "_MOST_HASTE", 1)
    rows = normal(8030, 96) + 1000 * normal(20, 96, 1)[np.arange(8030) % 20]
    _, rounds, found = rounds_of(rows[:8000], rows[8000:], metric, half)
    left = rounds.run(found)
    assert len(left.deferred) == len(left.out_of_range) == 0
    assert left.pairs <= 30 * 8000 // 8
    assert_exact(*found, rows[:8000], rows[8000:], 10, metric)
