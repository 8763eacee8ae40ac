import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.dask.spreading import assert_same, checked, never_computed, spread, with_copies
from tests.libraries import Pandas
from tests.reference import nearest, normal

ROWS = with_copies()
ASKING = np.concatenate([ROWS[:5], normal(7, 6, seed=3)])
LEFT_CUTS = (0, 1, 7)


def frames(library):
    left = library.frame({"shop": np.arange(12) % 4, "embedding": ASKING}, [0, 9], np.arange(12)[::-1] * 2)
    columns = {"id": np.arange(60), "shop": np.arange(60) % 3, "open": np.arange(60) > 9, "embedding": ROWS}
    return left, library.frame(columns, [0, 30], np.arange(60) + 100)


@pytest.mark.parametrize("sides", ["both", "left", "right"])
def test_either_side_or_both_may_be_dask(indexed_library, sides):
    left, right = frames(indexed_library)
    ours = left if sides == "right" else spread(left, LEFT_CUTS)
    theirs = right if sides == "left" else spread(right, (1, 1, 40))
    options = {"k": 3, "by": "shop", "how": "left"}
    found = ours.gpuvec.join_nearest(theirs, **options)
    assert_same(found if sides == "right" else checked(found), left.gpuvec.join_nearest(right, **options))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_distance": 2.5},
        {"k": 2, "max_distance": 2.5, "metric": "manhattan"},
        {"suffixes": (None, "2")},
    ],
    ids=str,
)
def test_arguments_mean_what_they_do_locally(options, backend):
    left, right = frames(Pandas())
    found = spread(left, [5]).gpuvec.join_nearest(spread(right, [9, 40]), **options).compute()
    assert_same(found, left.gpuvec.join_nearest(right, **options))


@pytest.mark.parametrize("sides", ["both", "left", "right"])
@pytest.mark.parametrize(
    "options",
    [
        {"where": [("id", ">", 20), ("open", "==", True)], "k": 2, "columns": ["shop_left"]},
        {"columns": ["open", "embedding_left", "id", "shop"], "by": "shop", "how": "left"},
        {"columns": [], "how": "left", "max_distance": 1},
        {"how": "semi", "max_distance": 2, "where": ("id", "<", 9)},
        {"how": "anti", "max_distance": 2, "by": "shop", "columns": "shop"},
    ],
    ids=["where", "columns", "no columns", "semi", "anti"],
)
def test_filters_columns_and_kinds_of_join(indexed_library, sides, options):
    left, right = frames(indexed_library)
    ours = left if sides == "right" else spread(left, LEFT_CUTS)
    theirs = right if sides == "left" else spread(right, (1, 1, 40))
    found, expected = ours.gpuvec.join_nearest(theirs, **options), left.gpuvec.join_nearest(right, **options)
    assert len(expected)
    assert_same(found if sides == "right" else checked(found), expected)


def test_a_mask_is_local_or_dask_as_the_right_frame_is(indexed_library):
    left, right = frames(indexed_library)
    ours, theirs, mask = spread(left, LEFT_CUTS), spread(right), np.arange(60) > 9
    expected = [nearest(ROWS, row, 1, allowed=mask & (np.arange(60) != 30))[1][0] for row in ASKING]
    found = [
        ours.gpuvec.join_nearest(theirs, where=theirs["open"]),
        ours.gpuvec.join_nearest(right, where=right["open"]),
        ours.gpuvec.join_nearest(right, where=mask),
    ]
    mask[:] = False
    for result in (
        *(lazy.compute() for lazy in found),
        left.gpuvec.join_nearest(theirs, where=theirs["open"]),
    ):
        assert indexed_library.values(result["id"]) == np.delete(expected, [0, 9]).tolist()
    with pytest.raises(TypeError, match="the right frame: where on a Dask frame must be a Dask series"):
        ours.gpuvec.join_nearest(theirs, where=mask)
    with pytest.raises(TypeError, match="the right frame: where is a Dask series and the frame is local"):
        ours.gpuvec.join_nearest(right, where=theirs["open"])


def test_a_semi_join_of_a_frame_with_itself_finds_the_rows_that_have_a_twin():
    frame = Pandas().numbered(np.array([[0.0], [5], [9], [0], [7], [5]]))
    data = spread(frame, [2, 4])
    for left in (data, frame):
        found = left.gpuvec.join_nearest(data, how="semi", max_distance=0, exclusive=True)
        assert (found.compute() if left is data else found)["id"].tolist() == [0, 1, 3, 5]


def test_columns_that_a_join_leaves_out_are_not_read():
    left, right = frames(Pandas())
    asked = []

    def read(part, columns=None):
        asked.append(columns)
        return right.iloc[30 * part : 30 * part + 30][columns or list(right.columns)]

    theirs = dd.from_map(read, range(2), meta=right.iloc[:0], enforce_metadata=False)
    found = left.gpuvec.join_nearest(theirs, columns="id")
    assert_same(found, left.gpuvec.join_nearest(right, columns="id"))
    assert {tuple(sorted(columns)) for columns in asked} == {("embedding", "id")}


def test_an_exclusive_self_join_finds_the_earliest_twin_and_never_the_row_itself(indexed_library):
    frame = indexed_library.numbered(ROWS)
    data = spread(frame, [9, 9, 40])
    twins = [nearest(ROWS, row, 1, allowed=np.arange(60) != at)[1][0] for at, row in enumerate(ROWS)]
    for left, right in ((data, data), (data, frame), (frame, data)):
        found = left.gpuvec.join_nearest(right, exclusive=True)
        found = found.compute() if left is data else found
        assert indexed_library.values(found["id_right"]) == twins


def test_exclusive_needs_as_many_rows_on_both_sides():
    left, right = frames(Pandas())
    with pytest.raises(ValueError, match="the left has 12 rows and the right 60"):
        spread(left, [5]).gpuvec.join_nearest(spread(right, [9]), exclusive=True).compute()


def test_the_left_frames_divisions_are_kept():
    left = dd.from_pandas(Pandas().numbered(ASKING), npartitions=3)
    found = left.gpuvec.join_nearest(frames(Pandas())[1], k=2)
    assert found.divisions == left.divisions
    assert found.loc[5].compute()["id_left"].tolist() == [5, 5]


def test_local_frames_of_other_libraries():
    left, right = frames(Pandas())
    table = pa.table({"name": list("abc"), "vector": ROWS[:3].tolist()})
    options = {"left_on": "vector", "right_on": "embedding"}
    found = ag.gpuvec(table).join_nearest(spread(right), **options)
    assert found.equals(ag.gpuvec(table).join_nearest(right, **options))
    found = checked(spread(left, LEFT_CUTS).gpuvec.join_nearest(table))
    assert_same(found, left.gpuvec.join_nearest(table))


def test_keys_of_text_dates_and_nulls():
    days = pd.Series(pd.to_datetime(["2024-01-01", None, "2024-01-02"] * 20))
    frame = Pandas().numbered(ROWS).assign(day=days, name=["a", "b", None, "a"] * 15, date=days.dt.date)
    data, options = spread(frame, [9, 40]), {"by": ["day", "name", "date"], "k": 2}
    found, expected = (
        data.gpuvec.join_nearest(data, **options).compute(),
        frame.gpuvec.join_nearest(frame, **options),
    )
    assert found["id_right"].tolist() == expected["id_right"].tolist()


def test_a_local_right_frame_changed_after_the_call_does_not_change_the_answer():
    left, right = frames(Pandas())
    lazy, expected = spread(left, [5]).gpuvec.join_nearest(right), left.gpuvec.join_nearest(right)
    right.iloc[:, 3] = ag.tensor(np.zeros((60, 6), np.float32))
    assert_same(lazy.compute(), expected)


def test_unusable_rows_give_one_warning():
    left, right = frames(Pandas())
    right.iat[45, 3] = np.full(6, np.inf)
    with pytest.warns(ag.VectorWarning, match="right frame: 1 row.*first is row 45") as caught:
        spread(left, LEFT_CUTS).gpuvec.join_nearest(spread(right, [9])).compute()
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"how": "outer"}, "how must be"),
        ({"by": "town"}, "no column 'town'"),
        ({"where": ("town", "==", 1)}, "the right frame: where: there is no column 'town'"),
        ({"columns": ["shop"]}, "no column 'shop'; the columns are .'shop_left'"),
        ({"one_to_one": True}, "not offered on Dask.*compute the frames"),
        ({"k": 1.5}, "whole number"),
        ({"exclusive": 1}, "True or False"),
        ({"suffixes": ("", "")}, "several columns called"),
        ({"on": "embedding", "left_on": "embedding"}, "give on= for a name"),
        ({"right_on": "vector"}, "the right frame: right_on: there is no column"),
        ({"right": Pandas().numbered(normal(3, 5))}, "expected vectors of one shape"),
        ({"right": never_computed(Pandas().series(ROWS))}, "expected a frame and found a series"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_mistakes_are_found_before_anything_is_computed(options, message):
    left, right = map(never_computed, frames(Pandas()))
    with pytest.raises(ag.ArrowGpuError, match=message):
        left.gpuvec.join_nearest(**{"right": right, **options})


def test_labels_in_an_arrow_table_on_the_right_stay_a_column():
    left = pd.DataFrame({"v": ag.tensor([[0.0], [9.0]])})
    right = ag.to_arrow(pd.DataFrame({"w": ag.tensor([[8.0], [1.0]])}, index=pd.Index([70, 80], name="key")))
    found = spread(left, [1]).gpuvec.join_nearest(right).compute()
    assert (found["key"].tolist(), found["index_right"].tolist()) == ([80, 70], [1, 0])
