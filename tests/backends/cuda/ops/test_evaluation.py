"""What generated kernels promise beyond their values: caching, streams, graphs and 64-bit sizes."""

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from tests.columns import array_of, assert_close, dense, exact, random_values

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def loaded(monkeypatch):
    """The source of each kernel that is loaded as the test goes on."""
    from arrowgpu.backends.cuda.runtime import compiler

    texts, compile_or_read = [], compiler.cached_cubin

    def recording(*arguments):
        texts.append(arguments[-1])
        return compile_or_read(*arguments)

    monkeypatch.setattr(compiler, "cached_cubin", recording)
    return texts


def test_one_kernel_serves_any_names_and_constants_and_holds_neither(loaded):
    values = random_values((5, 77))
    df = pd.DataFrame({"secret": dense(values, "cuda:0"), "*/ b": dense(values, "cuda:0")})
    first = df.gpuvec.eval("secret / max(secret) * 1234.5 + shift", {"shift": 1})
    second = df.gpuvec.eval("`*/ b` / max(`*/ b`) * 2 + 0.25")
    assert len(loaded) == 1
    assert not any(word in loaded[0] for word in ("secret", "shift", "1234", "*/"))
    scaled = values / values.max(axis=1, keepdims=True)
    np.testing.assert_array_equal(array_of(first), scaled * 1234.5 + 1)
    np.testing.assert_array_equal(array_of(second), scaled * 2 + 0.25)


@pytest.mark.parametrize("nulls", [[], [3]])
def test_out_allocates_nothing_and_is_captured_in_a_graph(cupy, nulls):
    values = random_values((50, 384))
    df, mu = pd.DataFrame({"a": dense(values, "cuda:0", nulls)}, copy=False), cupy.zeros(384, "float32")
    verbs, vectors, numbers = df.a.gpuvec, cupy.empty((50, 384), "float32"), cupy.empty((3, 50), "float32")

    def work():
        df.gpuvec.eval("a - mu", {"mu": mu}, out=vectors)
        verbs.row_sum(out=numbers[0])
        verbs.norm(out=numbers[1])
        verbs.dot(mu, out=numbers[2])

    work()
    cupy.cuda.Device().synchronize()
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with cupy.cuda.using_allocator(pool.malloc):
            stream.begin_capture()
            work()
            graph = stream.end_capture()
        assert pool.total_bytes() == 0
        mu.fill(2)
        numbers.fill(0)
        graph.launch(stream)
        stream.synchronize()
    values[nulls] = np.nan
    np.testing.assert_array_equal(vectors.get(), values - 2)
    x = exact(values)
    assert_close(numbers.get(), np.stack([x.sum(1), np.linalg.norm(x, axis=1), 2 * x.sum(1)]))


def test_a_host_operand_cannot_be_captured(cupy):
    df, out = pd.DataFrame({"a": dense(np.ones((2, 4), "f4"), "cuda:0")}), cupy.empty((2, 4), "f4")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            with pytest.raises(ValueError, match="CUDA graph cannot copy"):
                df.gpuvec.eval("a - mu", {"mu": np.ones(4, "f4")}, out=out)
        finally:
            stream.end_capture()


@pytest.mark.large
def test_a_column_of_more_than_2_to_the_32_values(cupy):
    count, width = 2**22 + 3, 1024
    values = cupy.ones((count, width), "int8")
    values[-1, -1] = 9
    column = pd.Series(ag.tensor(values, copy=False), copy=False)
    last = [1] * (width - 1) + [9]

    sums = column.gpuvec.row_sum().to_numpy()
    assert (sums[-1], (sums[:-1] == width).all()) == (width + 8, True)
    assert (column * 2).iloc[-1].tolist() == [2 * value for value in last]
    assert column.sum().tolist() == [count] * (width - 1) + [count + 8]
    assert column.groupby(np.arange(count) == count - 1).max().iloc[1].tolist() == last
    assert column.gpuvec.gather(cupy.arange(count)[::-1]).iloc[0].tolist() == last
    assert column.gpuvec.scatter([count - 2], [last]).iloc[-2].tolist() == last
    assert column.gpuvec.gather_elements([{width - 1: 1}]).gpuvec.row_sum().iloc[-1] == 9
    assert column.gpuvec.scatter_elements([{width - 1: 1}], "add").iloc[-1][-1] == 10

    wide = pd.Series(ag.tensor(values.reshape(4, -1), copy=False), copy=False)
    assert (-wide).gpuvec.to_cupy(copy=False)[-1, -1] == -9
    assert wide.gpuvec.row_argmax().tolist() == [0, 0, 0, count * width // 4 - 1]
