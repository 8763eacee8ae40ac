import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dask.sizeof import sizeof
from dask.tokenize import tokenize
from distributed.protocol import deserialize, serialize

import arrowgpu as ag
from tests.dask.spreading import assert_same, checked, spread
from tests.libraries import PandasObjects
from tests.processes import run_python
from tests.reference import normal

ROWS = normal(12, 6)


def every_kind(device="cpu"):
    columns = {
        "image": ag.tensor(ROWS.reshape(-1, 2, 3)),
        "short": ag.tensor(ROWS, dtype="bfloat16"),
        "terms": ag.sparse(np.maximum(ROWS, 0)),
    }
    for column in columns.values():
        column[2] = None
    columns = {name: column.to_device(device) for name, column in columns.items()}
    return pd.DataFrame({"id": np.arange(12), "key": np.arange(12) * 7 % 5, **columns})


def by_id(frame):
    return frame.sort_values("id").reset_index(drop=True)


MOVES = {
    "tasks shuffle": lambda data: data.shuffle("key", shuffle_method="tasks"),
    "disk shuffle": lambda data: data.shuffle("key", shuffle_method="disk"),
    "set_index": lambda data: data.set_index("key", drop=False),
    "repartition": lambda data: data.repartition(npartitions=5),
    "concat": lambda data: dd.concat([data[data["id"] < 5], data[data["id"] >= 5]]),
    "merge": lambda data: data[["id", "key"]].merge(data.drop(columns="key"), on="id", broadcast=False),
}


@pytest.mark.parametrize("move", MOVES)
def test_types_and_rows_survive(move, device):
    frame = every_kind(device)
    found = checked(MOVES[move](dd.from_pandas(frame, npartitions=3)))
    assert_same(by_id(found), frame)
    assert found["image"].gpuvec.device == device


def test_rows_that_a_merge_does_not_match_are_null():
    data = dd.from_pandas(every_kind(), npartitions=2)
    found = by_id(data[["id"]].merge(data[data["id"] > 9], on="id", how="left").compute())
    assert found["terms"].isna().tolist() == found["image"].isna().tolist() == [True] * 10 + [False] * 2


def test_parquet_both_ways(tmp_path, device):
    spread(every_kind(device), [0, 5]).to_parquet(tmp_path, write_index=False)
    assert_same(by_id(checked(dd.read_parquet(tmp_path))), every_kind())
    assert_same(by_id(ag.read(tmp_path)), every_kind())


def test_files_from_write(tmp_path):
    frame, paths = every_kind(), [tmp_path / f"{part}.parquet" for part in range(2)]
    for path, part in zip(paths, (frame[:5], frame[5:]), strict=True):
        ag.write(part, path)
    assert_same(by_id(checked(dd.from_map(ag.read, paths))), frame)


@pytest.mark.parametrize("options", [{}, {"filesystem": "arrow"}, {"dtype_backend": "pyarrow"}], ids=str)
@pytest.mark.parametrize("writer", ["arrowgpu", "lists", "dask"])
def test_dasks_own_reader_gives_columns_that_serve_as_they_are(tmp_path, writer, options):
    frame = pd.DataFrame({"id": np.arange(12), "name": list("abcdefghijkl"), "vector": ag.tensor(ROWS)})
    for start in (0, 6):
        part, path = frame[start : start + 6], tmp_path / f"{start}.parquet"
        if writer == "lists":
            lists = pa.array(list(ROWS[start : start + 6]))
            pq.write_table(pa.table({"id": part["id"], "name": part["name"], "vector": lists}), path)
        else:
            ag.write(part, path) if writer == "arrowgpu" else part.to_parquet(path)
    data = dd.read_parquet(str(tmp_path), **options)
    assert data.gpuvec.search(ROWS[8], 1).compute()["id"].tolist() == [8]
    assert checked(data["vector"].gpuvec.normalize()).dtype == "tensor[float32, 6]"
    typed = checked(data["vector"].astype("tensor[float32, 6]"))
    np.testing.assert_array_equal(typed.gpuvec.to_numpy(), ROWS)


@pytest.mark.parametrize(
    ("rows", "options"),
    [(slice(3, None), {"filesystem": "arrow"}), (slice(3), {}), (slice(None), {})],
    ids=["no nulls", "nulls in the first file", "nulls in the second"],
)
def test_dasks_own_reader_types_the_columns_of_write(tmp_path, rows, options):
    frame = by_id(every_kind()[rows].drop(columns="terms"))
    for number, part in enumerate(np.array_split(np.arange(len(frame)), 2)[::-1]):
        ag.write(by_id(frame.iloc[part]), tmp_path / f"{number}.parquet")
    data = dd.read_parquet(str(tmp_path), **options)
    assert_same(by_id(checked(data)), frame)
    assert_same(
        by_id(checked(data[data["id"] > 1][["id", "image"]])), by_id(frame[frame["id"] > 1])[["id", "image"]]
    )
    assert checked(dd.read_parquet(str(tmp_path), columns="image")).dtype == "tensor[float32, 2x3]"


def test_from_pandas_types_objects_that_are_vectors():
    cells = {"arrays": [None, *ROWS[1:]], "lists": ROWS.tolist(), "ragged": [[1], [2, 3]] * 6}
    frame = pd.DataFrame({name: pd.Series(column, dtype=object) for name, column in cells.items()})
    found = checked(dd.from_pandas(frame, 3))
    assert list(map(str, found.dtypes)) == ["tensor[float32, 6]", "tensor[float64, 6]", "string"]
    assert_same(found[["arrays", "lists"]], ag.to_pandas(ag.to_arrow(frame[["arrays", "lists"]])))
    assert dd.from_pandas(frame["lists"], 2).gpuvec.kneighbors(ROWS[7], 1)[1].tolist() == [[7]]
    assert list(map(str, frame.dtypes)) == ["object"] * 3


def test_objects_that_dask_made_text_of_are_refused_with_the_ways_out():
    frame = PandasObjects().numbered(ROWS)
    data = dd.from_map(lambda start: frame[start : start + 6], [0, 6])
    for call in (
        lambda: data.gpuvec.search(ROWS[0]),
        lambda: data.gpuvec.search(ROWS[0], on="embedding"),
        lambda: data.gpuvec.eval("embedding * 2"),
        data["embedding"].gpuvec.norm,
    ):
        with pytest.raises(ag.ArrowGpuError, match=r"ag\.tensor.*convert-string"):
            call()
    with dask.config.set({"dataframe.convert-string": False}):
        data = dd.from_pandas(frame, npartitions=2)
    assert data.gpuvec.search(ROWS[7], 1).compute()["id"].tolist() == [7]


def test_tokens_tell_columns_apart_and_repeat(device):
    frame = every_kind(device)
    assert tokenize(frame) == tokenize(every_kind(device))
    zeros = np.zeros((2, 4), np.float32)
    columns = [
        *(
            ag.tensor(rows)
            for rows in (zeros, zeros + 1, zeros.view(np.int32), zeros.reshape(2, 2, 2), zeros[:0])
        ),
        ag.tensor([zeros[0], None]),
        *(
            ag.sparse(rows, dim=4)
            for rows in ([{0: 1}, {}], [{}, {0: 1}], [{1: 1}, {}], [{0: 2}, {}], [{0: 1}, None])
        ),
    ]
    assert len({tokenize(pd.Series(column.to_device(device))) for column in columns}) == len(columns)


def test_sizeof_counts_the_rows(device):
    frame = pd.DataFrame({"vector": ag.tensor(np.ones((1000, 250), np.float32)).to_device(device)})
    assert 1_000_000 <= sizeof(frame) < 1_010_000


def test_distributed_sends_columns_to_the_same_kind_of_device(device):
    frame = every_kind(device)
    received = deserialize(*serialize(frame))
    assert_same(received, frame)
    assert received["image"].gpuvec.device == received["terms"].gpuvec.device == device


@pytest.mark.gpu
def test_a_process_without_a_gpu_receives_device_columns_on_the_host(tmp_path):
    (tmp_path / "frame").write_bytes(pickle.dumps(every_kind("cuda:0")))
    program = f"import pandas; print(pandas.read_pickle({str(tmp_path / 'frame')!r}).image.gpuvec.device)"
    assert run_python(program, CUDA_VISIBLE_DEVICES="") == "cpu"


# A worker that loads a task starts with a module of our Dask layer.
@pytest.mark.parametrize("order", ["arrowgpu.dask.shard_search", "dask.dataframe"])
def test_either_import_order(order):
    program = f"""
import {order}, arrowgpu as ag, dask.dataframe as dd, pandas as pd
data = dd.from_pandas(pd.DataFrame({{"v": [[0, 1], [4, 5]]}}), npartitions=2)
print(data.gpuvec.search([4, 5]).compute().index.tolist(), ag.gpuvec(data.v).row_sum().compute().tolist())
"""
    assert run_python(program, ARROWGPU_DEVICE="cpu") == "[1, 0] [1, 9]"


def test_a_group_cumsum_is_refused_for_vectors_alone():
    frame = pd.DataFrame({"key": [0, 1, 0], "number": [1, 2, 3], "vector": ag.tensor([[1], [2], [3]])})
    grouped = dd.from_pandas(frame, npartitions=2).groupby("key")
    with pytest.raises(TypeError, match="shuffle"):
        grouped["vector"].cumsum()
    assert grouped["number"].cumsum().compute().tolist() == [1, 2, 4]
