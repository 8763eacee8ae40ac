"""The objects whose pickles are kept. `python -m tests.pickles.samples FOLDER` writes a release's set."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import arrowgpu as ag

# Three far-apart groups of 20 rows, in whole numbers, so that every machine makes the same ones.
ROWS = ((np.arange(360).reshape(60, 6) ** 3 % 101) / 32 + np.arange(60)[:, None] // 20 * 50).astype("float32")
GROUPS = np.arange(60) // 20
TARGET = ROWS.astype("float64") @ np.arange(6) + 2
TERMS = np.where(np.arange(360).reshape(60, 6) % 4 == 1, ROWS + 1, 0)
NULL = 7


def with_a_null(column):
    column[NULL] = None
    return column


def on_the_host():
    dense, sparse = ag.tensor(ROWS), ag.sparse(TERMS)
    # A search leaves cached copies on the storage.
    for column in (dense, sparse):
        pd.Series(column).gpuvec.kneighbors(column[:2], k=2)
    return {
        "dense": with_a_null(ag.tensor(ROWS.reshape(60, 2, 3))),
        "sparse": with_a_null(ag.sparse(TERMS)),
        "frame": pd.DataFrame({"dense": dense, "sparse": sparse}, index=np.arange(100, 160)[::-1]),
        "dense_row": dense[3],
        "sparse_row": sparse[3],
        "dtypes": (dense.dtype, sparse.dtype),
        "arrow_types": (ag.tensor_type("bfloat16", (2, 3)), ag.sparse_type("float32", 6)),
        "flat_index": pd.Series(dense).gpuvec.build_index("flat"),
        "ivf_index": pd.Series(dense).gpuvec.build_index("ivf", n_lists=3, random_state=0),
        "sparse_index": pd.Series(sparse).gpuvec.build_index("flat"),
        "KMeans": ag.KMeans(3, random_state=0).fit(dense),
        "DBSCAN": ag.DBSCAN(10).fit(ROWS),
        "HDBSCAN": ag.HDBSCAN(10).fit(ROWS),
        "PCA": ag.PCA(2).fit(ROWS),
        "Ridge": ag.Ridge(1e-9).fit(ROWS, TARGET),
        "NearestNeighbors": ag.NearestNeighbors(3).fit(dense),
        "sparse_NearestNeighbors": ag.NearestNeighbors(3).fit(sparse),
    }


if __name__ == "__main__":
    for name, sample in on_the_host().items():
        Path(sys.argv[1], f"{name}.pickle").write_bytes(pickle.dumps(sample, protocol=5))
