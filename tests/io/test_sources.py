"""What `ag.read` takes as its source: lists, globs, file objects, URIs and file systems.

Every file system here is in memory or on this machine.
"""

import gzip
import io
import json
import os
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import arrowgpu as ag

MATRIX = np.arange(12, dtype=np.float32).reshape(6, 2) + 0.5
FRAME = pd.DataFrame({"id": range(6), "vector": ag.tensor(MATRIX)})


def save(frame, path):
    rows, suffix = frame.vector.array.stacked(), path.suffix
    records = [{"id": int(id), "vector": row.tolist()} for id, row in zip(frame.id, rows, strict=True)]
    path.parent.mkdir(parents=True, exist_ok=True)
    if suffix == ".csv":
        pd.DataFrame(records).to_csv(path, index=False)
    elif suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    elif suffix == ".npz":
        np.savez(path, id=frame.id, vector=rows)
    elif suffix == ".npy":
        np.save(path, rows)
    elif suffix == ".fbin":
        path.write_bytes(np.array(rows.shape, "<u4").tobytes() + rows.tobytes())
    elif suffix == ".fvecs":
        path.write_bytes(b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows))
    else:
        ag.write(frame.reset_index(drop=True), path)
    return path


def assert_whole(found, suffix="parquet"):
    pd.testing.assert_frame_equal(found, FRAME[["vector"]] if suffix in ("npy", "fbin", "fvecs") else FRAME)


every_format = pytest.mark.parametrize(
    "suffix", ["parquet", "arrow", "arrows", "csv", "jsonl", "npz", "npy", "fbin", "fvecs"]
)


@every_format
def test_lists_and_globs_of_every_format(tmp_path, suffix):
    paths = [
        save(FRAME[at : at + 2], tmp_path / f"p{name}.{suffix}") for at, name in ((0, 1), (2, 2), (4, 10))
    ]
    for given in (
        paths,
        tuple(map(str, paths)),
        iter(paths),
        pd.Series(paths),
        tmp_path / f"*.{suffix}",
        f"{tmp_path}/p[0-9]*",
    ):
        assert_whole(ag.read(given), suffix)
    assert ag.read(paths[::-1] + paths[-1:]).vector.array.stacked()[::2, 0].tolist() == [8.5, 4.5, 0.5, 8.5]


@every_format
def test_file_objects_of_every_format(tmp_path, suffix):
    path = save(FRAME, tmp_path / f"a.{suffix}")
    with path.open("rb") as file:
        assert_whole(ag.read(file), suffix)
        assert_whole(ag.read(file), suffix)
        assert (file.closed, file.tell()) == (False, 0)
    format = {"format": suffix} if suffix in ("fbin", "fvecs") else {}
    for file in (io.BytesIO(path.read_bytes()), pa.BufferReader(path.read_bytes())):
        assert_whole(ag.read(file, **format), suffix)


def test_file_objects_that_decompress_or_cannot_seek(tmp_path):
    content = save(FRAME, tmp_path / "a.csv").read_bytes()
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(content))
    with gzip.open(tmp_path / "a.csv.gz") as unpacked, (tmp_path / "a.csv.gz").open("rb") as packed:
        assert_whole(ag.read(unpacked))
        assert_whole(ag.read(packed))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(save(FRAME, tmp_path / "a.parquet"), "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive, archive.open("a.parquet") as member:
        assert_whole(ag.read(member))
    out, into = os.pipe()
    os.write(into, content)
    os.close(into)
    with open(out, "rb") as pipe:
        assert_whole(ag.read(pipe))


def test_a_file_object_is_read_from_where_it_stands(tmp_path):
    text = io.BytesIO(b"a,b\n" + save(FRAME, tmp_path / "a.csv").read_bytes())
    text.readline()
    assert_whole(ag.read(text))
    just_written = io.BytesIO()
    pq.write_table(ag.to_arrow(FRAME), just_written)
    assert_whole(ag.read(just_written))
    just_written.seek(9)
    assert_whole(ag.read(just_written))
    assert ag.read([just_written, just_written]).id.tolist() == [*range(6)] * 2


def test_globs_pass_over_what_writers_leave_behind(tmp_path):
    save(FRAME[:2], tmp_path / "_first.csv")
    save(FRAME[2:4], tmp_path / "a" / "b" / "rows.csv")
    save(FRAME[4:], tmp_path / "c" / "rows.csv")
    for junk in (".hidden.csv", "_temporary/rows.csv", ".cache/rows.csv"):
        save(FRAME, tmp_path / junk)
    (tmp_path / "_SUCCESS").touch()
    for pattern in ("**/*.csv", "**", "**/*"):
        assert_whole(ag.read(tmp_path / pattern))
    assert ag.read(tmp_path / "?" / "rows.csv").id.tolist() == [4, 5]


def test_a_name_that_exists_is_no_glob(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (
        save(FRAME[:1], tmp_path / "a1.csv"),
        save(FRAME, tmp_path / "a[1].csv"),
        save(FRAME, tmp_path / "[x]/b.csv"),
    )
    assert_whole(ag.read("a[1].csv"))
    assert_whole(ag.read("[x]/*.csv"))
    assert ag.read("a[0-9].csv").id.tolist() == [0]


def test_text_files_are_typed_by_all_their_rows(tmp_path):
    (tmp_path / "1.csv").write_text("zip,id,price,note\n501,9007199254740993,1,\n")
    (tmp_path / "2.csv").write_text("id,zip,price,note\n0.50,00501,1.5,late\n")
    (tmp_path / "3.csv").write_text("zip,id,price,note\n")
    assert ag.read(tmp_path / "*.csv").fillna({"note": ""}).to_dict("list") == {
        "zip": ["501", "00501"],
        "id": ["9007199254740993", "0.50"],
        "price": [1, 1.5],
        "note": ["", "late"],
    }


def test_json_objects_keep_their_own_keys_across_files(tmp_path):
    files = [[None], [{"a": 1}, {"a": 2}], [{"b": 0.5}, {"c": 1}], [{"d": 3}]]
    for at, cells in enumerate(files):
        (tmp_path / f"{at}.jsonl").write_text("".join(json.dumps({"w": cell}) + "\n" for cell in cells))
    assert ag.read(tmp_path / "*.jsonl").w.tolist() == [cell for cells in files for cell in cells]


def test_sparse_matrices_end_to_end(tmp_path):
    for at in (0, 3):
        scipy.sparse.save_npz(tmp_path / f"{at}.npz", scipy.sparse.csr_array(MATRIX[at : at + 3]))
    assert ag.read(tmp_path / "*.npz").vector.array.equals(ag.sparse(MATRIX))


@pytest.fixture(params=["pyarrow local", "pyarrow subtree", "fsspec local", "fsspec memory", "file URI"])
def place(request, tmp_path):
    """The start of a path, and the arguments that go with it."""
    if request.param == "file URI":
        yield tmp_path.as_uri(), {}
    elif request.param == "pyarrow local":
        yield str(tmp_path), {"filesystem": pyarrow.fs.LocalFileSystem()}
    elif request.param == "pyarrow subtree":
        (tmp_path / "bucket").mkdir()
        yield (
            "bucket",
            {"filesystem": pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())},
        )
    elif request.param == "fsspec local":
        yield str(tmp_path), {"filesystem": pytest.importorskip("fsspec").filesystem("file")}
    else:
        memory = pytest.importorskip("fsspec").filesystem("memory")
        yield f"memory://{tmp_path.name}", {"filesystem": memory}
        memory.rm(tmp_path.name, recursive=True)


def test_writing_and_reading_on_a_file_system(place):
    top, on = place
    for suffix in ("parquet", "arrow", "arrows"):
        ag.write(FRAME[:1], f"{top}/a.{suffix}", **on)
        ag.write(FRAME, f"{top}/a.{suffix}", **on)
        assert_whole(ag.read(f"{top}/a.{suffix}", **on))
        assert ag.read(f"{top}/a.{suffix}", columns="id", filters=("id", ">", 3), **on).id.tolist() == [4, 5]
    assert len(ag.read(f"{top}/a.arrow*", **on)) == len(ag.read([f"{top}/a.parquet"] * 2, **on)) == 12
    ag.write(FRAME.assign(shop="old"), f"{top}/shops", partition_by="shop", **on)
    frame = FRAME.assign(shop=["007"] * 3 + ["a/b*"] * 3)
    ag.write(frame, f"{top}/shops", partition_by="shop", **on)
    for path in ("shops", "shops/", "shops/*/*.parquet", "shops/shop=*"):
        pd.testing.assert_frame_equal(ag.read(f"{top}/{path}", **on), frame)
    for path in ("missing.parquet", "missing/*.csv", "*.csv"):
        with pytest.raises(FileNotFoundError, match="check the path") as refusal:
            ag.read(f"{top}/{path}", **on)
        assert isinstance(refusal.value, ag.ArrowGpuError)


@every_format
def test_every_format_on_a_file_system(tmp_path, suffix):
    save(FRAME, tmp_path / f"a.{suffix}")
    filesystem = pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())
    assert_whole(ag.read(f"a.{suffix}", filesystem=filesystem), suffix)
    assert_whole(ag.read(f"*.{suffix}", filesystem=filesystem), suffix)


def test_a_file_uri_can_be_mapped(tmp_path):
    assert_whole(ag.read(save(FRAME, tmp_path / "a b.arrow").as_uri(), memory_map=True))


def test_sources_that_cannot_be_read(tmp_path):
    path = save(FRAME, tmp_path / "a.arrow")
    subtree = pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())
    closed = io.BytesIO()
    closed.close()
    refused = [
        ([], {}, "list of files is empty"),
        ([path, 3], {}, "path of a file"),
        ([path, tmp_path / "missing.arrow"], {}, r"part .*missing\.arrow: No such file"),
        (io.StringIO("id\n1\n"), {}, "'rb'"),
        (closed, {}, "cannot be read"),
        (io.BytesIO(), {"filesystem": subtree}, "leave it out"),
        (path, {"filesystem": "local"}, "filesystem must be"),
        (path.as_uri(), {"filesystem": subtree}, "leave out 'file://'"),
        ([path, path], {"memory_map": True}, "one file on this machine"),
        (io.BytesIO(path.read_bytes()), {"memory_map": True}, "one file on this machine"),
        ("a.arrow", {"memory_map": True, "filesystem": subtree}, "one file on this machine"),
        (tmp_path, {}, r"no Parquet files.*glob"),
    ]
    for source, options, message in refused:
        with pytest.raises(ag.ArrowGpuError, match=message):
            ag.read(source, **options)


def test_a_uri_that_pyarrow_lacks_is_refused_without_its_password():
    with pytest.raises(ValueError, match="filesystem=") as refusal:
        ag.read("nosuchscheme://me:secret@/a.parquet")
    assert "secret" not in str(refusal.value)
