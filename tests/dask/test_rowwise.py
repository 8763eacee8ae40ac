import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.accessor.matching import mostly_zero
from tests.dask.spreading import assert_same, checked, never_computed, spread
from tests.libraries import Pandas
from tests.reference import normal

ROWS = normal(20, 6)
CUTS = (0, 1, 9)
VERBS = [
    *((verb,) for verb in ("row_sum", "row_mean", "row_min", "row_max", "normalize", "to_dense")),
    ("norm", 1),
    ("distance", ROWS[0], "cosine"),
    ("astype", "float64"),
]
SHAPING = [
    ("__getitem__", slice(2)),
    ("__getitem__", 3),
    ("pack_bits",),
    ("row_argmax",),
    ("dot", ROWS[0]),
    ("matmul", normal(6, 2)),
    ("reshape", (2, -1)),
    ("to_sparse",),
]


def both(series, verb, *arguments):
    return [getattr(data.gpuvec, verb)(*arguments) for data in (spread(series, CUTS), series)]


@pytest.mark.parametrize("call", VERBS, ids=lambda call: call[0])
def test_each_verb_is_the_local_one(call):
    lazy, expected = both(Pandas().series(ROWS, nulls=[12]), *call)
    assert_same(checked(lazy), expected, 1e-6)


@pytest.mark.parametrize("call", SHAPING, ids=lambda call: call[0])
def test_partitions_that_are_empty_or_all_null_have_the_types_of_the_rest(indexed_library, call):
    lazy, expected = both(indexed_library.series(ROWS, nulls=[0, 12]), *call)
    assert_same(checked(lazy), expected, 1e-6)


def test_lists_that_start_with_whole_numbers():
    data = spread(
        pd.DataFrame({"tags": [[1], [1, 2], [3], [4]], "vector": [[0, 0], [0.5, 1], [2, 2], None]}), [2]
    )
    assert checked(data["vector"].gpuvec.row_sum()).tolist()[:3] == [0, 1.5, 4]
    assert data.gpuvec.search([2, 2], 1).compute().index.tolist() == [2]


def test_typed_columns_are_not_read_for_their_metadata():
    data = never_computed(Pandas().numbered(ROWS))
    assert data["embedding"].gpuvec.matmul(np.ones((6, 2))).dtype == "tensor[float64, 2]"
    assert data.gpuvec.eval("norm(embedding) * id").dtype == np.float64
    assert data.gpuvec.to_gpu().dtypes.equals(data.dtypes)


def test_an_operand_may_be_a_dask_series(indexed_library):
    frame = indexed_library.frame({"a": ROWS, "b": ROWS[::-1].copy(), "w": np.arange(20)}, nulls=[0])
    data = spread(frame, CUTS)
    assert_same(checked(data["a"].gpuvec.dot(data["b"])), frame["a"].gpuvec.dot(frame["b"]), 1e-6)
    found, expected = (
        each.gpuvec.eval("(a - mu) * w + c / pi", {"mu": ROWS[3], "c": each["b"], "unused": 1})
        for each in (data, frame)
    )
    assert_same(checked(found), expected, 1e-6)


def test_elements_at_a_sparse_series():
    frame = pd.DataFrame({"dense": ag.tensor(ROWS), "terms": ag.sparse(mostly_zero(20, 6))})
    data = spread(frame, CUTS)
    for verb in ("gather_elements", "scatter_elements"):
        found, expected = (getattr(each["dense"].gpuvec, verb)(each["terms"]) for each in (data, frame))
        assert_same(checked(found), expected)


def test_results_line_up_with_the_frame_that_they_came_from(tmp_path):
    frame = Pandas().numbered(ROWS).assign(text="x" * 300)
    dd.from_pandas(frame, npartitions=5).to_parquet(tmp_path)
    data = dd.read_parquet(tmp_path)
    data["length"] = data["embedding"].gpuvec.norm()
    data["scaled"] = data.gpuvec.eval("sum(embedding) * w", {"w": data["id"] + 1})
    found = data[["length", "scaled"]].compute()
    np.testing.assert_allclose(found["length"], np.linalg.norm(ROWS, axis=1), 1e-6)
    np.testing.assert_allclose(found["scaled"], ROWS.sum(axis=1, dtype=float) * np.arange(1, 21), 1e-5)


def test_an_operand_changed_after_the_call_does_not_change_the_answer():
    vector = np.ones(6)
    lazy = spread(Pandas().series(ROWS), CUTS).gpuvec.dot(vector)
    vector[:] = 0
    np.testing.assert_allclose(lazy.compute(), ROWS.sum(axis=1, dtype=float), 1e-12)


@pytest.mark.gpu
def test_moving_to_the_gpu_and_back(indexed_library):
    frame = indexed_library.numbered(ROWS, nulls=[0])
    on_gpu = spread(frame, CUTS).gpuvec.to_gpu()
    assert checked(on_gpu)["embedding"].gpuvec.device == "cuda:0"
    for back in (checked(on_gpu.gpuvec.to_cpu())["embedding"], checked(on_gpu["embedding"].gpuvec.to_cpu())):
        assert back.gpuvec.device == "cpu"
        assert_same(back, Pandas().series(ROWS, nulls=[0]))


def test_to_cpu_leaves_host_columns_as_they_are():
    frame = Pandas().numbered(ROWS)
    assert_same(checked(spread(frame, CUTS).gpuvec.to_cpu(on="embedding")), frame)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.gpuvec.eval("embeding + 1"), "did you mean 'embedding'"),
        (lambda data: data.gpuvec.eval("embedding +"), "expression|syntax"),
        (lambda data: data.gpuvec.eval("embedding", 3), "values must map"),
        (lambda data: data.gpuvec.eval("embedding * w", {"w": np.ones((20, 1))}), "must be a Dask series"),
        (lambda data: data.embedding.gpuvec.dot(ag.tensor(ROWS)), "must be a Dask series"),
        (lambda data: data.embedding.gpuvec.dot([1, 2]), "6"),
        (lambda data: data.embedding.gpuvec.dot(spread(Pandas().series(ROWS), CUTS)), "one Dask frame"),
        (lambda data: data.gpuvec.eval("embedding * w", {"w": data["id"].max()}), "compute it first"),
        (lambda data: data.embedding.gpuvec.matmul(data.embedding), "must be local"),
        (lambda data: Pandas().numbered(ROWS).gpuvec.search(ROWS, where=data["id"] > 0), "frame is local"),
        (lambda data: data.embedding.gpuvec.reshape(4), "multiply to 6"),
        (lambda data: data.embedding.gpuvec.norm(out=np.empty(20)), "out= cannot be filled"),
        (lambda data: data["id"].gpuvec.norm(), "column 'id'"),
        (lambda data: data[["id"]].gpuvec.to_gpu(), "no vector column"),
    ],
)
def test_mistakes_are_found_before_anything_is_computed(call, message):
    with pytest.raises(ag.ArrowGpuError, match=message):
        call(never_computed(Pandas().numbered(ROWS)))


def test_every_local_verb_is_offered_or_has_a_way_out():
    data = never_computed(Pandas().numbered(ROWS))
    for lazy, local in ((data, pd.DataFrame), (data["embedding"], pd.Series)):
        for verb in (name for name in dir(local.gpuvec) if not name.startswith("_")):
            if not hasattr(lazy.gpuvec, verb):
                with pytest.raises(ag.ArrowGpuError, match=f"{verb} is not offered on Dask; .+"):
                    getattr(lazy.gpuvec, verb)
    with pytest.raises(TypeError, match=r"call \.compute\(\) first"):
        ag.to_arrow(data)
