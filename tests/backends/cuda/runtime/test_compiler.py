"""Compiling needs NVRTC and no GPU."""

import pytest

import arrowgpu as ag


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    pytest.importorskip("cupy")
    from arrowgpu.backends.cuda.runtime import compiler

    monkeypatch.setenv("ARROWGPU_CACHE_DIR", str(tmp_path / "kernels"))
    return compiler


def test_a_kernel_is_compiled_once_and_a_damaged_copy_is_replaced(compiler):
    cubin = compiler.cached_cubin("scan/restrict_live.cu", {}, "sm_80")
    (stored,) = compiler.cache_folder().iterdir()
    assert cubin.startswith(b"\x7fELF")
    written = stored.stat().st_mtime_ns
    assert compiler.cached_cubin("scan/restrict_live.cu", {}, "sm_80") == cubin
    assert stored.stat().st_mtime_ns == written

    whole = stored.read_bytes()
    stored.write_bytes(whole[:-100])
    assert compiler.cached_cubin("scan/restrict_live.cu", {}, "sm_80") == cubin
    assert stored.read_bytes() == whole


def test_a_changed_header_is_another_kernel(compiler, monkeypatch):
    compiler.cached_cubin("scan/restrict_live.cu", {}, "sm_80")
    monkeypatch.setitem(
        compiler.sources(), "runtime/basics.cuh", compiler.sources()["runtime/basics.cuh"] + "\n"
    )
    compiler.cached_cubin("scan/restrict_live.cu", {}, "sm_80")
    assert len(list(compiler.cache_folder().iterdir())) == 2


def test_a_cache_that_cannot_be_written_is_no_error(compiler):
    compiler.cache_folder().write_text("a file where the folder should be")
    assert compiler.cached_cubin("scan/restrict_live.cu", {}, "sm_80").startswith(b"\x7fELF")


def test_a_card_that_nvrtc_does_not_know_is_an_error_that_says_so(compiler):
    with pytest.raises(ag.ArrowGpuError, match=r"could not compile scan/restrict_live\.cu for sm_11"):
        compiler.cached_cubin("scan/restrict_live.cu", {}, "sm_11")
