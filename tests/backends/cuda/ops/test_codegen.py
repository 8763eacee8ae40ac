"""Thread mappings and generated source, checked with no GPU."""

import itertools

import numpy as np
import pytest

from arrowgpu.backends.cuda.ops.thread_layout import map_threads
from arrowgpu.ops.parsing import parse
from arrowgpu.ops.planning import Kind, plan


def program_of(text, dtype, width):
    tree, leaves = parse(text)
    return plan(tree, (Kind("column", np.dtype(dtype), (width,)),) * len(leaves)).program


@pytest.mark.parametrize("text", ["a + b", "a / norm(a)", "sum(a * b)", "a > b"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_a_mapping_covers_each_row_within_a_cards_limits(text, dtype):
    for width, aligned in itertools.product([*range(1, 70), 100, 384, 4096, 16385, 2**31 - 1], [True, False]):
        program = program_of(text, dtype, width)
        mapping, result = map_threads(program, aligned), program.steps[-1]
        assert mapping.threads <= 1024 and mapping.threads % mapping.lanes == 0
        for size, pack, packs, chunks in mapping.spans.values():
            chunk = mapping.lanes * packs * pack
            assert size % pack == 0 and (chunks - 1) * chunk < size <= chunks * chunk
            assert aligned or pack == 1
        if mapping.staged:
            assert mapping.threads * mapping.rows * result.size * result.dtype.itemsize <= 48 << 10


@pytest.mark.parametrize(("width", "lanes"), [(3, 1), (100, 8), (384, 16), (4096, 128), (16384, 512)])
def test_a_row_is_held_whole_by_a_team_that_follows_its_width(width, lanes):
    mapping = map_threads(program_of("a / norm(a)", "float32", width), aligned=True)
    assert (mapping.lanes, mapping.spans[width].chunks) == (lanes, 1)
    assert mapping.spans[width].pack == (1 if width == 3 else 4)


def test_the_launcher_finds_each_operand_in_the_generated_struct():
    pytest.importorskip("cupy")
    from arrowgpu.backends.cuda.compile_all import generated
    from arrowgpu.backends.cuda.runtime.launch import struct_layout

    kinds = Kind("column", np.dtype("int8"), (4,)), Kind("number", int), Kind("cell", np.dtype("f2"), (4,))
    fields, size = struct_layout(generated(plan(parse("a * 2 + b").tree, kinds).program), "evaluate")
    offsets = {name: field.offset for name, field in fields.items()}
    assert (offsets, size) == ({"in0": 0, "in1": 16, "in2": 24, "out": 32, "count": 40}, 48)
