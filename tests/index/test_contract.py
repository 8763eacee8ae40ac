"""What every kind of index promises."""

import copy

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.index.kinds import (
    COUNT,
    QUERIES,
    ROWS,
    WIDTH,
    assert_same,
    assert_sound,
    clustered,
)
from tests.reference import METRICS, assert_exact, host, nearest, normal

ALL_THE_WAY = 10**6


def passing(count, seed=0):
    allowed = np.zeros(COUNT, bool)
    allowed[np.random.default_rng(seed).choice(COUNT, count, replace=False)] = True
    return allowed


@pytest.mark.parametrize("metric", METRICS)
def test_distances_are_true_and_the_default_effort_finds_most(kind, probes, metric):
    index = kind.build(ROWS, metric=metric)
    assert (index.kind, index.metric, len(index)) == (kind.name, metric, COUNT)
    assert assert_sound(index.search(QUERIES), ROWS, QUERIES, 10, metric) >= (1 if kind.is_exact else 0.8)
    assert bool(probes) != kind.is_exact
    assert_sound(index.search(QUERIES, effort=1), ROWS, QUERIES, 10, metric)
    assert_exact(*index.search(QUERIES, effort=ALL_THE_WAY), ROWS, QUERIES, 10, metric)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.int8, np.uint8, np.int64])
def test_value_types(kind, dtype):
    rows, queries = (
        (12 * part + 100 * (dtype is np.uint8)).clip(0 if dtype is np.uint8 else -127, 127)
        for part in (ROWS, QUERIES)
    )
    rows = rows.astype(dtype)
    index = kind.build(rows)
    for asked in (queries[:8].astype(dtype), queries[:8].astype(np.float64)):
        assert assert_sound(index.search(asked), rows, asked, 10) >= 0.8


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e4), (3e19, 0), (1e-25, 0)])
def test_far_large_and_small_rows(kind, scale, shift):
    rows, queries = (part * np.float32(scale) + np.float32(shift) for part in (ROWS, QUERIES))
    assert assert_sound(kind.build(rows).search(queries), rows, queries, 10) >= 0.8


def test_cells_with_several_axes_and_an_odd_width(kind):
    rows, queries = ROWS[:, :15].reshape(-1, 3, 5), QUERIES[:, :15].reshape(-1, 3, 5)
    index = kind.build(rows)
    assert assert_sound(index.search(queries), rows, queries, 10) >= 0.8
    assert index.search(queries[0])[1].shape == (1, 10)
    assert index.add(queries[0].ravel()).tolist() == [COUNT]


@pytest.mark.parametrize("k", [1, 255, 257, 1025, 2049, COUNT - 1, COUNT, COUNT + 1])
def test_any_k_is_met_at_the_least_effort(kind, k):
    assert_sound(kind.usual().search(QUERIES[:3], k, effort=1), ROWS, QUERIES[:3], k)


@pytest.mark.parametrize("count", [0, 1, 3, 40])
def test_tiny_columns(kind, count):
    index = kind.build(ROWS[:count])
    distances, positions = index.search(QUERIES, 5, effort=1)
    assert positions.shape == distances.shape == (len(QUERIES), min(5, count))
    if count:
        assert_sound((distances, positions), ROWS[:count], QUERIES, 5)
    assert index.tune(0.9).effort >= 1


def test_no_queries(kind):
    distances, positions = kind.usual().search(QUERIES[:0], 7)
    assert distances.shape == positions.shape == (0, 7)


def test_equal_distances_go_to_the_earlier_row(kind):
    rows = np.tile(np.eye(4, dtype=np.float32), (50, 1))
    assert kind.build(rows).search(rows[0], 5)[1].tolist() == [[0, 4, 8, 12, 16]]


def test_all_rows_equal(kind):
    rows = np.ones((3000, 4), np.float32)
    assert assert_sound(kind.build(rows).search(QUERIES[:, :4], effort=1), rows, QUERIES[:, :4], 10) == 1


def test_a_query_has_the_same_hits_alone_and_in_small_batches(kind):
    index, queries = kind.usual(), clustered(1500, seed=2)
    whole = index.search(queries)
    with ag.option_context(memory_limit=1 << 20):
        in_batches = index.search(queries)
    assert assert_sound([part[-20:] for part in in_batches], ROWS, queries[-20:], 10) >= 0.8
    # cuVS starts each walk from nodes that depend on the query's place in its batch.
    if kind.name != "cagra":
        assert_same(in_batches, whole)
        assert_same(index.search(queries[7]), [part[7:8] for part in whole])


@pytest.mark.parametrize("count", [0, 3, 25, 500, 2500, 4990])
def test_a_filter_never_costs_hits(kind, count):
    allowed = passing(count)
    for effort in (None, 1):
        found = kind.usual().search(QUERIES, where=allowed, effort=effort)
        assert found[1].shape == (len(QUERIES), min(10, count))
        if count:
            recall = assert_sound(found, ROWS, QUERIES, 10, allowed=allowed)
            assert recall >= (1 if count <= 25 else 0 if effort else 0.8)


def test_a_wide_filter_uses_the_structure_and_a_selective_one_does_not(kind, probes):
    index, queries = kind.usual(), clustered(70, seed=3)
    assert_exact(*index.search(queries, where=passing(25)), ROWS, queries, 10, allowed=passing(25))
    assert not probes
    index.search(queries, where=passing(2500), effort=2)
    assert [probe.effort for probe in probes] == ([] if kind.is_exact else [4])


def test_a_filter_that_empties_the_queries_surroundings(kind):
    allowed = np.ones(COUNT, bool)
    allowed[nearest(ROWS, QUERIES[0], 1500)[1]] = False
    assert_sound(kind.usual().search(QUERIES, where=allowed, effort=1), ROWS, QUERIES, 10, allowed=allowed)


def test_missing_rows_never_match(kind):
    rows = ROWS.copy()
    rows[3, 0], rows[40, 5], rows[77] = np.nan, np.inf, 0
    column = ag.tensor(rows)
    column[[5, 6]] = None
    with pytest.warns(ag.VectorWarning, match="3 row.*the first is row 3") as warned:
        index = kind.build(pd.Series(column), metric="cosine")
    assert (len(warned), len(index)) == (1, COUNT - 5)
    rows[[5, 6]] = np.nan
    queries = ROWS[[3, 5, 6, 40, 77, 4000]]
    assert assert_sound(index.search(queries), rows, queries, 10, "cosine") >= 0.8
    assert_sound(index.search(queries, where=passing(3000)), rows, queries, 10, "cosine", passing(3000))
    assert index.search(queries, COUNT)[1].shape == (6, COUNT - 5)


def test_missing_queries_get_no_hits(kind):
    queries = ag.tensor(QUERIES[:4].copy())
    queries[1], queries[2] = None, np.full(WIDTH, np.nan)
    distances, positions = map(host, kind.usual().search(queries, 3))
    assert (positions[1:3] == -1).all() and np.isnan(distances[1:3]).all()
    assert_sound((distances[::3], positions[::3]), ROWS, QUERIES[:4:3], 3)


def test_no_queries_means_each_rows_neighbours_but_itself(kind):
    index = kind.build(ROWS[:300])
    index.remove([4])
    positions = host(index.search(None, 2)[1])
    assert positions.shape == (300, 2) and (positions[4] == -1).all()
    assert not (positions == np.arange(300)[:, None]).any() and 4 not in positions


@pytest.mark.parametrize("added", [1, 1023, 1024, COUNT])
def test_added_rows_follow_the_others(kind, added):
    index, more = kind.usual(), clustered(added, seed=4) + np.float32(0.5)
    assert index.add(more).tolist() == list(range(COUNT, COUNT + added))
    rows = np.concatenate([ROWS, more])
    queries = np.concatenate([QUERIES, more[-5:]])
    assert len(index) == len(rows)
    found = index.search(queries)
    assert assert_sound(found, rows, queries, 10) >= 0.8
    assert host(found[1])[-1, 0] == len(rows) - 1
    allowed = np.arange(len(rows)) % 3 > 0
    assert_sound(index.search(queries, where=allowed), rows, queries, 10, allowed=allowed)


def test_an_index_grows_from_nothing(kind, probes):
    index = kind.build(ROWS[:0])
    for start in range(0, COUNT, 500):
        index.add(ROWS[start : start + 500])
    assert assert_sound(index.search(QUERIES), ROWS, QUERIES, 10) >= 0.8
    index.search(QUERIES, effort=1)
    assert bool(probes) != kind.is_exact


def test_added_rows_may_be_missing(kind):
    index = kind.usual()
    with pytest.warns(ag.VectorWarning, match="added vectors: 1 row"):
        assert len(index.add([None, np.full(WIDTH, np.nan), QUERIES[0]])) == 3
    index.add(None)
    assert len(index) == COUNT + 1
    assert index.search(QUERIES[0], 1)[1].tolist() == [[COUNT + 2]]


def test_removal_renumbers_nothing_and_reuses_no_position(kind):
    index = kind.usual()
    gone = np.unique(host(index.search(QUERIES)[1]))
    index.remove(gone)
    index.remove(gone[:5])
    assert len(index) == COUNT - len(gone)
    assert index.add(QUERIES[:2]).tolist() == [COUNT, COUNT + 1]
    index.remove(COUNT)
    more = clustered(1100, seed=5)
    rows, live = np.concatenate([ROWS, QUERIES[:2], more]), np.ones(COUNT + 1102, bool)
    live[[*gone, COUNT]] = False
    assert (
        assert_sound(index.search(QUERIES), rows[: COUNT + 2], QUERIES, 10, allowed=live[: COUNT + 2]) >= 0.8
    )
    index.add(more)
    assert len(index) == live.sum()
    assert assert_sound(index.search(QUERIES), rows, QUERIES, 10, allowed=live) >= 0.8
    even = np.arange(len(rows)) % 2 == 0
    assert_sound(index.search(QUERIES, where=even), rows, QUERIES, 10, allowed=live & even)


def test_removing_nearly_all_and_all(kind):
    index = kind.usual()
    index.remove(range(4, COUNT))
    assert_exact(*index.search(QUERIES), ROWS[:4], QUERIES, 10)
    index.remove({0, 1, 2, 3})
    assert (len(index), index.search(QUERIES)[1].shape) == (0, (len(QUERIES), 0))


def test_a_copy_goes_its_own_way(kind):
    index = kind.usual()
    before, twin = index.search(QUERIES), copy.copy(index)
    twin.add(clustered(1100, seed=1))
    twin.remove(host(before[1]))
    assert_same(index.search(QUERIES), before)


@pytest.mark.parametrize("lent", [False, True])
def test_later_writes_do_not_change_it(kind, lent):
    rows, more = ROWS.copy(), QUERIES[:1] + 1
    series = pd.Series(ag.tensor(rows, copy=not lent), copy=False)
    index = kind.build(series)
    index.add(more)
    before = index.search(QUERIES)
    rows[:], more[:] = 0, QUERIES[0]
    series.iloc[:20] = ag.tensor(QUERIES)
    assert_same(index.search(QUERIES), before)


def test_saving_changes_no_answer(kind, tmp_path):
    index = kind.usual()
    index.add([*QUERIES[:3], None])
    index.remove([0, 9, COUNT + 1])
    index.tune(0.9, queries=QUERIES).save(tmp_path / "index")
    loaded = ag.load_index(tmp_path / "index")
    assert (repr(loaded), loaded.effort) == (repr(index), index.effort)
    assert_same(loaded.search(QUERIES), index.search(QUERIES))

    rows, live = np.concatenate([ROWS, QUERIES[:3]]), ~np.isin(np.arange(COUNT + 3), [0, 9, COUNT + 1])
    with ag.option_context(device="cpu"):
        on_cpu = ag.load_index(tmp_path / "index")
        assert assert_sound(on_cpu.search(QUERIES), rows, QUERIES, 10, allowed=live) >= 0.8
        assert on_cpu.add(ROWS[:1100] + 1)[0] == COUNT + 4
        on_cpu.save(tmp_path / "index")
    assert ag.load_index(tmp_path / "index").search(ROWS[1099] + 1, 1)[1].tolist() == [[COUNT + 1103]]


@pytest.mark.parametrize("recall", [0.8, 0.95])
def test_tuning_holds_on_unseen_queries(kind, recall):
    index, unseen = kind.usual().tune(recall), clustered(1000, seed=6)
    truth = index.search(unseen, effort=ALL_THE_WAY)[0]
    assert (host(index.search(unseen)[0]) <= host(truth)[:, -1:] + 1e-9).mean() >= recall - 0.01
    assert index.effort < {"flat": 2, "ivf": 16, "cagra": 256}[kind.name]


def test_tuning_on_rows_with_no_structure_ends_at_exact_search(kind):
    rows, unseen = normal(2100, 64), normal(300, 64, seed=1)
    assert assert_sound(kind.build(rows).tune(0.95).search(unseen), rows, unseen, 10) >= 0.94


def test_tuning_to_one_is_exact(kind):
    assert_exact(*kind.usual().tune(1).search(QUERIES), ROWS, QUERIES, 10)


def test_tuning_follows_the_queries_given(kind):
    strange = 4 * np.random.default_rng(7).standard_normal((600, WIDTH))
    index = kind.usual().tune(0.95, 5, queries=strange[:400])
    assert assert_sound(index.search(strange[400:], 5), ROWS, strange[400:], 5) >= 0.93
