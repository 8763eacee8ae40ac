"""A write of one row must not copy the column, or a loop of them takes quadratic time."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import arrowgpu as ag

COUNT = 400_000
ROW = [1.0, 2.0, 0.0, 4.0]
WRITES = {
    "loc": lambda frame, at, row: frame.loc.__setitem__(([at], "v"), row),
    "loc of a slice": lambda frame, at, row: frame.loc.__setitem__((slice(at, at), "v"), row),
    "iloc": lambda frame, at, row: frame.iloc.__setitem__(([at], 1), row),
    "at": lambda frame, at, row: frame.at.__setitem__((at, "v"), row[0]),
    "after a read": lambda frame, at, row: (frame.at[at, "v"], WRITES["at"](frame, at, row)),
    "after a take": lambda frame, at, row: (frame.loc[[at], "v"], WRITES["at"](frame, at, row)),
}


def column_of(kind):
    if kind == "sparse":
        return ag.sparse(sparse.csr_array(np.ones((COUNT, 4), np.float32)))
    column = ag.tensor(np.ones((COUNT, 4), np.float32))
    if kind == "null":
        column[:] = None
    return column


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("kind", ["dense", "null", "sparse"])
def test_a_write_takes_less_memory_than_a_byte_a_row(kind, write):
    frame = pd.DataFrame({"id": np.arange(COUNT), "v": column_of(kind)})
    row = pd.array([ROW], frame["v"].dtype)
    write(frame, 0, row)
    tracemalloc.start()
    try:
        for at in range(1, 6):
            write(frame, at, row)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < COUNT / 2
    assert frame["v"][:6].gpuvec.to_numpy().tolist() == [ROW] * 6
    assert frame["v"].count() == (6 if kind == "null" else COUNT)


@pytest.mark.parametrize("make", [ag.tensor, ag.sparse])
def test_writes_between_reads_match_a_list(device, make):
    draw, expected = np.random.default_rng(0), [[1.0, 0.0]] * 9
    column, earlier = make(np.array(expected)).to_device(device), []

    def listed(rows):
        values = pd.Series(rows).gpuvec.to_numpy(na_value=0).tolist()
        return [None if null else row for row, null in zip(values, rows.isna(), strict=True)]

    for step in range(300):
        at, row = int(draw.integers(9)), None if draw.random() < 0.3 else [float(step), 1.0]
        expected[at] = row
        if step % 2:
            column[at] = row
        else:
            column[::-1][8 - at] = row
        at = int(draw.integers(9))
        assert listed(column[at : at + 1] if step % 3 else column.take([at])) == [expected[at]]
        if draw.random() < 0.1:
            earlier.append((column.copy(), list(expected)))
    assert all(listed(rows) == held for rows, held in [*earlier, (column, expected)])


def test_a_shifted_view_of_itself_is_still_written():
    column = ag.tensor([[0], [1], [2]])
    column[1:] = column[:2]
    column[:] = column[::-1]
    assert column.stacked().tolist() == [[1], [0], [0]]
