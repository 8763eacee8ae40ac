"""Elementwise work, reductions, gather and scatter, beside a plain copy, CuPy and cuSPARSE."""

import statistics
from collections.abc import Callable, Iterator

import cupy
import cupyx
import numpy as np
import pandas as pd

import arrowgpu as ag
from arrowgpu.backends.selection import backend_for
from arrowgpu.vectors.sparse_csr import Csr
from benchmarks.cusparse_vectors import SparseVector
from benchmarks.report import figure
from benchmarks.timing import median_ms, once_ms

GROUPS = 1000
Call = Callable[[], object]


def compare(rows: cupy.ndarray) -> None:
    """`rows` is a float32 matrix. Other widths are the same values cut differently, and so the same bytes."""
    print("\n### Memory-bound work\n")
    print("| Column | Work | ms | First call | Copy, ms | Times the copy | CuPy, ms |")
    print("|---|---|---|---|---|---|---|")
    flat = rows.reshape(-1)
    for matrix in (
        rows,
        *(flat[: flat.size // width * width].reshape(-1, width) for width in (100, 4096, 3)),
    ):
        time_column(matrix)
    time_column(rows.astype(np.float16))

    print("\n### Gather and scatter of elements, kernel against kernel\n")
    print("| Values | Indices | Entries a row | Work | ms | Our time over cuSPARSE's |\n" + "|---" * 6 + "|")
    for value_type, index_type, per_row in [
        ("float32", "int32", 2),
        ("float32", "int32", 8),
        ("float32", "int32", 64),
        ("float32", "int64", 8),
        ("float16", "int32", 8),
        ("float16", "int32", 64),
        ("float16", "int32", 192),
        ("float64", "int64", 64),
    ]:
        time_elements(rows.astype(value_type, copy=False), np.dtype(index_type), min(per_row, rows.shape[1]))


def time_column(matrix: cupy.ndarray) -> None:
    target = cupy.empty_like(matrix)
    copy_ms = median_ms(lambda: target.data.copy_from_device_async(matrix.data, matrix.nbytes), 9)
    name = f"{len(matrix):,} x {matrix.shape[1]:,} {matrix.dtype}"
    for work, ours, theirs in _work_on(matrix):
        first_ms, ms = once_ms(ours), median_ms(ours, 9)
        peer = figure(median_ms(theirs, 3)) if theirs else ""
        cells = name, work, figure(ms), figure(first_ms), figure(copy_ms), f"{ms / copy_ms:.2f}", peer
        print(f"| {' | '.join(cells)} |", flush=True)


def _work_on(x: cupy.ndarray) -> Iterator[tuple[str, Call, Call | None]]:
    count, width = x.shape
    df = pd.DataFrame({"id": np.arange(count), "x": ag.tensor(x)}, copy=False)
    column, out = df.x, cupy.empty(count, np.float32)
    mu, sd = (cupy.asarray(np.asarray(row)) for row in (column.mean(), column.std()))
    yield "normalize", column.gpuvec.normalize, lambda: x / cupy.linalg.norm(x, axis=1, keepdims=True)
    yield (
        "eval of tanh((x - mu) / sd)",
        lambda: df.gpuvec.eval("tanh((x - mu) / sd)", {"mu": mu, "sd": sd}),
        lambda: cupy.tanh((x - mu) / sd),
    )
    yield "row_sum into out", lambda: column.gpuvec.row_sum(out=out), lambda: x.sum(1, np.float32, out)
    yield "norm into out", lambda: column.gpuvec.norm(out=out), lambda: cupy.linalg.norm(x, axis=1)
    yield "mean of the column", column.mean, None

    keys = cupy.random.default_rng(0).integers(0, GROUPS, count, np.int32)
    grouped = column.groupby(pd.Categorical.from_codes(keys.get(), range(GROUPS)), observed=False)
    # A groupby keeps its grouping, so only the first call pays for that.
    yield f"mean of {GROUPS:,} groups", grouped.mean, lambda: _group_sums(x, keys)
    if width < 8:
        return

    order = np.random.default_rng(0).permutation(count)
    on_device = cupy.asarray(order)
    yield "gather of a permutation", lambda: column.gpuvec.gather(on_device), lambda: x[on_device]
    yield "gather, positions on the host", lambda: column.gpuvec.gather(order), None
    yield (
        "scatter of every row",
        lambda: column.gpuvec.scatter(on_device, column),
        lambda: _scattered(x, on_device),
    )
    yield "scatter, adding", lambda: column.gpuvec.scatter(on_device, column, "add"), None


def _group_sums(x: cupy.ndarray, keys: cupy.ndarray) -> cupy.ndarray:
    sums = cupy.zeros((GROUPS, x.shape[1]), x.dtype)
    cupyx.scatter_add(sums, keys, x)
    return sums


def _scattered(x: cupy.ndarray, positions: cupy.ndarray) -> cupy.ndarray:
    result = x.copy()
    result[positions] = x
    return result


def time_elements(matrix: cupy.ndarray, index_type: np.dtype, per_row: int) -> None:
    """Each row has one entry at random in each of `per_row` equal parts. cuSPARSE sees one long vector."""
    count, width = matrix.shape
    part = width // per_row
    indices = cupy.random.default_rng(0).integers(0, part, (count, per_row)) + cupy.arange(per_row) * part
    flat_indices = (indices + cupy.arange(count)[:, None] * width).astype(index_type).ravel()
    offsets = cupy.arange(count + 1, dtype=index_type) * per_row
    entries = Csr(offsets, indices.astype(index_type).ravel(), cupy.empty(count * per_row, matrix.dtype))
    backend, theirs = backend_for(f"cuda:{matrix.device.id}"), cupy.empty_like(entries.values)
    # What is scattered is what was gathered, so the matrix keeps its values.
    with SparseVector(matrix.ravel(), flat_indices, theirs) as vector:
        for work, ours, peer in [
            ("gather_elements", lambda: backend.gather_elements(matrix, entries), vector.gather),
            ("scatter_elements", lambda: backend.scatter_elements(matrix, entries, False), vector.scatter),
        ]:
            # In turns, since the card drifts by more than some of these differ.
            times = np.array([(kernel_ms(ours), kernel_ms(peer)) for _ in range(7)])
            ms, ratio = np.median(times[:, 0]), np.median(times[:, 0] / times[:, 1])
            cells = matrix.dtype, index_type, per_row, work, figure(ms), f"{ratio:.3f}"
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
            if not cupy.array_equal(entries.values, theirs):
                raise SystemExit(f"{work} and cuSPARSE disagree")


def kernel_ms(queue: Call, repeats: int = 9) -> float:
    """The median time between events in a queue that stays full, so that no launch is waited for."""
    events = [cupy.cuda.Event() for _ in range(repeats + 1)]
    queue()
    for event in events:
        queue()
        event.record()
    events[-1].synchronize()
    return statistics.median(map(cupy.cuda.get_elapsed_time, events[:-1], events[1:]))
