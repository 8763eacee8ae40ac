"""Estimates for a T4 and an L4, made on a Hopper card that stands in for each under Nsight Compute.

It counts each kernel's instructions and bytes, and divides them by the card's published rates.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import arrowgpu as ag
from benchmarks import datasets, everyday_columns
from benchmarks.report import figure
from benchmarks.timing import median_ms


class Rates(NamedTuple):
    """A second, with a fused multiply-add as one operation. From NVIDIA's data sheets, without sparsity."""

    multiprocessors: int
    float64: float
    float32: float
    int8: float
    float16: float
    bytes: float
    int8_each: int
    """The multiply-adds of one tensor-core instruction, as is the next."""
    float16_each: int


RATES = {
    "t4": Rates(40, 8.1e12 / 2 / 32, 8.1e12 / 2, 130e12 / 2, 65e12 / 2, 320e9, 8 * 8 * 16, 16 * 8 * 8),
    "l4": Rates(58, 30.3e12 / 2 / 64, 30.3e12 / 2, 242e12 / 2, 121e12 / 2, 300e9, 16 * 8 * 32, 16 * 8 * 16),
}
_METRICS = {
    "float64": "sm__inst_executed_pipe_fp64.sum",
    # This pipe has the conversions to and from float64. All its work is counted, which overstates float64.
    "conversions": "sm__inst_executed_pipe_xu.sum",
    "float64_tensor": "sm__ops_path_tensor_src_fp64.sum",
    "int8": "sm__inst_executed_pipe_tensor_op_imma.sum",
    "float16": "sm__inst_executed_pipe_tensor_op_hmma.sum",
    "all": "sm__inst_executed.sum",
    "bytes": "dram__bytes.sum",
    "blocks": "launch__grid_size",
    "nanoseconds": "gpu__time_duration.sum",
}
_MARKER = "next_verb"


def verbs(folder: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    import cupy

    from benchmarks.gpu_search import frame_of

    rows, queries = map(cupy.asarray, datasets.glosses(folder))
    frame, small = frame_of(rows), frame_of(rows[:10_000])
    column, y, ids = frame["embedding"], rows @ queries[0], np.arange(len(rows))

    def search(within: object, count: int, **options: object) -> Callable[[], object]:
        return partial(ag.gpuvec(within).search, queries[:count], k=10, metric="cosine", **options)

    yield "Search, 10,000 queries", search(frame, 10_000)
    yield "Search, 1 query", search(frame, 1)
    yield "The first search of a column, 1 query", lambda: search(frame_of(rows), 1)()
    yield "Search of 10,000 rows, 1 query", search(small, 1)
    yield "Search of 10,000 rows, 1,000 queries", search(small, 1000)
    for every, count in ((100, 1), (100, 1000), (2000, 1000)):
        yield (
            f"Filter passing {1 / every:.2%}, {count:,} queries",
            search(frame, count, where=ids % every == 0),
        )
    repeated = everyday_columns.make("near_copies", cupy, len(rows), base=rows)
    yield "The first search of near copies, 10,000 queries", lambda: search(frame_of(repeated), 10_000)()
    for clusters in (8, 1024):
        means = ag.KMeans(clusters, max_iter=20, tol=0, random_state=0)
        yield (
            f"k-means, {clusters:,} centres, 20 rounds",
            lambda means=means: means.fit(frame_of(rows).embedding),
        )
    pca, ridge = ag.PCA(64), ag.Ridge()
    yield "PCA fit", partial(pca.fit, column)
    yield "PCA transform, 64 components", partial(pca.transform, column)
    yield "Ridge fit", partial(ridge.fit, column, y)
    yield "Ridge predict", partial(ridge.predict, column)
    for metric in ("euclidean", "cosine"):
        yield (
            f"`pairwise` with 256 rows, {metric}",
            partial(column.gpuvec.pairwise, queries[:256], metric=metric),
        )


def _run_verbs(folder: Path, times: Path | None) -> None:
    """Times each verb into a file. With none, marks one call of each for the profiler."""
    import cupy

    marker, found = cupy.RawKernel(f'extern "C" __global__ void {_MARKER}() {{}}', _MARKER), {}
    for name, verb in verbs(folder):
        if times is not None:
            found[name] = median_ms(verb, 3)
            continue
        verb()
        cupy.cuda.profiler.start()
        marker((1,), (1,), ())
        verb()
        cupy.cuda.runtime.deviceSynchronize()
        cupy.cuda.profiler.stop()
    if times is not None:
        times.write_text(json.dumps(found))


def _kernels_by_verb(log: Path) -> list[list[dict]]:
    lines = [line for line in log.read_text().splitlines() if line.startswith('"')]
    by_verb: list[list[dict]] = []
    # The first row has the units.
    for row in list(csv.DictReader(lines))[1:]:
        if row["Kernel Name"].startswith(_MARKER):
            by_verb.append([])
        else:
            counts = {name: float(row[metric].replace(",", "")) for name, metric in _METRICS.items()}
            by_verb[-1].append(counts | {"name": row["Kernel Name"].partition("(")[0][:40]})
    return by_verb


def _estimate(kernels: list[dict], wall_ms: float, rates: Rates) -> list[str]:
    """A kernel takes its float64 time, and then the longest of its other needs. Counts are of warps."""
    totals, in_float64 = Counter[str](), Counter[str]()
    for kernel in kernels:
        operations = 32 * (kernel["float64"] + kernel["conversions"]) + kernel["float64_tensor"] / 2
        busy_share = min(1, kernel["blocks"] / rates.multiprocessors)
        in_float64[kernel["name"]] += 1e3 * operations / rates.float64 / busy_share
        tensor = kernel["int8"] * rates.int8_each / rates.int8
        tensor += kernel["float16"] * rates.float16_each / rates.float16
        other = max(
            kernel["bytes"] / rates.bytes, max(tensor, 32 * kernel["all"] / rates.float32) / busy_share
        )
        totals.update(float64=operations / 32, tensor=kernel["int8"] + kernel["float16"], other=1e3 * other)
        totals.update(bytes=kernel["bytes"], here=kernel["nanoseconds"] / 1e6)
    outside, float64 = max(0, wall_ms - totals["here"]), in_float64.total()
    whole = float64 + totals["other"] + outside
    counts = totals["float64"] / 1e6, totals["tensor"] / 1e6, totals["bytes"] / 1e6
    most = ", ".join(f"{name} {figure(ms)}" for name, ms in in_float64.most_common(3))
    return [*map(figure, (*counts, outside, whole)), f"{float64 / whole:.0%}", most]


def estimate(card: str, folder: Path, keep: Path) -> None:
    times, log = keep / f"{card}.json", keep / f"{card}.csv"
    program = [sys.executable, "-m", __spec__.name, "--data", str(folder), "--run"]
    profiler = ["ncu", "--profile-from-start=off", "--clock-control=none", "--csv", "--page=raw"]
    profiler += ["--print-units=base", f"--metrics={','.join(_METRICS.values())}", f"--log-file={log}"]
    for command in ([*program, "--times", str(times)], profiler + program):
        subprocess.run(command, env=os.environ | {"ARROWGPU_CUDA_CARD": card}, check=True)
    print_estimates(card, keep)


def print_estimates(card: str, keep: Path) -> None:
    print(
        f"\n### As a {card.upper()}\n\n| Work | Float64 instructions, millions | Tensor-core ones | MB "
        f"| Outside kernels, ms | Estimate, ms | In float64 | Most of it in, ms |\n{'|---' * 8}|"
    )
    times, by_verb = json.loads((keep / f"{card}.json").read_text()), _kernels_by_verb(keep / f"{card}.csv")
    for (name, wall_ms), kernels in zip(times.items(), by_verb, strict=True):
        print(f"| {' | '.join([name, *_estimate(kernels, wall_ms, RATES[card])])} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slow_cards", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/arrowgpu-benchmarks")
    parser.add_argument("--cards", nargs="+", choices=RATES, default=list(RATES))
    parser.add_argument("--keep", type=Path, help="a folder in which to leave each kernel's counts")
    parser.add_argument("--run", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--times", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.run:
        return _run_verbs(given.data, given.times)
    with tempfile.TemporaryDirectory() as temporary:
        for card in given.cards:
            estimate(card, given.data, given.keep or Path(temporary))


if __name__ == "__main__":
    main()
