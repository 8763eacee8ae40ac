"""DBSCAN and HDBSCAN on columns with copies, ties and tight groups: their answers, and the work they take."""

import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.cluster import linkage, spanning_tree
from arrowgpu.cluster.self_search import SelfSearch
from tests.cluster import density_reference as naive
from tests.cluster.density_reference import all_distances
from tests.reference import normal
from tests.search.conftest import route  # noqa: F401


def zipf(rng, count, kinds):
    chances = 1 / np.arange(1, kinds + 1)
    return rng.choice(kinds, count, p=chances / chances.sum())


def groups(rng, count, width):
    return 6 * rng.standard_normal((8, width))[zipf(rng, count, 8)] + 0.15 * rng.standard_normal(
        (count, width)
    )


def zeros(rng, count):
    rows = rng.standard_normal((count, 24))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True) * (np.arange(count) % 10 != 3)[:, None]


COLUMNS = {
    "flags": lambda rng, count: rng.random((count, 24)) < 0.5 / np.arange(1, 25),
    "copies": lambda rng, count: groups(rng, count // 3, 12)[zipf(rng, count, count // 3)],
    "zeros": zeros,
    "equal": lambda rng, count: np.ones((count, 12)),
    "layout": lambda rng, count: groups(rng, count, 5),
    "blobs": lambda rng, count: groups(rng, count, 40),
    "grid": lambda rng, count: rng.integers(0, 6, (count, 2)) + 9 * rng.integers(0, 2, (count, 2)),
}


def column(name, count):
    return COLUMNS[name](np.random.default_rng(0), count).astype(np.float32)


def check_tree(rows, min_samples, alpha=1.0, metric="euclidean"):
    found = ag.HDBSCAN(5, min_samples, alpha=alpha, metric=metric).fit(rows).minimum_spanning_tree_
    expected = naive.spanning_tree(all_distances(rows, metric), min_samples, alpha)
    np.testing.assert_array_equal(found[:, :2], expected[:, :2])
    np.testing.assert_allclose(found[:, 2], expected[:, 2], 1e-12, 1e-12 * (metric == "cosine"))


@pytest.fixture
def as_if_large(monkeypatch):
    """Scouts limit the searches, and the hierarchy stays on the device."""
    monkeypatch.setattr(spanning_tree, "_MANY_ASKERS", 16)
    monkeypatch.setattr(spanning_tree, "_ASKERS_PER_SCOUT", 7)
    monkeypatch.setattr(linkage, "_FEWEST_ON_A_GPU", 8)


@pytest.fixture
def searches(monkeypatch):
    """The kind, the number of askers, k and the further arguments of each search of a column by its rows."""
    made = []

    def recording(kind, search):
        def recorded(self, askers, k, *further):
            made.append((kind, len(askers), k, further))
            return search(self, askers, k, *further)

        return recorded

    for kind in ("nearest", "in_sample", "boruvka"):
        monkeypatch.setattr(SelfSearch, kind, recording(kind, getattr(SelfSearch, kind)))
    return made


@pytest.mark.usefixtures("route", "as_if_large")
@pytest.mark.parametrize("name", COLUMNS)
def test_the_tree_is_the_least_one(name):
    check_tree(column(name, 250), 5)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(("name", "eps"), [("flags", 1), ("copies", 0.7), ("layout", 0.4), ("grid", 1)])
def test_dbscan_has_the_naive_labels(name, eps):
    rows = column(name, 250)
    model, (labels, cores) = ag.DBSCAN(eps).fit(rows), naive.dbscan(all_distances(rows), eps, 5)
    np.testing.assert_array_equal(model.core_sample_indices_, cores)
    np.testing.assert_array_equal(model.labels_, labels)


@pytest.mark.usefixtures("backend", "as_if_large")
@pytest.mark.parametrize(("min_samples", "alpha"), [(1, 1), (2, 0.3), (3, 7), (60, 1), (200, 1)])
def test_copies_count_towards_core_distances_and_limits_allow_for_alpha(min_samples, alpha):
    for name in ("copies", "grid"):
        check_tree(column(name, 200), min_samples, alpha)


@pytest.mark.usefixtures("backend")
def test_copies_hang_from_an_earlier_row_that_differs_but_is_as_near():
    rng = np.random.default_rng(0)
    rows = normal(6, 4)[rng.integers(0, 6, 120)] * 2.0 ** rng.integers(0, 3, (120, 1))
    check_tree(rows, 3, metric="cosine")


@pytest.mark.usefixtures("backend")
def test_copies_in_a_column_larger_than_the_memory_limit():
    with ag.option_context(memory_limit=1 << 20):
        check_tree(np.tile(column("copies", 300), 60), 5)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"cluster_selection_epsilon": 99, "allow_single_cluster": True},
    ],
    ids=str,
)
def test_a_gpu_selects_the_clusters_that_the_host_does(monkeypatch, arguments):
    for name in ("flags", "layout", "equal"):
        rows = column(name, 250)
        data, fits = ag.tensor([None, *rows]), []
        for fewest in (10**6, 8):
            monkeypatch.setattr(linkage, "_FEWEST_ON_A_GPU", fewest)
            with ag.option_context(device="cuda"):
                fits.append(ag.HDBSCAN(**arguments).fit(data))
        for result in ("labels_", "probabilities_", "minimum_spanning_tree_"):
            np.testing.assert_array_equal(*(getattr(fit, result) for fit in fits), strict=True)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("name", ["flags", "zeros", "equal"])
def test_only_two_of_equal_rows_search_and_ties_cause_few_further_searches(searches, name):
    rows = column(name, 2000)
    ag.HDBSCAN(5).fit(rows)
    (_, askers, k, _), *further = searches
    assert (askers, k) == (np.minimum(np.unique(rows, axis=0, return_counts=True)[1], 2).sum(), 17)
    assert len(further) <= 2 and sum(askers * k for _, askers, k, _ in further) <= len(rows)


@pytest.mark.usefixtures("backend", "as_if_large")
def test_nearly_every_search_between_groups_is_limited(searches):
    ag.HDBSCAN(5).fit(column("layout", 1500))
    limits = np.concatenate([further[1].tolist() for kind, _, _, further in searches if kind == "boruvka"])
    assert len(limits) > 500 and np.isfinite(limits).mean() > 0.8


@pytest.mark.usefixtures("backend")
def test_dbscan_asks_for_no_more_hits_a_row_in_a_denser_column(searches):
    hits = []
    for count in (900, 9000):
        assert ag.DBSCAN(0.5).fit_predict(column("layout", count)).max() == 7
        hits.append(sum(askers * k for _, askers, k, _ in searches) / count)
        searches.clear()
    assert hits[1] <= 1.2 * hits[0]
