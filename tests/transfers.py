"""The `transfers` fixture, which counts what crosses between the host and the GPU."""

import pytest


@pytest.fixture
def transfers(monkeypatch):
    """The size in bytes of each real copy to the GPU and from it, as the test goes on."""
    from arrowgpu.backends.cuda.runtime import prefetch, transfer

    sizes = {"upload": [], "download": []}

    def counting(name, copy):
        def counted(array, *arguments):
            sizes[name].append(array.nbytes)
            return copy(array, *arguments)

        return counted

    for name in sizes:
        monkeypatch.setattr(transfer, name, counting(name, getattr(transfer, name)))

    def counting_blocks(name, module, function, bytes_of):
        start = getattr(module, function)

        def counted(*arguments):
            sizes[name].append(bytes_of(*arguments))
            return start(*arguments)

        monkeypatch.setattr(module, function, counted)

    counting_blocks("upload", transfer, "upload_joined", lambda runs, _: sum(run.nbytes for run in runs))
    counting_blocks("upload", prefetch, "start_upload", lambda _, arrays: sum(a.nbytes for a in arrays))
    counting_blocks("download", prefetch, "start_download", lambda array, _: array.nbytes)
    return sizes
