"""How fast rows become a tensor column, and reach the GPU: `python -m benchmarks.conversion`."""

import argparse
import time

import numpy as np
import pandas as pd

import arrowgpu as ag
from arrowgpu.backends.cuda.runtime import availability
from benchmarks.timing import median_ms

SETTLING_SECONDS = 0.5
"""Copies need free cores, and BLAS's threads spin on all of them for a while after each call."""


def time_object_column(matrix: np.ndarray) -> None:
    # Each row is an allocation of its own, as when a model returns them one by one.
    objects = pd.Series([row.copy() for row in matrix])
    np.testing.assert_array_equal(ag.tensor(objects).stacked()[::997], matrix[::997])
    ours = median_ms(lambda: ag.tensor(objects))
    theirs = median_ms(lambda: np.stack(objects.to_numpy()))
    print(
        f"object column  ag.tensor {ours:8.1f} ms  np.stack {theirs:8.1f} ms  {ours / theirs:.2f}x the time"
    )


def time_upload(series: pd.Series, matrix: np.ndarray) -> None:
    import cupy

    np.testing.assert_array_equal(series.gpuvec.to_gpu().array[::997].stacked(), matrix[::997])
    time.sleep(SETTLING_SECONDS)
    ours = matrix.nbytes / 1e6 / median_ms(series.gpuvec.to_gpu)
    theirs = matrix.nbytes / 1e6 / median_ms(lambda: cupy.asarray(matrix))
    print(f"upload         to_gpu {ours:.1f} GB/s  cupy.asarray {theirs:.1f} GB/s  {ours / theirs:.2f}x")


def time_take(series: pd.Series) -> None:
    column = series.array
    for count in (10, 100_000):
        positions = np.random.default_rng(1).integers(0, len(column), count)
        elapsed = median_ms(lambda positions=positions: column.take(positions), repeats=21)
        print(f"take           {count:,} rows on {column.device} {elapsed:.3f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=384)
    arguments = parser.parse_args()
    matrix = np.random.default_rng(0).random((arguments.rows, arguments.width), dtype=np.float32)
    print(f"{arguments.rows:,} x {arguments.width} float32")
    time_object_column(matrix)
    series = pd.Series(ag.tensor(matrix))
    time_take(series)
    if reason := availability.why_unusable():
        print(f"no GPU figures: {reason}")
        return
    print(availability.describe(availability.require()))
    time_upload(series, matrix)
    time_take(series.gpuvec.to_gpu())


if __name__ == "__main__":
    main()
