"""Each call of the catalogue at two sizes: how its time and peak memory grow, beside what its job needs."""

import argparse
import gc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from arrowgpu.backends.placement import work_device
from arrowgpu.vectors import cache
from benchmarks.report import figure
from benchmarks.timing import once_ms
from tests.catalogue.calls import CALLS, DISTINCT, NEED_A_GPU, NEED_DENSE_ROWS, OTHER_WAYS
from tests.catalogue.inputs import Inputs
from tests.peaks import peak_on

FACTOR = 10
# Each row is compared with every other, or with a fixed share of them. No call's memory may grow so.
ALL_PAIRS = (
    "dbscan",
    "duplicate",
    "knn_feature",
    "DBSCAN.fit",
    "HDBSCAN.predict",
    "NearestNeighbors.kneighbors",
    "radius_neighbors_graph",
    "silhouette",
    "umap",
    "UMAP",
    "join that excludes",
    "one to one, all rows",
)
# Sorting and the processor's caches account for this much beyond the job's own growth.
SLACK = 2.5
# Less than these tells nothing of growth.
_LEAST_MS, _LEAST_BYTES = 1.0, 1 << 20


def _pooling(x: Inputs) -> Callable[[], object]:
    lists = np.array_split(x.positions, x.count // 10)
    return partial(x.on_series.gather, lists, reduce="mean", weights=np.array_split(x.weights, len(lists)))


def _by_duration(x: Inputs) -> Callable[[], object]:
    frame = x.frame.assign(time=pd.to_timedelta(x.positions // 100, "s"))
    return partial(frame.gpuvec.rolling_mean, f"{x.count // 1000}s", order_by="time", closed="left")


def _excluding(x: Inputs) -> Callable[[], object]:
    return partial(x.on_frame.search, x.queries, exclude={"id": np.array_split(x.positions, len(x.queries))})


def _one_to_one(x: Inputs) -> Callable[[], object]:
    others = x.held(x.rows + np.float32(0.01), x.kind, {})
    return partial(x.on_frame.join_nearest, others, one_to_one=True, columns=["id"])


# Here an argument grows with the rows too: the lists, the windows, the groups or the other frame.
GROWING: dict[str, Any] = {
    "gather of many lists": _pooling,
    "rolling_mean of a tenth of the rows": lambda x: partial(x.on_frame.rolling_mean, x.count // 10),
    "rolling_mean of a tenth of the time": _by_duration,
    "rolling_mean of a group for each row": lambda x: partial(x.on_frame.rolling_mean, by="id"),
    "cumsum": lambda x: x.series.cumsum,
    "search that excludes many": _excluding,
    "search distinct in few groups": lambda x: partial(x.on_frame.search, x.queries, distinct="blob"),
    "search past a quarter of the rows": lambda x: partial(x.on_frame.search, x.queries, min_distance=20),
    "join one to one, all rows": _one_to_one,
}
_FOR_DENSE_ROWS = "rolling_mean", "cumsum", "maxsim"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--rows", type=int, help="the smaller size (default 10,000; on a GPU 100,000)")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--kind", choices=["tensor", "sparse", "plain"], default="tensor")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names of the calls to run")
    given, device = parser.parse_args(), work_device("cpu")
    rows = given.rows or (10_000 if device == "cpu" else 100_000)
    calls = {name: CALLS[name] for name in DISTINCT} | OTHER_WAYS | GROWING
    names = [name for name in calls if any(part in name for part in given.only)]
    names = [name for name in names if device != "cpu" or name not in NEED_A_GPU]
    if given.kind == "sparse":
        names = [
            n for n in names if n not in NEED_DENSE_ROWS and not any(part in n for part in _FOR_DENSE_ROWS)
        ]
    if given.kind == "plain":
        names = [name for name in names if name != "cumsum"]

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
            measured.append(_measure(calls[name](inputs[count]), device))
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
