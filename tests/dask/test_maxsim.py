"""MaxSim over partitions gives the local frame's rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import arrowgpu as ag
from tests.maxsim_reference import assert_nearest, padded, token_rows

dd = pytest.importorskip("dask.dataframe")

ROWS, QUERIES = token_rows(50, 6, 9), token_rows(3, 6, 5, seed=1)
ROWS[:12] = [np.zeros((1, 6), np.float32)] * 12


@pytest.fixture(params=["cells", "lists"])
def frames(request):
    lists = pd.arrays.ArrowExtensionArray(pa.array([row.tolist() for row in ROWS]))
    local = pd.DataFrame(
        {"id": range(50), "v": lists if request.param == "lists" else ag.tensor(padded(ROWS))}
    )
    return local, dd.from_pandas(local, npartitions=5)


@pytest.mark.usefixtures("backend")
def test_search_and_neighbours(frames):
    local, spread = frames
    found = spread.gpuvec.search(QUERIES, 4, metric="maxsim", exclude={"id": [20, 21, 22]}).compute()
    for at, query in enumerate(QUERIES):
        own = found[found._query == at]
        assert_nearest(own._distance, own.id, ROWS, query, 4, np.arange(50) != 20 + at)
    for queries in (None, QUERIES[0], [None]):
        expected = local.gpuvec.kneighbors(queries, 60, metric="maxsim")
        np.testing.assert_array_equal(spread.gpuvec.kneighbors(queries, 60, metric="maxsim"), expected)
    fused = spread.gpuvec.hybrid_search({"v": QUERIES[0]}, 3, metrics="maxsim").compute()
    assert fused.id.tolist() == local.gpuvec.search(QUERIES[0], 3, metric="maxsim").id.tolist()


@pytest.mark.usefixtures("backend")
def test_join(frames):
    local, spread = frames
    options = {"metric": "maxsim", "exclusive": True, "columns": ["id_left", "id_right"]}
    expected = local.gpuvec.join_nearest(local, 2, **options)
    pd.testing.assert_frame_equal(spread.gpuvec.join_nearest(spread, 2, **options).compute(), expected)
    pd.testing.assert_frame_equal(local.gpuvec.join_nearest(spread, 2, **options), expected)
