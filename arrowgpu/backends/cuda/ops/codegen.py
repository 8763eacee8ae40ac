"""A program as CUDA source. Only its operations, types and shapes are written out: no name and no value."""

from collections.abc import Iterator
from math import prod

from arrowgpu.backends.cuda.ops.thread_layout import Mapping
from arrowgpu.backends.cuda.runtime.launch import ALL_C_TYPES, Variant
from arrowgpu.backends.program import LEAVES, REDUCTIONS, Program, Step

_REDUCERS = {"sum": "Sum", "mean": "Sum", "min": "Min", "max": "Max", "argmax": "Argmax"}
_UNROLL = "#pragma unroll"


def generate(program: Program, mapping: Mapping, aligned: bool) -> Variant:
    """The kernel `evaluate`, which takes `in0`, `in1`, ... by slot, `out` and `count`.

    A complex constant comes as two fields, such as `in0` and `in0_imag`.
    """
    lines, depth = [], 0
    for line in _Writer(program, mapping, aligned).source():
        depth -= line.startswith("}")
        lines.append(line if line == _UNROLL else "  " * depth + line)
        depth += line.endswith("{")
    return Variant("evaluate.cu", text="\n".join(lines) + "\n")


class _Writer:
    """Step i is the variable `si`. A step of one value is computed once a row, and the rest inside passes."""

    def __init__(self, program: Program, mapping: Mapping, aligned: bool) -> None:
        self.steps, self.mapping, self.aligned = program.steps, mapping, aligned
        passes = [step.arguments[0] for step in self.steps if step.op in REDUCTIONS] + [len(self.steps) - 1]
        # Rows that fit their team's registers are loaded first, once, and serve every pass.
        self.held = {
            at
            for last in passes
            for at in self._streamed(last)
            if mapping.spans[self.steps[at].size].chunks == 1
        }

    def source(self) -> Iterator[str]:
        mapping, result = self.mapping, self.steps[-1]
        yield from ('#include "ops/rowwise.cuh"', "struct Args {")
        for step in self.steps:
            yield from _fields(step)
        yield from (f"{_c_type(result)}* out;", "long long count;", "};")
        yield f"using Mine = Team<{mapping.threads}, {mapping.lanes}, {mapping.rows}, {mapping.sharers}>;"
        for size, pack, packs, _ in mapping.spans.values():
            yield f"using Span{size} = Span<{size}, {mapping.lanes}, {packs}, {pack}>;"
        yield f'extern "C" __global__ void __launch_bounds__({mapping.threads}) evaluate(const Args a) {{'
        yield "const Mine team(a.count);"
        if mapping.staged:
            yield f"__shared__ __align__(16) {_c_type(result)} staged[Mine::BLOCK_ROWS * {result.size}];"
        yield from self._early_loads()
        yield from (_UNROLL, f"for (int r = 0; r < {mapping.rows}; ++r) {{")
        for at, step in enumerate(self.steps):
            if step.op in REDUCTIONS:
                yield from self._reduction(at)
            elif step.size == 1:
                yield f"const {_c_type(step)} s{at} = {self._once_a_row(at)};"
        yield from self._store()
        yield "}"
        if mapping.staged:
            yield f"team.flush<{result.size}, {str(self.aligned).lower()}>(staged, a.out);"
        yield "}"

    def _early_loads(self) -> Iterator[str]:
        loads, rows = [], self.mapping.rows
        for at, step in enumerate(self.steps):
            if at in self.held:
                yield f"Held<{_c_type(step)}, Span{step.size}> held{at}[{rows}];"
                loads.append(f"held{at}[r].load({_row_of(step)}, 0, team.lane);")
            elif step.op == "column" and step.size == 1:
                yield f"{_c_type(step)} held{at}[{rows}];"
                loads.append(f"held{at}[r] = *{_row_of(step)};")
        yield from (_UNROLL, f"for (int r = 0; r < {rows}; ++r) {{", *loads, "}")

    def _once_a_row(self, at: int) -> str:
        step = self.steps[at]
        if step.op == "constant" and step.dtype.kind == "c":
            return f"{{a.in{step.slot}, a.in{step.slot}_imag}}"
        leaves = {"column": f"held{at}[r]", "cell": f"*a.in{step.slot}", "constant": f"a.in{step.slot}"}
        return leaves.get(step.op) or _call(step)

    def _reduction(self, at: int) -> Iterator[str]:
        step = self.steps[at]
        (last,) = step.arguments
        terms = self.steps[last]
        yield f"auto total{at} = {_REDUCERS[step.op]}<{_c_type(terms)}>::empty();"
        yield from self._pass(last, f"total{at}.add(s{last}, at + v);")
        value = f"team.finish(total{at})"
        if step.op == "mean":
            value = f"ufunc::divide({value}, convert<{_c_type(step)}>({terms.size}LL))"
        yield f"const {_c_type(step)} s{at} = {value};"

    def _store(self) -> Iterator[str]:
        last, result = len(self.steps) - 1, self.steps[-1]
        if result.size == 1:
            yield f"if (team.has_row(r) && team.lane == 0) a.out[team.row(r)] = s{last};"
            return
        if self.mapping.staged:
            yield from self._pass(last, f"staged[team.in_block(r) * {result.size} + at + v] = s{last};")
            return
        yield from self._pass(
            last,
            f"results.values[v] = s{last};",
            before=f"Pack<{_c_type(result)}, S::PACK> results;",
            after=f"if (team.has_row(r)) store_pack(a.out + team.row(r) * {result.size} + at, results);",
        )

    def _pass(self, last: int, use: str, before: str = "", after: str = "") -> Iterator[str]:
        """Computes each value of step `last` and runs `use` on it. `before` and `after` surround a pack."""
        whole, needed = self.steps[last], self._needed(last)
        yield from ("{", f"using S = Span{whole.size};")
        if self.mapping.sharers > 1:
            yield "if (const unsigned chunk = team.own_chunk(); true) {"
        else:
            yield from ("#pragma unroll 1", "for (unsigned chunk = 0; chunk < S::CHUNKS; ++chunk) {")
        if self.mapping.spans[whole.size].chunks > 1:
            for at in self._streamed(last):
                yield f"Held<{_c_type(self.steps[at])}, S> part{at};"
                yield f"part{at}.load({_row_of(self.steps[at])}, chunk, team.lane);"
        yield from (_UNROLL, "for (int p = 0; p < S::PACKS; ++p) {")
        yield from (
            "const unsigned at = S::start(chunk, p, team.lane);",
            "if (!S::has(at)) continue;",
            before,
        )
        for at in needed:
            step = self.steps[at]
            if step.op == "cell" and step.size == whole.size:
                pack = f"Pack<{_c_type(step)}, S::PACK>"
                yield f"const auto cell{at} = load_pack<{pack}>(a.in{step.slot} + at);"
        yield from (_UNROLL, "for (int v = 0; v < S::PACK; ++v) {")
        for at in needed:
            yield f"const {_c_type(self.steps[at])} s{at} = {self._within_pass(at, whole)};"
        yield from (use, "}", after, "}", "}", "}")

    def _within_pass(self, at: int, whole: Step) -> str:
        step = self.steps[at]
        if step.op not in LEAVES:
            return _call(step)
        if step.size != whole.size:
            values = _row_of(step) if step.op == "column" else f"a.in{step.slot}"
            return f"{values}[{_broadcast_position(step.shape, whole.shape)}]"
        if step.op == "cell":
            return f"cell{at}.values[v]"
        return f"held{at}[r].packs[p].values[v]" if at in self.held else f"part{at}.packs[p].values[v]"

    def _needed(self, last: int) -> list[int]:
        """The steps of several values that a pass over step `last` computes, in order."""
        needed = {last}
        for at in range(last, -1, -1):
            if at in needed and self.steps[at].size > 1:
                needed.update(self.steps[at].arguments)
        return [at for at in sorted(needed) if self.steps[at].size > 1]

    def _streamed(self, last: int) -> list[int]:
        """The columns that a pass over step `last` reads straight through."""
        steps = self.steps
        return [
            at for at in self._needed(last) if (steps[at].op, steps[at].size) == ("column", steps[last].size)
        ]


def _c_type(step: Step) -> str:
    return ALL_C_TYPES[step.dtype]


def _row_of(column: Step) -> str:
    return f"a.in{column.slot}[team.row(r)]"


def _fields(step: Step) -> Iterator[str]:
    if step.op == "column":
        yield f"Rows<{_c_type(step)}> in{step.slot};"
    elif step.op == "cell":
        yield f"const {_c_type(step)}* in{step.slot};"
    elif step.op == "constant" and step.dtype.kind == "c":
        part = "float" if step.dtype.itemsize == 8 else "double"
        yield from (f"{part} in{step.slot};", f"{part} in{step.slot}_imag;")
    elif step.op == "constant":
        yield f"{_c_type(step)} in{step.slot};"


def _call(step: Step) -> str:
    function = f"convert<{_c_type(step)}>" if step.op == "cast" else f"ufunc::{step.op}"
    return f"{function}({', '.join(f's{at}' for at in step.arguments)})"


def _broadcast_position(shape: tuple[int, ...], whole: tuple[int, ...]) -> str:
    """Where value `at + v` of a cell of shape `whole` lies in one of `shape`, which broadcasts to it."""
    whole = whole[len(whole) - len(shape) :]
    return " + ".join(
        f"(at + v) / {prod(whole[axis + 1 :])} % {length} * {prod(shape[axis + 1 :])}"
        for axis, length in enumerate(shape)
        if length > 1
    )
