"""A search with a triple, beside one with pandas' own mask: `python -m benchmarks.filters`."""

import argparse
import datetime as dt
import operator
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import arrowgpu as ag
from arrowgpu.accessor.arguments.where import allowed_rows
from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.frames.libraries import adapt
from benchmarks.timing import once_ms

OWN: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "in": pd.Series.isin,
}


def cases(count: int) -> Iterator[tuple[str, pd.Series, Any, list[Any]]]:
    """Each column's name, the column, one literal and a list of them."""
    codes = np.random.default_rng(0).integers(1000, size=count)
    some = np.arange(0, 1000, 20)
    words = np.array([f"topic {code:03}" for code in range(1000)], object)
    days = pd.date_range("2022-01-01", periods=1000)
    yield "integer", pd.Series(codes), 500, some.tolist()
    yield "float", pd.Series(codes / 8), 62.5, (some / 8).tolist()
    yield "text", pd.Series(words[codes]), words[500], list(words[some])
    yield "categorical", pd.Series(pd.Categorical(words[codes], ordered=True)), words[500], list(words[some])
    yield "date", pd.Series(days[codes]), "2023-05-16", list(days[some])
    ids = np.random.default_rng(2).integers(2**62, size=count)
    yield "64-bit ids", pd.Series(ids), int(ids[0]), ids[::10].tolist()
    yield "nullable integer", pd.Series(codes, dtype="Int64").mask(codes == 7), 500, some.tolist()
    yield "text objects", pd.Series(words[codes], dtype=object), words[500], list(words[some])
    yield "date objects", pd.Series(days.date[codes]), dt.date(2023, 5, 16), list(days.date[some])


def with_mask(frame: pd.DataFrame, query: np.ndarray, op: str, value: Any) -> pd.DataFrame:
    return frame.gpuvec.search(query, where=OWN[op](frame["x"], value), columns=["id"])


def with_triple(frame: pd.DataFrame, query: np.ndarray, op: str, value: Any) -> pd.DataFrame:
    return frame.gpuvec.search(query, where=("x", op, value), columns=["id"])


def own_mask(frame: pd.DataFrame, op: str, value: Any) -> Any:
    """The filter's share of `with_mask`. It is most of a search on a GPU."""
    return allowed_rows(adapt(frame), OWN[op](frame["x"], value))


def our_mask(frame: pd.DataFrame, op: str, value: Any) -> Any:
    return allowed_rows(adapt(frame), ("x", op, value))


def processor_ms(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return (time.process_time() - start) * 1e3


def least_ms(calls: list[Callable[[], object]], repeats: int, timer: Callable[[Any], float]) -> np.ndarray:
    """The calls take turns, so that each meets the same noise."""
    return np.array([[timer(call) for call in calls] for _ in range(repeats)]).min(axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=25)
    arguments = parser.parse_args()
    rows = np.random.default_rng(1).random((arguments.rows, arguments.width), dtype=np.float32)
    on_gpu = availability.why_unusable() is None
    vectors = ag.tensor(rows).to_device("cuda" if on_gpu else "cpu")
    device = availability.describe(availability.require()) if on_gpu else "the CPU, in processor time"
    print(f"{arguments.rows:,} x {arguments.width} float32 on {device}\n")
    print("| Column | Operator | Search, ms | With pandas' mask | Ratio | Mask alone, ms | pandas' | Ratio |")
    print("|---" * 8 + "|")
    for name, column, one, several in cases(arguments.rows):
        frame = pd.DataFrame({"id": np.arange(arguments.rows), "x": column, "v": vectors}, copy=False)
        for op in OWN:
            value = several if op == "in" else one
            searches = [partial(search, frame, rows[0], op, value) for search in (with_triple, with_mask)]
            pd.testing.assert_frame_equal(*(search() for search in searches))
            masks = [partial(mask, frame, op, value) for mask in (our_mask, own_mask)]
            pairs = [
                least_ms(calls, arguments.repeats, once_ms if on_gpu else processor_ms)
                for calls in (searches, masks)
            ]
            cells = " | ".join(f"{ours:.2f} | {theirs:.2f} | {ours / theirs:.2f}" for ours, theirs in pairs)
            print(f"| {name} | `{op}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
