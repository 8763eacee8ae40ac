"""What the tests of joins, duplicates, features and hybrid search share."""

import numpy as np
import pandas as pd
import pyarrow as pa

import arrowgpu as ag
from tests.libraries import Cudf, Pandas, Polars, polars_frame
from tests.reference import distances_to


def line(*places):
    """Rows at these places on a line, so that distances can be read off."""
    return np.array([[place, 0] for place in places], np.float32).reshape(-1, 2)


def mostly_zero(rows, width, seed=0):
    """Rows that each have a term or more."""
    rng = np.random.default_rng(seed)
    present = rng.random((rows, width)) < 0.1
    present[np.arange(rows), rng.integers(width, size=rows)] = True
    return (rng.random((rows, width), np.float32) + 0.1) * present


def with_sparse(library, frame, name, rows):
    """`frame` with one more column, of sparse vectors."""
    column = ag.sparse(rows)
    if isinstance(library, Pandas):
        return frame.assign(**{name: column.to_device(library.device)})
    if isinstance(library, Cudf):
        return frame.assign(**{name: ag.to_cudf(pd.Series(column))})
    array = ag.to_arrow(pd.Series(column))
    if isinstance(library, Polars):
        return frame.with_columns(polars_frame(pa.table({name: array})))
    return frame.append_column(name, array)


def nullable(library, values, arrow_type=None):
    """Scalars whose type survives a None among them."""
    array = pa.array(values, arrow_type)
    return pd.arrays.ArrowExtensionArray(array) if isinstance(library, Pandas) else array


def ranked(rows, query, metric, allowed=True, sparse=False):
    """(distance, position) of each row that can match, nearest first."""
    distances = distances_to(rows, query, metric)
    eligible = ~np.isnan(distances) & allowed
    if sparse and metric in ("dot", "cosine"):
        eligible &= ((rows != 0) & (query != 0)).any(axis=1)
    return sorted((distances[at], at) for at in np.flatnonzero(eligible).tolist())


def stand_ins(rows, radius, metric, keys=None, keep="first", worth=None, sparse=False):
    """For each row, its own position if it is kept, and else that of the nearest row kept before it."""
    order = list(range(len(rows)))[:: 1 if keep == "first" else -1]
    if worth is not None:
        valued = sorted((at for at in order if worth[at] is not None), key=worth.__getitem__, reverse=True)
        order = valued + [at for at in order if worth[at] is None]
    kept, found = np.zeros(len(rows), bool), np.arange(len(rows))
    for at in order:
        near = ranked(rows, rows[at], metric, kept if keys is None else kept & (keys == keys[at]), sparse)
        if near and near[0][0] <= radius:
            found[at] = near[0][1]
        else:
            kept[at] = True
    return found
