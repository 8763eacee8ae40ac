import warnings

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag

LINE = np.arange(4, dtype=np.float32)[:, None]


def of_many_types():
    return pd.DataFrame(
        {
            "nullable": pd.array([1, None, 3, 4], "Int32"),
            "category": pd.Categorical(list("abab")),
            "text": list("wxyz"),
            "objects": pd.Series(list("wxyz"), dtype=object),
            "naive": pd.date_range("2020-01-01", periods=4),
            "zoned": pd.date_range("2020-01-01", periods=4, tz="UTC"),
            "period": pd.period_range("2020-01", periods=4, freq="M"),
            "span": pd.to_timedelta(range(4), "s"),
            "arrow": pd.array([0.5, None, 1, 2], "float32[pyarrow]"),
            "embedding": ag.tensor(LINE),
        }
    )


@pytest.mark.parametrize("extra_columns", [0, 150])
@pytest.mark.parametrize("columns", [None, ["zoned", "text"]])
def test_hits_are_what_take_gives(extra_columns, columns):
    frame = pd.concat([of_many_types(), pd.DataFrame(np.ones((4, extra_columns))).add_prefix("x")], axis=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        hits = frame.gpuvec.search([2.25], k=3, columns=columns)
        hits.loc[2, "text"] = "changed"
    expected = (
        (frame if columns is None else frame[columns]).take([2, 3, 1]).assign(_distance=[0.25, 0.75, 1.25])
    )
    expected.loc[2, "text"] = "changed"
    pd.testing.assert_frame_equal(hits, expected)
    assert frame.text.tolist() == list("wxyz")


def test_results_share_no_header():
    frame = of_many_types()
    frame.gpuvec.search([0]).columns.name = "renamed"
    assert frame.gpuvec.search([0]).columns.name is None


class Papers(pd.DataFrame):
    @property
    def _constructor(self):
        return Papers


@pytest.mark.parametrize("columns", [None, ["text"]])
def test_a_subclass_attrs_and_the_headers_name_are_kept(columns):
    frame = Papers(of_many_types()).rename_axis(columns="field")
    frame.attrs["model"] = "MiniLM"
    for result in (frame.gpuvec.search([0], columns=columns), frame.gpuvec.to_cpu()):
        assert (type(result), result.attrs, result.columns.name) == (Papers, {"model": "MiniLM"}, "field")


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (("nullable", "!=", 3), [0, 3]),
        (("category", "==", "b"), [1, 3]),
        (("objects", ">", "x"), [2, 3]),
        (("naive", ">", "2020-01-03"), [3]),
        (("arrow", "not in", [1]), [0, 3]),
    ],
)
def test_triples_on_pandas_own_types(where, expected):
    assert of_many_types().gpuvec.search([0], where=where).index.tolist() == expected
