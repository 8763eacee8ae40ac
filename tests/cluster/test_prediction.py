"""HDBSCAN's labels for new rows, against a naive rule and against the hdbscan package."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import arrowgpu as ag
from tests.cluster.density_reference import all_distances, blobs, same_partition
from tests.columns import dense, on_host, sparse
from tests.estimators.conventions import without_a_gpu
from tests.reference import distances_to

EVERYTHING = blobs(400, 3, spread=3).astype(np.float64)
ROWS = EVERYTHING[:250]
NEW = EVERYTHING[250:] + np.random.default_rng(1).normal(size=(150, 3)) * np.arange(150)[:, None] / 60
SELECTIONS = [
    {},
    {"cluster_selection_method": "leaf"},
    {"cluster_selection_epsilon": 1.0},
    {"cluster_selection_method": "leaf", "cluster_selection_epsilon": 0.6},
    {"max_cluster_size": 40},
    {"alpha": 0.8},
]


def exit_weights(model):
    """The least weight at which each row lies in a component of `min_cluster_size` rows."""
    components, exits = np.arange(len(model.labels_)), np.full(len(model.labels_), np.inf)
    for earlier, later, weight in model.minimum_spanning_tree_:
        components[components == components[int(later)]] = components[int(earlier)]
        if (joined := components == components[int(earlier)]).sum() >= model.min_cluster_size:
            exits[joined] = np.minimum(exits[joined], weight)
    return exits


def naive(model, rows, new):
    """Labels and strengths, from the fit's public results and all the distances."""
    rank, labels, exits = model.min_samples, model.labels_, exit_weights(model)
    cores = np.sort(all_distances(rows, model.metric), axis=1)[:, max(rank - 2, 0)]
    ends, weights = (
        labels[model.minimum_spanning_tree_[:, :2].astype(int)],
        model.minimum_spanning_tree_[:, 2],
    )
    for row in new:
        distances = distances_to(rows.astype(np.float64), row.astype(np.float64), model.metric)
        near = np.argsort(distances, kind="stable")[: max(2 * rank - 2, 1)]
        reaches = np.maximum(np.maximum(distances[near], cores[near]), distances[near[rank - 1]])
        partner, weight = near[reaches.argmin()], reaches.min()
        label = labels[partner]
        if label < 0 or (
            weight >= weights[(ends == label).sum(axis=1) == 1].min() and weight > exits[partner]
        ):
            yield -1, 0
        else:
            peak = (exits * model.probabilities_)[labels == label].max()
            yield label, 1 if weight <= peak else peak / weight


def assert_predicts(model, rows, new, column):
    labels, strengths = np.array(list(naive(model, rows, new))).T
    assert len(set(labels)) > 2
    assert_array_equal(on_host(model.predict(column)), labels)
    assert_allclose(on_host(model.predict_strength(column)), strengths, 1e-9)


@pytest.mark.parametrize("selection", SELECTIONS, ids=str)
def test_every_selection(backend, selection):
    assert_predicts(ag.HDBSCAN(8, 4, **selection).fit(ROWS), ROWS, NEW, NEW)


@pytest.mark.parametrize(("min_samples", "metric"), [(1, "manhattan"), (2, "cosine"), (9, "sqeuclidean")])
def test_other_ranks_and_metrics(backend, device, min_samples, metric):
    model, new = ag.HDBSCAN(8, min_samples, metric=metric).fit(dense(ROWS, device)), dense(NEW, device)
    assert_predicts(model, ROWS, NEW, new)
    assert isinstance(model.predict(new), np.ndarray) == (device == "cpu")
    assert isinstance(model.predict_strength(NEW), np.ndarray)


def test_ties_and_copies(backend):
    rows, new = (np.round(values * 1.5) for values in (ROWS, NEW))
    assert_predicts(ag.HDBSCAN(8, 5).fit(rows), rows, new, new)


def test_packed_bits(backend):
    random = np.random.default_rng(0)
    bits = (random.random((3, 64)) < 0.5)[np.arange(120) % 3] ^ (random.random((120, 64)) < 0.08)
    rows, new = np.split(np.packbits(bits, axis=1), [90])
    model = ag.HDBSCAN(10, 4, metric="bit_hamming").fit(rows)
    assert on_host(model.predict(new)).tolist() == [0, 1, 2] * 10


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_and_rows_that_share_no_term(backend, device, metric):
    random = np.random.default_rng(0)
    is_used = (np.arange(25) // 6 == np.arange(160)[:, None] % 4) & (random.random((160, 25)) < 0.8)
    rows, new = np.split(is_used * random.uniform(1, 2, (160, 25)), [120])
    new[0], new[1, :] = np.arange(25) == 24, -rows[1]
    model = ag.HDBSCAN(10, 4, metric=metric).fit(sparse(rows, device))
    assert_predicts(model, rows, new, sparse(new, device))
    assert_predicts(model, rows, new, dense(new, device))
    assert_predicts(model.fit(dense(rows, device)), rows, new, sparse(new, device))


@pytest.mark.parametrize("selection", SELECTIONS[:5], ids=str)
@pytest.mark.parametrize("min_samples", [2, 4])
def test_it_answers_as_the_hdbscan_package_does(min_samples, selection):
    import hdbscan

    random = np.random.default_rng(3)
    centres = 9 * random.normal(size=(5, 3))
    rows = centres[np.arange(60) % 5] + random.normal(size=(60, 3))
    new = centres[np.arange(300) % 5] + random.normal(size=(300, 3)) * random.uniform(0, 8, (300, 1))
    ours = ag.HDBSCAN(8, min_samples, prediction_data=True, **selection).fit(rows)
    theirs = hdbscan.HDBSCAN(
        8, min_samples - 1, prediction_data=True, approx_min_span_tree=False, **selection
    )
    assert same_partition(ours.labels_, theirs.fit(rows).labels_)
    labels, strengths = hdbscan.approximate_predict(theirs, new)
    assert 0.05 < (labels < 0).mean() < 0.95
    assert same_partition(np.append(ours.labels_, ours.predict(new)), np.append(theirs.labels_, labels))
    assert_allclose(ours.predict_strength(new), strengths, 1e-9)


def test_held_out_digits_get_the_hdbscan_packages_labels_although_ties_part_the_fits():
    import hdbscan

    rows, new = np.split(np.random.default_rng(0).permutation(load_digits().data), [1200])
    ours, theirs = ag.HDBSCAN(15, 6).fit(rows), hdbscan.HDBSCAN(15, 5, prediction_data=True).fit(rows)
    shared = np.zeros((ours.labels_.max() + 2, theirs.labels_.max() + 2))
    np.add.at(shared, (ours.labels_, theirs.labels_), 1)
    their_numbers = np.append(shared[:-1, :-1].argmax(axis=1), -1)
    assert (their_numbers[ours.predict(new)] == hdbscan.approximate_predict(theirs, new)[0]).mean() >= 0.99


@pytest.mark.parametrize(("epsilon", "expected"), [(0, [0, -1, -1]), (3, [0, 0, -1])])
def test_a_single_cluster_takes_new_rows_as_it_took_its_own(backend, epsilon, expected):
    model = ag.HDBSCAN(4, 2, epsilon, allow_single_cluster=True).fit([[0], [1], [2], [3], [4], [20]])
    assert model.labels_.tolist() == [0] * 5 + [-1]
    assert model.predict([[1.5], [5.5], [12]]).tolist() == expected


def test_where_all_is_noise_so_are_new_rows(backend):
    model = ag.HDBSCAN(4).fit([[0], [1], [2], [3]])
    assert (model.predict([[1]]).tolist(), model.predict_strength([[1]]).tolist()) == ([-1], [0])


def test_missing_rows_on_either_side(backend, device):
    expected, rows, new = ag.HDBSCAN(8, 4).fit(ROWS), np.vstack([NEW[:2], ROWS]), NEW.copy()
    model = ag.HDBSCAN(8, 4).fit(dense(rows, device, nulls=[0, 1]))
    new[5, 0] = np.inf
    for method, fill in (("predict", -1), ("predict_strength", 0)):
        wanted = getattr(expected, method)(NEW)
        wanted[[2, 5]] = fill
        with pytest.warns(ag.VectorWarning, match="row 5") as caught:
            assert_array_equal(on_host(getattr(model, method)(dense(new, device, nulls=[2]))), wanted)
        assert len(caught) == 1
    assert model.predict(pd.Series([None, None])).tolist() == [-1, -1]
    assert model.predict(NEW[:0]).shape == model.predict_strength(NEW[:0]).shape == (0,)


def test_a_memory_limit_changes_nothing(backend):
    model, many = ag.HDBSCAN(8, 4).fit(ROWS), np.tile(NEW, (20, 1))
    with ag.option_context(memory_limit=ag.options.SMALLEST_MEMORY_LIMIT):
        found = model.predict_strength(many)
    assert_array_equal(found, np.tile(model.predict_strength(NEW), 20))


@pytest.mark.parametrize("make", [np.array, ag.tensor, ag.sparse])
def test_nothing_done_after_the_fit_changes_the_answer(make):
    rows = make(ROWS.copy())
    model = ag.HDBSCAN(8, 4).fit(rows)
    expected = model.predict(NEW)
    rows[:200] = rows[249]
    model.set_params(metric="cosine", min_samples=30).labels_[:] = 0
    assert_array_equal(model.predict(NEW), expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(NEW), expected)


@pytest.mark.gpu
def test_fitted_on_a_gpu_it_predicts_without_one(tmp_path):
    model = ag.HDBSCAN(8, 4).fit(dense(ROWS, "cuda:0"))
    assert_array_equal(without_a_gpu(tmp_path, model, "predict", NEW), model.predict(NEW))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ag.HDBSCAN().predict(NEW), "not fitted yet"),
        (lambda: ag.HDBSCAN().fit(ROWS).predict_strength(NEW[:, :2]), "expecting 3 features"),
        (lambda: ag.HDBSCAN(prediction_data="yes").fit(ROWS), "prediction_data must be True or False"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        call()
