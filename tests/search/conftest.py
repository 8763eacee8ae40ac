import pytest

import arrowgpu as ag
from tests.libraries import library
from tests.routes import CUDA_ROUTES, force

__all__ = ["library"]


@pytest.fixture(params=["cpu", *(pytest.param(name, marks=pytest.mark.gpu) for name in CUDA_ROUTES)])
def route(request, monkeypatch, _work_on_the_cpu_unless_marked):
    """The CPU, then the GPU as it chooses, then each GPU path forced, since small inputs would skip them."""
    if request.param != "cpu":
        force(request.param, monkeypatch)
    with ag.option_context(device="cpu" if request.param == "cpu" else "cuda"):
        yield request.param
