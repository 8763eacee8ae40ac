"""Reading vectors from Parquet and from text, beside pyarrow and `json.loads`. No GPU is used."""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import arrowgpu as ag
from benchmarks.timing import median_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=384)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["parquet", "selections", "text"])
    options = parser.parse_args()
    matrix = np.random.default_rng(0).standard_normal((options.rows, options.width), np.float32)
    print(f"{options.rows:,} x {options.width} float32, {pa.cpu_count()} threads, pyarrow {pa.__version__}")
    print(f"{'':34}{'ours ms':>10}{'peer ms':>10}{'ours/peer':>11}  peer")
    with tempfile.TemporaryDirectory() as folder:
        if options.only in (None, "parquet"):
            _parquet(matrix, Path(folder) / "vectors.parquet", 5 * options.repeats)
        if options.only in (None, "selections"):
            _selections(matrix, Path(folder), 5 * options.repeats)
        if options.only in (None, "text"):
            _text(matrix, Path(folder), options.repeats)


def _parquet(matrix: np.ndarray, path: Path, repeats: int) -> None:
    ids, typed = np.arange(len(matrix)), ag.tensor(matrix, copy=False)
    lists = pa.array(typed).storage.cast(pa.list_(pa.float32()))
    writers = {
        "Parquet from ag.write": lambda: ag.write(pd.DataFrame({"id": ids, "embedding": typed}), path),
        "Parquet lists from pyarrow": lambda: pq.write_table(pa.table({"id": ids, "embedding": lists}), path),
    }
    for title, write in writers.items():
        write()
        peer_ms = median_ms(lambda: pq.read_table(path), repeats)
        _report(title, lambda: ag.read(path).embedding.array, matrix, repeats, "pq.read_table", peer_ms)


def _selections(matrix: np.ndarray, folder: Path, repeats: int) -> None:
    """Each beside a file that holds only what is asked for; the columns also beside the whole file."""
    ids = np.arange(len(matrix))
    two = pd.DataFrame({"id": ids, "embedding": ag.tensor(matrix[:, :32])})
    others = pd.DataFrame(matrix).add_prefix("other_")
    for suffix in ("parquet", "arrow"):
        wide, narrow = folder / f"wide.{suffix}", folder / f"narrow.{suffix}"
        ag.write(pd.concat([others, two], axis=1), wide)
        ag.write(two, narrow)
        title = f"2 of {matrix.shape[1] + 2} columns, .{suffix}"
        ours = partial(_embedding, wide, columns=list(two))
        for peer, path in (("ag.read of a file of those two", narrow), ("ag.read of all", wide)):
            _report(title, ours, matrix[:, :32], repeats, peer, median_ms(partial(ag.read, path), repeats))

    rows, table = len(matrix) // 20, ag.to_arrow(pd.DataFrame({"id": ids, "embedding": ag.tensor(matrix)}))
    pq.write_table(table, whole := folder / "groups.parquet", row_group_size=rows, use_dictionary=False)
    pq.write_table(table[:rows], piece := folder / "group.parquet", use_dictionary=False)
    peer = "ag.read of a file of those rows", median_ms(partial(ag.read, piece), repeats)
    ours = partial(_embedding, whole, filters=("id", "<", rows))
    _report("filters, 1 of 20 row groups", ours, matrix[:rows], repeats, *peer)


def _embedding(path: Path, **options: object) -> object:
    return ag.read(path, **options).embedding.array


def _text(matrix: np.ndarray, folder: Path, repeats: int) -> None:
    rows = [json.dumps(row.tolist()) for row in matrix]

    def loads_each() -> None:
        # The peer keeps nothing and builds no array, so this is the least that it could cost.
        for row in rows:
            json.loads(row)

    peer = "json.loads, row by row", median_ms(loads_each, repeats)
    _report("Python strings to ag.tensor", lambda: ag.tensor(rows), matrix, repeats, *peer)
    files = {
        "vectors.csv": ("id,embedding\n", '{},"{}"\n'),
        "vectors.jsonl": ("", '{{"id": {}, "embedding": {}}}\n'),
    }
    for name, (header, line) in files.items():
        path = folder / name
        with path.open("w") as file:
            file.write(header)
            file.writelines(line.format(*numbered) for numbered in enumerate(rows))
        _report(f"ag.read of {name}", lambda path=path: ag.read(path).embedding.array, matrix, repeats, *peer)
        path.unlink()


def _report(title: str, ours: Callable, matrix: np.ndarray, repeats: int, peer: str, peer_ms: float) -> None:
    if not np.array_equal(ours().stacked(), matrix):
        raise SystemExit(f"{title}: the values read are not those written")
    ours_ms = median_ms(ours, repeats)
    print(f"{title:34}{ours_ms:10.1f}{peer_ms:10.1f}{ours_ms / peer_ms:11.2f}  {peer}", flush=True)


if __name__ == "__main__":
    main()
