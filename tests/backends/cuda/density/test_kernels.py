"""Each kernel of DBSCAN and HDBSCAN on a small input, and both at sizes that only a GPU serves."""

import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.backends.placement import move
from arrowgpu.backends.protocol import Question
from arrowgpu.backends.selection import backend_for
from arrowgpu.metrics import Metric
from arrowgpu.vectors.dense import Dense
from tests.cluster import density_reference as naive
from tests.peaks import peak_on
from tests.reference import assert_exact, normal

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("path", ["hopper", "portable", "plain"])
@pytest.mark.parametrize(("count", "width"), [(383, 5), (385, 130)])
def test_small_masked_scans_prove_their_results(monkeypatch, path, count, width):
    from arrowgpu.backends.cuda.runtime.card import current_card

    if path not in current_card().paths:
        pytest.skip(f"this card has no {path} path")
    monkeypatch.setenv("ARROWGPU_CUDA_PATH", path)
    rows, askers = normal(count, width), np.arange(3, 260)
    components = np.random.default_rng(0).integers(-1, 3, count).astype(np.int32)
    components[askers] = abs(components[askers])
    found, unproven = backend_for("cuda:0").density.knn_boruvka(
        move(Dense(rows), "cuda:0"), askers, components, Question(3, Metric.EUCLIDEAN), 1 << 26
    )
    assert not len(unproven)
    for component in range(3):
        query_ids, allowed = (
            np.flatnonzero(components[askers] == component),
            ~np.isin(components, (-1, component)),
        )
        assert_exact(
            *(column.get()[query_ids] for column in found), rows, rows[askers[query_ids]], 3, allowed=allowed
        )


def test_small_fits_run_the_other_kernels():
    rows = naive.blobs(257, 3)
    distances, weights = naive.all_distances(rows), np.arange(257) % 3
    tree = ag.HDBSCAN(5).fit(rows).minimum_spanning_tree_
    np.testing.assert_allclose(tree, naive.spanning_tree(distances, 5), 1e-12)
    labels = ag.DBSCAN(1.5, min_samples=20).fit_predict(rows, sample_weight=weights)
    np.testing.assert_array_equal(labels, naive.dbscan(distances, 1.5, 20, weights)[0])


def test_lists_that_would_pass_the_memory_limit_are_kept_on_the_host():
    limit = 8 << 20
    with ag.option_context(memory_limit=limit), peak_on("cuda") as peak:
        assert (ag.DBSCAN(100).fit_predict(normal(100_000, 32)) == 0).all()
    assert peak.nbytes <= limit


def test_the_spanning_tree_keeps_to_the_memory_limit():
    rows, limit = naive.blobs(30_000, 16, centres=40), 24 << 20
    with ag.option_context(memory_limit=limit), peak_on("cuda") as peak:
        limited = ag.HDBSCAN(25, 5).fit(rows)
    assert peak.nbytes <= limit
    np.testing.assert_array_equal(
        limited.minimum_spanning_tree_, ag.HDBSCAN(25, 5).fit(rows).minimum_spanning_tree_
    )


@pytest.mark.parametrize(("eps", "clusters"), [(0.5, 3), (1, 2), (2, 1)])
def test_a_million_rows_of_three_values(eps, clusters):
    rows = np.zeros((1_000_000, 8), np.float32)
    rows[:, 0] = np.resize([0, 3, 1], len(rows))
    expected = {3: [0, 1, 2], 2: [0, 1, 0], 1: [0, 0, 0]}[clusters]
    np.testing.assert_array_equal(ag.DBSCAN(eps).fit_predict(rows), np.resize(expected, len(rows)))


def test_a_tree_over_many_rows_has_the_weights_of_a_triangulation():
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import Delaunay

    rows = naive.blobs(60_000, 2, centres=30, spread=15).astype(np.float64)
    starts, others = Delaunay(rows).vertex_neighbor_vertices
    own = np.repeat(np.arange(len(rows)), np.diff(starts))
    graph = coo_array((np.linalg.norm(rows[own] - rows[others], axis=1), (own.astype(np.int32), others)))
    found = ag.HDBSCAN(25, 1).fit(rows).minimum_spanning_tree_
    np.testing.assert_allclose(found[:, 2], np.sort(csgraph.minimum_spanning_tree(graph).data), 1e-12)
