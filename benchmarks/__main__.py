"""Build the data, time arrowgpu beside each peer that is installed, and check every answer."""

import argparse
from pathlib import Path

import numpy as np

from arrowgpu.backends.cuda.runtime import availability
from benchmarks import chart, cpu_search, datasets, everyday_cpu, first_search
from benchmarks.peers import installed
from benchmarks.report import Report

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
    "duplicates",
    "resident",
    "sparse",
    "kernels",
    "features",
    "streaming",
    "transfers",
    "memory",
    "kmeans",
    "density",
    "maps",
    "pca",
    "indexes",
    "flight",
    "flight_changes",
    "first",
    "cpu",
    "everyday_cpu",
    "cudf",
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
    else:
        _on_gpu(report, arguments.only, arguments.data, arguments.charts)
    if not report.all_exact:
        raise SystemExit("some hits were not exact")


def _on_gpu(report: Report, parts: list[str], folder: Path, charts: Path | None) -> None:
    import cupy

    from benchmarks import (
        all_pairs,
        constraints,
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

    card = availability.describe("cuda")
    print(card)
    on_host = datasets.glosses(folder)
    rows, queries = map(cupy.asarray, on_host)
    if "headline" in parts:
        gpu_search.headline(report, rows, queries)
    if "shapes" in parts:
        gpu_search.shapes(report, rows, queries, folder)
        if charts:
            chart.draw(report.measurements, card, charts / "search.png")
    if "everyday" in parts:
        everyday.compare(report, everyday.columns_from(folder))
    if "narrow" in parts:
        everyday.narrow(report, everyday.columns_from(folder))
    if "awkward" in parts:
        gpu_search.awkward(report, rows, queries)
    if "scale" in parts:
        gpu_search.scale(report, rows, queries)
    if "matching" in parts:
        matching.compare(report, rows, queries)
    if "constraints" in parts:
        constraints.compare(report, rows, queries)
    if "maxsim" in parts:
        maxsim.compare(report, folder)
    if "duplicates" in parts:
        all_pairs.duplicates(report, rows)
    if "resident" in parts:
        all_pairs.resident(report, rows, queries)
    if "sparse" in parts:
        sparse_search.compare(report, folder)
    if "kernels" in parts:
        kernels.compare(rows)
    if "features" in parts:
        features.compare(report, rows)
    if "streaming" in parts:
        streaming.compare(report, rows, queries)
    if "transfers" in parts:
        transfers.compare(report, rows)
    if "memory" in parts:
        gpu_search.working_memory(rows, queries)
    if "kmeans" in parts:
        kmeans.compare(report, rows, queries)
    if "density" in parts:
        density.compare(report, rows, queries)
        density.agreement(report, rows, folder)
    if "pca" in parts:
        pca.compare(report, rows, queries, datasets.fashion_mnist(folder)[0])
    if "indexes" in parts:
        curves = indexes.compare(report, rows, queries)
        if charts:
            indexes.draw(curves, card, charts / "indexes.png")
    if "flight" in parts:
        flight.compare(report, rows, queries)
    if "flight_changes" in parts:
        flight_changes.compare(report, rows, queries)
    if "first" in parts:
        first_search.compare()
    if "cpu" in parts:
        cpu_search.compare(report, *on_host, "glosses")
    if "everyday_cpu" in parts:
        everyday_cpu.compare(report, folder)
    # Last, since importing cuML or cuDF changes CuPy's allocator.
    if "maps" in parts:
        maps.compare(report, rows, folder)
    if "cudf" in parts and installed("cudf"):
        from benchmarks import cudf_search

        cudf_search.compare(rows, queries)
        matching.compare_in_cudf(report, rows)
        features.compare_in_cudf(report, rows)


if __name__ == "__main__":
    main()
