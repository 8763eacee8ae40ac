import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowgpu as ag
from tests.libraries import Polars, polars_frame, polars_with_extension_types, tensors_of
from tests.reference import normal

CELLS = normal(6, 6).reshape(6, 2, 3)
SPARSE = [{7: 2.0, 1: 0.5}, None, {}, {0: -1.0}]
PLAIN = [
    {"indices": [1, 7], "values": [0.5, 2.0]},
    None,
    {"indices": [], "values": []},
    {"indices": [0], "values": [-1.0]},
]


def in_library(library, frame):
    """A typed pandas frame in the library of that fixture."""
    name = type(library).__name__
    if name.startswith("Pandas"):
        return frame.gpuvec.to_gpu() if library.device != "cpu" else frame
    if name == "Cudf":
        return ag.to_cudf(frame)
    return ag.to_arrow(frame) if name.startswith("Arrow") else polars_frame(ag.to_arrow(frame))


def arrow_type(column):
    if isinstance(column, pd.Series):
        return pa.array(column).type
    return (column if isinstance(column, pa.ChunkedArray) else column.to_arrow()).type


def listed(library, column):
    # Polars 1 hands Arrow a slice with nulls wrongly.
    cells = column.to_list() if isinstance(library, Polars) else library.values(column)
    return [np.asarray(cell).tolist() for cell in cells]


def test_tensors_become_lists_of_their_shape(library):
    frame = library.frame({"id": np.arange(6), "v": CELLS}, nulls=(2,), index=list("abcdef"))
    wanted = [None if at == 2 else cell for at, cell in enumerate(CELLS.tolist())]
    plain = ag.to_plain(frame)
    assert (type(plain), library.names(plain)) == (type(frame), ["id", "v"])
    assert listed(library, plain["v"]) == listed(library, ag.to_plain(frame["v"])) == wanted
    assert listed(library, ag.to_plain(library.slice(frame, 1, 5))["v"]) == wanted[1:5]
    assert listed(library, ag.to_plain(library.concat([frame, frame]))["v"]) == wanted * 2
    assert library.values(plain["id"]) == list(range(6))
    assert not library.has_index or library.labels(plain) == list("abcdef")
    if library.is_typed:
        assert "extension" not in str(arrow_type(plain["v"]))


def test_sparse_rows_become_indices_and_values(library):
    frame = in_library(library, pd.DataFrame({"s": ag.sparse(SPARSE, dim=9)}))
    assert library.values(ag.to_plain(frame)["s"]) == PLAIN
    assert library.values(ag.to_plain(frame["s"])) == PLAIN
    for start, stop in ((1, 4), (1, 2), (0, 0)):
        assert library.values(ag.to_plain(library.slice(frame, start, stop))["s"]) == PLAIN[start:stop]
    assert ag.sparse(library.values(ag.to_plain(frame)["s"]), dim=9).equals(ag.sparse(SPARSE, dim=9))


def test_each_librarys_type():
    frame = pd.DataFrame({"v": ag.tensor(CELLS[:4]), "s": ag.sparse(SPARSE, dim=9)})
    plain = ag.to_plain(frame)
    assert plain.dtypes.tolist() == [object, object] and type(plain.v[0][0]) is list
    assert ag.to_plain(ag.to_arrow(frame)).schema.types == [
        pa.list_(pa.list_(pa.float32())),
        pa.struct({"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float32())}),
    ]
    pl = pytest.importorskip("polars")
    assert ag.to_plain(polars_frame(ag.to_arrow(frame))).dtypes == [
        pl.Array(pl.Float32, (2, 3)),
        pl.Struct({"indices": pl.List(pl.Int32), "values": pl.List(pl.Float32)}),
    ]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_widened(dtype):
    frame = pd.DataFrame({"v": ag.tensor([[0.5, -2]], dtype=dtype), "s": ag.sparse([{1: 3}], 2, dtype=dtype)})
    wanted = [{"v": [0.5, -2], "s": {"indices": [1], "values": [3]}}]
    table = ag.to_plain(ag.to_arrow(frame))
    assert ag.to_plain(frame).to_dict("records") == table.to_pylist() == wanted
    assert table["v"].type == table["s"].type["values"].type == pa.list_(pa.float32())


def test_complex_values_are_plain_only_in_pandas():
    frame = pd.DataFrame({"v": ag.tensor(np.array([[1 + 2j]]))})
    assert ag.to_plain(frame).v.tolist() == [[1 + 2j]]
    with pytest.raises(TypeError, match=r"column 'v': Arrow has no plain type for complex128 .*real\(\)"):
        ag.to_plain(ag.to_arrow(frame))


def test_other_columns_are_left_alone():
    others = {"id": pd.array([2**62 + 1, None]), "kind": pd.Categorical(["a", "b"]), "tags": [[1], [2, 3]]}
    frame = pd.DataFrame({"v": ag.tensor([[1], [2]]), **others}, index=pd.Index([9, 4], name="key"))
    plain = ag.to_plain(frame)
    pd.testing.assert_frame_equal(plain[list(others)], frame[list(others)])
    plain.iloc[0, 1] = 0
    assert frame.id.iloc[0] == 2**62 + 1
    table = ag.to_arrow(frame)
    assert ag.to_plain(table).drop_columns("v").equals(table.drop_columns("v"))


def test_pandas_does_not_bring_the_type_back(tmp_path):
    frame = pd.DataFrame({"v": ag.tensor([[1, 2], None])}, index=pd.Index([9, 4], name="key"))
    pq.write_table(ag.to_plain(ag.to_arrow(frame)), tmp_path / "plain.parquet")
    back = pd.read_parquet(tmp_path / "plain.parquet")
    assert (back.v.dtype, back.v[9].tolist(), back.v[4]) == (object, [1, 2], None)


def test_pandas_other_ways_of_holding_our_types():
    typed = pd.DataFrame({"v": ag.tensor(CELLS[:4]), "s": ag.sparse(SPARSE, dim=9)})
    backed = ag.to_arrow(typed).to_pandas(types_mapper=pd.ArrowDtype)
    for frame in (typed.astype(object), backed):
        assert ag.to_plain(frame).to_dict("list") == {"v": CELLS[:4].tolist(), "s": PLAIN}


def test_arrow_memory_is_shared():
    tensors = tensors_of(CELLS)
    assert ag.to_plain(tensors).buffers()[-1].address == tensors.buffers()[-1].address
    assert ag.to_plain(pa.chunked_array([], tensors.type)).type == pa.list_(pa.list_(pa.float32()))


def test_vectors_inside_lists_and_structs():
    tensors, cells = tensors_of(CELLS), CELLS.tolist()
    nested = {
        "list": pa.ListArray.from_arrays([0, 1, None, 4, 6], tensors)[1:],
        "pairs": pa.FixedSizeListArray.from_arrays(tensors, 2),
        "struct": pa.StructArray.from_arrays([tensors], ["v"], mask=pa.array(np.arange(6) == 4))[3:],
    }
    assert ag.to_plain(pa.table(nested)).to_pydict() == {
        "list": [cells[1:4], None, cells[4:]],
        "pairs": [cells[:2], cells[2:4], cells[4:]],
        "struct": [{"v": cells[3]}, None, {"v": cells[5]}],
    }


def test_polars_groups():
    pl = polars_with_extension_types()
    frame = pl.DataFrame({"key": [0, 0, 0, 1, 1, 1], "v": pl.Series(tensors_of(CELLS))})
    plain = ag.to_plain(frame.group_by("key", maintain_order=True).agg("v"))["v"]
    assert (plain.dtype, plain.to_list()) == (
        pl.List(pl.Array(pl.Float32, (2, 3))),
        CELLS.reshape(2, 3, 2, 3).tolist(),
    )


def test_a_type_that_only_the_field_names():
    lists = tensors_of(CELLS).storage.cast(pa.large_list(pa.float32()))
    named = {b"ARROW:extension:name": b"ray.data.arrow_tensor_v2", b"ARROW:extension:metadata": b"[2, 3]"}
    plain = ag.to_plain(pa.table([lists], pa.schema([pa.field("v", lists.type, metadata=named)])))
    assert (plain["v"].to_pylist(), plain.field("v").metadata) == (CELLS.tolist(), None)
