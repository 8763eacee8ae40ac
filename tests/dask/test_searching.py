import weakref

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.dask import matching
from arrowgpu.vectors.cache import Cache
from tests.accessor.matching import mostly_zero
from tests.dask.spreading import assert_same, checked, never_computed, spread, with_copies
from tests.libraries import Pandas
from tests.reference import ABSOLUTE_METRICS, METRICS, assert_exact, normal

ROWS = with_copies()
QUERIES = np.concatenate([ROWS[:2], normal(2, 6, seed=5)])
LABELS = np.random.default_rng(2).integers(30, size=len(ROWS))


@pytest.fixture
def frame():
    return Pandas().numbered(ROWS, index=LABELS)


@pytest.mark.parametrize("few_hits", [0, 4096], ids=["merged first", "with their rows"])
def test_a_search_gives_the_local_rows_labels_and_types(indexed_library, few_hits, monkeypatch):
    monkeypatch.setattr(matching, "_FEW_HITS", few_hits)
    # The second partition holds nothing but a null.
    frame = indexed_library.numbered(ROWS, nulls=[0, 20], index=LABELS)
    for query in (QUERIES[0], QUERIES):
        assert_same(checked(spread(frame).gpuvec.search(query, 7)), frame.gpuvec.search(query, 7))


@pytest.mark.parametrize("metric", METRICS + ABSOLUTE_METRICS)
def test_ties_go_to_the_earlier_row_across_partitions(frame, metric, backend):
    found = spread(frame).gpuvec.kneighbors(QUERIES, 8, metric=metric)
    assert_exact(*found, ROWS, QUERIES, 8, metric)


def test_more_partitions_than_are_merged_at_once(frame):
    hits = spread(frame, range(1, 60, 3)).gpuvec.search(ROWS, 9).compute()
    found = (hits[name].to_numpy().reshape(-1, 9) for name in ("_distance", "id"))
    assert_exact(*found, ROWS, ROWS, 9)


@pytest.mark.parametrize("persist", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"k": 1000},
        {"k": 2**70},
        {"max_distance": 3.0},
        {"max_distance": 3.0, "k": 4},
        {"max_distance": -1},
        {"columns": "id"},
        {"columns": ["_distance"], "where": ("id", ">", 30)},
        {"where": [[("id", "<", 3)], [("id", "in", {41, 50}), ("id", "!=", 41)]]},
    ],
    ids=str,
)
def test_arguments_mean_what_they_do_locally(frame, options, persist):
    data = spread(frame).persist() if persist else spread(frame)
    assert_same(data.gpuvec.search(QUERIES, **options).compute(), frame.gpuvec.search(QUERIES, **options))


def test_where_may_be_a_dask_mask(indexed_library):
    frame = indexed_library.numbered(ROWS, index=LABELS)
    data = spread(frame)
    found = data.gpuvec.search(QUERIES, 5, where=data["id"] % 3 == 1).compute()
    assert_same(found, frame.gpuvec.search(QUERIES, 5, where=frame["id"] % 3 == 1))


def test_the_values_of_a_triple_may_be_an_iterator(frame):
    found = spread(frame).gpuvec.search(QUERIES[0], where=("id", "in", iter([5, 50])))
    assert sorted(found.compute()["id"]) == [5, 50]


def test_a_mask_and_a_few_columns_of_parquet_files(frame, tmp_path):
    wide = frame.assign(text="x" * 200, other=ag.tensor(normal(60, 40))).reset_index(drop=True)
    dd.from_pandas(wide, npartitions=6).to_parquet(tmp_path)
    data, options = dd.read_parquet(tmp_path), {"on": "embedding", "columns": "id"}
    found = data.gpuvec.search(QUERIES, where=data["id"] > 9, **options).compute()
    assert_same(found, wide.gpuvec.search(QUERIES, where=wide["id"] > 9, **options))


@pytest.mark.parametrize("queries", [np.empty((0, 6)), [None, None], [None, ROWS[0]], None], ids=str)
def test_missing_queries_get_no_hits(frame, queries):
    assert_same(checked(spread(frame).gpuvec.search(queries, 2)), frame.gpuvec.search(queries, 2))
    if queries is not None:
        np.testing.assert_equal(
            spread(frame).gpuvec.kneighbors(queries, 2), frame.gpuvec.kneighbors(queries, 2)
        )


def test_a_frame_with_no_rows(indexed_library):
    frame = indexed_library.numbered(ROWS).iloc[:0]
    assert_same(spread(frame, [0]).gpuvec.search(QUERIES).compute(), frame.gpuvec.search(QUERIES))


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_sparse_rows(metric, backend):
    rows = mostly_zero(60, 30)
    frame = pd.DataFrame({"terms": ag.sparse(rows)})
    found = checked(spread(frame).gpuvec.search(rows[:3], 40, metric=metric))
    assert_same(found, frame.gpuvec.search(rows[:3], 40, metric=metric))


def test_lists_of_uneven_length_are_not_taken_for_the_vectors(indexed_library):
    frame = indexed_library.numbered(ROWS)
    tags = pa.array([[1], [2, 3]] * 30)
    frame["tags"] = (
        pd.arrays.ArrowExtensionArray(tags) if isinstance(frame, pd.DataFrame) else type(frame["id"])(tags)
    )
    found = spread(frame, [30]).gpuvec.kneighbors(QUERIES, 3)
    assert_exact(*found, ROWS, QUERIES, 3)


def test_a_cell_with_axes_is_one_query():
    frame = Pandas().numbered(ROWS.reshape(-1, 2, 3))
    query = ROWS[3].reshape(2, 3)
    assert_same(spread(frame).gpuvec.search(query).compute(), frame.gpuvec.search(query))


@pytest.mark.parametrize("k", [3, 100])
@pytest.mark.parametrize("where", [None, ("id", ">", 50)])
def test_each_rows_neighbours_but_itself(k, where):
    frame = Pandas().numbered(ROWS, nulls=[7])
    found, expected = (data.gpuvec.kneighbors(k=k, where=where) for data in (spread(frame), frame))
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_allclose(found[0], expected[0], 1e-12)


def test_the_neighbours_in_a_series(indexed_library):
    data = spread(indexed_library.numbered(ROWS))
    for series in (data["embedding"], data.persist()["embedding"]):
        assert_exact(*series.gpuvec.kneighbors(QUERIES, 4), ROWS, QUERIES, 4)


def test_unusable_rows_give_one_warning_with_their_count_and_the_first(frame):
    frame.iat[12, 1] = frame.iat[55, 1] = np.full(6, np.nan)
    with pytest.warns(ag.VectorWarning, match="2 row.*first is row 12") as caught:
        hits = spread(frame).gpuvec.search(QUERIES[0], 100).compute()
    assert (len(caught), len(hits)) == (1, 58)


def test_a_query_changed_after_the_call_does_not_change_the_answer(frame):
    query = ROWS[5].copy()
    lazy = spread(frame).gpuvec.search(query, 1)
    query[:] = 99
    assert lazy.compute()["_distance"].tolist() == [0]


def test_a_result_is_a_dask_frame_like_any_other(frame):
    hits, expected = spread(frame).gpuvec.search(QUERIES, 5), frame.gpuvec.search(QUERIES, 5)
    assert len(hits) == 20
    assert hits[hits["_rank"] == 0]["id"].compute().tolist() == expected["id"].tolist()[::5]
    assert_same(hits.gpuvec.search(QUERIES[3], 2).compute(), expected.gpuvec.search(QUERIES[3], 2))
    assert "_distance" in repr(hits)


@pytest.mark.parametrize("queries", [1, 60])
def test_partitions_that_are_not_persisted_are_let_go_once_scanned(frame, queries):
    made, most_alive = [], []

    def read(partition):
        copy = partition.copy()
        made.append(weakref.ref(copy["embedding"].array._vectors.values))
        most_alive.append(sum(values() is not None for values in made))
        return copy

    data = spread(frame, range(5, 60, 5)).map_partitions(read, meta=frame.iloc[:0])
    assert len(data.gpuvec.search(ROWS[:queries]).compute()) == 10 * queries
    assert len(most_alive) == 12
    assert max(most_alive) <= 2


def test_persisted_partitions_keep_their_caches(frame, backend, monkeypatch):
    data = spread(frame, [20, 40]).persist()
    searches = [
        lambda: data.gpuvec.search(QUERIES).compute(),
        lambda: data.gpuvec.search(QUERIES, columns=[]).compute(),
        lambda: data[["embedding"]].gpuvec.search(QUERIES).compute(),
        lambda: data["embedding"].gpuvec.kneighbors(QUERIES),
    ]
    built, get = [], Cache.get

    def counted(cache, key, device, build):
        return get(cache, key, device, lambda: (built.append(key), build())[1])

    monkeypatch.setattr(Cache, "get", counted)
    searches[0]()
    assert len(built) >= 3
    built.clear()
    for search in searches:
        search()
    assert built == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "at least 1"),
        ({"metric": "near"}, "metric"),
        ({"on": "embeding"}, "no column 'embeding'"),
        ({"columns": ["name"]}, "no column 'name'"),
        ({"max_distance": "1"}, "max_distance must be a number"),
        ({"query": [1, 2]}, "expected a query of 6 values"),
        ({"query": "cats"}, "embed it"),
        ({"where": ("year", ">", 1)}, "no column 'year'"),
        ({"where": ("id", ">", "x")}, "cannot be tested"),
        ({"where": np.ones(60, bool)}, "must be a Dask series"),
        ({"effort": 3}, "effort applies to an index"),
        ({"using": object()}, "persist the Dask frame"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_mistakes_are_found_before_anything_is_computed(frame, options, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        never_computed(frame).gpuvec.search(**{"query": QUERIES, **options})


def test_dask_arguments_that_cannot_serve(frame):
    data = never_computed(frame)
    for options, message in (
        ({"query": data["embedding"]}, "use join_nearest"),
        ({"where": data["id"]}, "compare it with something"),
        ({"where": spread(frame)["id"] > 0}, "make both columns of one Dask frame"),
        ({"where": ("id", ">", data["id"].max())}, "must be local"),
    ):
        with pytest.raises(ag.ArrowGpuError, match=message):
            data.gpuvec.search(**{"query": QUERIES, **options})


def test_the_clients_options_apply_in_tasks_that_run_later(frame):
    with ag.option_context(device="cuda:999"):
        lazy = spread(frame).gpuvec.search(QUERIES)
    with (
        dask.config.set(scheduler="threads"),
        pytest.raises(ag.ArrowGpuError, match=r"cuda:999|a GPU is needed"),
    ):
        lazy.compute()
