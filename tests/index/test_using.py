"""Indexes on the frames of every library, and `using=`."""

from copy import copy

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.index.kinds import COUNT, QUERIES, ROWS, WIDTH, assert_same, assert_sound
from tests.reference import ABSOLUTE_METRICS, BIT_METRICS, assert_exact, distances_to, nearest

FEW = ROWS[:100]


@pytest.fixture
def frame():
    numbers = np.arange(COUNT)
    return pd.DataFrame({"id": numbers, "shop": numbers % 7, "vector": ag.tensor(ROWS)}, index=numbers[::-1])


def as_matrices(hits, k, position="id"):
    return hits["_distance"].to_numpy().reshape(-1, k), hits[position].to_numpy().reshape(-1, k)


def test_every_library(library, backend):
    frame, live = library.numbered(FEW, nulls=[0, 50]), ~np.isin(np.arange(100), [0, 50])
    index = ag.gpuvec(frame).build_index("flat", metric="cosine")
    of_series = ag.gpuvec(frame["embedding"]).build_index("flat", metric="cosine")
    found = index.search(library.series(QUERIES), 4, where=library.scalars(np.arange(100) > 9))
    assert_exact(*found, FEW, QUERIES, 4, "cosine", live & (np.arange(100) > 9))
    assert isinstance(found[1], np.ndarray) == (library.device == "cpu")

    hits = ag.gpuvec(frame).search(QUERIES[0], 3, using=of_series, where=("id", "<", 60))
    assert type(hits) is type(frame)
    assert (
        library.values(hits["id"])
        == nearest(FEW, QUERIES[0], 3, "cosine", live & (np.arange(100) < 60))[1].tolist()
    )
    pairs = ag.gpuvec(library.numbered(FEW[1:4])).join_nearest(frame, using=index)
    assert library.values(pairs["id_right"]) == [1, 2, 3]

    more = library.numbered(QUERIES)
    index.add(more["embedding"])
    index.remove(library.scalars(np.array([100])))
    hits = ag.gpuvec(library.concat([frame, more])).search(QUERIES[:2], 1, using=index)
    assert library.values(hits["_distance"])[0] > 1e-3 > library.values(hits["_distance"])[1]


def test_another_frame_is_refused(library):
    index = ag.gpuvec(library.numbered(FEW)).build_index("flat")
    others = {
        "100 positions and the frame has 99 rows": library.numbered(FEW[:99]),
        "row 0 is not the one": library.numbered(FEW[::-1].copy()),
        "row 99 is not the one": library.numbered(FEW, nulls=[99]),
        r"holds tensor\[float32, 16\] and the column tensor\[float64, 16\]": library.numbered(
            FEW.astype(float)
        ),
        r"the column tensor\[float32, 8\]": library.numbered(FEW[:, :8].copy()),
    }
    for message, other in others.items():
        with pytest.raises(ag.ArrowGpuError, match=f"'embedding'.*{message}"):
            ag.gpuvec(other).search(QUERIES[0], using=index)
        with pytest.raises(ag.ArrowGpuError, match=f"right frame.*{message}"):
            ag.gpuvec(other).join_nearest(other, using=index)


@pytest.mark.parametrize("nulls", [0, 2])
@pytest.mark.parametrize("name", ["flat", "ivf"])
def test_a_column_with_no_values_takes_its_type_from_the_first_add(library, tmp_path, name, nulls):
    frame = library.numbered(FEW[:nulls], nulls=range(nulls))
    ag.gpuvec(frame).build_index(name, on="embedding").save(tmp_path / "index")
    index = ag.load_index(tmp_path / "index")
    assert len(index) == len(ag.gpuvec(frame).search(QUERIES, on="embedding", using=index)) == 0
    assert index.add(FEW)[0] == nulls
    assert index.search(FEW[5], 1)[1].tolist() == [[nulls + 5]]


def test_a_write_after_a_first_search_is_noticed(frame):
    index = frame.gpuvec.build_index("flat")
    frame.gpuvec.search(QUERIES[0], using=index)
    frame["vector"].array[0] = QUERIES[0]
    with pytest.raises(ValueError, match="row 0 is not the one"):
        frame.gpuvec.search(QUERIES[0], using=index)
    index.remove([0])
    assert 0 not in frame.gpuvec.search(QUERIES[0], using=index)["id"].tolist()


def test_python_numbers_whose_sample_is_all_whole():
    cells = [[at, 1] for at in range(1000)]
    cells[1] = [0.5, 1]
    frame = pd.DataFrame({"vector": cells})
    assert frame.gpuvec.search([0.5, 1], 1, using=frame.gpuvec.build_index("flat")).index.tolist() == [1]


def test_an_unstated_metric_is_the_indexs(frame):
    index = frame.gpuvec.build_index("flat", metric="dot")
    expected = frame.gpuvec.search(QUERIES, metric="dot")
    pd.testing.assert_frame_equal(frame.gpuvec.search(QUERIES, using=index), expected)
    pd.testing.assert_frame_equal(frame.gpuvec.search(QUERIES, using=index, metric="dot"), expected)
    with pytest.raises(ValueError, match="ranks by 'dot' and the search asks for 'euclidean'"):
        frame.gpuvec.search(QUERIES, using=index, metric="euclidean")


def test_search_gives_the_indexs_own_hits(kind, probes, frame):
    index = kind.usual()
    hits = frame.gpuvec.search(QUERIES, 5, using=index, effort=2, where=frame.shop > 0)
    assert bool(probes) != kind.is_exact
    assert_same(as_matrices(hits, 5), index.search(QUERIES, 5, effort=2, where=frame.shop > 0))
    assert (hits.index == COUNT - 1 - hits["id"]).all()
    few = frame.gpuvec.search(QUERIES, using=index, where=("id", "<", 25))
    assert_exact(*as_matrices(few, 10), ROWS[:25], QUERIES, 10)


@pytest.mark.parametrize(("k", "radius"), [(10, 3.5), (None, 3.5), (None, 6.0)])
def test_max_distance(kind, frame, k, radius):
    index = kind.usual()
    index.remove(np.arange(0, COUNT, 10))
    hits = frame.gpuvec.search(QUERIES, k, using=index, max_distance=radius)
    wanted = 0
    for at, query in enumerate(QUERIES):
        true, own = distances_to(ROWS, query, "euclidean"), hits[hits["_query"] == at]
        np.testing.assert_allclose(own["_distance"], true[own["id"]], rtol=1e-12)
        wanted += min(k or COUNT, np.count_nonzero((true <= radius) & (np.arange(COUNT) % 10 > 0)))
    assert (hits["_distance"] <= radius).all() and (hits["id"] % 10 > 0).all()
    assert wanted * (1 if kind.is_exact else 0.7) <= len(hits) <= wanted


def test_joins(kind, frame):
    index, left = kind.usual(), pd.DataFrame({"shop": np.arange(20) % 8, "vector": ag.tensor(QUERIES)})
    pairs = left.gpuvec.join_nearest(frame, 3, using=index)
    assert assert_sound(as_matrices(pairs, 3), ROWS, QUERIES, 3) >= 0.8
    index.add(QUERIES)
    index.remove([COUNT])
    grown = pd.concat([frame, left.assign(id=COUNT + np.arange(20))])
    exact = left.gpuvec.join_nearest(grown[grown["id"] != COUNT], 2, by="shop", how="left")
    pd.testing.assert_frame_equal(
        left.gpuvec.join_nearest(grown, 2, by="shop", how="left", using=index), exact
    )


def test_an_exclusive_self_join_finds_the_twin(kind):
    frame = pd.DataFrame({"vector": ag.tensor(np.tile(ROWS[:1100], (2, 1)))})
    pairs = frame.gpuvec.join_nearest(frame, exclusive=True, using=kind.build(frame))
    assert len(pairs) == 2200 and (pairs["index_right"] != pairs.index).all()
    assert (pairs["index_right"] == (pairs.index + 1100) % 2200).mean() >= 0.99


@pytest.mark.parametrize("metric", ABSOLUTE_METRICS + BIT_METRICS)
def test_flat_takes_every_metric_and_the_others_say_so(backend, metric):
    rows = np.random.default_rng(0).integers(256, size=(200, 8), dtype=np.uint8)
    series = pd.Series(ag.tensor(rows[:150]))
    index = series.gpuvec.build_index("flat", metric=metric)
    index.add(rows[150:].tolist())
    assert_exact(*index.search(rows[145:155]), rows, rows[145:155], 10, metric)
    for name in ("ivf", "cagra"):
        with pytest.raises(ValueError, match=rf"not by '{metric}'; use build_index\('flat'\)"):
            series.gpuvec.build_index(name, metric=metric)


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
@pytest.mark.parametrize("added", [50, 1100])
def test_flat_takes_sparse_rows_and_the_others_say_so(backend, device, metric, added):
    rows = np.where(ROWS[: 200 + added] > 1.5, ROWS[: 200 + added], 0)
    whole = pd.DataFrame({"vector": ag.sparse(rows).to_device(device)})
    index = whole[:200].gpuvec.build_index("flat", metric=metric)
    index.add(whole["vector"][200:])
    index.remove([1, 201])
    live = ~np.isin(np.arange(len(rows)), [1, 201])
    expected = whole.gpuvec.search(rows[:9], 30, metric=metric, where=live, columns=[])
    pd.testing.assert_frame_equal(
        whole.gpuvec.search(rows[:9], 30, metric=metric, using=index, columns=[]), expected
    )
    with pytest.raises(TypeError, match=r"sparse; use build_index\('flat'\)"):
        whole.gpuvec.build_index()
    with pytest.raises(TypeError, match="holds sparse_vector"):
        pd.DataFrame({"vector": ag.tensor(rows)}).gpuvec.search(rows[0], using=index)


BAD_CALLS = [
    (lambda f, i: f.gpuvec.build_index("hnsw"), ValueError, "'flat', 'ivf', 'cagra'"),
    (lambda f, i: f.gpuvec.build_index("flat", n_lists=4), ValueError, "n_lists= does not apply"),
    (lambda f, i: f.gpuvec.build_index("cagra", graph_degree=4), ValueError, "from 16 to 128"),
    (lambda f, i: f.gpuvec.build_index("cagra", originals="host"), ValueError, "on the device"),
    (lambda f, i: f.gpuvec.build_index(originals="disk"), ValueError, "'device', 'host'"),
    (lambda f, i: f.gpuvec.build_index("flat", metric="bit_hamming"), TypeError, "uint8"),
    (lambda f, i: f[:0].gpuvec.build_index("flat", metric="bit_jaccard"), TypeError, "packed bits"),
    (lambda f, i: f.vector.gpuvec.astype("complex64").gpuvec.build_index(), TypeError, "real values"),
    (lambda f, i: f.gpuvec.search(QUERIES, using="ivf"), TypeError, "using must be an Index"),
    (lambda f, i: f.gpuvec.search(QUERIES, effort=3), ValueError, "using="),
    (lambda f, i: f.gpuvec.search([1, 2], using=i), ValueError, "16 values"),
    (lambda f, i: ag.Index(f), TypeError, "build_index"),
    (lambda f, i: i.search([1, 2]), ValueError, "16 values"),
    (lambda f, i: i.search(QUERIES, 0), ValueError, "k must be"),
    (lambda f, i: i.search(QUERIES, effort=0), ValueError, "at least 1"),
    (lambda f, i: i.search(QUERIES, effort=0.9), TypeError, "whole number"),
    (lambda f, i: i.search(QUERIES, where=[True]), ValueError, "5,000 positions"),
    (lambda f, i: i.search(QUERIES, where=np.True_), ValueError, "one boolean a row"),
    (lambda f, i: i.search(QUERIES, where=("id", "<", 3)), TypeError, "no columns"),
    (lambda f, i: i.add([[1, 2]]), ValueError, "16 values.*Nothing was added"),
    (lambda f, i: i.add("tea"), TypeError, "vectors: expected a vector"),
    (lambda f, i: i.add([0.0] * (WIDTH - 1) + [1e300]), ValueError, "too large for float32"),
    (lambda f, i: i.remove([0, COUNT]), IndexError, "5000 is out of range.*Nothing was removed"),
    (lambda f, i: i.remove([0, -1]), IndexError, "-1 is out of range"),
    (lambda f, i: i.remove(f.id > 3), TypeError, "flatnonzero"),
    (lambda f, i: i.remove(np.ones(COUNT, bool)), TypeError, "flatnonzero"),
    (lambda f, i: i.remove([True, False]), TypeError, "flatnonzero"),
    (lambda f, i: i.remove([0.5]), TypeError, "whole numbers"),
    (lambda f, i: i.tune(95), ValueError, "at most 1"),
    (lambda f, i: i.tune(float("nan")), ValueError, "at most 1"),
    (lambda f, i: i.tune("high"), TypeError, "a number"),
    (lambda f, i: i.tune(0.9, queries=[1, 2]), ValueError, "16 values"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS, ids=[case[2] for case in BAD_CALLS])
def test_bad_arguments_change_nothing(frame, call, error, message):
    index = frame.gpuvec.build_index("flat")
    with pytest.raises(error, match=message) as raised:
        call(frame, index)
    assert isinstance(raised.value, ag.ArrowGpuError) and len(index) == COUNT


def _edited(rows, nulls):
    rows[1234] = ROWS[0] + 9


def _one_bit_flipped(rows, nulls):
    rows[1234, 3] = np.nextafter(rows[1234, 3], np.float32(9))


def _nulled(rows, nulls):
    nulls.append(1234)


def _moved(rows, nulls):
    rows[[1234, 1240]] = rows[[1240, 1234]]


@pytest.mark.parametrize("change", [_edited, _one_bit_flipped, _nulled, _moved])
def test_a_hit_on_a_changed_row_is_refused(library, backend, change):
    rows, nulls = ROWS[:1500].copy(), []
    index = ag.gpuvec(library.numbered(rows.copy())).build_index("flat")
    change(rows, nulls)
    frame, asking = library.numbered(rows, nulls), library.numbered(ROWS[1233:1236])
    for search in (
        lambda: ag.gpuvec(frame).search(ROWS[1234], 1, using=index, columns="id"),
        lambda: ag.gpuvec(frame).search(ROWS[1233:1236], max_distance=0.1, using=index),
        lambda: ag.gpuvec(asking).join_nearest(frame, using=index),
    ):
        with pytest.raises(ValueError, match=r"'embedding'.*row 1234 is not the one.*index.remove"):
            search()
    index.remove([1234, 1240])
    assert 1234 not in library.values(ag.gpuvec(frame).search(ROWS[1234], using=index)["id"])


@pytest.mark.parametrize("make", [ag.tensor, ag.sparse])
@pytest.mark.parametrize("written", [1234, 77])
def test_any_write_to_a_typed_column_is_refused_though_its_row_is_no_hit(device, make, written):
    frame = pd.DataFrame({"vector": make(ROWS[:1500]).to_device(device)})
    frame.at[77, "vector"] = None
    index = frame.gpuvec.build_index("flat", metric="cosine")
    before, old = copy(index), frame.at[written, "vector"]
    frame.at[written, "vector"] = QUERIES[0]
    with pytest.raises(ValueError, match=f"row {written} is not the one"):
        frame.gpuvec.search(QUERIES[0], 1, using=index)
    index.remove([written])
    assert len(frame.gpuvec.search(QUERIES[0], 1, using=index)) == 1
    with pytest.raises(ValueError, match=f"row {written} is not the one"):
        frame.gpuvec.search(QUERIES[0], 1, using=before)
    frame.at[written, "vector"] = old
    assert len(frame.gpuvec.search(QUERIES[0], 1, using=before)) == 1


def test_a_write_to_shared_memory_is_noticed():
    rows = ROWS[:1500].copy()
    frame = pd.DataFrame({"vector": ag.tensor(rows, copy=False)}, copy=False)
    index = frame.gpuvec.build_index("flat")
    assert frame.gpuvec.search(ROWS[1234], 1, using=index).index.tolist() == [1234]
    rows[1234] *= -1
    with pytest.raises(ValueError, match="row 1234 is not the one"):
        frame.gpuvec.search(ROWS[1234], 1, using=index)


def test_unusable_rows_are_no_change(library):
    rows = FEW.copy()
    rows[0], rows[99] = np.nan, 0
    with pytest.warns(ag.VectorWarning):
        index = ag.gpuvec(library.numbered(rows)).build_index("flat", metric="cosine")
    assert library.values(ag.gpuvec(library.numbered(rows)).search(rows[5], 1, using=index)["id"]) == [5]


def test_the_last_of_very_many_hits_is_checked():
    rows = np.arange(40_000, dtype=np.float32)[:, None]
    index = pd.Series(ag.tensor(rows)).gpuvec.build_index("flat")
    rows[39_998] = -1
    table = ag.to_arrow(pd.DataFrame({"vector": ag.tensor(rows)}))
    with pytest.raises(ValueError, match="row 39998 is not the one"):
        ag.gpuvec(table).search([0], max_distance=1e9, using=index)
