from collections import Counter

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import arrowgpu as ag
from arrowgpu.dask import duplicates
from tests.accessor.matching import line, mostly_zero, stand_ins, with_sparse
from tests.dask.spreading import assert_same, checked, never_computed, spread
from tests.libraries import Pandas
from tests.peaks import peak_on
from tests.reference import normal

PICKS = np.random.default_rng(0).integers(15, size=80)
ROWS = normal(15, 8)[PICKS] + normal(80, 8, seed=1) / 10


def assert_traced(data, expected, radius, **options):
    """All three verbs, against the position of the row that stands for each."""
    is_kept = expected == np.arange(len(expected))
    assert checked(data.gpuvec.duplicate_of(radius, **options)).to_numpy().tolist() == expected.tolist()
    assert checked(data.gpuvec.duplicated(radius, **options)).to_numpy().tolist() == (~is_kept).tolist()
    rest = checked(data.gpuvec.drop_duplicates(radius, **options))
    assert rest["id"].to_numpy().tolist() == np.flatnonzero(is_kept).tolist()


@pytest.mark.parametrize(
    ("metric", "radius", "by", "keep"), [("euclidean", 0.4, None, "first"), ("cosine", 0.01, "key", "last")]
)
def test_the_rows_are_those_of_one_process(indexed_library, metric, radius, by, keep):
    keys, nulls = np.arange(80) % 2, [0, 9, 41]
    columns = {"id": np.arange(80), "key": keys, "embedding": ROWS}
    frame = indexed_library.frame(columns, nulls, np.arange(80) % 7)
    rows = ROWS.copy()
    rows[nulls] = np.nan
    data, options = spread(frame), {"metric": metric, "by": by, "keep": keep}
    assert_traced(data, stand_ins(rows, radius, metric, keys if by else None, keep), radius, **options)
    for verb in ("duplicated", "duplicate_of", "drop_duplicates"):
        found, expected = (getattr(each.gpuvec, verb)(radius, **options) for each in (data, frame))
        assert_same(found.compute(), expected)


@pytest.mark.parametrize("seed", range(12))
def test_rows_that_often_tie_under_any_cuts(backend, seed):
    random = np.random.default_rng(seed)
    rows, keys = random.integers(6, size=(90, 2)).astype(np.uint8), random.integers(3, size=90)
    metric, radius = [("manhattan", 2), ("euclidean", 1.5), ("dot", -30), ("bit_hamming", 1)][seed % 4]
    keep, by = ("first", "last")[seed % 3 == 0], "key" if seed > 7 else None
    frame = Pandas().frame({"id": np.arange(90), "key": keys, "embedding": rows})
    data = spread(frame, np.sort(random.integers(91, size=seed % 7)))
    expected = stand_ins(rows, radius, metric, keys if by else None, keep)
    assert_traced(data, expected, radius, metric=metric, by=by, keep=keep)


@pytest.mark.parametrize(("keep", "kept"), [("first", [0, 2, 4, 6]), ("last", [1, 3, 5, 7])])
def test_a_chain_through_every_partition_keeps_every_second_row(keep, kept):
    data = spread(Pandas().numbered(line(*range(8))), range(1, 8))
    assert data.gpuvec.drop_duplicates(1, keep=keep).compute()["id"].tolist() == kept


@pytest.mark.parametrize(("metric", "radius"), [("cosine", 0.01), ("euclidean", 3.0)])
def test_sparse_rows(indexed_library, metric, radius):
    rows = mostly_zero(15, 30)[PICKS] * np.arange(1, 81, dtype=np.float32)[:, None] / 4
    frame = with_sparse(indexed_library, indexed_library.frame({"id": np.arange(80)}), "terms", rows)
    assert_traced(spread(frame), stand_ins(rows, radius, metric, sparse=True), radius, metric=metric)


def test_partitions_with_no_vector_and_frames_with_no_row(indexed_library):
    frame = indexed_library.numbered(line(*[1] * 6), nulls=[0, 1, 4])
    assert_traced(spread(frame, [2, 4, 5]), np.array([0, 1, 2, 2, 4, 2]), 0, metric="cosine")
    assert_traced(spread(frame.iloc[:0], [0]), np.arange(0), 0, on="embedding", by="id")


@pytest.mark.parametrize(
    "keys",
    [
        np.array([1, 2, "a", None, 1.0, "a", None, 3], object),
        pd.Categorical(["a", "b", "c", None, "a", "c", None, "d"]),
        pd.to_datetime([1, 2, 3, None, 1, 3, None, 4], unit="D", utc=True),
        np.array([0.0, 2, 3, np.nan, -0.0, 3, np.nan, 4]),
    ],
    ids=["objects", "categories", "times", "floats"],
)
def test_keys_mean_the_same_in_every_partition(keys):
    frame = Pandas().frame({"id": np.arange(8), "key": keys, "embedding": line(*[1] * 8)})
    assert_traced(spread(frame, [2, 4, 5]), np.array([0, 1, 2, 3, 0, 2, 3, 7]), 0, by="key")


@pytest.mark.parametrize("keep", ["first", "last"])
def test_unusable_rows_are_kept_with_one_warning(keep):
    data = spread(Pandas().numbered(line(0, 0, 0, np.nan, 0, np.nan)), [2, 4])
    with pytest.warns(ag.VectorWarning, match="column 'embedding': 2 row.*first is row 3") as caught:
        rest = data.gpuvec.drop_duplicates(0, keep=keep).compute()
    assert (rest["id"].tolist(), len(caught)) == ([0, 3, 5] if keep == "first" else [3, 4, 5], 1)


@pytest.fixture(params=["unknown divisions", "persisted", "sorted", "parquet"])
def source(request, tmp_path):
    """A Dask frame in which, unless it is sorted, every partition has the same labels."""
    wide = {f"other {at}": np.arange(80.0) for at in range(6)}
    frame = Pandas().frame({"id": np.arange(80), **wide, "embedding": ROWS})
    if request.param == "sorted":
        return dd.from_pandas(frame, npartitions=8)
    if request.param == "parquet":
        for part in range(8):
            frame[10 * part : 10 * part + 10].to_parquet(tmp_path / f"{part}.parquet", index=False)
        return dd.read_parquet(tmp_path)
    data = spread(frame.set_axis(np.arange(80) % 10), range(10, 80, 10))
    return data.persist() if request.param == "persisted" else data


def test_the_flags_line_up_with_the_frame(source):
    is_kept = stand_ins(ROWS, 0.4, "euclidean") == np.arange(80)
    flags, kept = source.gpuvec.duplicated(0.4), np.flatnonzero(is_kept).tolist()
    assert flags.divisions == source.divisions
    assert source[~flags].compute()["id"].tolist() == kept
    # Dask reads fewer columns in fewer partitions.
    assert source[~flags]["id"].compute().tolist() == kept
    marked = source.assign(twin=flags)
    assert marked[["id", "twin"]].compute().to_numpy().tolist() == list(map(list, enumerate(~is_kept)))
    assert marked[marked["id"] >= 40]["twin"].compute().tolist() == (~is_kept[40:]).tolist()
    assert int(flags.sum().compute()) == 80 - len(kept)


def test_what_follows_does_not_change_which_rows_are_dropped(source):
    kept = np.flatnonzero(stand_ins(ROWS, 0.4, "euclidean") == np.arange(80))
    rest = source[["id", "embedding"]].gpuvec.drop_duplicates(0.4)
    assert list(rest.compute().columns) == ["id", "embedding"]
    assert rest[rest["id"] >= 20]["id"].compute().tolist() == kept[kept >= 20].tolist()
    assert len(rest) == len(kept)
    assert rest.head(2)["id"].tolist() == kept[:2].tolist()
    last = source.gpuvec.drop_duplicates(0.4).partitions[1].compute()
    assert last["id"].tolist() == kept[kept // 10 == 1].tolist()


def test_each_pair_of_partitions_is_compared_once(monkeypatch):
    pairs, compare = Counter(), duplicates.nearest_kept

    def counted(rows, kept, queries, *others):
        pairs[rows.values[0, 0] // 10, queries.values[0, 0] // 10] += 1
        return compare(rows, kept, queries, *others)

    monkeypatch.setattr(duplicates, "nearest_kept", counted)
    data = spread(Pandas().numbered(line(*range(60))), range(10, 60, 10))
    assert len(data.gpuvec.drop_duplicates(0.5).compute()) == 60
    assert pairs == {(first, second): 1 for second in range(6) for first in range(second)}


def limited(backend, lazy, limit):
    with ag.option_context(memory_limit=limit), threadpool_limits(1):
        result = lazy()
        with peak_on("cpu" if backend == "cpu" else "cuda:0") as peak:
            return result.compute(), peak.nbytes


def test_a_crowd_of_equal_rows_takes_memory_for_each_row_and_none_for_pairs(backend):
    frame = pd.DataFrame({"embedding": ag.tensor(np.ones((400_000, 4), np.float32))})
    data = spread(frame, range(100_000, 400_000, 100_000)).persist()
    found, peak = limited(backend, lambda: data.gpuvec.duplicate_of(0), 8 << 20)
    assert not found.any()
    assert peak < (8 << 20) + 80 * len(frame)


def test_partitions_larger_than_the_memory_limit(backend, monkeypatch):
    monkeypatch.delenv("ARROWGPU_CUDA_PATH", raising=False)
    rows = normal(7500, 256)
    rows[2600:2700], rows[7000:7100] = rows[:100] + np.float32(0.01), rows[3000:3100]
    data = spread(Pandas().numbered(rows), [2500, 5000]).persist()
    found, peak = limited(backend, lambda: data.gpuvec.duplicate_of(1), 2 << 20)
    expected = np.arange(7500)
    expected[2600:2700], expected[7000:7100] = np.arange(100), np.arange(3000, 3100)
    assert found.tolist() == expected.tolist()
    # The CPU's temporaries, and the arrays with an item for each row, are not counted.
    assert peak < (2 << 20) + (backend == "cpu") * ((2 << 20) + 80 * len(rows))


def test_the_way_out_of_prefer():
    frame = Pandas().numbered(ROWS).assign(stars=np.random.default_rng(0).permutation(80))
    data = dd.from_pandas(frame, npartitions=3)
    with pytest.raises(
        ag.ArrowGpuError, match=r"not offered on Dask.*sort_values\('stars', ascending=False\)"
    ):
        data.gpuvec.drop_duplicates(0.4, prefer="stars")
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        rest = data.sort_values("stars", ascending=False).gpuvec.drop_duplicates(0.4).compute()
    expected = stand_ins(ROWS, 0.4, "euclidean", worth=frame["stars"].tolist())
    assert sorted(rest["id"]) == np.unique(expected).tolist()


def test_partitions_of_different_widths_are_refused():
    frame = pd.DataFrame({"vector": [[1.0, 2.0], [3.0, 4.0], [5.0], [7.0]]})
    with pytest.raises(
        ValueError, match="expected vectors of one shape, and column 'vector' in one partition"
    ):
        spread(frame, [2]).gpuvec.duplicated(1).compute()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_distance": None}, "must be a number"),
        ({"keep": False}, "'first' or 'last'"),
        ({"by": "town"}, "no column 'town'"),
        ({"by": "embedding"}, "each row of column 'embedding'"),
        ({"on": "id"}, "expected vectors"),
        ({"metric": "near"}, "unknown metric"),
        ({"prefer": "stars"}, "no column 'stars'"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
@pytest.mark.parametrize("verb", ["duplicated", "duplicate_of", "drop_duplicates"])
def test_mistakes_are_found_before_anything_is_computed(verb, options, message):
    data = never_computed(Pandas().numbered(ROWS))
    with pytest.raises(ag.ArrowGpuError, match=message):
        getattr(data.gpuvec, verb)(**{"max_distance": 1, **options})
