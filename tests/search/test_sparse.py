import numpy as np
import pytest
import scipy.sparse

import arrowgpu as ag
from arrowgpu.backends.placement import move
from arrowgpu.extensions.readers.sparse import as_sparse
from arrowgpu.metrics import Metric
from arrowgpu.search.neighbours import kneighbors
from arrowgpu.search.sparse import SparseSearch
from arrowgpu.vectors.sparse import Sparse
from arrowgpu.vectors.sparse_csr import Csr
from tests.reference import METRICS, host
from tests.sparse_reference import assert_exact_sparse, documents

pytestmark = pytest.mark.usefixtures("backend")
every_metric = pytest.mark.parametrize("metric", METRICS)


def column(rows, **options):
    return rows if isinstance(rows, Sparse) else as_sparse(rows, copy=True, **options)


def nearest(rows, queries, k, metric, **options):
    return [host(part) for part in kneighbors(column(rows), column(queries), k, Metric(metric), **options)]


def assert_same_bits(found, expected):
    for left, right in zip(found, expected, strict=True):
        np.testing.assert_array_equal(host(left), host(right))


@every_metric
@pytest.mark.parametrize(
    ("count", "k"),
    [(1, 3), (4095, 1), (4096, 10), (4097, 257), (13000, 10), (9000, 2100), (20001, 5000), (9001, 9001)],
)
def test_hits_are_those_of_float64(metric, count, k):
    signed = count % 2 == 1
    rows, queries = documents(count, 40, signed=signed), documents(4, 40, seed=1, signed=signed)
    found = nearest(rows, queries, k, metric)
    assert found[1].shape == (4, min(k, count))
    assert_exact_sparse(found, rows, queries, k, metric)


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_a_large_k_over_several_parts_of_the_column(metric):
    rows, queries = documents(50_000, 12, signed=True), documents(2, 12, seed=1)
    assert_exact_sparse(nearest(rows, queries, 1500, metric), rows, queries, 1500, metric)


@every_metric
def test_a_query_has_the_same_bits_alone_and_in_any_batch(metric):
    rows, queries = column(documents(8300, 3000, signed=True)), documents(2200, 3000, 2, seed=1)
    together = nearest(rows, queries, 5, metric)
    for part in (slice(7, 8), slice(2100, 2200)):
        assert_same_bits(nearest(rows, queries[part], 5, metric), [lines[part] for lines in together])


@every_metric
@pytest.mark.parametrize("terms", [127, 128, 129, 300])
def test_long_queries(metric, terms):
    rows, queries = documents(500, 300, 40), np.zeros((1, 300))
    queries[0, -terms:] = np.random.default_rng(0).standard_normal(terms)
    assert_exact_sparse(nearest(rows, queries, 7, metric), rows, queries, 7, metric)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_near_equal_rows_are_told_apart(metric):
    random = np.random.default_rng(0)
    rows = np.zeros((5000, 12))
    rows[:, :5] = 1e6 + random.standard_normal((5000, 5)) * 1e-6
    rows[np.arange(5000), random.integers(5, 12, 5000)] = 1e-6
    found = nearest(rows, rows[[3, 4500]], 8, metric)
    assert_exact_sparse(found, rows, rows[[3, 4500]], 8, metric)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_copies_are_exactly_zero_apart_and_the_earliest_win(metric):
    distinct = documents(3, 500, 60).astype(np.float64) / 3
    distances, positions = nearest(distinct[np.arange(9000) % 3], distinct, 4, metric)
    assert (distances == 0).all()
    assert positions.tolist() == [[0, 3, 6, 9], [1, 4, 7, 10], [2, 5, 8, 11]]


@pytest.mark.parametrize(
    ("metric", "hits"),
    [("dot", [4, 1, 3, -1, -1]), ("cosine", [4, 1, 3, -1, -1]), ("euclidean", [4, 0, 2, 1, 3])],
)
def test_a_shared_term_counts_even_if_the_sum_is_zero_and_an_explicit_zero_does_not(metric, hits):
    rows = [{2: 1.0}, {0: 1.0, 1: -1.0}, {0: 0.0, 3: 1.0}, {0: -2.0}, {1: 1.0}]
    queries = column([{0: 1.0, 1: 1.0, 2: 0.0}], dim=4)
    assert nearest(column(rows, dim=4), queries, 5, metric)[1].tolist() == [hits]


def test_a_product_that_underflows_is_still_a_shared_term():
    distances, positions = nearest(
        np.array([[-1e-200, 0], [0, 1], [1e-200, 0]]), np.array([[1e-200, 0]]), 3, "dot"
    )
    assert positions.tolist() == [[0, 2, -1]]
    assert distances[0, :2].tolist() == [0, 0]


@pytest.mark.parametrize("scale", [1e-150, 1e150, 1e155])
def test_euclidean_distances_of_extreme_values(scale):
    rows = (1 + np.random.default_rng(0).random((50, 4)) * 1e-3) * scale
    assert_exact_sparse(nearest(rows, rows[:2], 5, "euclidean"), rows, rows[:2], 5, "euclidean")


@every_metric
def test_missing_rows_and_queries(metric):
    given = [{0: 1.0}, None, {0: np.nan}, {}, {0: 2.0, 1: np.inf}, {0: 3.0, 1: 1.0}]
    rows, cosine = column(given, dim=2), metric == "cosine"
    with pytest.warns(ag.VectorWarning, match=rf"{2 + cosine} row\(s\).*the first is row 2") as caught:
        found = nearest(rows, rows, 6, metric)
    assert len(caught) == 1
    assert found[1].shape == (6, 3 - cosine)
    dense = np.array([[1, 0], [np.nan, 0], [np.nan, 0], [0, 0], [2, np.inf], [3, 1]])
    assert_exact_sparse(found, dense, dense, 6, metric)


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
@pytest.mark.parametrize(("count", "asked"), [(0, 2), (3, 0), (3, 2)])
def test_no_rows_no_queries_and_no_entries(metric, count, asked):
    rows, queries = scipy.sparse.csr_array((count, 5)), scipy.sparse.csr_array((asked, 5))
    _, positions = nearest(rows, queries, 2, metric)
    assert positions.shape == (asked, min(2, count))
    assert (positions == ([0, 1][:count] if metric == "euclidean" else -1)).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "uint64"])
def test_value_types(dtype):
    rows = np.random.default_rng(0).integers(0, 120, (200, 9)) * (documents(200, 9).toarray() > 0)
    typed = column(rows, dtype=dtype)
    assert_exact_sparse(nearest(typed, typed[:3], 6, "euclidean"), rows, rows[:3], 6, "euclidean")


@every_metric
def test_a_width_of_a_trillion_takes_no_room(metric):
    def spread(matrix):
        return Sparse(
            Csr(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64) << 35, matrix.data), 2**40
        )

    rows, queries = documents(300, 32), documents(3, 32, seed=1)
    assert_exact_sparse(nearest(spread(rows), spread(queries), 5, metric), rows, queries, 5, metric)


@every_metric
@pytest.mark.parametrize("limit", [None, 1 << 20])
def test_filters_and_groups(metric, limit):
    rows, queries, random = documents(9000, 30), documents(5, 30, seed=1), np.random.default_rng(0)
    allowed, groups, asked = (
        random.random(9000) < 0.5,
        random.integers(-1, 3, 9000),
        np.array([0, -1, 2, 9, 1]),
    )
    with ag.option_context(memory_limit=limit):
        outcome = SparseSearch(column(rows), Metric(metric), allowed, groups).run(
            column(queries), 6, np.inf, asked
        )
    assert outcome.eligible == allowed.sum()
    masks = allowed & (groups == asked[:, None]) & (groups >= 0)
    assert_exact_sparse(outcome.found, rows, queries, 6, metric, masks)


@every_metric
def test_the_radius_is_inclusive(metric):
    search, query = (
        SparseSearch(column(documents(9000, 30)), Metric(metric), None),
        column(documents(1, 30, seed=1)),
    )
    distances, positions = map(host, search.run(query, 40).found)
    for radius in (distances[0, 20], np.nextafter(distances[0, 20], -np.inf), -np.inf):
        within = distances <= radius
        expected = np.where(within, distances, np.nan), np.where(within, positions, -1)
        assert_same_bits(search.run(query, 40, radius).found, expected)


@every_metric
def test_a_memory_limit_changes_no_bit(metric):
    rows, queries = documents(3000, 50_000, 8), documents(12, 50_000, 3000, seed=1)
    # The last query is over the limit alone.
    queries = scipy.sparse.vstack([queries, documents(1, 50_000, 100_000)])
    expected = nearest(rows, queries, 9, metric)
    with ag.option_context(memory_limit=1 << 20):
        assert_same_bits(nearest(rows, queries, 9, metric), expected)


def test_posting_lists_are_built_once_and_never_outlive_a_write(backend):
    rows, key = (
        column(np.eye(3)),
        ("postings", SparseSearch(column(np.eye(3)), Metric.DOT, None).backend.device),
    )
    assert nearest(rows, np.eye(3)[:1], 1, "dot")[1].tolist() == [[0]]
    built = rows.already_derived(key)
    nearest(rows, np.eye(3), 1, "cosine")
    assert built is not None
    assert rows.already_derived(key) is built
    rows.write(np.array([2]), column(np.array([[5.0, 0, 0]])))
    assert nearest(rows, np.eye(3)[:1], 1, "dot")[1].tolist() == [[2]]


def test_a_borrowed_matrix_is_read_afresh():
    matrix = scipy.sparse.csr_array(np.array([[1.0, 0], [2, 0]]))
    rows = as_sparse(matrix)
    assert nearest(rows, np.eye(2)[:1], 1, "dot")[1].tolist() == [[1]]
    matrix.data[0] = 3
    assert nearest(rows, np.eye(2)[:1], 1, "dot")[1].tolist() == [[0]]


@pytest.mark.parametrize("part", [slice(10, 70), slice(None, None, -3)])
def test_views_on_either_device(device, part):
    matrix = documents(100, 20)
    rows = move(column(matrix), device)
    found = nearest(rows[part], rows[5:8], 4, "euclidean")
    assert_exact_sparse(found, matrix.toarray()[part], matrix[5:8], 4, "euclidean")


def test_each_rows_neighbours_but_itself():
    rows = documents(40, 60, 2)
    found = kneighbors(column(rows), None, 5, Metric.COSINE)
    assert_exact_sparse(found, rows, rows, 5, "cosine", ~np.eye(40, dtype=bool))
