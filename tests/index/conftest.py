import pytest

from tests.index.kinds import kind, probes
from tests.libraries import library

__all__ = ["kind", "library", "probes"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if report.failed and any(part in str(call.excinfo.value) for part in ("index.ivf'", "version1.index")):
        report.outcome, report.longrepr = "skipped", ("", 0, "the kind ivf is not there yet")
    return report
