"""Ids, labels and keys come through searches and joins across partitions unchanged."""

import pandas as pd
import pytest

import arrowgpu as ag
from tests.dask.spreading import spread
from tests.other_columns import (
    ROWS,
    SEEDS,
    assert_labels,
    assert_rows,
    drawn,
    drawn_labels,
    in_arrow,
    in_pandas,
    in_polars,
    line,
    plain,
    values_in,
)

CUTS = (0, 1, 9, 9, 20)
MATCHED = [5, None, 0, 5, 9, None, None, 23]
ASKING = [[-50.0 if at is None else float(at), 0.0] for at in MATCHED]
LEFT_JOIN = {"left_on": "w", "right_on": "v", "how": "left", "max_distance": 0.1}

pytestmark = pytest.mark.parametrize("seed", SEEDS)


def labelled(seed):
    return in_pandas(drawn(seed)).assign(v=ag.tensor(line())).set_axis(drawn_labels(seed))


def test_search(seed):
    hits = spread(labelled(seed), CUTS).gpuvec.search([-1, 0], ROWS - 2, on="v").compute()
    assert_rows(hits, drawn(seed), range(ROWS - 2))
    assert_labels(hits, drawn_labels(seed), range(ROWS - 2))


def test_a_left_join_to_partitions(seed):
    right, labels = spread(labelled(seed), CUTS), drawn_labels(seed)
    left = pd.DataFrame({"w": ag.tensor(ASKING)})
    joined = spread(left, (1, 2, 5, 7)).gpuvec.join_nearest(right, **LEFT_JOIN).compute()
    assert_rows(joined, drawn(seed), MATCHED)
    assert values_in(joined, "index_right") == plain([None if at is None else labels[at] for at in MATCHED])
    for hold in (in_pandas, in_arrow, in_polars):
        assert_rows(ag.gpuvec(hold({"w": ASKING})).join_nearest(right, **LEFT_JOIN), drawn(seed), MATCHED)


@pytest.mark.parametrize("hold", [in_pandas, in_arrow, in_polars])
def test_a_left_join_of_partitions(hold, seed):
    left = spread(pd.DataFrame({"w": ag.tensor(ASKING)}), (1, 2, 5, 7))
    joined = left.gpuvec.join_nearest(hold(drawn(seed) | {"v": line()}), **LEFT_JOIN).compute()
    assert_rows(joined, drawn(seed), MATCHED)


def test_keys_of_groups(seed):
    frame = labelled(seed)
    for key in ("int64", "uint64", "python_int", "zoned", "id_category"):
        groups = spread(frame, CUTS).gpuvec.aggregate(key, on="v", dropna=False).compute()
        assert set(values_in(groups, key)) == set(drawn(seed)[key]), key
