"""Whichever of a call's device allocations fails, it is right or raises our error, and harms nothing."""

import os
import traceback
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import arrowgpu as ag
from arrowgpu.vectors import cache
from tests.catalogue.answers import assert_same, assert_unchanged, plain
from tests.catalogue.calls import CALLS, DISTINCT, NEED_DENSE_ROWS, OTHER_WAYS, VERBS
from tests.catalogue.inputs import Inputs

pytestmark = pytest.mark.gpu

# A trial costs as many allocations as the call makes, so long calls get fewer trials.
ALLOCATIONS_IN_ALL = 2500
FEWEST_TRIALS = 6
FOR_SPARSE_TOO = "Index.add", "Index.search", "Ridge.fit", "Ridge.predict", "KMeans.fit", "KMeans.transform"


def cases():
    yield from ((name, "tensor", "cuda:0") for name in OTHER_WAYS)
    for name in DISTINCT:
        yield name, "tensor", "cuda:0"
        if name in VERBS:
            yield name, "tensor", "cpu"
        if (name in VERBS or name in FOR_SPARSE_TOO) and name not in NEED_DENSE_ROWS:
            yield name, "sparse", "cuda:0"


@contextmanager
def refusing(is_refused):
    """CuPy's allocations are numbered from 0, and those for which `is_refused` holds fail."""
    import cupy

    made = SimpleNamespace(count=0)

    def malloc(size):
        made.count += 1
        if is_refused(made.count - 1):
            raise cupy.cuda.memory.OutOfMemoryError(size, 0, 0)
        return cupy.get_default_memory_pool().malloc(size)

    with cupy.cuda.using_allocator(malloc):
        yield made


@pytest.mark.parametrize(("name", "kind", "device"), list(cases()))
def test_each_allocation_may_fail(name, kind, device, monkeypatch):
    from arrowgpu.backends.cuda.runtime.card import current_card

    # So few rows would get no screen. The host's column takes the other way.
    if device != "cpu" and not os.environ.get("ARROWGPU_CUDA_PATH"):
        monkeypatch.setenv("ARROWGPU_CUDA_PATH", current_card().paths[0])
    inputs = Inputs(kind=kind, device=device, count=400)
    call = (CALLS | OTHER_WAYS)[name](inputs)
    expected = plain(call(), inputs)
    cache.evict("cuda:0")
    with refusing(lambda _: False) as made:
        call()

    faults = {}
    for first in _thinned(made.count):
        for how, is_refused in {"only": first.__eq__, "from": first.__le__}.items():
            try:
                _try(call, is_refused, inputs, expected)
            except Exception as error:
                faults.setdefault(_place(error), f"{how} {first} of {made.count}: {error!r:.400}")
    assert not faults, "\n".join(f"{fault}\n{place}" for place, fault in faults.items())
    assert_unchanged(inputs)


def test_a_refusal_reaches_the_caller():
    call = CALLS["series.normalize"](Inputs(device="cuda:0"))
    with refusing(lambda _: True) as made, pytest.raises(ag.ArrowGpuError) as raised:
        call()
    assert made.count
    assert isinstance(raised.value, MemoryError)


def _try(call, is_refused, inputs, expected):
    cache.evict("cuda:0")
    try:
        with refusing(is_refused):
            found = call()
    except MemoryError as error:
        if not isinstance(error, ag.ArrowGpuError):
            raise
    else:
        assert_same(plain(found, inputs), expected)
    assert_same(plain(call(), inputs), expected)


def _thinned(count):
    trials = min(count, max(FEWEST_TRIALS, ALLOCATIONS_IN_ALL // max(count, 1)))
    return np.linspace(0, count - 1, trials).round().astype(int).tolist()


def _place(error):
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "site-packages" not in frame.filename]
    return " > ".join(f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in ours[1:])
