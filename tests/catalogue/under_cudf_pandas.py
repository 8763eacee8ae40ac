"""Each call of the catalogue on the proxies of `cudf.pandas`, which must be installed before this import."""

import traceback

import cudf.pandas
import pandas as pd

import arrowgpu as ag
from tests.catalogue.answers import assert_same, library_of, plain
from tests.catalogue.calls import CALLS, VERBS
from tests.catalogue.inputs import Inputs


class Proxies(Inputs):
    """A proxy holds a cuDF frame if it can, so plain lists are on the GPU and typed columns are in pandas."""

    def held(self, rows, kind, scalars):
        column = rows.tolist() if kind == "plain" else (ag.tensor if kind == "tensor" else ag.sparse)(rows)
        return pd.DataFrame({**scalars, "v": column})


def check_call(name):
    table = Inputs("pyarrow")
    expected = plain(CALLS[name](table)(), table)
    for kind in ("tensor", "plain"):
        inputs = Proxies(kind=kind)
        result = CALLS[name](inputs)()
        if name in VERBS and library_of(result):
            assert cudf.pandas.is_proxy_object(result), kind
        if name != "series.device":
            assert_same(plain(result, inputs), expected)


def check_joins():
    """Of frames that the proxies hold in either library, with keys, labels and a row that finds nothing."""
    rows = [[0.0, 1.0], [4.0, 5.0], [9.0, 9.0]]
    for left_rows in (rows, ag.tensor(rows)):
        for right_rows in (rows, ag.tensor(rows)):
            left = pd.DataFrame({"key": ["a", "b", "c"], "v": left_rows})
            right = pd.DataFrame({"key": ["b", "a", "a"], "n": [1, 2, 3], "v": right_rows}, list("xyz"))
            joined = left.gpuvec.join_nearest(right, on="v", by="key", how="left")
            assert joined["n"].fillna(0).tolist() == [2, 1, 0]
            assert joined["index_right"].fillna("").tolist() == ["y", "x", ""]
            assert left.gpuvec.aggregate("key")["key"].tolist() == ["a", "b", "c"]


def print_faults():
    for check, *arguments in [(check_joins,), *((check_call, name) for name in CALLS)]:
        try:
            check(*arguments)
        except Exception:
            print(*arguments, traceback.format_exc(-6, chain=False))
