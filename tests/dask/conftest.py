import dask
import pytest

from tests.libraries import indexed_library
from tests.transfers import transfers

__all__ = ["indexed_library", "transfers"]


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield
