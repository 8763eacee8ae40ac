"""A Dask that lacks what arrowgpu patches still imports and works, and refuses only what needs the patch."""

import json

import dask
import pytest

from tests.processes import run_python

IS_OLD = int(dask.__version__.partition(".")[0]) < 2025

# A rename as arrowgpu sees it: Dask's own code still finds the name.
WITHOUT = """
import importlib, sys, types, dask.dataframe

class Renamed(types.ModuleType):
    def __getattribute__(self, name):
        if name == {name!r} and sys._getframe(1).f_globals["__name__"].startswith("arrowgpu"):
            raise AttributeError(name)
        return super().__getattribute__(name)

importlib.import_module({module!r}).__class__ = Renamed
import arrowgpu
"""

WORK = """
import json, dask, dask.dataframe as dd, numpy as np, pandas as pd, arrowgpu as ag
dask.config.set(scheduler="synchronous")
# As many groups as a row has values, where Dask's own mean is wrong without an error.
rows, keys = np.arange(12.0).reshape(6, 2), [0, 0, 1, 1, 1, 1]
plain = pd.DataFrame({"key": keys, "number": rows[:, 0]})
MEANS = [[1, 2], [7, 8]]

def data():
    return dd.from_pandas(plain.assign(v=ag.tensor(rows)), npartitions=2)

def grouped():
    return data().groupby("key")

def listed(result):
    return [np.asarray(row).tolist() for row in result.compute().sort_index()]

def ordinary():
    groups = dd.from_pandas(plain, npartitions=2).groupby("key")
    return listed(groups.number.mean()) + listed(groups.agg({"number": "var"})["number"].round())

def beside_vectors():
    return listed(grouped()["number"].mean()) + listed(grouped().agg({"number": "mean", "v": "sum"}).number)

calls = {
    "ordinary": (ordinary, [1, 7, 2, 7]),
    "beside vectors": (beside_vectors, [1, 7, 1, 7]),
    "group sum": (lambda: listed(grouped().v.sum()), [[2, 4], [28, 32]]),
    "mean": (lambda: listed(grouped()["v"].mean()), MEANS),
    "mean by attribute": (lambda: listed(grouped().v.agg("mean")), MEANS),
    "mean of all": (lambda: listed(grouped().aggregate("mean")["v"]), MEANS),
    "mean of some": (lambda: listed(grouped()[["v"]].agg(["mean"])[("v", "mean")]), MEANS),
    "mean by dict": (lambda: listed(grouped().agg({"v": "mean"})["v"]), MEANS),
    "mean by function": (lambda: listed(grouped().agg({"v": np.mean})["v"]), MEANS),
    "mean by name": (lambda: listed(grouped().agg(middle=("v", "mean"))["middle"]), MEANS),
    "mean of a series": (lambda: listed((d := data()).v.groupby(d.key).agg("mean")), MEANS),
    "column sum": (lambda: np.asarray(data().v.sum().compute()).tolist(), [30, 36]),
    "row_sum": (lambda: listed(data().v.gpuvec.row_sum()), [1, 5, 9, 13, 17, 21]),
    "search": (lambda: data().gpuvec.search([10, 11], 2).compute().index.tolist(), [5, 4]),
    "search of both": (lambda: data().gpuvec.search([5, 6], 2).compute().index.tolist(), [2, 3]),
    "kneighbors": (lambda: data().gpuvec.kneighbors([[5, 6]], 2)[1].tolist(), [[2, 3]]),
    "duplicated": (lambda: listed(data().gpuvec.duplicated(3)), [False, True] * 3),
    "aggregate": (lambda: listed(data().gpuvec.aggregate("key")["v"]), MEANS),
}
refused = {}
for name, (call, expected) in calls.items():
    if name in globals().get("ONLY", calls):
        try:
            found = call()
        except ag.ArrowGpuError as error:
            refused[name] = str(error)
        else:
            assert found == expected, (name, found)
print(json.dumps(refused))
"""
MEANS = {"mean"} | {
    f"mean {how}"
    for how in ("by attribute", "of all", "of some", "by dict", "by function", "by name", "of a series")
}
JOINING_ROWS = {"search", "search of both", "aggregate"}
ACROSS_PARTITIONS = JOINING_ROWS | {"kneighbors", "duplicated"}


def refused_after(start):
    """The names of the calls that were refused. Every other gave the right answer."""
    refused = json.loads(run_python(start + WORK, ARROWGPU_DEVICE="cpu"))
    for message in refused.values():
        assert f"Dask {dask.__version__}" in message
        assert "pip install" in message
    return set(refused)


@pytest.mark.skipif(not IS_OLD, reason="needs the Dask of `make test-oldest`")
@pytest.mark.parametrize(
    "order", ["arrowgpu, dask.dataframe", "dask.dataframe, arrowgpu", "arrowgpu, dask_expr"]
)
def test_a_real_old_dask(order):
    assert refused_after(f"import {order}") == MEANS | ACROSS_PARTITIONS


@pytest.mark.skipif(IS_OLD, reason="needs a supported Dask")
class TestASupportedDask:
    def test_refuses_nothing(self):
        assert refused_after("") == set()

    @pytest.mark.parametrize(
        ("module", "name", "expected"),
        [
            ("dataframe.groupby", "_finalize_mean", MEANS),
            ("dataframe.groupby", "_compute_sum_of_squares", MEANS),
            ("dataframe.dask_expr._groupby", "GroupBy", MEANS),
            ("dataframe.dispatch", "make_meta_dispatch", {"column sum"}),
            ("tokenize", "normalize_token", set()),
            ("dataframe.dispatch", "concat", JOINING_ROWS),
            ("dataframe.dask_expr", "new_collection", ACROSS_PARTITIONS),
            ("dataframe.dask_expr._expr", "Projection", ACROSS_PARTITIONS),
            ("dataframe.dask_expr._expr", "Expr", ACROSS_PARTITIONS),
            ("dataframe.dask_expr._cumulative", "CumulativeAggregations", {"duplicated"}),
            ("dataframe.dask_expr.io", "FromGraph", ACROSS_PARTITIONS),
            ("task_spec", "Task", ACROSS_PARTITIONS),
            ("task_spec", "TaskRef", ACROSS_PARTITIONS),
            ("task_spec", "DataNode", ACROSS_PARTITIONS),
        ],
    )
    def test_without_one_name(self, module, name, expected):
        assert refused_after(WITHOUT.format(module=f"dask.{module}", name=name)) == expected

    def test_with_other_arguments_to_a_patched_function(self):
        start = """
import dask.dataframe.groupby as steps
dasks_own = steps._finalize_mean
steps._finalize_mean = lambda df, sum_column, count_column, added=0: dasks_own(df, sum_column, count_column)
"""
        assert refused_after(start) == MEANS

    def test_without_example_rows_lists_stay_dasks_to_handle(self):
        start = WITHOUT.format(module="dask.dataframe.extensions", name="make_array_nonempty")
        program = """
import dask.dataframe as dd, pandas as pd
data = dd.from_pandas(pd.DataFrame({"id": [1, 2], "v": [[0, 1], [4, 5]]}), npartitions=2)
print(data[data.id > 1].compute().id.tolist())
try:
    data.gpuvec
except arrowgpu.ArrowGpuError as error:
    print(error)
"""
        assert run_python(start + program).startswith("[2]\n.gpuvec cannot work with Dask")

    def test_without_the_schedulers_list_of_fast_tasks_it_warns_and_goes_on(self):
        start = """
import distributed.stealing, warnings
del distributed.stealing.fast_tasks
warnings.showwarning = lambda message, *_: print(message)
ONLY = ["search"]
"""
        *warned, refused = run_python(start + WORK, ARROWGPU_DEVICE="cpu").splitlines()
        assert refused == "{}"
        assert any("may copy partitions between workers" in message for message in warned)
