"""Running a program as one generated kernel. Nothing is allocated and nothing is waited for."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cupy

from arrowgpu.backends.cuda.ops.codegen import generate
from arrowgpu.backends.cuda.ops.thread_layout import PACK_BYTES, Mapping, map_threads
from arrowgpu.backends.cuda.runtime.launch import Kernel, kernel
from arrowgpu.backends.program import LEAVES, Program


def evaluate(program: Program, operands: Sequence[Any], out: cupy.ndarray) -> None:
    arguments: dict[str, Any] = {"out": out, "count": len(out)}
    misplaced = out.data.ptr % PACK_BYTES
    for (name, alignment), operand in zip(_fields(program), operands, strict=True):
        if alignment:
            arguments[name] = operand
            misplaced |= operand.data.ptr % alignment
        elif operand.dtype.kind == "c":
            arguments[name], arguments[f"{name}_imag"] = operand.real, operand.imag
        else:
            arguments[name] = operand
    function, mapping = _compiled(program, not misplaced, out.data.device_id)
    function(mapping.blocks(len(out)), mapping.threads, **arguments)


@lru_cache(maxsize=1024)
def _fields(program: Program) -> list[tuple[str, int]]:
    """Each slot's field, and the alignment in bytes that its packs need; 0 for a constant."""
    fields = []
    for step in sorted((step for step in program.steps if step.op in LEAVES), key=lambda step: step.slot):
        row_bytes = step.size * step.dtype.itemsize | PACK_BYTES
        fields.append((f"in{step.slot}", 0 if step.op == "constant" else row_bytes & -row_bytes))
    return fields


@lru_cache(maxsize=1024)
def _compiled(program: Program, aligned: bool, device: int) -> tuple[Kernel, Mapping]:
    mapping = map_threads(program, aligned)
    return kernel(generate(program, mapping, aligned)), mapping
