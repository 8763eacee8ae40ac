"""Work in which each row of the result comes from the same row of some columns, wherever all those lie."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from arrowgpu import options
from arrowgpu.backends import placement
from arrowgpu.backends.block_sizes import Demand
from arrowgpu.backends.blocks import blocks_of, blocks_to_fill
from arrowgpu.backends.budget import Budget, within_memory
from arrowgpu.backends.protocol import Backend
from arrowgpu.ops.operands import refuse_copy_while_capturing
from arrowgpu.progress import Progress
from arrowgpu.vectors.arrays import Array, device_of
from arrowgpu.vectors.dense import Dense
from arrowgpu.vectors.kinds import Vectors

# The work is quicker than its copies, so short blocks let those of the two directions overlap sooner.
_MOST_BYTES = 256 << 20
# A block of an array in place must be aligned as the array is, or its rows would be summed in another order.
_ALIGNED_ROWS = 16


def fill_by_blocks(
    backend: Backend,
    columns: Sequence[Vectors],
    out: Array,
    work: Callable[[Sequence[Any], Array], None],
    extra_per_row: int = 0,
    extra_per_entry: int = 0,
) -> None:
    """Call `work(blocks, target)`, all on the back end's device, until the non-empty `out` is filled.

    If memory runs out it starts again, so `out` may be one of the columns only if `work` allocates nothing.
    """
    device = backend.device
    if device_of(out) != device:
        refuse_copy_while_capturing(device)
        extra_per_row += 2 * out.nbytes // len(out)
    elif not extra_per_row and _all_on(device, columns):
        return work(columns, out)
    sized = columns or [Dense(np.empty((len(out), 0)))]

    def attempt(budget: Budget) -> None:
        sources, edges = _laid_out(Demand(sized, budget, extra_per_row, extra_per_entry), device_of(out))
        steps, targets = _in_step(sources[: len(columns)], edges, device), blocks_to_fill(out, edges, device)
        with closing(steps), closing(targets):
            for (_, blocks), target in zip(steps, targets, strict=True):
                work(blocks, target)

    within_memory(backend, attempt)


def joined_from_blocks(
    backend: Backend,
    columns: Sequence[Vectors],
    home: str,
    work: Callable[[Sequence[Any], slice], Any],
    extra_per_row: int,
    extra_per_entry: int,
) -> Any:
    """The rows that `work(blocks, their part)` gives, on `home`: for a result whose size is not known."""
    if options.memory_limit() is None and _all_on(backend.device, columns):
        return placement.move(work(columns, slice(0, len(columns[0]))), home)

    def attempt(budget: Budget) -> list[Any]:
        sources, edges = _laid_out(Demand(columns, budget, extra_per_row, extra_per_entry), home)
        with closing(_in_step(sources, edges, backend.device)) as steps:
            return [placement.move(work(blocks, part), home) for part, blocks in steps]

    parts = within_memory(backend, attempt)
    return parts[0] if len(parts) == 1 else type(parts[0]).concat(parts)


def _all_on(device: str, columns: Sequence[Any]) -> bool:
    return all(placement.lies_on(rows, device) for rows in columns)


def _laid_out(demand: Demand, home: str) -> tuple[list[Any], list[int]]:
    """The columns, or their cached copies where those fit, and the edges of their blocks."""
    columns: list[Any] = list(demand.columns)
    device, work_bytes, _ = demand.budget
    if any(placement.already_on(rows, device) is None for rows in columns):
        refuse_copy_while_capturing(device)
    kept = [rows for rows in columns if rows.keeps_copies and not placement.lies_on(rows, device)]
    most_bytes = _MOST_BYTES
    if kept and Demand(kept, demand.budget).fits():
        columns = [placement.resident(rows, device) if rows.keeps_copies else rows for rows in columns]
        # What is left for the blocks of the others, and of the result.
        demand = replace(demand, columns=columns, budget=Budget(device, work_bytes, None))
        most_bytes = min(most_bytes, work_bytes)
    any_in_place = device != "cpu" and device in (home, *(rows.device for rows in columns))
    return columns, demand.edges(_ALIGNED_ROWS if any_in_place else 1, most_bytes)


def _in_step(columns: list[Any], edges: list[int], device: str) -> Generator[tuple[slice, list[Any]]]:
    with ExitStack() as stack:
        streams = [stack.enter_context(closing(blocks_of(rows, edges, device))) for rows in columns]
        task = stack.enter_context(Progress("streaming", edges[-1]))
        for start, stop in pairwise(edges):
            yield slice(start, stop), [next(stream) for stream in streams]
            task.advance(stop - start)
