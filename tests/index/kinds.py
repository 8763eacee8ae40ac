"""The `kind` fixture, which runs a test on every kind of index and back end, and data that suits them all."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest

import arrowgpu as ag
from arrowgpu.index.kinds import kind_named
from tests.reference import distances_to, host

COUNT, WIDTH = 5000, 16
_OPTIONS = {
    "flat": ("flat", {}),
    "ivf": ("ivf", {"n_lists": 32, "random_state": 0}),
    "ivf1": ("ivf", {"n_lists": 32, "bits": 1, "random_state": 0}),
    "cagra": ("cagra", {"graph_degree": 16}),
}


def clustered(count, seed=0, width=WIDTH):
    centres = np.random.default_rng(99).standard_normal((40, width))
    random = np.random.default_rng(seed)
    return (centres[random.integers(40, size=count)] + random.standard_normal((count, width))).astype(
        np.float32
    )


ROWS, QUERIES = clustered(COUNT), clustered(20, seed=1)
ROWS.flags.writeable = QUERIES.flags.writeable = False


@dataclass(frozen=True)
class Kind:
    label: str
    backend: str

    @property
    def name(self):
        return _OPTIONS[self.label][0]

    @property
    def is_exact(self):
        return self.label == "flat"

    def build(self, data, **options):
        if isinstance(data, np.ndarray):
            data = pd.Series(ag.tensor(data))
        return ag.gpuvec(data).build_index(self.name, **_OPTIONS[self.label][1], **options)

    def usual(self):
        """An index of `ROWS`, the test's own to change."""
        return _usual(self).__copy__()


@cache
def _usual(kind):
    return kind.build(ROWS)


@pytest.fixture(
    params=[
        pytest.param(
            Kind(label, backend), id=f"{label}-{backend}", marks=pytest.mark.gpu if backend == "cuda" else ()
        )
        for label in _OPTIONS
        for backend in ("cpu", "cuda")
        if (label, backend) != ("cagra", "cpu")
    ]
)
def kind(request, _work_on_the_cpu_unless_marked):
    if request.param.name == "cagra":
        pytest.importorskip("cuvs")
    with ag.option_context(device=request.param.backend):
        yield request.param


@pytest.fixture
def probes(kind, monkeypatch):
    """What the kind's own structure is asked, as the test goes on. Exact search asks it nothing."""
    structure, asked = kind_named(kind.name), []
    search = structure.search

    def recorded(self, originals, probe):
        asked.append(probe)
        return search(self, originals, probe)

    monkeypatch.setattr(structure, "search", recorded)
    return asked


def assert_sound(found, rows, queries, k, metric="euclidean", allowed=None):
    """Check all that an approximate answer promises, and give its recall."""
    distances, positions = map(host, found)
    assert (distances.dtype, positions.dtype, len(positions)) == (np.float64, np.int64, len(queries))
    rows, recalls = np.asarray(rows).astype(np.float64), []
    for query, reported, hits in zip(queries, distances, positions, strict=True):
        true = distances_to(rows, query, metric)
        eligible = ~np.isnan(true) & (True if allowed is None else allowed)
        assert len(set(hits)) == len(hits) == min(k, eligible.sum())
        assert (hits >= 0).all() and eligible[hits].all()
        np.testing.assert_allclose(
            reported, true[hits], rtol=1e-12, atol=1e-12 * (metric in ("cosine", "dot"))
        )
        assert (np.lexsort((hits, reported)) == np.arange(len(hits))).all()
        recalls.append(np.mean(true[hits] <= np.sort(true[eligible])[len(hits) - 1]))
    return np.mean(recalls)


def assert_same(first, second):
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_array_equal(host(ours), host(theirs))
