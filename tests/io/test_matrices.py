"""Files that are only a matrix: .npy, .npz, .fvecs, .fbin and svmlight."""

import io
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

import arrowgpu as ag
from arrowgpu.io.matrices import vecs
from arrowgpu.io.text import svmlight

MATRIX = np.array([[4, 0, 3, 0], [0, 0, 0, 0], [0, 5, 0, 1]], np.float32)


def dense(frame):
    return np.stack([np.asarray(row) for row in frame.vector])


def npy_bytes(array):
    out = io.BytesIO()
    np.save(out, array)
    return out.getvalue()


def npy_claiming(shape):
    out = io.BytesIO()
    np.lib.format.write_array_header_1_0(out, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return out.getvalue() + MATRIX.tobytes()


def npz_holding(content, claimed_size=None):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.npy", content)
        archive.infolist()[0].file_size = claimed_size or len(content)
    return out.getvalue()


def vecs_bytes(rows):
    return b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows)


@pytest.mark.parametrize(
    "array",
    [
        MATRIX,
        np.asfortranarray(MATRIX),
        MATRIX.astype(">f8"),
        MATRIX.astype("i1").reshape(3, 2, 2),
        MATRIX * 1j,
    ],
    ids=["plain", "Fortran", "big-endian", "cells", "complex"],
)
def test_npy(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    frame = ag.read(tmp_path / "a.npy")
    assert frame.columns.tolist() == ["vector"]
    assert frame.vector.dtype.value_type.name == array.dtype.name
    np.testing.assert_array_equal(dense(frame), array)


def test_npy_with_no_rows(tmp_path):
    np.save(tmp_path / "a.npy", MATRIX[:0])
    frame = ag.read(tmp_path / "a.npy", dtype="float16")
    assert (len(frame), frame.vector.dtype) == (0, "tensor[float16, 4]")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("compressed", [True, False])
def test_scipy_npz(tmp_path, layout, compressed):
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.csr_array(MATRIX).asformat(layout), compressed)
    frame = ag.read(tmp_path / "a.npz")
    assert frame.vector.dtype == "sparse_vector[float32, 4]"
    np.testing.assert_array_equal(dense(frame), MATRIX)


def test_numpy_npz_arrays_become_columns(tmp_path):
    np.savez(tmp_path / "one.npz", MATRIX)
    np.savez(tmp_path / "two.npz", ids=["a", "b", "c"], vector=MATRIX)
    np.testing.assert_array_equal(dense(ag.read(tmp_path / "one.npz")), MATRIX)
    frame = ag.read(tmp_path / "two.npz")
    assert (frame.ids.tolist(), dense(frame).tolist()) == (["a", "b", "c"], MATRIX.tolist())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"format": "csr", "indices": [0, 9], "indptr": [0, 1, 2], "shape": [2, 2]}, "row 1 has index 9"),
        ({"format": "csc", "indices": [0, 9], "indptr": [0, 1, 2], "shape": [2, 2]}, "not a valid SciPy"),
        (
            {"format": "csr", "indices": [0, 1], "indptr": [0, 1, 2], "shape": [10**12, 2]},
            "not a valid SciPy",
        ),
        (
            {"format": "coo", "row": [0, 1], "col": [0, 1], "shape": [10**12, 2]},
            "claims 1,000,000,000,000 rows",
        ),
        ({"other": [1, 2, 3]}, "same number of rows"),
    ],
)
def test_a_damaged_npz_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", data=[1.0, 2.0], **arrays)
    with pytest.raises(ValueError, match=message):
        ag.read(tmp_path / "a.npz")


class Touches:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.pkl"])
def test_nothing_is_unpickled(tmp_path, name):
    content = npy_bytes(np.array([Touches(tmp_path / "made")]))
    stored = {"a.npy": content, "a.npz": npz_holding(content), "a.pkl": content[128:]}
    (tmp_path / name).write_bytes(stored[name])
    with pytest.raises(TypeError, match="pickle"):
        ag.read(tmp_path / name)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("suffix", "dtype"), [("fvecs", "f4"), ("ivecs", "i4"), ("bvecs", "u1")])
def test_vecs(tmp_path, suffix, dtype, monkeypatch):
    monkeypatch.setattr(vecs, "_BLOCK_BYTES", 45)
    (tmp_path / f"a.{suffix}").write_bytes(vecs_bytes(MATRIX.astype(dtype)))
    np.testing.assert_array_equal(dense(ag.read(tmp_path / f"a.{suffix}")), MATRIX.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("suffix", "dtype"), [("fbin", "f4"), ("f16bin", "f2"), ("ibin", "i4"), ("u8bin", "u1"), ("i8bin", "i1")]
)
def test_bigann(tmp_path, suffix, dtype):
    (tmp_path / f"a.{suffix}").write_bytes(struct.pack("<II", 3, 4) + MATRIX.astype(dtype).tobytes())
    np.testing.assert_array_equal(dense(ag.read(tmp_path / f"a.{suffix}")), MATRIX.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npy", npy_claiming((10**8, 4)), "cut short.* row 3 "),
        ("a.npy", npy_claiming((2**62, 2**62)), "cut short"),
        ("a.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\x7f{}", "not a valid .npy"),
        ("a.npy", npy_bytes(MATRIX) * 2, "more bytes follow"),
        ("a.npy", npy_bytes(MATRIX[0]), r"found shape \(4,\)"),
        ("a.npy", b"", "not a valid .npy"),
        ("a.npz", npz_holding(npy_claiming((10**8, 4))), "cut short"),
        ("a.npz", npz_holding(npy_claiming((10**8, 4)), 16 * 10**8 + 128), "cut short"),
        ("a.npz", npz_holding(npy_bytes(MATRIX))[:-30], "cut short"),
        ("a.fbin", struct.pack("<II", 10**8, 4) + MATRIX.tobytes(), "cut short.* row 3 "),
        ("a.fbin", struct.pack("<II", 2, 4) + MATRIX.tobytes(), "16 more bytes follow"),
        ("a.fbin", struct.pack("<II", 2**32 - 1, 0), "found shape"),
        ("a.fbin", b"abc", "cut short"),
        ("a.fvecs", struct.pack("<i", 2**31 - 1) + MATRIX.tobytes(), "cut short.* row 0 "),
        ("a.fvecs", vecs_bytes(MATRIX)[:-1], "cut short.* row 2 "),
        ("a.fvecs", vecs_bytes([MATRIX[0], MATRIX[1, :3], MATRIX[2]]), "ragged: row 1 claims 3"),
        ("a.fvecs", vecs_bytes([MATRIX[0], MATRIX[1, :3]]), "ragged: row 1 claims 3"),
        ("a.fvecs", struct.pack("<i", -1), "claims -1 values"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_header_that_the_file_does_not_bear_out_is_refused_without_allocating(
    tmp_path, name, content, message
):
    (tmp_path / name).write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message) as refusal:
            ag.read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
    assert isinstance(refusal.value, ag.ArrowGpuError)


@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize("name", ["a.svmlight", "train", "a.txt"])
def test_svmlight_as_scikit_learn_writes_it(tmp_path, base, name, monkeypatch):
    monkeypatch.setattr(svmlight, "_BLOCK_ROWS", 2)
    path = str(tmp_path / name)
    dump_svmlight_file(MATRIX, [0.5, -1, 2], path, zero_based=not base, comment="note", query_id=[7, 7, 8])
    frame = ag.read(path, dim=4, index_base=base)
    assert (frame.label.tolist(), frame.qid.tolist()) == ([0.5, -1, 2], [7, 7, 8])
    np.testing.assert_array_equal(dense(frame), MATRIX)
    with pytest.raises(ValueError, match=r"index_base=0.*index_base=1"):
        ag.read(path, dim=4)


def test_svmlight_labels(tmp_path):
    (tmp_path / "a.libsvm").write_bytes(b"+1 2:1  1:2 # doc, one\r\n\r\n-1\t1:3\r\n")
    frame = ag.read(tmp_path / "a.libsvm", dim=2, index_base=1)
    assert (frame.label.tolist(), dense(frame).tolist()) == ([1, -1], [[2, 1], [3, 0]])
    (tmp_path / "a.libsvm").write_text("3,5 1:1\n 2:1\n")
    assert list(map(list, ag.read(tmp_path / "a.libsvm", dim=2, index_base=1).label)) == [[3, 5], []]
    (tmp_path / "a.libsvm").write_text("3,5 1:1\n4,6 2:1\n")
    frame = ag.read(tmp_path / "a.libsvm", ["label"], dim=2, index_base=1, dtype="float16")
    assert frame.dtypes.astype(str).tolist() == ["sparse_vector[float16, 2]", "tensor[float16, 2]"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 1:1\n1 0:1\n", r"row 1 has index 0.*index_base=0"),
        ("1 1:1\n1 1:1 7\n", "row 1 .*index:value, found '7'"),
        ("1 1:1\ncat 1:1\n", "column 'label': row 1 .*'cat'"),
    ],
)
def test_svmlight_refusals(tmp_path, content, message):
    (tmp_path / "a.svm").write_text(content)
    with pytest.raises(ValueError, match=message):
        ag.read(tmp_path / "a.svm", dim=2, index_base=1)
