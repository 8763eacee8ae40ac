"""Each common error suggests a way out. Taken as it is worded, that gives the answer that was wanted."""

import re
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import arrowgpu as ag
from arrowgpu.flight.server.service import Server
from tests.reference import nearest, normal

ROWS, QUERY = normal(20, 8), normal(21, 8)[20]
IDS = np.arange(20)


def expected(metric="euclidean", passing=IDS >= 0, rows=ROWS, query=QUERY):
    return IDS[passing][nearest(rows[passing], query, 3, metric)[1]].tolist()


def numbered(column):
    return pd.DataFrame({"id": IDS, "v": column})


def ids(frame, query=QUERY, **options):
    hits = ag.gpuvec(frame).search(query, 3, **options)
    return ag.to_arrow(hits.compute() if hasattr(hits, "compute") else hits)["id"].to_pylist()


def suggesting(*ways):
    return pytest.raises(ag.ArrowGpuError, match=".*".join(map(re.escape, ways)))


def assert_rows(column, rows=ROWS):
    np.testing.assert_allclose(pd.Series(column).gpuvec.to_numpy(), rows, rtol=1e-6)


@pytest.fixture
def frame():
    return numbered(ag.tensor(ROWS))


@pytest.fixture
def client():
    with closing(Server()) as server, ag.connect(server.address) as connected:
        yield connected


class TestMakingColumns:
    def test_a_bare_array(self):
        with suggesting("pd.Series(ag.tensor(data))"):
            ag.gpuvec(ROWS)
        assert_rows(ag.gpuvec(pd.Series(ag.tensor(ROWS))).to_cpu())

    def test_one_axis(self):
        with suggesting("array[None]", "array[:, None]"):
            ag.tensor(QUERY)
        assert_rows(ag.tensor(QUERY[None]), [QUERY])
        assert_rows(ag.tensor(QUERY[:, None]), QUERY[:, None])

    def test_a_sparse_matrix(self):
        matrix = sparse.csr_array(ROWS)
        with suggesting("ag.sparse", ".toarray()"):
            ag.tensor(matrix)
        assert_rows(ag.sparse(matrix))
        assert_rows(ag.tensor(matrix.toarray()))

    def test_no_width(self):
        with suggesting("dim=N, with N at least 2"):
            ag.sparse([{1: 2.0}])
        assert_rows(ag.sparse([{1: 2.0}], dim=2), [[0, 2]])

    def test_a_column_for_each_value(self):
        wide = pd.DataFrame(ROWS)
        with suggesting("make one with ag.tensor"):
            ids(wide)
        assert ids(numbered(ag.tensor(wide))) == expected()

    def test_vectors_as_text(self):
        frame = numbered([str(row) for row in ROWS.tolist()])
        with suggesting("make one with ag.tensor"):
            ids(frame)
        assert ids(frame.assign(v=ag.tensor(frame["v"]))) == expected()

    def test_dicts(self):
        frame = numbered([dict(enumerate(row)) for row in ROWS.tolist()])
        with suggesting("ag.sparse"):
            ids(frame)
        assert ids(frame.assign(v=ag.sparse(frame["v"], dim=8)), metric="dot") == expected("dot")

    def test_ragged_rows(self):
        frame = numbered([*ROWS[:19].tolist(), [1.0]])
        with suggesting("row 19", "make them null"):
            ids(frame)
        frame.at[19, "v"] = None
        assert ids(frame) == expected(passing=IDS < 19)

    def test_a_cast_as_of_numbers(self, frame):
        with suggesting(".gpuvec.to_numpy()", ".gpuvec.astype()"):
            frame["v"].astype("float64")
        assert frame["v"].gpuvec.astype("float64").gpuvec.to_numpy().tolist() == ROWS.tolist()

    def test_nulls_in_an_array(self):
        column = pd.Series(ag.tensor([[1.0], None]))
        with suggesting("na_value=", "drop them"):
            column.gpuvec.to_numpy()
        with suggesting("drop them", "fillna"):
            np.from_dlpack(column.gpuvec)
        assert column.gpuvec.to_numpy(na_value=0).tolist() == [[1], [0]]
        assert np.from_dlpack(column.dropna().gpuvec).tolist() == [[1]]
        assert np.from_dlpack(column.fillna(column[0]).gpuvec).tolist() == [[1], [1]]

    def test_a_lazy_frame(self):
        lazy = pytest.importorskip("polars").LazyFrame({"id": IDS, "v": ROWS})
        with suggesting(".collect()"):
            ids(lazy)
        assert ids(lazy.collect()) == expected()


class TestSearching:
    def test_two_vector_columns(self, frame):
        two = frame.assign(w=ag.tensor(-ROWS))
        with suggesting("['v', 'w']", "on="):
            ids(two)
        assert ids(two, on="w") == expected(rows=-ROWS)

    def test_every_metric_that_is_offered(self):
        frame = numbered(ag.tensor(np.arange(1, 21, dtype=np.uint8)[:, None]))
        with suggesting("use one of") as raised:
            ids(frame, [1], metric="l2")
        offered = re.findall(r"'(\w+)'", str(raised.value).partition("use one of")[2])
        assert len(offered) > 3 and all(len(ids(frame, [1], metric=metric)) == 3 for metric in offered)

    def test_what_sparse_rows_lack(self):
        frame = numbered(ag.sparse(ROWS))
        with suggesting(".gpuvec.to_dense()"):
            ids(frame, metric="manhattan")
        with suggesting(".gpuvec.to_dense()"):
            frame["v"] + 1
        with suggesting("build_index('flat')"):
            frame.gpuvec.build_index()
        dense = frame["v"].gpuvec.to_dense()
        assert ids(frame.assign(v=dense), metric="manhattan") == expected("manhattan")
        assert_rows(dense + 1, ROWS + 1)
        assert ids(frame, using=frame.gpuvec.build_index("flat")) == expected()

    def test_bits_that_are_not_packed(self, frame):
        with suggesting("column.gpuvec.to_numpy()", "ag.tensor(np.packbits(rows > 0, axis=1))"):
            ids(frame, metric="bit_hamming")
        packed = numbered(ag.tensor(np.packbits(frame["v"].gpuvec.to_numpy() > 0, axis=1)))
        differing = ((ROWS > 0) != (QUERY > 0)).sum(axis=1)
        found = ids(packed, np.packbits(QUERY > 0), metric="bit_hamming")
        assert found == np.argsort(differing, kind="stable")[:3].tolist()

    @pytest.mark.parametrize(("least", "dtype"), [(0, "uint8"), (-128, "int8")])
    def test_packed_bits_in_wider_integers(self, least, dtype):
        cells = np.random.default_rng(0).integers(least, least + 256, size=(20, 4))
        frame = numbered(cells.tolist())
        with suggesting(f".gpuvec.astype('{dtype}')"):
            ids(frame, cells[5], metric="bit_hamming")
        assert ids(frame.assign(v=frame["v"].gpuvec.astype(dtype)), cells[5], metric="bit_hamming")[0] == 5

    def test_signed_bits_under_jaccard(self):
        packed = np.packbits(ROWS > 0, axis=1)
        frame = numbered(ag.tensor((packed.astype(np.int16) - 128).astype(np.int8)))
        with suggesting("ag.tensor(column.gpuvec.to_numpy().view('uint8') ^ 128)"):
            ids(frame, [1], metric="bit_jaccard")
        frame["v"] = ag.tensor(frame["v"].gpuvec.to_numpy().view("uint8") ^ 128)
        wanted = expected("bit_jaccard", rows=packed, query=packed[5])
        assert ids(frame, packed[5], metric="bit_jaccard") == wanted


class TestFiltering:
    def test_a_mask_in_another_order(self, frame):
        where = frame["id"][::-1] > 9
        with suggesting("where.reindex(frame.index)", "where.to_numpy()"):
            ids(frame, where=where)
        assert ids(frame, where=where.reindex(frame.index)) == expected(passing=IDS > 9)
        assert ids(frame, where=where.to_numpy()) == expected(passing=IDS < 10)

    @pytest.mark.parametrize(
        ("wrong", "way", "right"),
        [
            ("id < 4", "(column, op, value) triples", ("id", "<", 4)),
            ([0, 1, 2, 3], "set them to True in a mask", IDS < 4),
            (("id", "==", [0, 1, 2, 3]), "use 'in'", ("id", "in", [0, 1, 2, 3])),
            (("id", "<", "4"), "give a number", ("id", "<", 4)),
            (("at", "<", "2024-01-05"), "'2024-05-31T00:00Z'", ("at", "<", "2024-01-05T00:00Z")),
            (("day", "<", "05/01/2024"), "ISO text", ("day", "<", "2024-01-05")),
            (("tags", "==", "new"), "'in' or 'not in'", ("tags", "in", ["new"])),
        ],
    )
    def test_a_filter_in_the_wrong_form(self, frame, wrong, way, right):
        days = pd.date_range("2024", periods=20)
        frame = frame.assign(day=days, at=days.tz_localize("UTC"), tags=[["new"]] * 4 + [[]] * 16)
        with suggesting(way):
            ids(frame, where=wrong)
        assert ids(frame, where=right) == expected(passing=IDS < 4)

    def test_lists_that_dask_made_text_of(self, frame):
        dask, dd = pytest.importorskip("dask", minversion="2026.1"), pytest.importorskip("dask.dataframe")
        frame, where = frame.assign(tags=[["new"]] * 4 + [[]] * 16), ("tags", "not in", ["new"])
        with suggesting("'dataframe.convert-string' to False", "pd.ArrowDtype"):
            ids(dd.from_pandas(frame, npartitions=2), where=where)
        with dask.config.set({"dataframe.convert-string": False}):
            assert ids(dd.from_pandas(frame, npartitions=2), where=where) == expected(passing=IDS > 3)
        typed = frame.astype({"tags": pd.ArrowDtype(ag.to_arrow(frame["tags"]).type)})
        assert ids(dd.from_pandas(typed, npartitions=2), where=where) == expected(passing=IDS > 3)


class TestIndexes:
    def test_another_metric(self, frame):
        index = frame.gpuvec.build_index("flat")
        with suggesting("leave metric out", "build an index with that one"):
            ids(frame, using=index, metric="cosine")
        assert ids(frame, using=index) == expected()
        index = frame.gpuvec.build_index("flat", metric="cosine")
        assert ids(frame, using=index, metric="cosine") == expected("cosine")

    def test_a_filtered_frame(self, frame):
        index = frame.gpuvec.build_index("flat")
        with suggesting("filter with where="):
            ids(frame[IDS > 9], using=index)
        assert ids(frame, using=index, where=IDS > 9) == expected(passing=IDS > 9)

    def test_an_edited_row(self, frame):
        index = frame.gpuvec.build_index("flat")
        frame.loc[[7], "v"] = ag.tensor([QUERY])
        with suggesting("row 7", "build the index again", "index.remove(positions)"):
            ids(frame, using=index)
        assert ids(frame, using=frame.gpuvec.build_index("flat"))[0] == 7
        index.remove([7])
        assert ids(frame, using=index) == expected(passing=IDS != 7)


class TestJoiningAndFitting:
    def test_two_vector_columns_on_one_side(self, frame):
        asking, two = pd.DataFrame({"q": ag.tensor([QUERY])}), frame.assign(w=ag.tensor(-ROWS))
        with suggesting("right_on="):
            asking.gpuvec.join_nearest(two, 3)
        with suggesting("left_on="):
            two.gpuvec.join_nearest(asking)
        assert asking.gpuvec.join_nearest(two, 3, right_on="v")["id"].tolist() == expected()
        assert len(two.gpuvec.join_nearest(asking, left_on="v")) == 20

    def test_keys_of_two_types(self, frame):
        other = frame.astype({"id": str})
        with suggesting("cast one to the other's type"):
            frame.gpuvec.join_nearest(other, by="id")
        assert frame.gpuvec.join_nearest(other.astype({"id": int}), by="id")["index_right"].tolist() == [*IDS]

    def test_series_in_two_orders(self, frame):
        column, other = frame["v"], frame["v"][::-1]
        with suggesting("reindex it", ".array"):
            column.gpuvec.distance(other)
        assert not column.gpuvec.distance(other.reindex(column.index)).any()
        apart = np.linalg.norm(ROWS - ROWS[::-1], axis=1)
        np.testing.assert_allclose(column.gpuvec.distance(other.array), apart, rtol=1e-6)

    def test_columns_left_out_of_a_fit(self, frame):
        way = "ag.Flatten().fit_transform(X)"
        with pytest.warns(UserWarning, match=re.escape(way)):
            ag.Ridge().fit(frame, IDS)
        both = ag.Flatten().fit_transform(frame[["v", "id"]])
        assert ag.Ridge().fit(both, IDS).coef_[-1] == pytest.approx(1, abs=0.01)


class TestServing:
    def test_a_mask(self, client, frame):
        client.put("t", frame.assign(mask=IDS > 9))
        with suggesting("put a mask in the table, and filter on its column"):
            client.search("t", QUERY, where=IDS > 9)
        found = client.search("t", QUERY, 3, where=("mask", "==", True))
        assert found["id"].to_pylist() == expected(passing=IDS > 9)

    def test_an_append_of_another_type_or_with_labels(self, client, frame):
        client.put("t", frame[:10])
        later = numbered(ag.tensor(ROWS.astype("float64"))).set_axis(IDS.astype(str))[10:]
        with suggesting("reset_index(drop=True)"):
            client.put("t", later, "append")
        later = later.reset_index(drop=True)
        with suggesting(".gpuvec.astype('float32')"):
            client.put("t", later, "append")
        client.put("t", later.assign(v=later["v"].gpuvec.astype("float32")), "append")
        assert_rows(ag.to_pandas(client.get("t"))["v"])

    def test_effort_without_an_index(self, client, frame):
        client.put("t", frame)
        with suggesting("build one with metric='cosine'"):
            client.search("t", QUERY, metric="cosine", effort=9)
        client.build_index("t", metric="cosine")
        assert client.search("t", QUERY, 3, metric="cosine", effort=9)["id"].to_pylist() == expected("cosine")
