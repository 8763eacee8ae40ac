"""How the threads of a generated kernel share the rows. ops/rowwise.cuh uses the numbers."""

from typing import NamedTuple

from arrowgpu.backends.program import REDUCTIONS, Program

PACK_BYTES = 16
_THREADS = 256
_MOST_LANES = 512
# Eight lanes of 16 bytes read a whole 128-byte segment.
_LANES_OF_A_SEGMENT = 8
_ROW_BYTES_OF_ONE_THREAD = 32
_VALUES_HELD = 32
_BYTES_HELD = 128
_MOST_PACKS = 12
_MOST_ROWS = 4
# A long expression is bound by arithmetic, and unrolling it would only make it slow to compile.
_MOST_UNROLLED_STEPS = 512


class Span(NamedTuple):
    """A pass over `size` values, in `chunks` of which each lane takes `packs` packs of `pack` values."""

    size: int
    pack: int
    packs: int
    chunks: int


class Mapping(NamedTuple):
    threads: int
    lanes: int
    """The threads of a team, which takes `rows` rows."""
    rows: int
    sharers: int
    """The blocks that share a row."""
    spans: dict[int, Span]
    staged: bool
    """Whether the result goes out through shared memory."""

    def blocks(self, count: int) -> int:
        return -(-count // (self.threads // self.lanes * self.rows)) * self.sharers


def pack_for(size: int, itemsize: int) -> int:
    """The most values that can be loaded at once from aligned rows of `size`."""
    return min(size & -size, max(1, PACK_BYTES // itemsize))


def map_threads(program: Program, aligned: bool) -> Mapping:
    """Unless every array is `aligned` to its packs, values are moved one at a time."""
    steps, result = program.steps, program.steps[-1]
    reduced = {steps[step.arguments[0]].size for step in steps if step.op in REDUCTIONS}
    sizes = sorted(reduced | {result.size})
    streamed = [step for step in steps[:-1] if step.op == "column"] + [result]
    itemsizes = {
        size: [step.dtype.itemsize for step in streamed if step.size == size] or [4] for size in sizes
    }
    pack = {size: pack_for(size, max(itemsizes[size])) if aligned else 1 for size in sizes}

    widest = sizes[-1]
    packs_in_row = widest // pack[widest]
    read_bytes = sum(step.dtype.itemsize for step in steps if step.op == "column" and step.size == widest)
    values_held = min(
        _VALUES_HELD, _MOST_UNROLLED_STEPS // len(steps), _BYTES_HELD // max(read_bytes, *itemsizes[widest])
    )
    most_packs = max(1, min(_MOST_PACKS, values_held // pack[widest]))
    if widest * max(itemsizes[widest]) <= _ROW_BYTES_OF_ONE_THREAD and packs_in_row <= most_packs:
        lanes = 1
    else:
        needed = 1 << (-(-packs_in_row // most_packs) - 1).bit_length()
        coalescing = min(_LANES_OF_A_SEGMENT, 1 << (packs_in_row.bit_length() - 1))
        lanes = min(max(needed, coalescing), _MOST_LANES if reduced else _THREADS)

    spans = {}
    for size in sizes:
        packs_each = -(-size // (pack[size] * lanes))
        packs = min(packs_each, most_packs)
        spans[size] = Span(size, pack[size], packs, -(-packs_each // packs))
    span = spans[widest]
    rows = max(1, min(_MOST_ROWS, values_held // (span.packs * span.pack))) if span.chunks == 1 else 1
    fits_shared_memory = result.size * result.dtype.itemsize <= _ROW_BYTES_OF_ONE_THREAD
    staged = lanes == 1 and result.size > pack[result.size] and fits_shared_memory
    return Mapping(max(_THREADS, lanes), lanes, rows, 1 if reduced else span.chunks, spans, staged)
