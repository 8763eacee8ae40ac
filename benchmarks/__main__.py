"""Build the data, time arrowgpu beside each peer that is installed, and check every answer."""

import argparse
import gc
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import numpy as np

from arrowgpu.backends.cuda.runtime import availability
from benchmarks import chart, cpu_search, datasets, everyday_cpu, first_search
from benchmarks.peers import installed
from benchmarks.report import Report
from benchmarks.timing import free_memory

PARTS = (
    "headline",
    "shapes",
    "everyday",
    "narrow",
    "awkward",
    "scale",
    "matching",
    "constraints",
    "maxsim",
    "sparse",
    "kernels",
    "features",
    "streaming",
    "transfers",
    "memory",
    "kmeans",
    "density",
    "pca",
    "indexes",
    "flight",
    "flight_changes",
    "first",
    "duplicates",
    "resident",
    # After the other work on the GPU, since importing cuML or cuDF changes CuPy's allocator.
    "maps",
    "cudf",
    "cpu",
    "everyday_cpu",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parser.add_argument("--data", type=Path, default=Path.home() / ".cache/arrowgpu-benchmarks")
    parser.add_argument("--fetch-only", action="store_true", help="fill the data folder and stop")
    parser.add_argument("--charts", type=Path, help="draw search.png and indexes.png into this folder")
    arguments = parser.parse_args()

    datasets.fetch(arguments.data)
    if arguments.fetch_only:
        return
    report = Report()
    if reason := availability.why_unusable():
        print(f"Only the CPU is measured, and on Fashion-MNIST, since {reason}.")
        rows, queries = datasets.fashion_mnist(arguments.data)
        # Mirror images make up the count.
        mirrored = rows.reshape(-1, 28, 28)[:, :, ::-1].reshape(rows.shape)
        cpu_search.compare(report, np.concatenate([rows, mirrored]), queries, "Fashion-MNIST")
        if "everyday_cpu" in arguments.only:
            everyday_cpu.compare(report, arguments.data)
    elif failed := _on_gpu(report, sorted(arguments.only, key=PARTS.index), arguments.data, arguments.charts):
        raise SystemExit(f"these parts failed: {', '.join(failed)}")
    if not report.all_exact:
        raise SystemExit("some hits were not exact")


def _on_gpu(report: Report, names: list[str], folder: Path, charts: Path | None) -> list[str]:
    """The names of the parts that failed. A whole run is too long to lose to one of them."""
    card = availability.describe(availability.require())
    print(card)
    parts, failed = _parts(report, folder, charts, card), []
    for name in names:
        started = time.perf_counter()
        try:
            parts[name]()
        except Exception:
            traceback.print_exc()
            failed.append(name)
        gc.collect()
        free_memory()
        print(f"\n`{name}` took {time.perf_counter() - started:.0f} s.", flush=True)
    return failed


def _parts(report: Report, folder: Path, charts: Path | None, card: str) -> dict[str, Callable[[], None]]:
    import cupy

    from benchmarks import (
        all_pairs,
        constraints,
        cudf_search,
        density,
        everyday,
        features,
        flight,
        flight_changes,
        gpu_search,
        indexes,
        kernels,
        kmeans,
        maps,
        matching,
        maxsim,
        pca,
        sparse_search,
        streaming,
        transfers,
    )

    on_host = datasets.glosses(folder)
    rows, queries = map(cupy.asarray, on_host)

    def shapes() -> None:
        gpu_search.shapes(report, rows, queries, folder)
        if charts:
            chart.draw(report.measurements, card, charts / "search.png")

    def clusters() -> None:
        density.compare(report, rows, queries)
        density.agreement(report, rows, folder)

    def curves() -> None:
        measured = indexes.compare(report, rows, queries)
        if charts:
            indexes.draw(measured, card, charts / "indexes.png")

    def in_cudf() -> None:
        if installed("cudf"):
            cudf_search.compare(rows, queries)
            matching.compare_in_cudf(report, rows)
            features.compare_in_cudf(report, rows)

    return {
        "headline": lambda: gpu_search.headline(report, rows, queries),
        "shapes": shapes,
        "everyday": lambda: everyday.compare(report, everyday.columns_from(folder)),
        "narrow": lambda: everyday.narrow(report, everyday.columns_from(folder)),
        "awkward": lambda: gpu_search.awkward(report, rows, queries),
        "scale": lambda: gpu_search.scale(report, rows, queries),
        "matching": lambda: matching.compare(report, rows, queries),
        "constraints": lambda: constraints.compare(report, rows, queries),
        "maxsim": lambda: maxsim.compare(report, folder),
        "sparse": lambda: sparse_search.compare(report, folder),
        "kernels": lambda: kernels.compare(rows),
        "features": lambda: features.compare(report, rows),
        "streaming": lambda: streaming.compare(report, rows, queries),
        "transfers": lambda: transfers.compare(report, rows),
        "memory": lambda: gpu_search.working_memory(rows, queries),
        "kmeans": lambda: kmeans.compare(report, rows, queries),
        "density": clusters,
        "pca": lambda: pca.compare(report, rows, queries, datasets.fashion_mnist(folder)[0]),
        "indexes": curves,
        "flight": lambda: flight.compare(report, rows, queries),
        "flight_changes": lambda: flight_changes.compare(report, rows, queries),
        "first": first_search.compare,
        "duplicates": lambda: all_pairs.duplicates(report, rows),
        "resident": lambda: all_pairs.resident(report, rows, queries),
        "maps": lambda: maps.compare(report, rows, folder),
        "cudf": in_cudf,
        "cpu": lambda: cpu_search.compare(report, *on_host, "glosses"),
        "everyday_cpu": lambda: everyday_cpu.compare(report, folder),
    }


if __name__ == "__main__":
    main()
