"""Estimates for a T4 and an L4, made on a Hopper card that stands in for each under Nsight Compute.

It counts each verb's instructions and bytes, and divides them by the card's published rates.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import arrowgpu as ag
from benchmarks import datasets, everyday_columns
from benchmarks.report import figure
from benchmarks.timing import median_ms, once_ms


class Rates(NamedTuple):
    """A second, with a fused multiply-add as one operation. From NVIDIA's data sheets, without sparsity."""

    float64: float
    instructions: float
    int8: float
    float16: float
    bytes: float
    int8_each: int
    """The multiply-adds of one tensor-core instruction."""


_WARP = 32
RATES = {
    "t4": Rates(8.1e12 / 2 / 32, 8.1e12, 130e12 / 2, 65e12 / 2, 320e9, 8 * 8 * 16),
    "l4": Rates(30.3e12 / 2 / 64, 30.3e12 / 2, 242e12 / 2, 121e12 / 2, 300e9, 16 * 8 * 32),
}
_METRICS = {
    "float64": "sm__inst_executed_pipe_fp64.sum",
    # This pipe has the conversions to and from float64. All its work is counted, which overstates float64.
    "conversions": "sm__inst_executed_pipe_xu.sum",
    "float64_tensor": "sm__ops_path_tensor_src_fp64.sum",
    "int8": "sm__inst_executed_pipe_tensor_op_imma.sum",
    "float16": "sm__ops_path_tensor_src_fp16.sum",
    "all": "sm__inst_executed.sum",
    "bytes": "dram__bytes.sum",
    "busy": "sm__cycles_active.max",
    "clock": "sm__cycles_elapsed.avg.per_second",
}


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
    yield "1% of the rows pass a filter, 1 query", search(frame, 1, where=ids % 100 == 0)
    yield "The same, 1,000 queries", search(frame, 1000, where=ids % 100 == 0)
    yield "500 rows pass a filter, 1,000 queries", search(frame, 1000, where=ids % 2000 == 0)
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
    """Times each verb into a file. With none, makes one call of each a range for the profiler."""
    import cupy

    found = {}
    for name, verb in verbs(folder):
        if times is not None:
            found[name] = median_ms(verb, 3)
            continue
        once_ms(verb)
        cupy.cuda.profiler.start()
        once_ms(verb)
        cupy.cuda.profiler.stop()
    if times is not None:
        times.write_text(json.dumps(found))


def _counts_by_verb(log: Path) -> list[dict[str, float]]:
    names, by_verb = {metric: name for name, metric in _METRICS.items()}, defaultdict(dict)
    for row in csv.DictReader(line for line in log.read_text().splitlines() if line.startswith('"')):
        by_verb[row["ID"]][names[row["Metric Name"]]] = float(row["Metric Value"].replace(",", ""))
    return list(by_verb.values())


def _estimate(counts: dict[str, float], wall_ms: float, rates: Rates) -> list[str]:
    """A verb takes its float64 time, the longest of its kernels' other needs, and its time outside them."""
    operations = _WARP * (counts["float64"] + counts["conversions"]) + counts["float64_tensor"] / 2
    int8, float16 = counts["int8"] * rates.int8_each, counts["float16"] / 2
    tensor, float64 = int8 / rates.int8 + float16 / rates.float16, 1e3 * operations / rates.float64
    other = 1e3 * max(counts["bytes"] / rates.bytes, tensor, _WARP * counts["all"] / rates.instructions)
    outside = max(0, wall_ms - 1e3 * counts["busy"] / counts["clock"])
    whole = float64 + other + outside
    figures = operations / 1e6, (int8 + float16) / 1e9, counts["bytes"] / 1e6, outside, whole
    return [*map(figure, figures), f"{float64 / whole:.0%}"]


def estimate(card: str, folder: Path, keep: Path) -> None:
    times, log = keep / f"{card}.json", keep / f"{card}.csv"
    program = [sys.executable, "-m", __spec__.name, "--data", str(folder), "--run"]
    # Replaying each kernel by itself would save and restore the whole column every time.
    profiler = ["ncu", "--replay-mode=app-range", "--clock-control=none", "--csv", "--print-units=base"]
    profiler += [f"--metrics={','.join(_METRICS.values())}", f"--log-file={log}"]
    for command in ([*program, "--times", str(times)], profiler + program):
        subprocess.run(command, env=os.environ | {"ARROWGPU_CUDA_CARD": card}, check=True)
    print(
        f"\n### As a {card.upper()}\n\n| Work | Float64 operations, millions | Tensor-core ones, billions "
        f"| MB | Outside kernels, ms | Estimate, ms | In float64 |\n{'|---' * 7}|"
    )
    for (name, wall_ms), counts in zip(
        json.loads(times.read_text()).items(), _counts_by_verb(log), strict=True
    ):
        print(f"| {' | '.join([name, *_estimate(counts, wall_ms, RATES[card])])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slow_cards", description=__doc__)
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/arrowgpu-benchmarks")
    parser.add_argument("--cards", nargs="+", choices=RATES, default=list(RATES))
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the counts")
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
