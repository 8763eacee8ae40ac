"""`exclude`, `distinct` and `min_distance` hold across partitions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.accessor.verbs.test_constraints import (
    LINE,
    OF_SEARCH,
    assert_exclusions_keep_in_step,
    frames,
    triples,
)
from tests.constrained_reference import Case
from tests.dask.spreading import assert_same, checked, spread

pytestmark = pytest.mark.usefixtures("backend")
SEEDS = range(16)


def cut(frame):
    """Into a short partition, an empty one and two more."""
    return spread(frame, (2, 2, len(frame) // 2))


@pytest.mark.parametrize("seed", SEEDS)
def test_search(seed):
    case = Case(seed, is_sparse=seed % 4 == 0)
    (left, right), chosen = frames(case), case.draw(*OF_SEARCH)
    found = checked(cut(right).gpuvec.search(left.v, columns=["id"], **case.arguments(chosen)))
    assert triples(found, ["_query", "id", "_distance"]) == case.pairs(chosen, 10)


@pytest.mark.parametrize("seed", SEEDS)
def test_join(seed):
    case = Case(seed, is_sparse=seed % 4 == 1, is_self=seed % 2 == 0)
    (left, right), chosen = frames(case), case.draw(*OF_SEARCH, "by", *["exclusive"] * case.is_self)
    arguments = {"on": "v", "columns": ["id_left", "id_right"], **case.arguments(chosen, for_join=True)}
    for found in (
        checked(cut(left).gpuvec.join_nearest(cut(right), **arguments)),
        checked(cut(left).gpuvec.join_nearest(right, **arguments)),
        left.gpuvec.join_nearest(cut(right), **arguments),
    ):
        assert triples(found, ["id_left", "id_right", "_distance"]) == case.pairs(chosen, 1)


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_kneighbors_and_hybrid_search_are_those_of_one_frame(seed):
    case = Case(seed, is_self=seed % 2 == 0)
    left, right = frames(case)
    asked = None if case.is_self else left.v
    found, expected = (
        each.gpuvec.kneighbors(asked, case.k, exclude=case.seen) for each in (cut(right), right)
    )
    np.testing.assert_array_equal(found, expected)

    right["w"], arguments = right.v * -1, case.arguments({"k", "distinct", "seen"})
    arguments["metrics"], queries = arguments.pop("metric"), {"v": left.v, "w": left.v}
    found, expected = (each.gpuvec.hybrid_search(queries, **arguments) for each in (cut(right), right))
    assert_same(checked(found), expected)


@pytest.mark.parametrize("keys", ["name", "kind", "day", ["kind", "day"]])
def test_groups_of_any_type_span_partitions(keys):
    twice = pd.concat([LINE, LINE], ignore_index=True)
    found = spread(twice, (1, 3, 4, 7)).gpuvec.search([0], distinct=keys).compute()
    assert found.index.tolist() == twice.gpuvec.search([0], distinct=keys).index.tolist()


def test_exclusions_in_another_order_than_the_queries_are_refused():
    assert_exclusions_keep_in_step(cut(LINE).gpuvec)


def test_mistakes_are_refused_at_the_call():
    verbs = cut(LINE).gpuvec
    for arguments, message in [
        ({"diversity": 0.5}, "not offered on Dask.*compute the result"),
        ({"exclude": {"ids": 1}}, "no column 'ids'"),
        ({"distinct": "doc"}, "no column 'doc'"),
        ({"min_distance": "1"}, "must be a number"),
    ]:
        with pytest.raises(ag.ArrowGpuError, match=message):
            verbs.search([0], **arguments)
    with pytest.raises(ag.ArrowGpuError, match="no column 'seen'"):
        verbs.join_nearest(LINE, exclude={"id": "seen"})


def test_faults_in_the_data_show_when_it_is_computed():
    with pytest.raises(ag.ArrowGpuError, match="position 4 is outside the 4 rows"):
        cut(LINE).gpuvec.kneighbors([0], exclude=[4])
    with pytest.raises(ag.ArrowGpuError, match="never equal"):
        cut(LINE).gpuvec.search([0], exclude={"id": "a"}).compute()
    left = dd.from_pandas(LINE.assign(seen=[["a"], [], ["c"], []]), npartitions=1)
    with pytest.raises(ag.ArrowGpuError, match=r"holds lists as text.*convert-string"):
        left.gpuvec.join_nearest(LINE, on="v", exclude={"name": "seen"}).compute()
