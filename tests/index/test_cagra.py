"""What is particular to the kind that cuVS serves."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.accessor.index import _FORMAT
from arrowgpu.index.cagra import FEWEST_NODES
from arrowgpu.io import array_file
from tests.index.kinds import COUNT, QUERIES, ROWS, assert_sound, clustered
from tests.reference import assert_exact


@pytest.fixture
def cupy():
    pytest.importorskip("cuvs")
    return pytest.importorskip("cupy")


def graph_of(index):
    return index._snapshot.body.structure.graph


def test_without_a_gpu_or_cuvs_the_error_says_what_is_needed():
    needed = (RuntimeError, "needs a GPU") if find_spec("cuvs") else (ImportError, "cuvs-cu1[23].* extra")
    with pytest.raises(needed[0], match=needed[1]) as raised:
        pd.Series(ag.tensor(ROWS)).gpuvec.build_index("cagra")
    assert isinstance(raised.value, ag.ArrowGpuError)


def with_graph(path, edges):
    parameters, arrays = pd.Series(ag.tensor(ROWS)).gpuvec.build_index("flat")._contents()
    parameters |= {"kind": "cagra", "structure": {"graph_degree": 16}}
    array_file.write_file(path, _FORMAT, array_file.Contents(parameters, arrays | {"structure.edges": edges}))
    return path


def test_where_cuvs_cannot_run_a_saved_graph_is_kept_and_search_is_exact(tmp_path):
    edges = np.random.default_rng(0).integers(COUNT, size=(COUNT, 16), dtype=np.uint32)
    index = ag.load_index(with_graph(tmp_path / "index", edges))
    index.add(ROWS[:1100] + 1)
    assert_exact(*index.tune(0.5).search(QUERIES), np.concatenate([ROWS, ROWS[:1100] + 1]), QUERIES, 10)
    np.testing.assert_array_equal(index._contents().arrays["structure.edges"], edges)


@pytest.mark.parametrize(("nodes", "edge"), [(COUNT, COUNT), (COUNT + 1, 0), (5, 0)])
def test_a_graph_that_does_not_fit_its_rows_is_refused(tmp_path, nodes, edge):
    with pytest.raises(ValueError, match="damaged"):
        ag.load_index(with_graph(tmp_path / "index", np.full((nodes, 16), edge, np.uint32)))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "metric"), [("float32", "cosine"), ("float16", "dot"), ("int8", "euclidean")]
)
def test_cuvs_reads_the_columns_own_memory(cupy, tmp_path, capfd, dtype, metric):
    rows, queries = ((10 * clustered(count, count)).astype(dtype) for count in (20_000, 20))
    series = pd.Series(ag.tensor(rows).to_device("cuda:0"))
    index = series.gpuvec.build_index("cagra", metric=metric)
    theirs = graph_of(index).index
    assert theirs.dataset.__cuda_array_interface__["data"][0] == series.array._vectors.values.data.ptr
    assert index.nbytes == rows.nbytes + len(rows) * 64 * 4
    assert assert_sound(index.search(queries), rows, queries, 10, metric) >= 0.95

    index.save(tmp_path / "index")
    loaded = ag.load_index(tmp_path / "index")
    address = loaded._snapshot.body.rows.values.data.ptr
    assert graph_of(loaded).index.dataset.__cuda_array_interface__["data"][0] == address
    assert assert_sound(loaded.search(queries), rows, queries, 10, metric) >= 0.95

    loaded.add(rows[:2500] // 2)
    rows = np.concatenate([rows, rows[:2500] // 2])
    assert len(graph_of(loaded).edges) == len(rows)
    assert assert_sound(loaded.search(queries // 2), rows, queries // 2, 10, metric) >= 0.9
    assert "does not match" not in "".join(capfd.readouterr())


@pytest.mark.gpu
@pytest.mark.parametrize("count", [FEWEST_NODES - 1, FEWEST_NODES])
def test_the_smallest_graph(cupy, count):
    index = pd.Series(ag.tensor(ROWS[:count])).gpuvec.build_index("cagra", graph_degree=128)
    assert (graph_of(index) is None) == (count < FEWEST_NODES)
    assert assert_sound(index.search(QUERIES, effort=16), ROWS[:count], QUERIES, 10) >= 0.9


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "k", "effort"), [(600, 256, 1), (1, 256, 1), (600, 10, 1023)])
def test_the_widest_walks(cupy, batch, k, effort):
    rows, queries = clustered(30_000), clustered(batch, seed=1)
    index = pd.Series(ag.tensor(rows)).gpuvec.build_index("cagra", graph_degree=17)
    found = [part[:5] for part in index.search(queries, k, effort=effort)]
    assert assert_sound(found, rows, queries[:5], k) >= 0.9
