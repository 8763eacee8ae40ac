"""The screen on its own. A search would hide a broken one, by stepping up until its answer is proven."""

import numpy as np
import pytest

from arrowgpu.backends.placement import move, move_array
from arrowgpu.backends.protocol import Neighbours, Question
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from tests.backends.hard_cases import SEEDS, hard_case
from tests.reference import assert_exact, distances_to, normal

pytestmark = pytest.mark.gpu
each_precision = pytest.mark.parametrize("half", [False, True], ids=["int8", "float16"])


def screened_search(rows, path, half, metric, k=10, allowed=None, radius=np.inf):
    from arrowgpu.backends.cuda.knn.screened import ScreenedSearch
    from arrowgpu.backends.cuda.runtime.card import current_card
    from arrowgpu.backends.cuda.scan.quantize import quantized_copy_of

    column = move(Dense(rows), "cuda:0")
    copy = quantized_copy_of(column, Metric(metric), half)
    mask = None if allowed is None else move_array(allowed, "cuda:0")
    return copy, ScreenedSearch(
        current_card(), path, copy, column.matrix, Question(k, Metric(metric), radius), mask
    )


def run(search, queries, k):
    from arrowgpu.backends.cuda.topk.batch import Batch

    empty = np.zeros((len(queries), k)), np.zeros((len(queries), k), np.int64)
    found = Neighbours(*(move_array(column, "cuda:0") for column in empty))
    return found, search.run(Batch(move_array(queries, "cuda:0")), found).deferred


@each_precision
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize(
    ("count", "width", "asked", "k"),
    [(40_000, 96, 300, 10), (3000, 384, 1, 1), (20_000, 900, 130, 70), (900, 2100, 3, 5)],
)
def test_ordinary_data_is_settled_by_one_screen(count, width, asked, k, metric, half, path):
    rows, queries = normal(count, width) + 3, normal(asked, width, 1) + 3
    found, deferred = run(screened_search(rows, path, half, metric, k)[1], queries, k)
    assert deferred.tolist() == []
    some = slice(None, None, 1 + asked // 4)
    assert_exact(found.distances[some], found.positions[some], rows, queries[some], k, metric)


@each_precision
def test_a_filter_is_settled_by_one_screen(half, path):
    rows, queries, allowed = normal(40_000, 96), normal(20, 96, 1), np.arange(40_000) % 50 == 0
    found, deferred = run(screened_search(rows, path, half, "euclidean", allowed=allowed)[1], queries, 10)
    assert deferred.tolist() == []
    assert_exact(*found, rows, queries, 10, allowed=allowed)


def test_a_threshold_guessed_too_high_is_noticed(path):
    """The query's only near rows are put in the sample, where too few of them set the threshold."""
    rows, k = normal(300_000, 66), 40
    copy, _ = screened_search(rows, path, False, "euclidean")
    sampled = copy.positions[: 128 * copy.sample_tiles].get()
    query = normal(1, 66, 1)
    rows[sampled[:30]] = query + normal(30, 66, 2) * np.linspace(0.1, 0.6, 30, dtype=np.float32)[:, None]
    _, deferred = run(screened_search(rows, path, False, "euclidean", k)[1], query, k)
    assert deferred.tolist() == [0]


def test_a_full_candidate_list_is_noticed(path):
    rows = normal(30_000, 96)
    rows[:20_000] = rows[0]
    _, deferred = run(screened_search(rows, path, False, "euclidean")[1], rows[[0, 1]], 10)
    assert deferred.tolist() == [0, 1]


@each_precision
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_the_true_score_lies_inside_the_bound(seed, half, path):
    rows, queries = hard_case(seed)
    for metric in ("sqeuclidean", "cosine", "dot"):
        copy, search = screened_search(rows, path, half, metric)
        on_device = move_array(queries, "cuda:0")
        quantized = search.pipeline(on_device)
        quantized.quantize(queries=on_device)
        is_open = quantized.states.get() == 0
        weights, maps = quantized.query_bounds.get(), quantized.score_maps.get()
        weights[: len(queries), 3][is_open] = -np.inf
        quantized.query_bounds.set(weights)
        quantized.collect()
        listed = quantized.candidates.get().view([("upper", "f4"), ("slot", "i4")])
        counts, positions, tiles = (
            quantized.candidate_counts.get(),
            copy.positions.get(),
            copy.tile_bounds.get(),
        )
        assert is_open.sum() >= 12

        for at in np.flatnonzero(is_open):
            distances = distances_to(rows, queries[at], metric)
            upper, slots = listed[at, : counts[at]]["upper"], listed[at, : counts[at]]["slot"]
            assert sorted(positions[slots]) == np.flatnonzero(~np.isnan(distances)).tolist()
            distances, (base, slope, rounding) = distances[positions[slots]], maps[at]
            score = base - slope * distances
            assert (upper >= score - rounding * np.abs(distances)).all(), (metric, at)
            # Nor may the bound be true by being loose: the estimate is within one error of the score.
            error = tiles[slots // 128, 2:].astype(float) @ weights[at, 1:3].astype(float)
            float_rounding = 1e-6 * (np.abs(upper) + np.abs(base) + np.abs(slope * distances)) + 2.0**-147
            hidden = {
                "cosine": 5 * rounding,
                "dot": 1e-9 * np.abs(queries[at]) @ np.abs(copy.centres.get()[0]) * slope,
            }
            assert (upper - 2 * error <= score + float_rounding + hidden.get(metric, 0)).all(), (metric, at)
