"""The `transfers` fixture, which counts what crosses between the host and the GPU."""

import pytest


@pytest.fixture
def transfers(monkeypatch):
    """The size in bytes of each real copy to the GPU and from it, as the test goes on."""
    from arrowgpu.backends.cuda import transfer

    sizes = {"upload": [], "download": []}

    def counting(name, copy):
        def counted(array, *arguments):
            sizes[name].append(array.nbytes)
            return copy(array, *arguments)

        return counted

    for name in sizes:
        monkeypatch.setattr(transfer, name, counting(name, getattr(transfer, name)))
    return sizes
