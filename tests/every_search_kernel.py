"""Launches each search kernel on small inputs, for compute-sanitizer:

compute-sanitizer --tool memcheck python -m tests.every_search_kernel [PATH ...]
"""

import os
import sys
from itertools import product

import cupy
import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.backends.cuda.ops.offsets import even_span
from arrowgpu.backends.cuda.runtime import card, launch
from arrowgpu.backends.cuda.topk.eligible import unusable
from arrowgpu.backends.cuda.topk.text_codes import Text, text_codes
from arrowgpu.backends.placement import move
from arrowgpu.metrics import Metric
from arrowgpu.search.matches import find_matches
from arrowgpu.search.neighbours import kneighbors
from arrowgpu.vectors.dense import Dense
from tests.reference import assert_exact, distances_to, normal
from tests.routes import force, force_cells

# (rows, width, queries, k): resident and streamed queries, both precisions, rings that wrap, lists that spill
JOBS = [(2401, 260, 257, 10), (300, 1101, 66, 3), (1001, 7, 1, 5), (4200, 68, 2, 2100)]


def main():
    # A pool would hide an overrun inside its blocks.
    cupy.cuda.set_allocator(None)
    # As if the card were tiny, so that small inputs give each block many tiles.
    small = card.current_card()._replace(multiprocessors=2)
    card._real_card = lambda index: small
    card.PROFILES = dict.fromkeys(card.PROFILES, small)
    card.card_at.cache_clear()
    for path in sys.argv[1:] or small.paths:
        os.environ["ARROWGPU_CUDA_PATH"] = path
        for (count, width, asked, k), metric in zip(JOBS, Metric, strict=False):
            rows, queries = normal(count, width), normal(asked, width, 1)
            # So many equal rows overflow one query's list, and make it step up.
            rows[: count // 2 if asked > 256 else 1] = queries[0]
            valid, allowed = np.arange(count) % 11 > 0, np.arange(count) % 7 > 0
            column = move(Dense(rows, valid), "cuda:0")
            assert not len(unusable(column, metric))
            found = kneighbors(column, Dense(queries), k, metric, allowed=allowed)
            assert_exact(*(part[:2] for part in found), rows, queries[:2], k, metric, valid & allowed)
        rows, codes = normal(1500, 70), np.arange(1500) % 5
        matches = find_matches(Dense(rows), Dense(rows[:300]), 3, Metric.COSINE, groups=(codes, codes[:300]))
        assert (matches.positions[::3] == np.arange(300)).all()
    rows, codes = normal(700, 132), np.arange(700) % 5
    matches = find_matches(Dense(rows), Dense(rows[:90]), 1, Metric.COSINE, groups=(codes, codes[:90]))
    assert (matches.positions == np.arange(90)).all()
    bits, codes = np.random.default_rng(0).integers(0, 256, (4300, 24), np.uint8), np.arange(4300) % 9
    for metric, asked in product(("chebyshev", "bit_jaccard", "dot"), (1, 66)):
        found = kneighbors(Dense(bits), Dense(bits[:asked]), 3, Metric(metric))
        assert_exact(*(part[:1] for part in found), bits, bits[:1], 3, metric)
        matches = find_matches(
            Dense(bits), Dense(bits[:asked]), 3, Metric(metric), groups=(codes, codes[:asked])
        )
        assert (codes[matches.positions] == codes[matches.queries]).all()
    within = find_matches(Dense(bits), Dense(bits[:3]), None, Metric.BIT_HAMMING, max_distance=90)
    assert within.distances.max() == 90
    with pytest.MonkeyPatch.context() as patches:
        _in_cells_and_trees(patches)
    assert even_span(cupy.asarray(np.arange(0, 3000, 3, np.int32))) == (0, 2997)
    _constraints()
    _text_keys()
    _pairwise_and_models()
    print(f"launched {launch._kernel.cache_info().currsize} kernels")


def _constraints():
    os.environ.pop("ARROWGPU_CUDA_PATH", None)
    for width in (20, 131):
        rows, keys = normal(1500, width), np.arange(1500) % 5
        search = pd.DataFrame({"key": keys, "v": ag.tensor(rows)}).gpuvec.search
        found = search(rows[:9], 4, exclude={"key": keys[:9]}, diversity=0.5, candidates=150)
        assert len(found) == 36 and (found.key.to_numpy() != keys[found._query]).all()


def _text_keys():
    chunk = np.array([0, 2, 2, 4]), np.frombuffer(b"abab", np.uint8)
    (codes,), levels = text_codes([Text([chunk] * 2, None)])
    assert (codes.tolist(), levels) == ([0, 1, 0] * 2, 3)


def _pairwise_and_models():
    """As a card with slow float64, these split their products."""
    os.environ.pop("ARROWGPU_CUDA_PATH", None)
    rows = normal(4300, 130)
    for metric in ("euclidean", "cosine", "dot"):
        found = ag.gpuvec(pd.Series(ag.tensor(rows[:131]))).pairwise(rows[:150], metric=metric)
        np.testing.assert_allclose(found[130], distances_to(rows[:150], rows[130], metric), 1e-11, 1e-13)
    assert ag.PCA(3).fit_transform(rows).shape == (4300, 3)
    assert ag.Ridge().fit(rows, rows[:, 0], np.arange(4300) % 3).coef_[0] > 0.99


def _in_cells_and_trees(patches):
    force_cells(patches)
    force("tree", patches)
    groups = 30 * normal(9, 140, 2)[np.arange(2300) % 9] + normal(2300, 140)
    groups[::5] = groups[0]
    valid, allowed = np.arange(2300) % 11 > 0, np.arange(2300) % 7 > 0
    for path, width in product(sys.argv[1:] or card.current_card().paths, (3, 40, 140)):
        patches.setenv("ARROWGPU_CUDA_PATH", path)
        rows, metric = groups[:, :width].copy(), Metric.COSINE if width == 140 else Metric.EUCLIDEAN
        column = move(Dense(rows, valid), "cuda:0")
        found = kneighbors(column, Dense(rows[:150]), 40, metric, allowed=allowed)
        assert_exact(*(part[:3] for part in found), rows, rows[:3], 40, metric, valid & allowed)
        assert ag.KMeans(20, init=rows[1:21], max_iter=2).fit(rows).inertia_ > 0


if __name__ == "__main__":
    main()
