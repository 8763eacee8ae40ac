"""A mapped column keeps copies for just as long as its file is known not to change."""

import gc
import os
import pickle
import subprocess
import sys
import tempfile
import time
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.frames.columns import vectors_in
from arrowgpu.frames.libraries import adapt
from arrowgpu.vectors import mapped_file
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.row_moves import address_of

ROWS = np.arange(600 * 8, dtype=np.float32).reshape(600, 8)
SETTLING = 0.05
BIGANN = {"rows.fbin": "f4", "rows.u8bin": "u1", "rows.i8bin": "i1"}
NAMES = ["whole.arrow", "batches.arrow", "batches.arrows", "rows.npy", *BIGANN]


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A folder whose files show every write, with timestamps fine enough for a short wait."""
    if sys.platform != "linux":
        pytest.skip("only Linux's file systems are relied on")
    (tmp_path / "probe").write_bytes(b"x")
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path], text=True).strip()
    stamp = mapped_file.stamp_of(str(tmp_path / "probe"))
    monkeypatch.setattr(mapped_file, "SETTLING_NS", 0)
    is_known = kind in ("ext2/ext3", "xfs", "btrfs")
    if not (is_known or mapped_file.MappedFile(str(tmp_path / "probe")).version()):
        pytest.skip(f"a write could go unnoticed on {kind}")
    if not stamp.ctime_ns % 10**9:
        pytest.skip("timestamps are in whole seconds")
    monkeypatch.setattr(mapped_file, "SETTLING_NS", int(SETTLING * 1e9))
    return tmp_path


def saved(path, rows=ROWS):
    if path.name in BIGANN:
        values = (rows % 100).astype(BIGANN[path.name])
        path.write_bytes(np.array(rows.shape, "<u4").tobytes() + values.tobytes())
    elif path.suffix == ".npy":
        np.save(path, rows)
    else:
        table = ag.to_arrow(pd.DataFrame({"id": range(len(rows)), "vector": ag.tensor(rows)}))
        ag.write(pa.Table.from_batches(table.to_batches(77 if path.stem == "batches" else None)), path)
    return path


def rows_of(frame):
    return vectors_in(adapt(frame), frame.shape[1] - 1)


def mapped(path):
    return rows_of(ag.read(path, memory_map=True))


def settled(rows):
    time.sleep(SETTLING * 1.2)
    return rows.steady()


def kept(rows):
    """The values as a caller that caches them would have them."""
    steady = settled(rows) or rows
    return steady.derived("copy", "cpu", lambda: np.concatenate(steady.runs()))


@contextmanager
def writer(path):
    """Another process, which runs each line it is given with the file open as `fd` and mapped as `pages`."""
    program = (
        "import mmap, os, sys\n"
        "fd = os.open(sys.argv[1], os.O_RDWR); pages = mmap.mmap(fd, 0)\n"
        "for line in sys.stdin: exec(line); print(flush=True)"
    )
    command = [sys.executable, "-S", "-c", program, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run(line):
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == "\n"

        run("pass")
        yield run


def test_only_owned_rows_are_steady_as_they_are(tmp_path):
    owned = Dense(ROWS.copy())
    assert owned.steady() is owned
    loan = ROWS.view()
    owned.lend(loan, writable=True)
    assert owned.steady() is None
    assert Dense(ROWS, borrowed=True).steady() is None
    memmap = np.load(saved(tmp_path / "rows.npy"), mmap_mode="r")
    assert ag.tensor(memmap, copy=False)._vectors.steady() is None


@pytest.mark.parametrize("name", NAMES)
def test_views_share_a_twin_in_the_same_memory(disk, name):
    frame = ag.read(saved(disk / name), memory_map=True)
    rows = rows_of(frame)
    twin = settled(rows)
    assert twin.keeps_copies
    assert not rows.keeps_copies
    assert kept(rows) is kept(rows)
    views = frame, frame.iloc[100:400], frame.iloc[::-3], frame.copy(deep=False)
    for view in map(rows_of, views):
        steady = view.steady()
        assert steady.cache is twin.cache
        assert steady.in_chunks == name.startswith("batches")
        assert [(address_of(run), run.shape, run.strides) for run in steady.runs()] == [
            (address_of(run), run.shape, run.strides) for run in view.runs()
        ]


def test_nulls_are_the_same(disk):
    cells = [None if at % 4 == 1 or 3 <= at < 6 else np.full((2, 3), at, np.float32) for at in range(10)]
    table = ag.to_arrow(pd.DataFrame({"cells": ag.tensor(cells)}))
    ag.write(pa.Table.from_batches(table.to_batches(3)), disk / "cells.arrow")
    steady = settled(mapped(disk / "cells.arrow")[1:])
    assert steady.valid.tolist() == [cell is not None for cell in cells[1:]]
    assert steady.cell_shape == (2, 3)


WRITES = {
    "write": "os.pwrite(fd, bytes([{value}]), {at})",
    "dirty page": "pages[{at}] = {value}",
    "restored mtime": (
        "was = os.stat(fd); os.pwrite(fd, bytes([{value}]), {at}); "
        "os.utime(fd, ns=(was.st_atime_ns, was.st_mtime_ns))"
    ),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("name", NAMES[:5])
def test_another_process_is_noticed_at_each_write(disk, name, write):
    rows = mapped(saved(disk / name))
    at = (disk / name).read_bytes().rindex(rows[-1:].values.tobytes())
    with writer(disk / name) as run:
        for value in (1, 2, 3):
            run(write.format(at=at, value=value))
            copy = kept(rows)
            assert copy[-1].tobytes()[0] == value
            assert rows.steady().already_derived("copy") is copy


def test_a_file_is_not_trusted_in_the_tick_of_its_last_write(disk, monkeypatch):
    rows = mapped(saved(disk / "rows.npy"))
    copy = weakref.ref(kept(rows))
    monkeypatch.setattr(mapped_file, "SETTLING_NS", 3600 * 10**9)
    assert rows.steady().already_derived("copy") is copy() is not None
    with writer(disk / "rows.npy") as run:
        run("pages[-1] = 1")
    assert rows.steady() is None
    assert copy() is None


def test_a_python_built_against_an_old_c_library_trusts_a_file_too(disk, monkeypatch):
    monkeypatch.delattr(os, "SEEK_HOLE", raising=False)
    assert settled(mapped(saved(disk / "rows.npy"))).keeps_copies


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs a tmpfs")
def test_a_file_in_memory_is_never_trusted(monkeypatch):
    monkeypatch.setattr(mapped_file, "SETTLING_NS", 0)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path = saved(Path(folder) / "rows.npy")
        rows = mapped(path)
        with writer(path) as run:
            for value in (1, 2):
                run(f"pages[-1] = {value}")
                assert kept(rows).tobytes()[-1] == value
        assert rows.steady() is None


@pytest.mark.parametrize("name", ["whole.arrow", "rows.npy"])
def test_a_replaced_file_can_still_be_written_by_whoever_has_it_open(disk, name):
    rows = mapped(saved(disk / name))
    at = (disk / name).read_bytes().rindex(ROWS[-1].tobytes())
    kept(rows)
    with writer(disk / name) as run:
        ag.write(pd.DataFrame({"vector": ag.tensor(ROWS + 1)}), disk / "new.arrow")
        os.replace(disk / "new.arrow", disk / name)
        np.testing.assert_array_equal(kept(rows), ROWS)
        run(f"pages[{at}] = 7")
    assert kept(rows)[-1].tobytes()[0] == 7
    (disk / name).unlink()
    assert rows.steady() is None


def test_a_frame_can_be_written_over_its_own_file(disk):
    frame = ag.read(saved(disk / "whole.arrow"), memory_map=True)
    kept(rows_of(frame))
    ag.write(frame.iloc[:5], disk / "whole.arrow")
    np.testing.assert_array_equal(kept(rows_of(frame)), ROWS)
    np.testing.assert_array_equal(kept(mapped(disk / "whole.arrow")), ROWS[:5])


def test_the_file_is_followed_and_not_the_way_to_it(disk, monkeypatch):
    monkeypatch.chdir(disk)
    Path("link.npy").symlink_to(saved(disk / "rows.npy"))
    rows = mapped("link.npy")
    Path("link.npy").unlink()
    monkeypatch.chdir(disk.parent)
    assert settled(rows).keeps_copies


def test_setting_a_cell_leaves_the_file_and_its_twin(disk):
    rows = mapped(saved(disk / "rows.npy"))
    settled(rows).write(np.array([0]), Dense(ROWS[9:10]))
    np.testing.assert_array_equal(kept(rows), ROWS)
    copy = weakref.ref(kept(rows))
    rows.write(np.array([0]), Dense(ROWS[9:10]))
    assert rows.steady() is rows
    assert copy() is None
    loan = ROWS.view()
    rows.lend(loan, writable=True)
    assert rows.steady() is None


@pytest.mark.parametrize(("name", "can_be_written"), [("whole.arrow", False), ("batches.arrow", True)])
def test_a_loan_ends_the_twin_if_it_could_be_written_through(disk, name, can_be_written):
    pytest.importorskip("numpy", "2.1")
    frame = ag.read(saved(disk / name), memory_map=True)
    kept(rows_of(frame))
    lent = frame.vector.array.__dlpack__(max_version=(1, 0), copy=False)
    assert (rows_of(frame).steady() is None) == can_be_written
    del lent


def test_what_outlives_the_call_has_memory_of_its_own(disk):
    frame = ag.read(saved(disk / "rows.npy"), memory_map=True)
    twin = settled(rows_of(frame))
    snapshot, table = twin.snapshot(), ag.to_arrow(frame)
    unpickled = [rows_of(pickle.loads(pickle.dumps(frame))), pickle.loads(pickle.dumps(twin))]
    with writer(disk / "rows.npy") as run:
        run("pages[-1] = 1")
    for values in (snapshot, ag.gpuvec(table.column(0)).to_numpy(), *(rows.values for rows in unpickled)):
        np.testing.assert_array_equal(values, ROWS)
    assert all(rows.steady() is rows for rows in unpickled)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:.*fork.*:RuntimeWarning")
def test_a_forked_child_notices_a_write(disk):
    rows = mapped(saved(disk / "rows.npy"))
    copy = kept(rows)
    if not (child := os.fork()):
        passed = False
        try:
            inherited = kept(rows) is copy
            np.load(disk / "rows.npy", mmap_mode="r+")[0] = -1
            passed = inherited and kept(rows)[0, 0] == -1
        finally:
            os._exit(not passed)
    assert os.waitpid(child, 0)[1] == 0
    assert kept(rows)[0, 0] == -1


@pytest.mark.parametrize("name", ["batches.arrow", "rows.npy"])
def test_nothing_is_held_open_and_the_copies_go_with_the_column(disk, name):
    rows = mapped(saved(disk / name))
    gc.collect()
    before = psutil.Process().num_fds()
    copy = weakref.ref(kept(rows))
    assert copy() is not None
    assert psutil.Process().num_fds() == before
    del rows
    gc.collect()
    assert copy() is None
    assert str(disk / name) not in Path("/proc/self/maps").read_text()
    assert str(disk / name) not in [file.path for file in psutil.Process().open_files()]
