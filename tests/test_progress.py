import os
import re
import select
import subprocess
import sys
import time
from contextlib import redirect_stderr, suppress
from pathlib import Path

import pytest

import arrowgpu as ag
from arrowgpu import progress
from arrowgpu.progress import Progress, tracked

pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")

# Conjugate gradients that can never reach their tolerance, on columns of very different scales.
_ENDLESS_FIT = """
import fcntl, signal, termios, time
signal.signal(signal.SIGINT, signal.default_int_handler)
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
import numpy as np, arrowgpu as ag
rows = ag.tensor(np.random.default_rng(0).standard_normal((4000, 500)) * np.geomspace(1, 1e-7, 500))
model = ag.Ridge(0).fit([[0], [1]], [1, 3]).set_params(solver="sparse_cg", tol=0, max_iter=10**9)
started = time.monotonic()
try:
    model.fit(rows, np.arange(4000))
except KeyboardInterrupt:
    print("stopped late:", time.monotonic() - started >= 2, flush=True)
print("kept:", model.predict([[2]]).round(6), "next:", ag.PCA(1).fit([[0, 0], [3, 4]]).components_)
"""


def environment(**variables):
    paths = [str(Path(ag.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    return os.environ | variables | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


class Terminal:
    def __init__(self):
        self.screen, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (24, 100))

    def shown(self, until=None):
        """What has been written since the last call, waiting for the pattern `until`."""
        text, deadline = b"", time.monotonic() + 120
        while not (until and re.search(until.encode(), text)):
            if not select.select(
                [self.screen], [], [], max(0, deadline - time.monotonic()) if until else 0.05
            )[0]:
                assert until is None, text
                break
            text += os.read(self.screen, 1 << 16)
        return text.decode(errors="replace")


@pytest.fixture
def terminal():
    opened = Terminal()
    yield opened
    for descriptor in (opened.screen, opened.device):
        os.close(descriptor)


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    return now


def shown_by(terminal, work):
    with open(terminal.device, "w", closefd=False) as stream, redirect_stderr(stream), suppress(KeyError):
        work()
    return terminal.shown()


def last_for(seconds, clock, label="Work"):
    with Progress(label, 4) as task:
        clock[0] += seconds
        task.advance()


def is_erased(text):
    return re.search(r"\r +\r$", text) is not None


def test_a_bar_appears_after_two_seconds_and_is_erased(terminal, clock):
    assert shown_by(terminal, lambda: last_for(1.9, clock)) == ""
    text = shown_by(terminal, lambda: last_for(5, clock))
    assert re.search(r"Work: +25%.*1/4 \[00:05<", text)
    assert is_erased(text)


def test_no_bar_in_a_log_or_when_the_option_says_so(terminal, clock, capfd):
    last_for(5, clock)
    assert capfd.readouterr() == ("", "")
    with ag.option_context(progress=False):
        assert shown_by(terminal, lambda: last_for(5, clock)) == ""


@pytest.mark.parametrize(("seconds", "shows_inner"), [(0.9, False), (3, True)])
def test_an_inner_task_wakes_the_outer_bar_and_gets_one_only_if_long(terminal, clock, seconds, shows_inner):
    def work():
        with Progress("Outer"):
            for _ in range(3):
                last_for(seconds, clock, "Inner")

    text = shown_by(terminal, work)
    assert "Outer" in text
    assert ("Inner" in text) == shows_inner


def test_an_error_in_a_tracked_loop_closes_its_bar(terminal, clock):
    def work():
        for step in tracked(range(9), "Loop"):
            clock[0] += 3
            if step:
                raise KeyError

    text = shown_by(terminal, work)
    assert "1/9" in text
    assert is_erased(text)
    assert shown_by(terminal, lambda: last_for(0, clock)) == ""


def test_a_notebook_shows_a_bar():
    pytest.importorskip("ipykernel")
    kernels = pytest.importorskip("jupyter_client.manager")
    cell = "import time, arrowgpu.progress as p\nfor _ in p.tracked(range(5), 'Waiting'): time.sleep(0.5)"
    messages = []
    with kernels.run_kernel(env=environment()) as client:
        client.execute_interactive(cell, output_hook=messages.append, timeout=120)
    drawn = [message["content"] for message in messages if message["msg_type"] in ("stream", "display_data")]
    assert "Waiting" in str(drawn) or "widget-view" in str(drawn)


def test_ctrl_c_stops_a_fit_cleanly_and_the_next_call_works(terminal, backend):
    variables = environment(ARROWGPU_DEVICE=backend)
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal.device)
    with subprocess.Popen(
        [sys.executable, "-c", _ENDLESS_FIT], env=variables, start_new_session=True, **streams
    ) as child:
        try:
            terminal.shown(until=r"ridge: .*pass")
            os.write(terminal.screen, b"\x03")
            text = terminal.shown(until=r"next: .*\n")
            assert child.wait(60) == 0
        finally:
            child.kill()
    assert re.search(r"\r {90,}\r+stopped late: True", text)
    assert "kept: [5.] next: [[0.6 0.8]]" in text
