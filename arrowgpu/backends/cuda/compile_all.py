"""Compile every kernel for each kind of card, with no GPU: `python -m arrowgpu.backends.cuda.compile_all`."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from os import cpu_count

import numpy as np

from arrowgpu.backends.cuda import compiler
from arrowgpu.backends.cuda.card import Card
from arrowgpu.backends.cuda.launch import C_TYPES, Variant, variant
from arrowgpu.backends.cuda.scan import scan_source

_CAPABILITIES = 75, 80, 86, 89, 90, 100, 120


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    for file in ("guess_thresholds.cu", "list_eligible.cu", "merge_listed.cu", "restrict_live.cu"):
        yield variant(file)
    for path, half, epilogue in product(card.paths[:-1], (False, True), ("SeedEpilogue", "CollectEpilogue")):
        yield scan_source(path, half, epilogue)
    for value_type in value_types:
        for file in ("direct.cu", "rerank.cu", "survey.cu", "widen_queries.cu"):
            yield variant(file, value_type)
        for file, half_flag in product(("encode_queries.cu", "encode_rows.cu"), (0, 1)):
            yield variant(file, value_type, HALF=half_flag)


def main() -> None:
    supported = compiler.nvrtc.getSupportedArchs()
    cards = [Card(capability, 0, 0, 0) for capability in _CAPABILITIES if capability in supported]
    # Value types change only how a value is loaded, so one card checks them all.
    jobs = [
        (source, card.architecture)
        for card in cards
        for source in variants(card, C_TYPES if card.capability == 90 else [np.dtype("float32")])
    ]
    missed = {name for name in compiler.sources() if name.endswith(".cu")} - {job[0].file for job in jobs}
    if missed:
        raise SystemExit(f"no variant is listed for {sorted(missed)}")
    with ThreadPoolExecutor(cpu_count()) as threads:
        list(threads.map(lambda job: compiler.cached_cubin(job[0].file, dict(job[0].macros), job[1]), jobs))
    print(f"compiled {len(jobs)} kernels for {', '.join(card.architecture for card in cards)}")


if __name__ == "__main__":
    main()
