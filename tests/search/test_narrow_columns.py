"""The CPU's k-d tree, which takes many queries of a narrow column."""

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.backends.cpu.knn import kdtree, search
from tests.peaks import peak_on
from tests.reference import assert_exact, distances_to, normal

METRICS = ["euclidean", "sqeuclidean", "manhattan", "chebyshev"]
GRID = np.random.default_rng(0).integers(0, 30, (700, 2))
COLUMNS = {
    "noise": normal(700, 2),
    "a grid": GRID.astype(np.uint8),
    "few distinct rows": (GRID % 3).astype(np.float16),
    "far from the origin": GRID * 0.1 + 1e9,
    "squares that underflow": GRID * 1e-170,
    "squares that overflow": GRID * 1e170,
    "one dimension": normal(700, 1),
}


@pytest.fixture(autouse=True)
def scanned(monkeypatch):
    """How many queries each scan was left with. One thread, so that 256 queries repay a tree."""
    counts, scan = [], search.scan

    def counted(found, rows, queries, pairing, *rest):
        counts.append(len(pairing.query_ids))
        return scan(found, rows, queries, pairing, *rest)

    monkeypatch.setattr(search, "scan", counted)
    monkeypatch.setattr(kdtree, "thread_count", lambda: 1)
    return counts


def column(rows):
    return pd.Series(ag.tensor(rows)).gpuvec


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("name", COLUMNS)
def test_hits_are_exact_and_ties_go_to_the_earlier_row(name, metric):
    rows = COLUMNS[name]
    distances, positions = column(rows).kneighbors(rows[:256], 6, metric=metric)
    assert_exact(distances[::8], positions[::8], rows, rows[:256:8], 6, metric)
    # One query fewer is scanned.
    by_scan = column(rows).kneighbors(rows[:255], 6, metric=metric)
    np.testing.assert_array_equal(positions[:255], by_scan.positions)
    np.testing.assert_array_equal(distances[:255], by_scan.distances)


@pytest.mark.parametrize(
    ("rows", "queries", "left"),
    [
        (normal(256, 2), 256, []),
        (normal(255, 2), 256, [256]),
        (normal(256, 2), 255, [255]),
        (normal(1023, 3), 256, [256]),
        (COLUMNS["a grid"], 256, []),
        (COLUMNS["few distinct rows"], 256, []),
    ],
)
def test_when_the_tree_does_all_the_work(scanned, rows, queries, left):
    column(rows).kneighbors(np.resize(rows, (queries, rows.shape[1])), 6)
    assert scanned == left


def test_what_the_tree_cannot_prove_is_scanned_in_its_place(scanned):
    angles = np.linspace(0, 6, 700)
    rows, queries = np.column_stack([np.cos(angles), np.sin(angles)]), normal(300, 2).astype(np.float64)
    queries[[3, 100, 200]] = [0, 0], [1e200, 0], [np.nan, 0]
    rows[5], allowed = np.inf, np.arange(700) % 3 > 0
    with pytest.warns(ag.VectorWarning):
        found = column(rows).kneighbors(queries, 4, where=allowed)
    assert_exact(*found, rows, queries, 4, allowed=allowed)
    assert scanned == [3]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("radius", [0, 2])
def test_a_row_at_the_radius_is_within_it(scanned, metric, radius):
    rows = np.tile(GRID, (4, 1))
    frame = pd.DataFrame({"vector": ag.tensor(rows)})
    hits = frame.gpuvec.search(rows[:256], max_distance=radius, metric=metric, columns=[])
    within = np.array([distances_to(rows, query, metric) <= radius for query in rows[:256]])
    assert sorted(zip(hits["_query"], hits.index, strict=True)) == list(zip(*within.nonzero(), strict=True))
    assert 256 not in scanned


def test_the_tree_keeps_to_the_memory_limit(scanned):
    rows, limit = normal(5000, 2), 4 << 20
    column(rows).kneighbors(rows[:256], 1)
    with ag.option_context(memory_limit=limit), peak_on("cpu") as peak:
        found = column(rows).kneighbors(rows, 8)
    assert peak.nbytes <= limit and not scanned
    assert_exact(found.distances[::500], found.positions[::500], rows, rows[::500], 8)
