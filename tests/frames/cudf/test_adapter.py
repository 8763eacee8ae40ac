"""What only cuDF has. The tests that every library shares run on it too, through the `library` fixture."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.libraries import lists_of
from tests.reference import nearest, normal

pytestmark = pytest.mark.gpu

ROWS = normal(300, 8)


@pytest.fixture
def cudf():
    return pytest.importorskip("cudf")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def address_of_values(column):
    """Where a pylibcudf column's innermost values start."""
    while column.num_children():
        column = column.child(column.num_children() - 1)
    return column.data().ptr


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("cell", [[1, 2], [[1], [2]]], ids=["flat", "nested"])
def test_a_column_with_no_value_keeps_its_type(cudf, count, cell):
    series = cudf.Series(pa.array([None, None, cell])).iloc[:count]
    column = ag.gpuvec(series.to_frame("v")).eval("v + one", {"one": np.ones(2, np.int8)})
    assert column.dtype.leaf_type == np.int64 and column.isna().to_numpy().tolist() == [True] * count


def test_a_series_of_the_other_library_must_have_the_same_index(cudf):
    rows = pd.Series(ag.tensor(np.array([[1.0, 2.0], [3.0, 4.0]])), index=[5, 7])
    for ours, theirs in ((rows, ag.to_cudf(rows)), (ag.to_cudf(rows), rows)):
        assert ours.gpuvec.dot(theirs).to_numpy().tolist() == [5, 25]
        with pytest.raises(ValueError, match="another index"):
            ours.gpuvec.dot(theirs.iloc[::-1])


def test_a_list_column_is_read_in_place(cudf):
    series = cudf.Series(lists_of(ROWS))
    start = address_of_values(series.to_pylibcudf()[0])
    assert series.gpuvec.to_cupy(copy=False).data.ptr == start
    assert series.iloc[10:].gpuvec.to_cupy(copy=False).data.ptr == start + ROWS[:10].nbytes
    assert ag.to_pandas(series).gpuvec.to_cupy(copy=False).data.ptr == start
    assert ag.to_pandas(series.to_frame("v")).v.gpuvec.to_cupy(copy=False).data.ptr == start


@pytest.mark.parametrize("cell", [(8,), (2, 4)])
def test_a_device_column_goes_to_cudf_in_place_and_outlives_its_frame(cudf, cupy, cell):
    frame = pd.DataFrame({"v": ag.tensor(ROWS.reshape(-1, *cell))}).gpuvec.to_gpu()
    start = frame.v.gpuvec.to_cupy(copy=False).data.ptr
    shared = ag.to_cudf(frame)
    del frame
    cupy.zeros(ROWS.shape, np.float32)
    assert address_of_values(shared["v"].to_pylibcudf()[0]) == start
    assert shared["v"].to_arrow().to_pylist() == ROWS.reshape(-1, *cell).tolist()


def test_sparse_entries_are_shared_both_ways(cudf):
    column = pd.Series(ag.sparse(ROWS)).gpuvec.to_gpu()
    start = column.gpuvec.to_scipy().data.data.ptr
    shared = ag.to_cudf(column)
    assert address_of_values(shared.to_pylibcudf()[0]) == start
    assert (
        shared.gpuvec.to_scipy().data.data.ptr
        == ag.to_pandas(shared).gpuvec.to_scipy().data.data.ptr
        == start
    )


@pytest.mark.parametrize("make", [ag.tensor, ag.sparse])
def test_cudfs_own_operations_work_on_our_columns(cudf, make):
    rows = np.where(ROWS > 0, ROWS, np.float32(0))
    column = make(rows)
    column[5] = None
    rows[5] = 0
    frame = ag.to_cudf(pd.DataFrame({"id": np.arange(300), "v": column}))
    shuffled = cudf.concat([frame[frame["id"] < 100], frame.iloc[100:]]).sort_values("id", ascending=False)
    np.testing.assert_array_equal(shuffled["v"].gpuvec.to_numpy(na_value=0), rows[::-1])
    assert shuffled["v"].null_count == 1


def test_null_rows_that_still_hold_values(cudf, cupy):
    plc = pytest.importorskip("pylibcudf")
    valid = np.arange(300) % 7 != 2
    mask, nulls = plc.transform.bools_to_mask(plc.Column.from_cuda_array_interface(cupy.asarray(valid)))
    lists = plc.Column.from_cuda_array_interface(cupy.asarray(ROWS)).with_mask(mask, nulls)
    found = cudf.Series.from_pylibcudf(lists).iloc[1:].gpuvec.to_numpy(na_value=0)
    np.testing.assert_array_equal(found, (ROWS * valid[:, None])[1:])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[[1.0], [2.0]], None, [[1.0], [2.0, 3.0]]], r"ragged.*row 2"),
        ([[[1.0], [2.0]], None, [[1.0], None]], r"row 2.*null"),
        ([["a"], ["b"]], "expected lists of numbers"),
    ],
)
def test_faulty_lists_are_refused_by_row(cudf, cells, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        cudf.Series(pa.array(cells)).gpuvec.to_numpy()


def test_sparse_rows_made_in_cudf_are_checked_and_put_in_order(cudf):
    def column(*rows):
        made = [{"dim": 3, "entries": [{"index": at, "value": value} for at, value in row]} for row in rows]
        return cudf.Series(pa.array(made)).gpuvec

    assert column([(2, 1.0), (0, 4.0), (2, 2.0)], []).to_numpy().tolist() == [[4, 0, 3], [0, 0, 0]]
    for faulty in ([(3, 1.0)], [(0, None)]):
        with pytest.raises(ag.ArrowGpuError, match="row 1"):
            column([(0, 1.0)], faulty).to_numpy()


def test_other_columns_of_every_kind_come_along(cudf):
    frame = pd.DataFrame(
        {"dense": ag.tensor(ROWS), "sparse": ag.sparse(ROWS), 7: pd.Categorical(["a", "b"] * 150)}
    )
    hits = ag.to_cudf(frame).gpuvec.search(ROWS[:2], k=4, on="dense", where=(7, "==", "b"))
    expected = frame.gpuvec.search(ROWS[:2], k=4, on="dense", where=(7, "==", "b"))
    pd.testing.assert_frame_equal(hits.gpuvec.to_cpu(), expected, check_column_type=False)


def test_a_search_on_a_stream_of_the_callers(cudf, cupy):
    frame = cudf.DataFrame.from_arrow(pa.table({"id": np.arange(300), "v": lists_of(ROWS)}))
    with cupy.cuda.Stream(non_blocking=True):
        hits = frame.gpuvec.search(ROWS[3], where=frame["id"] > 5)
    expected = nearest(ROWS, ROWS[3], 10, allowed=np.arange(300) > 5)[1]
    assert hits["id"].to_arrow().to_pylist() == expected.tolist()
    assert hits["v"].to_arrow().to_pylist() == ROWS[expected].tolist()


def test_vector_data_never_visits_the_host(cudf, transfers):
    rows = normal(300, 512)
    frame = cudf.DataFrame.from_arrow(pa.table({"id": np.arange(300), "v": lists_of(rows, nulls=(4,))}))
    hits = frame.gpuvec.search(frame["v"], k=3)
    ag.to_cudf(ag.to_pandas(hits))["v"].gpuvec.to_sparse().gpuvec.to_dense()
    assert len(hits) == 299 * 3
    assert sum(transfers["download"]) + sum(transfers["upload"]) < rows.nbytes / 10


def test_more_hits_than_a_column_holds_names_the_way_out(cudf):
    frame = ag.to_cudf(pd.DataFrame({"v": ag.tensor(normal(2048, 1024))}))
    with pytest.raises(ValueError, match=r"column 'v'.*2\^31.*columns="):
        frame.gpuvec.search(normal(1024, 1024, seed=1), k=2048)


def test_writing_to_a_result_leaves_the_first_frame(cudf):
    frame = cudf.DataFrame.from_arrow(pa.table({"id": np.arange(300), "v": lists_of(ROWS)}))
    for made in (ag.to_cudf(frame), frame.gpuvec.to_gpu()):
        made.iloc[:5, 0] = -1
        assert frame["id"].to_arrow().to_pylist() == list(range(300))


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
@pytest.mark.parametrize("rows", [slice(0), slice(1), slice(2)], ids=["empty", "null", "text"])
def test_text_stays_text(cudf, kind, rows):
    frame = ag.to_cudf(pa.table({"text": pa.array([None, "a"], kind)})).iloc[rows]
    for column in (ag.to_arrow(frame)["text"], ag.to_arrow(frame["text"])):
        assert column.type in (pa.string(), pa.large_string()) and column.to_pylist() == [None, "a"][rows]
