"""Which format a file is in, when it is compressed, has no name, or is one that we do not read."""

import gzip
import io
import json
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pytest

import arrowgpu as ag
from tests.io.test_csv import EXPECTED, SAME_TABLE

ROW = np.array([0.5, 0.25], np.float32).tobytes()
TENSORS = json.dumps({"v": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]}}).encode()
FOREIGN = {
    "safetensors.*load_file": struct.pack("<Q", len(TENSORS)) + TENSORS + ROW,
    "HDF5.*h5py": b"\x89HDF\r\n\x1a\n" + bytes(40),
    "binary COPY.*FORMAT csv": b"PGCOPY\n\xff\r\n\0" + bytes(8) + b"\xff\xff",
    "binary word2vec.*binary=True": b"1 2\nred " + ROW + b"\n",
    "fastText.*load_facebook_vectors": struct.pack("<2i", 793712314, 12) + bytes(40),
}


@pytest.mark.parametrize("message", FOREIGN)
@pytest.mark.parametrize("name", ["a.bin", "a", "a.csv", "a.copy", "a.vec", "a.h5", "a.copy.gz", "a.h5.gz"])
@pytest.mark.parametrize("format", [None, "csv"])
def test_a_foreign_format_is_named_with_the_line_that_converts_it(tmp_path, message, name, format):
    (tmp_path / name).write_bytes(gzip.compress(FOREIGN[message]) if "gz" in name else FOREIGN[message])
    with pytest.raises(ag.ArrowGpuError, match=message):
        ag.read(tmp_path / name, format=format)


def test_a_database_is_named(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.execute("CREATE TABLE t (id)")
    with pytest.raises(ValueError, match=r"SQLite.*read_sql"):
        ag.read(tmp_path / "a.db")


@pytest.mark.parametrize("variant", ["clean", "UTF-32", "gzip", "bzip2", "xz", "zstd", "zip", "lz4"])
def test_text_behind_a_file_object_or_on_a_file_system(tmp_path, variant):
    clean = SAME_TABLE["clean"].encode()
    content = {**SAME_TABLE, "clean": clean, "lz4": pa.compress(clean, "lz4", asbytes=True)}[variant]
    file = io.BytesIO(content)
    assert (ag.read(file).equals(EXPECTED), file.closed) == (True, False)
    (tmp_path / "rows").write_bytes(content)
    filesystem = pa.fs.SubTreeFileSystem(str(tmp_path), pa.fs.LocalFileSystem())
    assert ag.read("rows", filesystem=filesystem).equals(EXPECTED)
