"""`ag.write`: whole, open to other tools, atomic, and readable by every later release."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowgpu as ag
from arrowgpu.io import parquet
from arrowgpu.vectors.value_types import VALUE_TYPES
from tests.libraries import polars_with_extension_types

GOLDEN = Path(__file__).parent / "golden"
CELLS = np.arange(18).reshape(3, 2, 3)
TERMS = [{7: 2, 1: 3}, None, {}]

every_format = pytest.mark.parametrize("suffix", ["parquet", "arrow", "arrows"])


def sample():
    """What the golden files hold. It must never change."""
    columns = {
        "title": ["a", "b", "c"],
        "plain": ag.tensor(CELLS.reshape(3, 6), dtype="float32"),
        "cells": ag.tensor([CELLS[0], None, CELLS[2]], dtype="uint8"),
        "half": ag.tensor(CELLS.reshape(3, 6), dtype="float16"),
        "brain": ag.tensor([CELLS[0], None, CELLS[2]], dtype="bfloat16"),
        "complex": ag.tensor(CELLS * (1 + 2j), dtype="complex64"),
        "missing": ag.tensor([None] * 3, shape=(4, 2), dtype="float64"),
        "terms": ag.sparse(TERMS, dim=50, dtype="float32"),
        "wide terms": ag.sparse(TERMS, dim=2**40, dtype="complex128"),
    }
    return pd.DataFrame(columns, index=pd.Index([5, 5, 1], name="id"))


def round_trip(frame, path):
    ag.write(frame, path)
    return ag.read(path)


@every_format
@pytest.mark.parametrize("rows", [np.s_[:], np.s_[:0], np.s_[::-2], np.s_[1:2]], ids=str)
def test_a_frame_returns_whole(tmp_path, suffix, rows):
    frame = sample().iloc[rows]
    pd.testing.assert_frame_equal(round_trip(frame, tmp_path / f"a.{suffix}"), frame)


@pytest.mark.parametrize("dtype", VALUE_TYPES, ids=str)
def test_every_value_type_from_either_device(tmp_path, dtype, device):
    columns = {
        "full": ag.tensor(CELLS, dtype=dtype),
        "gaps": ag.tensor([None, *CELLS[1:]], dtype=dtype),
        "terms": ag.sparse(TERMS, dim=8, dtype=dtype),
    }
    placed = pd.DataFrame({name: column.to_device(device) for name, column in columns.items()})
    pd.testing.assert_frame_equal(round_trip(placed, tmp_path / "a.parquet"), pd.DataFrame(columns))


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.set_axis(pd.RangeIndex(10, 4, -2)),
        lambda frame: frame.set_index("title", append=True),
        lambda frame: frame.set_axis(
            pd.date_range("2024-01-01", periods=3, tz="Europe/Oslo")._with_freq(None)
        ),
        lambda frame: frame.set_axis([9, 8, 7, 6, 5, 4, 3, 2, 1], axis=1),
        lambda frame: frame[["plain"]],
        lambda frame: frame.assign(kind=pd.Categorical([*"xyx"]), count=pd.array([1, None, 3], "Int32")),
        lambda frame: frame.assign(text=["[0.5, 1.5]"] * 3, series=[np.ones(2), np.ones(2), np.ones(3)]),
    ],
    ids=["range", "two levels", "dates", "numbered columns", "vectors only", "pandas' types", "not vectors"],
)
def test_indexes_labels_and_other_columns(tmp_path, change):
    frame = change(sample())
    pd.testing.assert_frame_equal(round_trip(frame, tmp_path / "a.parquet"), frame)


@pytest.mark.parametrize("smallest", [0, 1 << 30], ids=["side by side", "together"])
def test_many_row_groups(tmp_path, monkeypatch, smallest):
    monkeypatch.setattr(parquet, "_SMALLEST_GROUP_READ_ALONE", smallest)
    monkeypatch.setattr(parquet, "_ROW_GROUP_ROWS", 2)
    frame = pd.concat([sample()] * 3)
    pd.testing.assert_frame_equal(round_trip(frame, tmp_path / "a.parquet"), frame)
    assert pq.read_metadata(tmp_path / "a.parquet").num_row_groups == 5


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_frames_of_other_libraries(tmp_path, library):
    frame = sample().reset_index(drop=True)
    table = ag.to_arrow(frame).replace_schema_metadata()
    table = table.append_column("fixed", pa.array([[0.5, 1], None, [2, 3]], pa.list_(pa.float32(), 2)))
    given = table if library == "pyarrow" else polars_with_extension_types().from_arrow(table)
    expected = frame.assign(fixed=ag.tensor([[0.5, 1], None, [2, 3]]))
    pd.testing.assert_frame_equal(round_trip(given, tmp_path / "a.parquet"), expected)


OTHER_TOOLS = """
import json, sys, warnings
import duckdb, pandas, polars
parquet, ipc = sys.argv[1:]
plain = lambda column: [None if row is None else [float(value) for value in row] for row in column]
found = {
    "pandas": [plain(frame.plain) for frame in (pandas.read_parquet(parquet), pandas.read_feather(ipc))],
    "polars": [frame["plain"].to_list() for frame in (polars.read_parquet(parquet), polars.read_ipc(ipc))],
    "index": pandas.read_parquet(parquet).index.tolist(),
    "duckdb": duckdb.execute("select * from read_parquet(?)", [parquet]).fetchall(),
    "imported": "arrowgpu" in sys.modules,
}
print(json.dumps(found))
"""


def test_other_tools_open_it_without_arrowgpu(tmp_path):
    pytest.importorskip("polars", "1.36"), pytest.importorskip("duckdb")
    paths = [tmp_path / "a.parquet", tmp_path / "a.arrow"]
    for path in paths:
        ag.write(sample(), path)
    run = subprocess.run([sys.executable, "-c", OTHER_TOOLS, *paths], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    found, plain = json.loads(run.stdout), CELLS.reshape(3, 6).tolist()
    assert found["pandas"] == found["polars"] == [plain, plain]
    assert (found["index"], found["imported"]) == ([5, 5, 1], False)
    assert [row[1:3] for row in found["duckdb"]] == [
        [plain[0], CELLS[0].tolist()],
        [plain[1], None],
        [plain[2], CELLS[2].tolist()],
    ]
    assert found["duckdb"][0][7] == [{"index": 1, "value": 3}, {"index": 7, "value": 2}]


@pytest.mark.parametrize("name", ["version1.parquet", "version1.arrow", "version1.arrows"])
def test_files_of_earlier_releases(name):
    pd.testing.assert_frame_equal(ag.read(GOLDEN / name), sample(), check_dtype=False)
    assert ag.read(GOLDEN / name).dtypes[1:].tolist() == sample().dtypes[1:].tolist()


def test_the_stored_form_changes_only_with_its_version(tmp_path):
    ag.write(sample(), tmp_path / "a.parquet")
    now, then = pq.read_schema(tmp_path / "a.parquet"), pq.read_schema(GOLDEN / "version1.parquet")
    assert json.loads(now.metadata[b"arrowgpu"]) == json.loads(then.metadata[b"arrowgpu"])
    assert now.types[1:] == then.types[1:]


@pytest.mark.parametrize(
    ("record", "message"),
    [('{"version": 2}', r"later arrowgpu.*version 2.*upgrade"), ("{", "metadata is damaged")],
)
def test_a_later_version_is_refused_by_name(tmp_path, record, message):
    pq.write_table(pa.table({"id": [1]}, metadata={"arrowgpu": record}), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=message):
        ag.read(tmp_path / "a.parquet")


@pytest.fixture
def old(tmp_path):
    """A file that must be as it was, and alone, after the test."""
    path = tmp_path / "a.parquet"
    ag.write(sample(), path)
    before = path.read_bytes()
    yield path
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    "frame",
    [pd.DataFrame({"x": [object()]}), pa.table({"x": pa.array([{}], pa.struct([]))}), pd.Series([1]), [1]],
    ids=["objects", "not in Parquet", "series", "list"],
)
def test_a_frame_that_cannot_be_stored_leaves_the_old_file(old, frame):
    with pytest.raises(ag.ArrowGpuError, match=r"a\.parquet"):
        ag.write(frame, old)


@every_format
def test_a_write_that_runs_out_of_room_leaves_the_old_file(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    path = tmp_path / f"a.{suffix}"
    ag.write(sample(), path)
    large = pd.DataFrame({"x": ag.tensor(np.random.default_rng(0).normal(size=(4000, 1000)))})
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as failure:
            ag.write(large, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert isinstance(failure.value, ag.ArrowGpuError)
    assert list(tmp_path.iterdir()) == [path]
    pd.testing.assert_frame_equal(ag.read(path), sample())


def test_bad_paths(old):
    with pytest.raises(ValueError, match=r"\.parquet.*found '\.csv'"):
        ag.write(sample(), old.with_suffix(".csv"))
    with pytest.raises(FileNotFoundError, match="nowhere"):
        ag.write(sample(), old.parent / "nowhere" / "a.parquet")


def test_replacing_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "a.parquet", tmp_path / "link.parquet"
    ag.write(sample(), target)
    target.chmod(0o640)
    link.symlink_to(target)
    ag.write(ag.read(link)[:1], link)
    assert (link.is_symlink(), os.stat(target).st_mode & 0o777, len(ag.read(target))) == (True, 0o640, 1)


@pytest.mark.parametrize(
    ("compression", "codec"),
    [
        ("auto", "SNAPPY"),
        ("zstd", "ZSTD"),
        ("GZIP", "GZIP"),
        (None, "UNCOMPRESSED"),
        ("none", "UNCOMPRESSED"),
    ],
)
def test_compression_of_parquet(tmp_path, compression, codec):
    ag.write(sample(), tmp_path / "a.parquet", compression=compression)
    ag.write(sample(), tmp_path / "parts", compression=compression, partition_by="title")
    for path in (tmp_path / "a.parquet", tmp_path / "parts" / "title=a" / "part-0.parquet"):
        assert pq.read_metadata(path).row_group(0).column(0).compression == codec
    for path in tmp_path.iterdir():
        pd.testing.assert_frame_equal(ag.read(path), sample())


@pytest.mark.parametrize("name", ["a.arrow", "a.arrows"])
@pytest.mark.parametrize("compression", ["zstd", "lz4"])
def test_compression_of_ipc(tmp_path, name, compression):
    frame = pd.DataFrame({"v": ag.tensor(np.zeros((1000, 100)))})
    ag.write(frame, tmp_path / name, compression=compression)
    assert (tmp_path / name).stat().st_size < 20_000
    with pytest.raises(ValueError, match="'zstd', 'lz4' or None"):
        ag.write(frame[:1], tmp_path / name, compression="snappy")
    pd.testing.assert_frame_equal(ag.read(tmp_path / name), frame)
