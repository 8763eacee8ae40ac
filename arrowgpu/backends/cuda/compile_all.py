"""Compile every kernel for each kind of card, with no GPU: `python -m arrowgpu.backends.cuda.compile_all`."""

from argparse import ArgumentParser
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from os import cpu_count

import numpy as np

from arrowgpu.backends.cuda.density import operations as density
from arrowgpu.backends.cuda.ivf import operations as ivf
from arrowgpu.backends.cuda.kdtree import tree
from arrowgpu.backends.cuda.kmeans import operations as kmeans
from arrowgpu.backends.cuda.knn.pruned import visit_scan
from arrowgpu.backends.cuda.linalg import operations as linalg
from arrowgpu.backends.cuda.maxsim import operations as maxsim
from arrowgpu.backends.cuda.ops import windows
from arrowgpu.backends.cuda.ops.codegen import generate
from arrowgpu.backends.cuda.ops.gather_elements import elements_source
from arrowgpu.backends.cuda.ops.segment_reduce import reduction_source
from arrowgpu.backends.cuda.ops.thread_layout import map_threads
from arrowgpu.backends.cuda.pairs import operations as pairs
from arrowgpu.backends.cuda.runtime import compiler
from arrowgpu.backends.cuda.runtime.card import PROFILES, Card
from arrowgpu.backends.cuda.runtime.launch import C_TYPES, Variant, compiled, variant
from arrowgpu.backends.cuda.scan import split
from arrowgpu.backends.cuda.scan.plan import scan_source
from arrowgpu.backends.cuda.topk.metrics import for_metric
from arrowgpu.backends.cuda.umap import operations as umap
from arrowgpu.backends.program import Program, Step, carrier
from arrowgpu.metrics import Metric

_HOPPER = Card(90, 132, 227 << 10, 2, 80 << 30)
# The oldest card, one for each other kind of code, and the newest.
_CARDS = PROFILES["p100"], PROFILES["t4"], PROFILES["a100"], _HOPPER, PROFILES["l4"]._replace(capability=120)
_WITHOUT_MACROS = (
    "ops/even_spacing.cu",
    "knn/guess_thresholds.cu",
    "topk/list_eligible.cu",
    "knn/merge_listed.cu",
    "sparse/merge_parts.cu",
    "topk/merge_sorted.cu",
    "topk/place_hits.cu",
    "topk/text_codes.cu",
    "ops/positions.cu",
    "scan/restrict_live.cu",
    "knn/plan_visits.cu",
)
_FOR_EVERY_METRIC = "knn/brute_force.cu", "knn/small_groups.cu", "ops/pairwise.cu", "knn/widen_queries.cu"
_FOR_POSTINGS = "sparse/scan_postings.cu", "sparse/sparse_entries.cu"
_INT32, _INT64, _FLOAT64 = map(np.dtype, ["int32", "int64", "float64"])
# A thread a row, lanes of a warp, several warps, and rows too wide to hold.
_WIDTHS = 3, 384, 4096, 100_000
_FOR_INTEGERS = "floor_divide left_shift maximum power remainder"
_UFUNCS = {
    "i": _FOR_INTEGERS,
    "u": _FOR_INTEGERS,
    "f": "floor_divide logaddexp power tanh",
    "c": "divide power sqrt",
}


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    value_types = list(value_types)
    for family in (kmeans, density, ivf, linalg, maxsim, pairs, umap, windows):
        yield from family.variants(card, value_types)
    yield from tree.variants(value_types)
    yield variant("topk/pick_diverse.cu", np.dtype("float32"))
    if card.has_slow_float64:
        yield from split.variants(card, value_types)
    yield from (visit_scan(path, half) for path, half in product(card.paths[:-1], (False, True)))
    yield from (variant("knn/quantize_visits.cu", _FLOAT64, HALF=half_flag) for half_flag in (0, 1))
    for file in _WITHOUT_MACROS:
        yield variant(file)
    yield from (
        variant("knn/brute_force.cu", np.dtype("float32"), **{macro: 1}) for macro in ("ALONE", "IN_GROUPS")
    )
    for word_bytes in (1, 16):
        yield variant("ops/gather_rows.cu", WORD_BYTES=word_bytes)
    for path, half, epilogue in product(card.paths[:-1], (False, True), ("SeedEpilogue", "CollectEpilogue")):
        yield from (
            scan_source(path, half, epilogue, file) for file in ("knn/scan.cu", "knn/scan_in_groups.cu")
        )
    families = [("float32", Metric.MANHATTAN), ("uint8", Metric.BIT_HAMMING), ("uint64", Metric.BIT_HAMMING)]
    for file, (name, metric) in product((*_FOR_EVERY_METRIC, "topk/pick_diverse.cu"), families):
        yield for_metric(file, np.dtype(name), metric)
    for value_type in value_types:
        for file in (
            *_FOR_EVERY_METRIC,
            "knn/rerank.cu",
            "resident/rerank_fetched.cu",
            "knn/rerank_visits.cu",
            "scan/choose_cells.cu",
            "scan/measure_cells.cu",
            "topk/repeats.cu",
            "topk/survey.cu",
            "cagra/graph_search.cu",
        ):
            yield variant(file, value_type)
        for file, half_flag in product(("knn/quantize_queries.cu", "scan/quantize_rows.cu"), (0, 1)):
            yield variant(file, value_type, HALF=half_flag)
        yield from (variant(file, value_type, INDEX=_INT32) for file in _FOR_POSTINGS)
        yield elements_source(value_type, _INT32, 512, 1)
        yield reduction_source((value_type, _FLOAT64, _FLOAT64, _INT32), "sum", 2, True, False)
        yield reduction_source((value_type, carrier(value_type), value_type, _INT64), "max", 1, False, True)
        yield generated(_every_step(value_type, (3, 1)))
    yield reduction_source((np.dtype("float32"), _FLOAT64, _FLOAT64, _INT64), "sum", 4, False, False, True)
    yield elements_source(np.dtype("complex64"), _INT64, 128, 16)
    yield from (variant(file, np.dtype("float32"), INDEX=_INT64) for file in _FOR_POSTINGS)
    yield generated(_every_step(np.dtype("complex64"), (3, 1)))
    for width in _WIDTHS:
        yield generated(_every_step(np.dtype("float32"), (width,), ufuncs=False))


def generated(program: Program) -> Variant:
    return generate(program, map_threads(program, aligned=True), aligned=True)


def _every_step(value_type: np.dtype, shape: tuple[int, ...], ufuncs: bool = True) -> Program:
    """A sample of generated code: a program that uses each reduction, and some ufuncs."""
    dtype = carrier(value_type)
    steps = [Step("column", (), value_type, shape, 0), Step("cast", (0,), dtype, shape)]
    steps += [Step("cell", (), dtype, shape[-1:], 1), Step("constant", (), dtype, (), 2)]
    terms = [Step(how, (1,), dtype, ()) for how in (["sum"] if dtype.kind == "c" else ["sum", "min", "max"])]
    if dtype.kind != "c":
        terms.append(Step("argmax", (1,), _INT64, ()))
    for name in _UFUNCS[dtype.kind].split() if ufuncs else ():
        terms.append(Step(name, (1, 2)[: getattr(np, name).nin], dtype, shape))
    total = 3
    for term in terms:
        at = len(steps)
        steps += [term, Step("cast", (at,), dtype, term.shape), Step("add", (total, at + 1), dtype, shape)]
        total = at + 2
    return Program((*steps, Step("cast", (total,), value_type, shape)))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--one-value-type", action="store_true", help="only float32, on every card")
    parser.add_argument("--cards", nargs="+", type=int, help="only these compute capabilities, such as 75")
    given = parser.parse_args()
    all_types_on = None if given.one_value_type else _HOPPER
    supported = set(compiler.nvrtc.getSupportedArchs())
    supported &= set(given.cards or supported)
    cards = [card for card in _CARDS if card.capability in supported]
    # Value types change only how a value is loaded, so one card checks them all.
    jobs = [
        (source, card)
        for card in cards
        for source in variants(card, C_TYPES if card == all_types_on else [np.dtype("float32")])
    ]
    missed = {name for name in compiler.sources() if name.endswith(".cu")} - {job[0].file for job in jobs}
    if missed and not given.cards:
        raise SystemExit(f"no variant is listed for {sorted(missed)}")
    with ThreadPoolExecutor(cpu_count()) as threads:
        list(threads.map(lambda job: compiled(*job), jobs))
    print(f"compiled {len(jobs)} kernels for {', '.join(card.architecture for card in cards)}")


if __name__ == "__main__":
    main()
