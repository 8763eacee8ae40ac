"""UMAP's graph, and the starts of its layout."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

import arrowgpu as ag
from arrowgpu.manifold import graph, layout
from tests.cluster.density_reference import all_distances, blobs
from tests.columns import dense, mostly_zero, sparse
from tests.manifold import reference

ROWS = blobs(120, 16, spread=1)


def fitted(rows, y=None, **parameters):
    return ag.UMAP(n_epochs=0, **{"init": "random"} | parameters).fit(rows, y)


def assert_graph(model, expected):
    found = model.graph_
    assert found.has_canonical_format
    assert found.data.all()
    assert (found != found.T).nnz == 0
    assert_allclose(found.toarray(), expected, 0, 3e-5)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan", "chebyshev"])
def test_each_metric(backend, device, metric):
    assert_graph(fitted(dense(ROWS, device), metric=metric), reference.graph(all_distances(ROWS, metric), 15))


@pytest.mark.parametrize("metric", ["bit_hamming", "bit_jaccard"])
def test_packed_bits(backend, metric):
    rows = np.packbits(blobs(80, 64, spread=1) > 0, axis=1)
    limit = 1 if metric == "bit_jaccard" else np.inf
    assert_graph(fitted(rows, metric=metric), reference.graph(all_distances(rows, metric), 15, limit=limit))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_are_linked_even_if_they_share_no_term(backend, device, metric):
    rows = abs(mostly_zero((40, 9)))[2:]
    rows = rows[rows.any(axis=1)]
    found = fitted(sparse(rows, device), metric=metric, n_neighbors=25)
    assert_graph(found, reference.graph(all_distances(rows, metric), 25))


@pytest.mark.parametrize(("size", "connectivity", "mix"), [(2, 1, 1), (7, 2.5, 0.3), (120, 0, 0)])
def test_its_arguments_in_many_parts(backend, monkeypatch, size, connectivity, mix):
    monkeypatch.setattr(graph, "_BYTES_PER_ENTRY", (1 << 25) // size)
    found = fitted(ROWS, n_neighbors=size, local_connectivity=connectivity, set_op_mix_ratio=mix)
    assert_graph(found, reference.graph(all_distances(ROWS), size, connectivity, mix))


def test_copies(backend):
    rows = ROWS[np.maximum(np.arange(120) % 30, 9)]
    assert_graph(fitted(rows, n_neighbors=8), reference.graph(all_distances(rows), 8))


def test_far_rows_are_not_linked(backend):
    with pytest.warns(ag.VectorWarning, match=r"row\(s\) are linked to no other"):
        found = fitted(ROWS, disconnection_distance=4)
    assert_graph(found, reference.graph(all_distances(ROWS), 15, limit=4))


@pytest.mark.parametrize("weight", [0, 0.5, 1])
def test_labels(backend, weight):
    labels = np.where(np.arange(120) % 5, ROWS[:, 0] > 0, -1)
    expected = reference.with_labels(reference.graph(all_distances(ROWS), 15), labels, weight)
    assert_graph(fitted(ROWS, labels, target_weight=weight), expected)


def test_the_graph_numbers_missing_rows_too(backend):
    nulls, expected = [0, 7, 119], np.zeros((120, 120))
    live = np.setdiff1d(np.arange(120), nulls)
    expected[np.ix_(live, live)] = reference.graph(all_distances(ROWS[live]), 15)
    assert_graph(fitted(dense(ROWS, "cpu", nulls)), expected)


def test_the_curve_is_the_papers():
    assert layout.curve_for(0.1, 1) == pytest.approx((1.577, 0.895), abs=1e-3)
    assert layout.curve_for(0.001, 1) == pytest.approx((1.929, 0.7915), abs=1e-3)
    a, b = layout.curve_for(0.1, 1)
    assert layout.curve_for(10, 100) == pytest.approx((a / 100 ** (2 * b), b))


def test_the_spectral_start_spans_the_walks_first_eigenvectors(backend):
    # A bent sheet, whose principal axes fold it.
    along, across = np.random.default_rng(0).random((2, 500))
    rows = np.column_stack([np.cos(5.5 * along), np.sin(5.5 * along), 3.5 * across])
    model = fitted(rows, init="spectral")
    weights = model.graph_.toarray().astype(np.float64)
    vectors = scipy.linalg.eigh(weights, np.diag(weights.sum(axis=1)))[1][:, -3:]
    spanned = np.column_stack([model.embedding_, np.ones(500)])
    assert scipy.linalg.subspace_angles(spanned, vectors).max() < 0.05


@pytest.mark.parametrize("make", [dense, sparse])
def test_the_pca_start(backend, make):
    found, expected = fitted(make(ROWS, "cpu"), init="pca").embedding_, PCA(2).fit_transform(ROWS)
    assert_allclose(found, 10 * (expected - expected.min(axis=0)) / np.ptp(expected, axis=0), 0, 0.02)


def test_a_given_start_is_stretched_and_left_unchanged(backend):
    given = np.array([[0, 5], [np.nan, 0], [1, 5], [4, 5]])
    found = fitted(dense(ROWS[:4], "cpu", [1]), init=given, n_neighbors=3).embedding_
    assert_array_equal(found, [[0, 0], [np.nan, np.nan], [2.5, 0], [10, 0]])
    assert given[2].tolist() == [1, 5]


def test_a_stray_clump_does_not_squeeze_the_spectral_start(backend):
    rows = np.random.default_rng(0).normal(size=(1500, 6))
    rows[:16] = rows[:16] / 100 + 4
    quartiles = np.percentile(fitted(rows, init="spectral").embedding_, [25, 75], axis=0)
    assert (quartiles[1] - quartiles[0] > 0.7).all()
