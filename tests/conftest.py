"""Fixtures that run a test on each back end, and the switch that makes a missing GPU a failure."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

import arrowgpu as ag
from arrowgpu.backends.cuda.runtime import availability

ON_GPU = pytest.mark.gpu

# The same inputs at each run, unless --hypothesis-profile=long asks for many new ones.
settings.register_profile("long", max_examples=5000, deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile(
    "short", settings.get_profile("long"), max_examples=150, derandomize=True, database=None
)
settings.load_profile("short")


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu",
        action="store_true",
        help="fail, rather than skip, GPU tests that lack a GPU or a library",
    )


def pytest_configure(config):
    # JAX would take most of the card at its first use.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_collection_finish():
    # Or each full garbage collection walks every test and every imported library again.
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := availability.why_unusable()):
        pytest.skip(reason)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    skipped = report.skipped and not hasattr(report, "wasxfail")
    if skipped and item.get_closest_marker("gpu") and item.config.getoption("--require-gpu"):
        reason = report.longrepr[2]
        lacking = availability.why_unusable() or "could not import" in reason
        if lacking:
            report.outcome, report.longrepr = "failed", f"--require-gpu: {reason}"
    return report


@pytest.fixture(autouse=True)
def _work_on_the_cpu_unless_marked(request):
    """An unmarked test must mean the same on every machine."""
    with ag.option_context(device="auto" if request.node.get_closest_marker("gpu") else "cpu"):
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=ON_GPU)])
def backend(request, _work_on_the_cpu_unless_marked):
    """Runs the test once with the work on the CPU and once on the GPU."""
    with ag.option_context(device=request.param):
        yield request.param


@pytest.fixture
def stand_in_for(monkeypatch):
    """A function that makes the GPU stand in for the card that it names, until the test ends."""
    from arrowgpu.backends.cuda.runtime import card

    def force(name):
        monkeypatch.setenv("ARROWGPU_CUDA_CARD", name)
        monkeypatch.delenv("ARROWGPU_CUDA_PATH", raising=False)
        card.card_at.cache_clear()
        try:
            card.current_card()
        except ag.ArrowGpuError as error:
            pytest.skip(str(error))

    yield force
    card.card_at.cache_clear()


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=ON_GPU)])
def device(request):
    """Where the test should put its column."""
    return request.param
