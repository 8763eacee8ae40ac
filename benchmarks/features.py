"""Pooling beside torch's `embedding_bag`; rolling means and work within cells beside a plain copy."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from arrowgpu.backends.placement import move_array
from arrowgpu.extensions.tensor_array import TensorArray
from arrowgpu.ops import pooling, windows
from arrowgpu.ops.windows import Extent
from arrowgpu.vectors.arrays import device_of, namespace, to_host
from arrowgpu.vectors.dense import Dense
from benchmarks.peers import installed
from benchmarks.report import Measurement, Report, figure
from benchmarks.timing import median_ms

_ROWS_A_LIST, _ROWS_A_GROUP = 10, 100
_CHECKED, _REPEATS = 20, 9
_SECOND = 10**9


def compare(report: Report, rows: Any) -> None:
    """`rows` is a float32 matrix."""
    report.section("Features on glosses-1m")
    compare_pooling(report, rows)
    compare_windows(report, rows)


def compare_in_cudf(report: Report, rows: Any) -> None:
    import cudf

    report.section("Pooling a cuDF list column")
    ids, offsets = drawn_lists(len(rows))
    lists = cudf.Series.from_arrow(pa.ListArray.from_arrays(offsets.astype(np.int32), ids))
    call = partial(_column(rows).gpuvec.gather, lists, reduce="mean")
    peers = _embedding_bag(rows, *(move_array(each, device_of(rows)) for each in (ids, offsets)), None)
    exact = _pooled_exactly(call().array._vectors, rows, ids, offsets, None)
    report.add(Measurement(f"Mean of {len(lists):,} lists", median_ms(call, _REPEATS), peers, None, exact))


def drawn_lists(rows: int, first_length: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Uniform ids, and the offsets of lists whose lengths are log-normal with a mean of 49."""
    rng = np.random.default_rng(0)
    lengths = np.maximum(rng.lognormal(3.4, 1, rows // _ROWS_A_LIST).astype(np.int64), 1)
    lengths[0] = first_length or lengths[0]
    return rng.integers(0, rows, lengths.sum()), np.append(0, lengths.cumsum())


def compare_pooling(report: Report, rows: Any) -> None:
    for first_length, is_weighted in ((None, False), (None, True), (len(rows), False)):
        ids, offsets = drawn_lists(len(rows), first_length)
        weights = np.random.default_rng(1).random(len(ids), np.float32) if is_weighted else None
        work = f"{'Weighted sum' if is_weighted else 'Mean'} of {len(offsets) - 1:,} lists, {len(ids):,} ids"
        work += f", {first_length:,} of them in one list" if first_length else ""
        _time_lists(report, work, rows, ids, offsets, weights)


def _time_lists(
    report: Report, work: str, rows: Any, ids: np.ndarray, offsets: np.ndarray, weights: Any
) -> None:
    how, on_host = "mean" if weights is None else "sum", (ids, offsets, weights)
    there = [None if each is None else move_array(each, device_of(rows)) for each in on_host]
    # The form in which a cuDF list column reaches the verb.
    factors = None if weights is None else pooling.Lists(there[2], there[1])
    call = partial(pooling.pool, Dense(rows), pooling.Lists(*there[:2]), how, factors)
    exact = _pooled_exactly(call(), rows, *on_host)
    report.add(
        Measurement(
            f"{work}, on the device", median_ms(call, _REPEATS), _embedding_bag(rows, *there), None, exact
        )
    )

    lists, factors = (
        each if each is None else pa.LargeListArray.from_arrays(offsets, each) for each in (ids, weights)
    )
    call = partial(_column(rows).gpuvec.gather, lists, reduce=how, weights=factors)
    exact = _pooled_exactly(call().array._vectors, rows, *on_host)
    peers = _embedding_bag(rows, *on_host)
    report.add(
        Measurement("The same, from Arrow lists on the host", median_ms(call, _REPEATS), peers, None, exact)
    )


def _embedding_bag(rows: Any, *arrays: Any) -> dict[str, float]:
    """Of ids, offsets and weights or None. Those on the host are uploaded at each call."""
    if not installed("torch"):
        return {}
    import torch

    table, given = (
        torch.from_dlpack(rows),
        [each if each is None else torch.from_dlpack(each) for each in arrays],
    )

    def pool() -> object:
        ids, offsets, weights = (each if each is None else each.to(table.device) for each in given)
        mode = "mean" if weights is None else "sum"
        return torch.nn.functional.embedding_bag(
            ids, table, offsets[:-1], mode=mode, per_sample_weights=weights
        )

    return {"embedding_bag": median_ms(pool, 3)}


def _pooled_exactly(
    found: Dense, rows: Any, ids: np.ndarray, offsets: np.ndarray, weights: Any
) -> tuple[int, int]:
    def expected(at: int) -> Any:
        own = slice(offsets[at], offsets[at + 1])
        return _sum(
            rows, ids[own], np.ones(len(ids[own])) / len(ids[own]) if weights is None else weights[own]
        )

    return _exact(found, expected)


def compare_windows(report: Report, rows: Any) -> None:
    count, rng = len(rows), np.random.default_rng(0)
    times = rng.integers(0, count, count).astype(np.uint64) * np.uint64(_SECOND)
    frame = _column(rows).to_frame("v").assign(time=times.astype("M8[ns]"))
    target = namespace(rows).empty_like(rows)
    copy = {"a copy": median_ms(partial(_copy, target, rows), _REPEATS)}
    cases = [
        ({"window": 3}, Extent(Fraction(3))),
        ({"window": 1000}, Extent(Fraction(1000))),
        ({"window": None}, Extent()),
        ({"halflife": 10}, Extent(halflife=10)),
        ({"window": "1D"}, Extent(Fraction(86_400 * _SECOND), in_time=True)),
    ]
    for groups in (count // _ROWS_A_GROUP, 1):
        frame["user"] = users = rng.integers(0, groups, count)
        order = windows.ordered(Dense(rows), users, [times])
        for options, extent in cases:
            in_order = partial(windows.means_in_order, Dense(rows), order, extent)
            whole = partial(frame.gpuvec.rolling_mean, by="user", order_by="time", **options)
            exact = _exact(whole().array._vectors, partial(_mean_at, rows, users, times, extent))
            ((name, value),), ms = options.items(), median_ms(in_order, _REPEATS)
            note = f"{ms / copy['a copy']:.2f} copies; {figure(median_ms(whole, 3))} ms with the ordering"
            report.add(
                Measurement(
                    f"`rolling_mean({name}={value!r})`, {groups:,} group(s)", ms, copy, None, exact, note
                )
            )

    verbs, chosen = frame.v.gpuvec, rng.permutation(rows.shape[1])[:128]
    for work, call in [
        ("`cumsum()`", frame.v.cumsum),
        ("`s.gpuvec[:128]`", lambda: verbs[:128]),
        ("`s.gpuvec[list of 128]`", lambda: verbs[chosen]),
        ("`pack_bits()`", verbs.pack_bits),
    ]:
        report.add(Measurement(work, median_ms(call, _REPEATS), copy))


def _mean_at(rows: Any, users: np.ndarray, times: np.ndarray, extent: Extent, at: int) -> np.ndarray:
    is_earlier = (times < times[at]) | ((times == times[at]) & (np.arange(len(times)) <= at))
    members = np.flatnonzero((users == users[at]) & is_earlier)
    members = members[np.argsort(times[members], kind="stable")]
    ages = (times[at] - times[members]).astype(float) if extent.in_time else np.arange(len(members))[::-1]
    weights = 0.5 ** (ages / (extent.halflife or np.inf)) * (ages < float(extent.length or np.inf))
    return _sum(rows, members[weights > 0], weights[weights > 0] / weights.sum())


def _sum(rows: Any, positions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    xp = namespace(rows)
    return to_host(xp.asarray(weights, np.float64) @ rows[xp.asarray(positions)].astype(np.float64))


def _exact(found: Dense, expected: Callable[[int], np.ndarray]) -> tuple[int, int]:
    """How many sampled rows are the float64 result, rounded."""
    checked = range(0, len(found), len(found) // _CHECKED)
    return sum(np.allclose(to_host(found.values[at]), expected(at), 1e-7, 1e-12) for at in checked), len(
        checked
    )


def _copy(target: Any, rows: Any) -> None:
    target[...] = rows


def _column(rows: Any) -> pd.Series:
    return pd.Series(TensorArray(Dense(rows)), copy=False)
