import numpy as np
import pytest
import scipy.sparse

import arrowgpu as ag
from tests.cluster.kmeans_reference import blobs
from tests.columns import dense, random_values


def test_centres_from_a_function_a_column_or_a_sparse_matrix():
    values = blobs(90, 4, 3)
    for init in (lambda X, k, random_state: X[:k], ag.tensor(values[:3]), scipy.sparse.csr_array(values[:3])):
        np.testing.assert_array_equal(ag.KMeans(3, init=init).fit(values).labels_, np.arange(90) % 3)
        assert dense(values, "cpu").gpuvec.kmeans(3, init=init).tolist() == [0, 1, 2] * 30


def test_centres_too_wide_for_memory_are_refused():
    with pytest.raises(MemoryError, match="2 centres of 1,000,000,000,000 values"):
        ag.KMeans(2).fit(ag.sparse([{0: 1}, {5: 1}], dim=10**12))


def test_replaced_centres_count_by_direction_under_cosine():
    model = ag.KMeans(2, metric="cosine").fit(np.eye(2))
    model.cluster_centers_ = np.array([[0, 100], [1, 0]], np.float32)
    assert model.predict([[1, 2], [2, 1]]).tolist() == [0, 1]


def test_the_best_start_is_kept(capsys):
    values = blobs(300, 4, 12)
    model = ag.KMeans(12, init="random", random_state=0, verbose=1).fit(values)
    tried = [float(line.split()[2]) for line in capsys.readouterr().out.splitlines()]
    assert len(set(tried)) == 10
    assert model.inertia_ == pytest.approx(min(tried), rel=1e-8)
    np.testing.assert_array_equal(model.labels_, model.predict(values))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_clusters": 11}, "n_clusters=11 needs at least 11 row.*n_samples=10"),
        ({"n_clusters": 10**12}, "needs at least 1,000,000,000,000 row"),
        ({"n_clusters": 0}, "n_clusters must be a whole number of at least 1"),
        ({"n_clusters": 2.0}, "n_clusters must be a whole number"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"n_init": 0}, "n_init must be"),
        ({"n_init": "many"}, "n_init must be"),
        ({"tol": -1}, "tol must be"),
        ({"tol": np.nan}, "tol must be"),
        ({"metric": "dot"}, "one of 'euclidean', 'cosine'"),
        ({"algorithm": "full"}, "algorithm must be"),
        ({"random_state": -1}, "random_state must be"),
        ({"init": "first"}, "init must be one of"),
        ({"init": None}, "init: expected centres of shape"),
        ({"init": np.zeros((3, 3))}, r"init: expected centres of shape \(2, 3\).*\(3, 3\)"),
        ({"init": np.zeros((0, 3, 1))}, "init: expected centres of shape"),
        ({"init": [[0, 0, 0], [0, np.nan, 0]]}, "init: expected finite"),
        ({"init": np.zeros((2, 3)), "metric": "cosine"}, "centre 0 is zero"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ag.ArrowGpuError, match=message) as caught:
        ag.KMeans(**{"n_clusters": 2} | parameters).fit(random_values((10, 3)))
    assert isinstance(caught.value, ValueError)


def test_bad_rows_and_weights():
    rows = dense(random_values((4, 3)), "cpu", nulls=[0, 1])
    with pytest.raises(ValueError, match=r"n_samples=2 \(2 more are missing\)"):
        ag.KMeans(3).fit(rows)
    with pytest.raises(ValueError, match="not missing, and the largest is 0"):
        ag.KMeans(1).fit(rows, sample_weight=[1, 1, 0, 0])
    with pytest.raises(ValueError, match="weights below 1e50"):
        ag.KMeans(1).fit(rows, sample_weight=[1, 1, 1, 1e200])
    model = ag.KMeans(1).fit(rows)
    model.cluster_centers_ = np.zeros((1, 2))
    with pytest.raises(ValueError, match="cluster_centers_: expected centres of shape"):
        model.predict(rows)
