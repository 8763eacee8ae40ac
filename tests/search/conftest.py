import pytest

import arrowgpu as ag

CUDA_ROUTES = ["auto", "hopper", "portable", "plain", "direct"]


@pytest.fixture(params=["cpu", *(pytest.param(name, marks=pytest.mark.gpu) for name in CUDA_ROUTES)])
def route(request, monkeypatch, _work_on_the_cpu_unless_marked):
    """The CPU, then the GPU as it chooses, then each GPU path forced, since small inputs would skip them."""
    if request.param not in ("cpu", "auto"):
        from arrowgpu.backends.cuda.runtime.card import current_card

        if request.param not in current_card().paths:
            pytest.skip(f"this card has no {request.param} path")
        monkeypatch.setenv("ARROWGPU_CUDA_PATH", request.param)
    with ag.option_context(device="cpu" if request.param == "cpu" else "cuda"):
        yield request.param
