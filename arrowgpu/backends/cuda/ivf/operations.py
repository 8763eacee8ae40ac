"""A GPU's `IvfOperations`."""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from arrowgpu.backends.cuda.ivf.launches import CENTRE_SCAN, list_scan_source, shortlist_source
from arrowgpu.backends.cuda.ivf.quantize import IvfCodes, framed, quantizer
from arrowgpu.backends.cuda.ivf.search import IvfSearch
from arrowgpu.backends.cuda.runtime.card import Card
from arrowgpu.backends.cuda.runtime.launch import Variant, variant
from arrowgpu.backends.cuda.scan.plan import scan_source
from arrowgpu.backends.ivf import Layout
from arrowgpu.vectors.dense import Dense

__all__ = ["framed", "quantized", "variants"]


def quantized(layout: Layout, blocks: Iterable[tuple[int, Dense]]) -> IvfSearch:
    return IvfSearch(IvfCodes(layout, blocks))


def variants(card: Card, value_types: Iterable[np.dtype]) -> Iterator[Variant]:
    yield variant("ivf/ivf_probes.cu")
    yield from map(shortlist_source, (8, 1))
    for path in card.paths[:-1]:
        yield scan_source(path, True, *CENTRE_SCAN)
        yield from (list_scan_source(path, bits, slabs) for bits, slabs in ((8, 3), (8, 12), (1, 3)))
    for value_type, bits in product(value_types, (8, 1)):
        yield quantizer(value_type, bits)
        if bits == 8:
            yield variant("ivf/ivf_rerank.cu", value_type)
