"""Whatever is promised to users, read from the package. `python -m tests.catalogue.surface` prints it."""

import argparse
import inspect

import numpy as np
import pandas as pd

import arrowgpu as ag
from arrowgpu import cli, options
from arrowgpu.accessor.expression import ExpressionAccessor
from arrowgpu.dask.accessor import DaskFrameAccessor, DaskSeriesAccessor
from arrowgpu.flight.client.api import Client
from arrowgpu.flight.protocol import commands
from arrowgpu.metrics import Metric
from arrowgpu.ops import functions

OF_VECTORS = "DBSCAN", "HDBSCAN", "KMeans", "NearestNeighbors", "PCA", "Ridge", "UMAP"
ESTIMATORS = "BM25", "Flatten", *OF_VECTORS
_PROTOCOLS = (
    "__arrow_c_array__",
    "__arrow_c_device_array__",
    "__arrow_c_stream__",
    "__cuda_array_interface__",
    "__dlpack__",
    "__enter__",
    "__getitem__",
    "__len__",
)


def instances():
    """An object of each class that has public attributes, under the name by which users know it."""
    rows = np.random.default_rng(0).normal(size=(20, 3))
    found = {name: getattr(ag, name)().fit(rows, rows[:, 0].round()) for name in OF_VECTORS}
    found["BM25"] = ag.BM25().fit(["red fox"])
    found["Flatten"] = ag.Flatten().fit(pd.DataFrame({"v": ag.tensor(rows)}))
    for kind, column in {"tensor": ag.tensor(rows), "sparse": ag.sparse(rows)}.items():
        found |= {f"{kind}_array": column, f"{kind}_dtype": column.dtype, f"{kind}_row": column[0]}
    return found


def classes():
    return {
        "frame": pd.DataFrame.gpuvec,
        "series": pd.Series.gpuvec,
        "expression": ExpressionAccessor,
        "dask_frame": DaskFrameAccessor,
        "dask_series": DaskSeriesAccessor,
        "Index": ag.Index,
        "client": Client,
        **{name: type(instance) for name, instance in instances().items()},
    }


def members(owner):
    """The public names that arrowgpu defines on a class. scikit-learn generates `set_*_request`."""
    own = {name for base in owner.__mro__ if is_ours(base) for name in vars(base)}
    return sorted(name for name in own if name[0] != "_" and not name.endswith("_request"))


def is_ours(owner):
    return owner.__module__.startswith("arrowgpu.")


def lines():
    for name in dir(ag):
        if name[0] != "_":
            yield f"ag.{name}{_signature(getattr(ag, name))}"
    held = instances()
    for label, owner in classes().items():
        attributes = [name for name in getattr(held.get(label), "__dict__", ()) if name[0] != "_"]
        for name in sorted({*members(owner), *attributes}):
            member = getattr(owner, name, None)
            yield f"{label}.{name}{_signature(member) if inspect.isroutine(member) else ''}"
        yield from (f"{label}.{name}" for name in _PROTOCOLS if _defines(owner, name))
    yield from (f"option {name}" for name in options._CHECKS)
    yield from (f"metric {metric}" for metric in Metric)
    yield from (f"eval {name}" for name in sorted({*functions.ARITIES, *functions.ALIASES}))
    yield from _flags("arrowgpu", cli._parser())
    for command, fields in commands._FIELDS.items():
        yield from (f"flight {commands.VERSION} {command} {field}".strip() for field in ("", *sorted(fields)))


def _defines(owner, name):
    return any(name in vars(base) for base in owner.__mro__ if is_ours(base))


def _signature(function):
    if inspect.isclass(function) and not hasattr(function, "fit"):
        return ""
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(bare))


def _flags(command, parser):
    yield command
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _flags(f"{command} {name}", inner)
        elif action.dest != "help":
            default = "" if action.default in (None, argparse.SUPPRESS) else f"={action.default}"
            yield f"{command} {' '.join(action.option_strings) or action.metavar}{default}"


if __name__ == "__main__":
    print(*lines(), sep="\n")
