"""What a search costs on a cuDF frame, beside the same search on a pandas frame with a device column."""

import numpy as np
import pandas as pd

import arrowgpu as ag
from benchmarks.timing import median_ms, once_ms


def compare(rows, queries) -> None:
    """`rows` and `queries` are CuPy arrays. Prints the timings; raises if hits differ or memory is copied."""
    import cudf
    import pylibcudf as plc

    in_pandas = pd.DataFrame({"id": np.arange(len(rows)), "embedding": ag.tensor(rows)}, copy=False)
    in_cudf = cudf.DataFrame({"id": np.arange(len(rows))})
    in_cudf["embedding"] = cudf.Series.from_pylibcudf(plc.Column.from_cuda_array_interface(rows))

    print(f"{'search, k=10, ms':<20}{'cuDF first':>12}{'cuDF':>10}{'pandas':>10}{'difference':>12}")
    for label, asked, repeats in (("1 query", queries[0], 25), (f"{len(queries):,} queries", queries, 5)):
        first = once_ms(lambda asked=asked: in_cudf.gpuvec.search(asked))
        on_cudf = median_ms(lambda asked=asked: in_cudf.gpuvec.search(asked), repeats)
        on_pandas = median_ms(lambda asked=asked: in_pandas.gpuvec.search(asked), repeats)
        print(f"{label:<20}{first:>12.2f}{on_cudf:>10.2f}{on_pandas:>10.2f}{on_cudf - on_pandas:>+12.2f}")
        _check_same_hits(in_cudf.gpuvec.search(asked), in_pandas.gpuvec.search(asked))
    print("cuDF's hits, distances and vectors equal pandas'")

    values = in_cudf["embedding"].to_pylibcudf()[0].child(1)
    _check_same_memory("cuDF to pandas", ag.to_pandas(in_cudf), values.data().ptr)
    _check_same_memory("pandas to cuDF", ag.to_cudf(in_pandas), _address(in_pandas))


def _check_same_hits(from_cudf, from_pandas) -> None:
    for name in ("id", "_distance"):
        np.testing.assert_array_equal(from_cudf[name].to_numpy(), from_pandas[name].to_numpy(), name)
    if not (from_cudf["embedding"].gpuvec.to_cupy() == from_pandas["embedding"].gpuvec.to_cupy()).all():
        raise AssertionError("cuDF's hits carry other vectors than pandas'")


def _check_same_memory(direction: str, converted, expected: int) -> None:
    if _address(converted) != expected:
        raise AssertionError(f"{direction}: the vectors moved from {expected:#x} to {_address(converted):#x}")
    print(f"{direction}: the vectors stay at {expected:#x}")


def _address(frame) -> int:
    return frame["embedding"].gpuvec.to_cupy(copy=False).data.ptr
