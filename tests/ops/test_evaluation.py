"""Fused expressions against NumPy."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import arrowgpu as ag
from arrowgpu.backends.placement import move_array
from arrowgpu.ops.functions import TAKE_COMPLEX, UFUNCS
from arrowgpu.vectors.casting import widened
from arrowgpu.vectors.value_types import BFLOAT16, VALUE_TYPES
from tests.columns import array_of, assert_close, assert_column, dense, exact, on_host, random_values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def frame(device, nulls=(), **columns):
    made = {
        name: dense(values, device, nulls) if values.ndim > 1 else values for name, values in columns.items()
    }
    return pd.DataFrame(made, copy=False)


def awkward_pairs(dtype):
    """Every pair of some values at which functions have their special cases, and random pairs."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        special = [0, 1, 2, 3, 7, 8, 31, 64, limits.max, limits.min, *([-1, -2, -7] if limits.min else [])]
    elif dtype.kind == "c":
        special = [1, -1, 2, 1j, -2j, -4 + 0.5j, 3 - 4j]
    else:
        special = [0.0, -0.0, 0.1, 0.5, 1, -1, 2, -2.5, 3.5, 7, np.inf, -np.inf, np.nan]
    grids = np.meshgrid(np.array(special, dtype), np.array(special, dtype))
    return [np.concatenate([grid.ravel(), random_values(64, dtype, seed)]) for seed, grid in enumerate(grids)]


def numpy_gives(name, a, b):
    """The ufunc's result in the widest type, and the name of its own. None where it is not defined."""
    ufunc, kind = UFUNCS[name], a.dtype.kind
    if kind == "c" and name not in TAKE_COMPLEX:
        return None
    try:
        typed = ufunc(*[np.ones(1, "float16" if a.dtype == BFLOAT16 else a.dtype)] * ufunc.nin).dtype.name
    except TypeError:
        return None
    typed = {"bool": "uint8", "float16": "bfloat16" if a.dtype == BFLOAT16 else "float16"}.get(typed, typed)
    if kind in "iu" and name == "reciprocal":
        return a * ((a == 1) | (a == -1)), typed
    if kind == "i" and name == "power":
        return np.where(b < 0, (a == 1) + (a == -1) * (1 - 2 * (b & 1)), a ** np.maximum(b, 0)), typed
    if name in ("floor_divide", "remainder") or "int" in typed:
        return ufunc(*(widened(a), widened(b))[: ufunc.nin]), typed
    as_floats = [exact(values) if kind not in "iu" else exact(values.astype(typed)) for values in (a, b)]
    return ufunc(*as_floats[: ufunc.nin]).astype(typed), typed


@pytest.mark.parametrize("dtype", VALUE_TYPES, ids=str)
def test_every_ufunc_agrees_with_numpy(device, dtype):
    a, b = awkward_pairs(dtype)
    by_type = {}
    for name in UFUNCS:
        if (expected := numpy_gives(name, a, b)) is not None:
            by_type.setdefault(expected[1], {})[name] = expected[0]
    for typed, expected in by_type.items():
        # Row k gets the k-th function, so that one kernel tries them all.
        calls = [f"{name}({'a, b' if UFUNCS[name].nin == 2 else 'a'})" for name in expected]
        text = calls[-1]
        for k, call in enumerate(calls[:-1]):
            text = f"where(k == {k}, {call}, {text})"
        count = len(calls)
        df = frame(device, a=np.tile(a, (count, 1)), b=np.tile(b, (count, 1)), k=np.arange(count))
        found = array_of(df.gpuvec.eval(text))
        assert found.dtype.name == typed
        for name, row in zip(expected, found, strict=True):
            try:
                near_zero = name.startswith("logaddexp") or dtype.kind == "c"
                assert_close(row, expected[name].astype(typed), 8 if dtype.kind == "c" else 4, near_zero)
            except AssertionError as error:
                raise AssertionError(f"{name}: {error}") from None


# Each side of: a thread a row, a warp a row, a block a row, a row held whole, and a pack of each size.
@pytest.mark.parametrize("width", [1, 2, 3, 4, 8, 9, 33, 100, 383, 384, 385, 1028, 4096, 6145, 16384, 16388])
def test_reductions_within_an_expression_at_any_width(device, width):
    count = 1030 if width < 40 else 35 if width < 2000 else 3
    a, mu = random_values((count, width)), random_values(width, seed=1)
    found = frame(device, a=a).gpuvec.eval("(a - max(a)) / norm(a - mu) + mean(a * mu)", {"mu": mu})
    x, within = exact(a), {"axis": 1, "keepdims": True}
    expected = (x - x.max(**within)) / np.linalg.norm(x - mu, **within) + (x * mu).mean(**within)
    assert_column(found, expected, "float32", roundings=4, scale=1)
    assert found.gpuvec.device == device


@pytest.mark.parametrize("width", [3, 5, 384, 8192, 8196, 30001])
def test_plain_arithmetic_has_numpys_bits(device, width):
    a, b = random_values((5, width)), random_values((5, width), seed=1)
    np.testing.assert_array_equal(
        array_of(frame(device, a=a, b=b).gpuvec.eval("a * b + a / 3")), a * b + a / 3
    )


@pytest.mark.parametrize("seed", range(16))
def test_random_shapes_strides_types_and_nulls(device, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 8, 20], rng.integers(1, 4)))
    types = rng.choice(["float16", "float32", "float64", "int8", "uint8", "int32", "uint64", "complex64"], 3)
    shapes = [
        shape,
        *(tuple(rng.choice([1, n]) for n in shape[rng.integers(len(shape)) :]) for _ in range(2)),
    ]
    count = int(rng.choice([1, 7, 300]))
    stacked, columns, nulls = [], {}, np.zeros(count, bool)
    for name, cell, dtype in zip("ab", shapes, types, strict=False):
        stored = (rng.standard_normal((3 * count + 2, *cell)) * 3).clip(0, 9).astype(dtype)
        is_null = rng.random(len(stored)) < rng.choice([0, 0.2])
        window = [slice(1, count + 1), slice(2, None, 3), slice(count, 0, -1)][rng.integers(3)]
        columns[name] = dense(stored, device, np.flatnonzero(is_null)).array[window]
        stacked.append(stored[window].reshape(count, *(1,) * (len(shape) - len(cell)), *cell))
        nulls |= is_null[window]
    c, w = rng.integers(1, 5, shapes[2]).astype(types[2]), rng.integers(1, 4, count).astype("int8")
    found = pd.DataFrame({**columns, "w": w}, copy=False).gpuvec.eval("(a + b) * c + w * 2", {"c": c})
    expected = (stacked[0] + stacked[1]) * c + w.reshape(-1, *(1,) * len(shape)) * 2
    # NumPy rounds to float16 between operations, where a fused expression keeps float32.
    narrow = min(types, key=lambda name: name != "float16")
    assert array_of(found).dtype == expected.dtype
    assert found.isna().tolist() == nulls.tolist()
    np.testing.assert_allclose(
        array_of(found)[~nulls], expected[~nulls], 2e-3 if narrow == "float16" else 1e-6
    )


def test_reductions_of_different_widths_meet(device):
    a, b = random_values((40, 300)), random_values((40, 2, 3), seed=1)
    found = frame(device, a=a, b=b).gpuvec.eval("b * sum(a) + argmax(b)")
    expected = b * a.sum(axis=1, dtype="f8")[:, None, None] + b.reshape(40, -1).argmax(axis=1)[:, None, None]
    assert_column(found, expected, "float64", roundings=2**30, scale=20)


def test_rows_that_are_not_aligned(device):
    values = move_array(random_values(1 + 9 * 64), device)
    df = pd.DataFrame({"a": ag.tensor(values[1:].reshape(9, 64), copy=False)}, copy=False)
    out = move_array(np.zeros(2 + 9 * 64, "float32"), device)
    df.gpuvec.eval("a - max(a)", out=out[1:-1].reshape(9, 64))
    a = on_host(values)[1:].reshape(9, 64)
    np.testing.assert_array_equal(on_host(out), [0, *(a - a.max(axis=1, keepdims=True)).ravel(), 0])


@pytest.mark.parametrize(
    ("text", "dtype", "expected", "result_type"),
    [
        ("a * (1 / 3) * -3", "float32", [-1, -2, -3], "float32"),
        ("a * 10 ** -2 * sqrt(4)", "float16", [0.02, 0.04, 0.06], "float16"),
        ("a * 2", "bfloat16", [2, 4, 6], "bfloat16"),
        ("a + 254", "uint8", [255, 0, 1], "uint8"),
        ("a / 2", "int8", [0.5, 1, 1.5], "float64"),
        ("a > -1000", "uint8", [1, 1, 1], "uint8"),
        ("1 < a <= 2", "float32", [0, 1, 0], "uint8"),
        ("~(a > 2) & (a > 1) or a == 1", "float32", [1, 1, 0], "uint8"),
        ("(a > 1) + (a > 2)", "float32", [0, 1, 2], "uint8"),
        ("(a > 2) - (a < 2)", "float32", [-1, 0, 1], "int8"),
        ("(a > 1) * 2 - 1", "float32", [-1, 1, 1], "int64"),
        ("clip(a, 1.5, 2.5)", "float32", [1.5, 2, 2.5], "float32"),
        ("where(a > 1, a, -inf)", "float32", [-np.inf, 2, 3], "float32"),
        ("imag(a * 2j) + real(a) + imag(a)", "float32", [3, 6, 9], "float32"),
        ("a / norm(a) * norm(a)", "float16", [1, 2, 3], "float16"),
        ("a", "int16", [1, 2, 3], "int16"),
    ],
)
def test_types_and_constants(device, text, dtype, expected, result_type):
    found = frame(device, a=np.array([[1, 2, 3]], dtype)).gpuvec.eval(text)
    assert_column(found, np.array([expected]), result_type)


def test_signed_and_unsigned_64_bit_integers_compare_by_value(device):
    df = frame(device, a=np.array([[-1, 2**63 - 1, 5]]), b=np.array([[2**64 - 1, 2**63, 5]], "uint64"))
    assert array_of(df.gpuvec.eval("(a < b) & (b > a)")).tolist() == [[1, 1, 0]]


def test_no_rows(device):
    found = frame(device, a=np.zeros((0, 4), "float32")).gpuvec.eval("a / norm(a)")
    assert (len(found), str(found.dtype)) == (0, "tensor[float32, 4]")


def test_a_host_column_is_worked_on_in_blocks_within_the_memory_limit(backend):
    a = random_values((5000, 100))
    with ag.option_context(memory_limit=1 << 20):
        found = frame("cpu", [4999], a=a).gpuvec.eval("a + 1")
    assert_column(found, a + 1, nulls=[4999])
    assert found.gpuvec.device == "cpu"


class TestOut:
    def test_is_filled_and_returned_with_nan_at_nulls(self, device):
        a = random_values((6, 4))
        for place in {"cpu", device}:
            out = move_array(np.zeros((6, 4)), place)
            assert frame(device, [2], a=a).gpuvec.eval("a + 1", out=out) is out
            np.testing.assert_array_equal(on_host(out), np.where(np.arange(6)[:, None] == 2, np.nan, a + 1))

    @pytest.mark.parametrize("window", [slice(0, -1), slice(1, None), slice(None, 0, -1)])
    def test_may_overlap_an_operand(self, device, window):
        a = random_values((3001, 64))
        shared = move_array(a.copy(), device)
        df = pd.DataFrame({"a": ag.tensor(shared, copy=False)[window]}, copy=False)
        df.gpuvec.eval("a - max(a)", out=shared[1:])
        np.testing.assert_array_equal(on_host(shared)[1:], a[window] - a[window].max(axis=1, keepdims=True))

    @pytest.mark.parametrize(
        ("out", "error", "message"),
        [
            (np.zeros((2, 4), "f4"), ValueError, r"shape \(2, 3\).*found \(2, 4\)"),
            (np.zeros((2, 3), "i4"), TypeError, "int32.*float32"),
            (np.zeros((3, 2), "f4").T, ValueError, "C-contiguous"),
            (np.broadcast_to(np.float32(0), (2, 3)), ValueError, "read-only"),
            ([0.0] * 6, TypeError, "found list"),
        ],
    )
    def test_is_checked(self, out, error, message):
        with pytest.raises(error, match=message) as caught:
            frame("cpu", a=np.ones((2, 3), "f4")).gpuvec.eval("a * 2", out=out)
        assert isinstance(caught.value, ag.ArrowGpuError)
        assert not np.any(out)

    def test_of_integers_cannot_mark_a_null(self):
        with pytest.raises(ValueError, match="row 1 of the result is null"):
            frame("cpu", [1], a=np.ones((2, 3), "i4")).gpuvec.eval("sum(a)", out=np.zeros(2, "i8"))


def test_no_temporary_is_as_large_as_the_column():
    df, out = frame("cpu", a=random_values((40_000, 100))), np.empty((40_000, 100), "float32")
    tracemalloc.start()
    with threadpool_limits(1):
        df.gpuvec.eval("tanh((a - mean(a)) / norm(a)) * a", out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 4
