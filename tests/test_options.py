from concurrent.futures import ThreadPoolExecutor

import pytest

import arrowgpu as ag
from arrowgpu import options


def in_another_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def test_a_context_nests_ends_on_an_error_and_stays_in_its_thread():
    with ag.option_context(memory_limit=2**30):
        with pytest.raises(ZeroDivisionError), ag.option_context(device="cuda:3"):
            assert (options.device(), options.memory_limit()) == ("cuda:3", 2**30)
            assert in_another_thread(options.memory_limit) is None
            _ = 1 / 0
        assert options.device() == "cpu"
    assert options.memory_limit() is None


def test_set_options_reaches_every_thread_and_a_bad_call_sets_nothing():
    ag.set_options(memory_limit=4e9)
    try:
        with pytest.raises(ValueError, match="device"):
            ag.set_options(memory_limit=2**30, device="gpu")
        assert in_another_thread(options.memory_limit) == 4_000_000_000
    finally:
        ag.set_options(memory_limit=None)


def test_the_environment_gives_the_default_device(monkeypatch):
    monkeypatch.setenv("ARROWGPU_DEVICE", "cuda:1")
    assert (in_another_thread(options.device), options.device()) == ("cuda:1", "cpu")
    monkeypatch.setenv("ARROWGPU_DEVICE", "tpu")
    with pytest.raises(ValueError, match=r"ARROWGPU_DEVICE.*'tpu'"):
        in_another_thread(options.device)


@pytest.mark.parametrize(
    ("option", "kind", "message"),
    [
        ({"devise": "cpu"}, TypeError, "the options are device, memory_limit, progress"),
        ({"device": 0}, ValueError, "'cuda:N'"),
        ({"device": "cuda:-1"}, ValueError, "'cuda:N'"),
        ({"memory_limit": "4GB"}, TypeError, "bytes"),
        ({"memory_limit": 8}, ValueError, "in bytes"),
        ({"progress": "yes"}, TypeError, "True or False"),
    ],
)
def test_bad_options(option, kind, message):
    with pytest.raises(kind, match=message) as raised:
        ag.set_options(**option)
    assert isinstance(raised.value, ag.ArrowGpuError)
