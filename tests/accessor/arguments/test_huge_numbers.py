"""Python integers that no float64 can hold."""

import pandas as pd
import pytest

import arrowgpu as ag

HUGE = 10**400


@pytest.fixture
def frame():
    return pd.DataFrame({"v": ag.tensor([[3.0, 4.0], [0.0, 1.0]])})


@pytest.mark.parametrize(
    "call",
    [
        lambda frame: frame.gpuvec.search([HUGE, 1]),
        lambda frame: frame.gpuvec.hybrid_search({"v": [1, 1]}, weights={"v": HUGE}),
        lambda frame: frame.gpuvec.build_index("flat").tune(HUGE),
        lambda frame: frame["v"].gpuvec.norm(-HUGE),
        lambda frame: ag.DBSCAN(eps=-HUGE).fit(frame["v"]),
        lambda frame: ag.PCA(HUGE).fit(frame["v"]),
    ],
)
def test_they_get_our_own_error(frame, call):
    with pytest.raises(ValueError) as caught:
        call(frame)
    assert isinstance(caught.value, ag.ArrowGpuError)


def test_as_a_radius_or_an_order_they_are_infinite(frame):
    assert frame["v"].gpuvec.norm(HUGE).tolist() == [4, 1]
    assert len(frame.gpuvec.search([1, 1], max_distance=HUGE)) == 2
    assert len(frame.gpuvec.search([1, 1], max_distance=-HUGE)) == 0
