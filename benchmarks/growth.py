"""Each call of the catalogue at two sizes: how its time and peak memory grow, beside what its job needs."""

import argparse
import gc
from collections.abc import Callable

from arrowgpu.backends.placement import work_device
from arrowgpu.vectors import cache
from benchmarks.report import figure
from benchmarks.timing import once_ms
from tests.catalogue.calls import CALLS, DISTINCT, NEED_A_GPU, NEED_DENSE_ROWS
from tests.catalogue.inputs import Inputs
from tests.peaks import peak_on

FACTOR = 10
# Each row is compared with every other, or with a fixed share of them. No call's memory may grow so.
ALL_PAIRS = (
    "dbscan",
    "duplicate",
    "knn_feature",
    "DBSCAN.fit",
    "NearestNeighbors.kneighbors",
    "radius_neighbors_graph",
)
# Sorting and the processor's caches account for this much beyond the job's own growth.
SLACK = 2.5
# Less than these tells nothing of growth.
_LEAST_MS, _LEAST_BYTES = 1.0, 1 << 20


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--rows", type=int, help="the smaller size (default 10,000; on a GPU 100,000)")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--kind", choices=["tensor", "sparse", "plain"], default="tensor")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names of the calls to run")
    given, device = parser.parse_args(), work_device("cpu")
    rows = given.rows or (10_000 if device == "cpu" else 100_000)
    names = [name for name in DISTINCT if any(part in name for part in given.only)]
    names = [name for name in names if device != "cpu" or name not in NEED_A_GPU]
    names = [name for name in names if given.kind != "sparse" or name not in NEED_DENSE_ROWS]

    print(f"{given.kind} columns of width {given.width} on {device}, at {FACTOR} times the rows.\n")
    print("| Call | Rows | ms | Time grew | The job grew | Peak MB | Memory grew | |\n" + "|---" * 8 + "|")
    inputs: dict[int, Inputs] = {}
    for name in names:
        needed = FACTOR**2 if _compares_all_pairs(name) else FACTOR
        # Preparing these takes all pairs too.
        small = rows // 10 if needed > FACTOR or name.startswith("HDBSCAN") else rows
        measured = []
        for count in (small, FACTOR * small):
            if count not in inputs:
                inputs[count] = Inputs("pandas", given.kind, device, count, given.width)
            measured.append(_measure(CALLS[name](inputs[count]), device))
        _print_line(name, small, needed, *measured)


def _compares_all_pairs(name: str) -> bool:
    return any(part in name for part in ALL_PAIRS) and not name.endswith("dbscan_clustering")


def _measure(call: Callable[[], object], device: str) -> tuple[float, int]:
    """The time and the peak of a first call, which finds its kernels compiled and no copies cached."""

    def forget() -> None:
        cache.evict(device)
        gc.collect()

    call()
    forget()
    with peak_on(device) as peak:
        call()
    times = []
    while len(times) < 3 and sum(times) < 1000:
        forget()
        times.append(once_ms(call))
    return min(times), peak.nbytes


def _print_line(
    name: str, rows: int, needed: int, small: tuple[float, int], large: tuple[float, int]
) -> None:
    too_fast = {
        "time": large[0] > SLACK * needed * max(small[0], _LEAST_MS),
        "memory": large[1] > SLACK * FACTOR * max(small[1], _LEAST_BYTES),
    }
    verdict = ", ".join(f"**{what} grew too fast**" for what, is_so in too_fast.items() if is_so)
    cells = [
        f"`{name}`",
        f"{rows:,}",
        f"{figure(small[0])} to {figure(large[0])}",
        f"{large[0] / small[0]:.1f}x",
        f"{needed}x",
        f"{small[1] / 1e6:.1f} to {large[1] / 1e6:.1f}",
        f"{large[1] / max(small[1], 1):.1f}x",
        verdict,
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
