import pytest


@pytest.fixture(params=["hopper", "portable", "plain", "t4"])
def path(request, stand_in_for):
    """The T4's portable path has other instructions than later cards', and spares float64."""
    from arrowgpu.backends.cuda.runtime.card import current_card

    if request.param == "t4":
        stand_in_for("t4")
    elif request.param not in current_card().paths:
        pytest.skip(f"this card has no {request.param} path")
    return "portable" if request.param == "t4" else request.param
