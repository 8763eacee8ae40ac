"""`ag.tensor` of a frame that mixes numbers and vectors."""

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.reference import normal

COUNT = 2500
ROWS, CELLS, PRICE = normal(COUNT, 3), normal(COUNT, 600, seed=1).reshape(COUNT, 2, 300), normal(1, COUNT)[0]
JOINED = np.column_stack([ROWS, PRICE, CELLS.reshape(COUNT, -1)])


def test_columns_stand_side_by_side_where_the_vectors_live(library):
    frame = library.frame({"v": ROWS, "price": PRICE, "w": CELLS})
    column = ag.tensor(frame)
    assert (column.dtype.name, column.device) == ("tensor[float32, 604]", library.device)
    np.testing.assert_array_equal(column.stacked(), JOINED)
    np.testing.assert_array_equal(ag.tensor(library.slice(frame, 5, 9)).stacked(), JOINED[5:9])


def test_a_null_vector_makes_a_null_row(library):
    column = ag.tensor(library.frame({"v": ROWS[:4], "price": PRICE[:4]}, nulls=(1,)))
    assert column.isna().tolist() == [False, True, False, False]
    np.testing.assert_array_equal(column[[0, 2, 3]].stacked(), JOINED[[0, 2, 3], :4])


def test_types_and_shapes(library):
    frame = library.frame({"n": np.array([2**60 + 1, 2]), "v": np.array([[1.0], [300.0]], "float32")})
    assert ag.tensor(frame).dtype.name == "tensor[float64, 2]"
    assert ag.tensor(frame, dtype="int64").stacked().tolist() == [[2**60 + 1, 1], [2, 300]]
    assert ag.tensor(frame, (2, 1), "bfloat16").dtype.name == "tensor[bfloat16, 2x1]"
    with pytest.raises(ValueError, match="column 'n': row 0 holds 1152921504606846977, which is outside"):
        ag.tensor(frame, dtype="int8")


def test_booleans_need_a_dtype_and_text_is_refused(library):
    frame = library.frame({"v": np.array([[5], [6]]), "flag": np.array([True, False])})
    with pytest.raises(TypeError, match=r"column 'flag': .*dtype="):
        ag.tensor(frame)
    assert ag.tensor(frame, dtype="int8").stacked().tolist() == [[5, 1], [6, 0]]
    with pytest.raises(TypeError, match="column 'text': expected numbers or vectors"):
        ag.tensor(library.frame({"v": ROWS[:2], "text": ["[1]", "[2]"]}))


def test_a_null_number_is_refused_unless_its_row_is_null():
    frame = pd.DataFrame({"n": pd.array([None, 1, None]), "v": ag.tensor([None, [2], [3]])})
    for given in (frame, ag.to_arrow(frame)):
        with pytest.raises(ValueError, match=r"column 'n': row 2 is null.*ag\.Flatten"):
            ag.tensor(given)
        assert ag.tensor(given[:2]).equals(ag.tensor([None, [1, 2]]))


def test_sparse_rows_are_written_out(device):
    frame = pd.DataFrame(
        {"v": ag.tensor([[1.0], [2.0]]), "s": ag.sparse([{1: 3.0}, {}], 2).to_device(device)}
    )
    column = ag.tensor(frame)
    assert (column.stacked().tolist(), column.device) == ([[1, 0, 3], [2, 0, 0]], device)


def test_the_result_is_a_copy():
    frame = pd.DataFrame({"v": ag.tensor([[1.0]])})
    ag.tensor(frame, copy=False)[0] = [5.0]
    assert frame.v.gpuvec.to_numpy().tolist() == [[1.0]]


def test_a_lazy_frame_says_to_collect():
    with pytest.raises(TypeError, match=r"call \.collect\(\) first"):
        ag.tensor(pytest.importorskip("polars").LazyFrame({"v": [[1.0]]}))
