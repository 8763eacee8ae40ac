import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.reference import normal

ROWS = normal(700, 3)
WHOLE = np.arange(2800).reshape(700, 2, 2) + 2**60


def test_each_vector_column_is_replaced_in_place(library):
    index = np.arange(700)[::-1] // 2
    columns = {"id": np.arange(700), "v": ROWS, "name": ["x"] * 700, "w": WHOLE}
    frame = library.frame(columns, nulls=(4,), index=index)
    wide = ag.gpuvec(frame).expand()
    assert type(wide) is type(frame)
    assert library.names(wide) == ["id", "v_0", "v_1", "v_2", "name", "w_0", "w_1", "w_2", "w_3"]
    for name, rows in {"v": ROWS, "w": WHOLE.reshape(700, 4)}.items():
        for at, wanted in enumerate(rows.T.tolist()):
            wanted[4] = None
            assert library.values(wide[f"{name}_{at}"]) == wanted
    assert ag.to_arrow(wide["v_1"]).type == pa.float32()
    assert (library.values(wide["id"]), library.values(wide["name"])) == (list(range(700)), ["x"] * 700)
    assert not library.has_index or library.labels(wide) == index.tolist()
    assert library.names(frame) == list(columns)


def test_on_names_some(library):
    frame = library.frame({"v": ROWS, "w": ROWS[:, :1], "x": ROWS[:, :2]})
    assert library.names(ag.gpuvec(frame).expand(on="w")) == ["v", "w_0", "x"]
    assert library.names(ag.gpuvec(frame).expand(on=["x", "w"])) == ["v", "w_0", "x_0", "x_1"]


def test_slices_chunks_and_wide_rows(library):
    rows = normal(300, 400)
    frame = library.concat([library.frame({"v": rows[:100]}), library.frame({"v": rows[100:]})])
    wide = ag.gpuvec(library.slice(frame, 7, 290)).expand()
    np.testing.assert_array_equal(ag.to_pandas(wide).to_numpy(), rows[7:290])


def test_a_name_that_is_taken_is_refused(library):
    with pytest.raises(ag.ArrowGpuError, match="2 columns would be called 'v_2'; rename"):
        ag.gpuvec(library.frame({"v": ROWS, "v_2": np.arange(700)})).expand()


def test_sparse_columns_and_tags_stay():
    frame = pd.DataFrame({"s": ag.sparse(np.eye(2)), "tags": [[1], [2, 3]], "v": ag.tensor([[1], [2]])})
    pd.testing.assert_frame_equal(frame.gpuvec.expand(), frame[["s", "tags"]].assign(v_0=[1, 2]))
    with pytest.raises(TypeError, match=r"column 's': expected dense .*\.gpuvec\.to_dense\(\)"):
        frame.gpuvec.expand(on="s")
    with pytest.raises(ValueError, match="column 'tags': the rows are ragged"):
        frame.gpuvec.expand(on="tags")
    with pytest.raises(ValueError, match="no vector column"):
        pd.DataFrame({"id": [1]}).gpuvec.expand()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_widened(dtype, device):
    frame = pd.DataFrame({"v": ag.tensor([[0.5, -2]], dtype=dtype).to_device(device)})
    wanted = pd.DataFrame({"v_0": [0.5], "v_1": [-2]}, dtype="float32")
    pd.testing.assert_frame_equal(frame.gpuvec.expand(), wanted)


def test_no_rows(device):
    frame = pd.DataFrame({"v": ag.tensor(ROWS).to_device(device)})[:0]
    assert frame.gpuvec.expand().dtypes.to_dict() == dict.fromkeys(["v_0", "v_1", "v_2"], np.float32)
    assert ag.gpuvec(ag.to_arrow(frame)).expand().shape == (0, 3)


def test_writes_do_not_reach_the_input():
    frame = pd.DataFrame({"id": pd.array([1, 2]), "n": [3, 4], "v": ag.tensor([[1.0], None])})
    before = frame.copy(deep=True)
    wide = frame.gpuvec.expand()
    wide.iloc[0] = 9
    pd.testing.assert_frame_equal(frame, before)


def test_pandas_own_metadata():
    frame = pd.DataFrame({("a", "v"): ag.tensor([[1, 2]]), ("w", ""): ag.tensor([[3]]), ("b", "n"): [4]})
    frame.attrs["source"] = "shop"
    wide = frame.rename_axis(columns=["kind", "name"]).gpuvec.expand()
    assert wide.columns.tolist() == [("a", "v_0"), ("a", "v_1"), ("w_0", ""), ("b", "n")]
    assert (wide.columns.names, wide.attrs) == (["kind", "name"], {"source": "shop"})
    assert pd.DataFrame({0: ag.tensor([[1, 2]]), 1: [3]}).gpuvec.expand().columns.tolist() == [
        "0_0",
        "0_1",
        1,
    ]


@pytest.mark.parametrize("as_batch", [False, True])
def test_a_table_goes_back_to_pandas_with_its_index(as_batch):
    frame = pd.DataFrame({"v": ag.tensor(ROWS[:3]), "n": [1, 2, 3]}, index=pd.Index([5, 90, 7], name="id"))
    table = ag.to_arrow(frame)
    wide = ag.gpuvec(table.to_batches()[0] if as_batch else table).expand()
    assert isinstance(wide, pa.RecordBatch) == as_batch
    pd.testing.assert_frame_equal(wide.to_pandas(), frame.gpuvec.expand())


def test_pandas_does_not_read_a_tables_new_names_as_numbers():
    table = ag.to_arrow(pd.DataFrame({0: ag.tensor([[1, 2]]), 1: [3]}))
    assert ag.gpuvec(table).expand().to_pandas().columns.tolist() == ["0_0", "0_1", "1"]
