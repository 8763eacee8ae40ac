import pytest


@pytest.fixture(params=["hopper", "portable", "plain"])
def path(request):
    from arrowgpu.backends.cuda.runtime.card import current_card

    if request.param not in current_card().paths:
        pytest.skip(f"this card has no {request.param} path")
    return request.param
