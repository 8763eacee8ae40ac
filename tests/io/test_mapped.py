"""Mapped files are searched and computed on where they lie."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from arrowgpu.io import ipc
from tests.peaks import peak_on
from tests.reference import assert_exact, normal

ROWS = normal(30_000, 128)
QUERIES = ROWS[[5, 29_999]] + 0.01


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mapped")
    frame = pd.DataFrame({"vector": ag.tensor(ROWS)})
    ag.write(frame, folder / "whole.arrow")
    batches = pa.Table.from_batches(ag.to_arrow(frame).to_batches(777))
    ag.write(batches, folder / "batches.arrow")
    ag.write(batches, folder / "batches.arrows")
    np.save(folder / "rows.npy", ROWS)
    (folder / "rows.fbin").write_bytes(np.array(ROWS.shape, "<u4").tobytes() + ROWS.tobytes())
    return folder


def mapped_table(path):
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


OPENERS = {
    **{
        name: lambda folder, name=name: ag.read(folder / name, memory_map=True)
        for name in ("whole.arrow", "batches.arrow", "batches.arrows", "rows.npy", "rows.fbin")
    },
    "pyarrow": lambda folder: mapped_table(folder / "batches.arrow"),
    "memmap": lambda folder: pd.DataFrame(
        {"vector": ag.tensor(np.load(folder / "rows.npy", mmap_mode="r"), copy=False)}, copy=False
    ),
}


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_a_mapped_column_is_never_held(backend, folder, opener):
    before = pa.total_allocated_bytes()
    with ag.option_context(memory_limit=2 << 20), peak_on("cpu") as peak:
        frame = opener(folder)
        found = ag.gpuvec(frame).kneighbors(QUERIES, 3)
        hits = ag.gpuvec(frame).search(QUERIES[1], 1)
        norms = ag.gpuvec(frame["vector"]).norm()
        repr(frame)
    # CuPy's first compilations count too.
    assert peak.nbytes + pa.total_allocated_bytes() - before < ROWS.nbytes * (
        0.25 if backend == "cpu" else 0.9
    )
    assert_exact(*found, ROWS, QUERIES, 3)
    np.testing.assert_array_equal(ag.gpuvec(hits["vector"]).to_numpy(), ROWS[-1:])
    np.testing.assert_allclose(np.asarray(norms), np.linalg.norm(ROWS, axis=1), rtol=1e-6)


def test_null_rows_and_cell_shapes_stay_in_the_file(tmp_path):
    cells = [None if at % 4 == 1 else np.full((2, 3), at, np.float32) for at in range(10)]
    frame = pd.DataFrame({"id": range(10), "cells": ag.tensor(cells)})
    ag.write(pa.Table.from_batches(ag.to_arrow(frame).to_batches(3)), tmp_path / "cells.arrow")
    mapped = ag.read(tmp_path / "cells.arrow", memory_map=True)
    assert mapped.cells.array._vectors.in_chunks
    pd.testing.assert_frame_equal(mapped, frame)


def test_a_file_can_be_made_a_part_at_a_time(tmp_path):
    parts = [ag.to_arrow(pd.DataFrame({"vector": ag.tensor(ROWS[at : at + 5])})) for at in (0, 5, 10)]
    with pa.ipc.new_file(tmp_path / "parts.arrow", parts[0].schema) as writer:
        for part in parts:
            writer.write_table(part)
    mapped = ag.read(tmp_path / "parts.arrow", memory_map=True)
    assert mapped.vector.array._vectors.in_chunks
    assert mapped.index.tolist() == list(range(15))
    np.testing.assert_array_equal(mapped.vector.gpuvec.to_numpy(), ROWS[:15])


def test_writing_to_the_column_or_over_the_file_harms_neither(tmp_path):
    path = tmp_path / "rows.arrow"
    ag.write(pd.DataFrame({"vector": ag.tensor(ROWS[:9])}), path)
    changed, kept = (ag.read(path, memory_map=True) for _ in range(2))
    changed.iat[0, 0] = ROWS[20]
    np.testing.assert_array_equal(ag.read(path).vector.gpuvec.to_numpy(), ROWS[:9])
    ag.write(changed.iloc[:2], path)
    np.testing.assert_array_equal(kept.vector.gpuvec.to_numpy(), ROWS[:9])


def test_a_change_to_the_file_is_seen_by_the_next_search(backend, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS[:500])
    frame = ag.read(tmp_path / "rows.npy", memory_map=True)
    assert frame.gpuvec.kneighbors(QUERIES[:1], 1)[1].item() == 5
    np.load(tmp_path / "rows.npy", mmap_mode="r+")[400] = QUERIES[0]
    assert frame.gpuvec.kneighbors(QUERIES[:1], 1)[1].item() == 400


def test_what_cannot_be_mapped_is_refused(tmp_path):
    frame = pd.DataFrame({"vector": ag.tensor(np.zeros((100, 8), np.float32))})
    table = ag.to_arrow(frame)
    ag.write(frame, tmp_path / "rows.parquet")
    for name, new in (("packed.arrow", pa.ipc.new_file), ("packed.arrows", pa.ipc.new_stream)):
        with new(tmp_path / name, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_table(table)
    np.save(tmp_path / "columns.npy", np.asfortranarray(ROWS[:9]))
    np.save(tmp_path / "rows.npy", ROWS[:9])
    (tmp_path / "short.npy").write_bytes((tmp_path / "rows.npy").read_bytes()[:-1])
    (tmp_path / "empty.arrow").touch()
    causes = {
        "rows.parquet": "needs Arrow IPC",
        "packed.arrow": "compressed",
        "packed.arrows": "compressed",
        "columns.npy": "C order",
        "short.npy": "cut short",
        "empty.arrow": "cut short",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            ag.read(tmp_path / name, memory_map=True)
    with pytest.raises(ValueError, match="leave one out"):
        ag.read(tmp_path / "rows.npy", memory_map=True, dtype="float16")
    with pytest.raises(TypeError, match="True or False"):
        ag.read(tmp_path / "rows.npy", memory_map="r")


@pytest.mark.parametrize("write", [ipc.write_ipc_file, ipc.write_ipc_stream])
def test_more_than_two_to_the_31_values_are_written(write):
    # The zeros are never touched, so they take no memory.
    values = np.zeros((1 << 31) + 1024, np.uint8)
    counter = pa.MockOutputStream()
    write(pa.table({"v": pa.FixedSizeListArray.from_arrays(pa.array(values), 1024)}), counter)
    assert 0 < counter.size() - len(values) < 4096
