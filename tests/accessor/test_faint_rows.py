"""Under cosine, rows whose squared length is subnormal are missing, and those just above are exact."""

import numpy as np
import pytest

import arrowgpu as ag
from tests.columns import dense, sparse
from tests.reference import host

# The last row's squares are subnormal, and their sum is not.
ROWS = np.array([[1, 2], [3e-162, 4.4e-162], [3e-160, 4.4e-160], [3e-150, 4e-150], [1.2e-154, 1.2e-154]])
DISTANCES = [1 - 0.2**0.5, np.nan, np.nan, 0.4, 1 - 0.5**0.5]
QUERY = np.array([1.0, 0])

both_kinds = pytest.mark.parametrize("kind", [dense, sparse])


@both_kinds
def test_search(backend, kind):
    with pytest.warns(ag.VectorWarning, match=r"2 row\(s\).*the first is row 1"):
        distances, positions = kind(ROWS, "cpu").gpuvec.kneighbors(QUERY[None], 5, metric="cosine")
    assert host(positions)[0].tolist() == [4, 3, 0]
    np.testing.assert_allclose(host(distances)[0], np.sort(DISTANCES)[:3], 1e-12)


@both_kinds
def test_distance_and_pairwise(device, kind):
    column = kind(ROWS, device).gpuvec
    np.testing.assert_allclose(column.distance(QUERY, metric="cosine").to_numpy(), DISTANCES, 1e-12)
    np.testing.assert_allclose(host(column.pairwise(QUERY[None], metric="cosine"))[:, 0], DISTANCES, 1e-12)


@both_kinds
def test_kmeans(backend, kind):
    with pytest.warns(ag.VectorWarning, match=r"2 row\(s\)"):
        labels = kind(ROWS, "cpu").gpuvec.kmeans(1, metric="cosine")
    assert labels.isna().tolist() == np.isnan(DISTANCES).tolist()
