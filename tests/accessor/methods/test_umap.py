import numpy as np
from numpy.testing import assert_array_equal

import arrowgpu as ag
from tests.cluster.density_reference import blobs

ROWS = blobs(30, 12)


def test_missing_rows_are_null_in_every_library(library, backend):
    index, labels = list(range(130, 100, -1)) if library.has_index else None, np.arange(30) % 3
    frame = library.frame({"v": ROWS, "kind": labels}, (4,), index)
    expected = ag.UMAP(n_components=3, n_epochs=6).fit_transform(np.delete(ROWS, 4, 0), np.delete(labels, 4))
    for data, y in ((frame, "kind"), (frame["v"], frame["kind"])):
        found = ag.gpuvec(data).umap(3, y=y, n_epochs=6)
        assert_array_equal(ag.gpuvec(found).to_numpy(na_value=np.nan), np.insert(expected, 4, np.nan, 0))
        assert ag.gpuvec(found).to_numpy(na_value=0)[4].tolist() == [0, 0, 0]
        assert not library.has_index or library.labels(found) == index
