"""`expand` and `to_plain` stay lazy. What needs one matrix says to compute."""

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag

dd = pytest.importorskip("dask.dataframe")


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "v": ag.tensor([[0.5, 1], [2, 3], None, [4, 5]]),
            "n": ag.tensor([[2**60 + 1], [2], [3], None]),
            "s": ag.sparse(np.eye(4)),
        },
        index=[3, 5, 8, 9],
    )


def test_expand_has_the_same_types_in_each_partition(frame):
    wide = dd.from_pandas(frame, npartitions=4).gpuvec.expand()
    pd.testing.assert_frame_equal(wide.compute(), frame.gpuvec.expand())
    assert wide.dtypes.equals(wide.partitions[0].compute().dtypes)
    assert wide.known_divisions and wide["v_1"].sum().compute() == 9


def test_expand_of_lists_with_a_blank_partition():
    import dask

    frame = pd.DataFrame({"v": [None, np.array([0.5, 1.0])], "w": ag.tensor([[1], [2]])})
    with dask.config.set({"dataframe.convert-string": False}):
        spread = dd.from_pandas(frame, npartitions=2)
        pd.testing.assert_frame_equal(spread.gpuvec.expand(on="v").compute(), frame.gpuvec.expand(on="v"))


def test_expand_finds_mistakes_at_once(frame):
    spread = dd.from_pandas(frame, npartitions=2)
    with pytest.raises(TypeError, match="expected dense vectors"):
        spread.gpuvec.expand(on="s")
    with pytest.raises(ValueError, match="would be called 'v_0'"):
        spread.assign(v_0=1).gpuvec.expand()


def test_to_plain(frame):
    spread = dd.from_pandas(frame, npartitions=3)
    plain = ag.to_plain(spread)
    assert plain.dtypes.tolist() == [object] * 3
    assert plain.compute().to_dict() == ag.to_plain(frame).to_dict()
    assert ag.to_plain(spread["v"]).compute().tolist() == [[0.5, 1], [2, 3], None, [4, 5]]


@pytest.mark.parametrize("call", [ag.tensor, lambda frame: ag.Flatten().fit(frame)])
def test_one_matrix_needs_the_rows(frame, call):
    spread = dd.from_pandas(frame, npartitions=2)
    with pytest.raises(ag.ArrowGpuError, match=r"call \.compute\(\)"):
        call(spread)
    call(spread.compute())
