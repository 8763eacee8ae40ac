"""Kernel sources to machine code, through NVRTC and a cache on disk. Needs no driver."""

import hashlib
import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from cupy.cuda import nvrtc

from arrowgpu.errors import DeviceError

_DIGEST_BYTES = hashlib.sha256().digest_size


@cache
def sources() -> dict[str, str]:
    """The text of each kernel file and header, by its path within the CUDA back end."""
    root = Path(__file__).parents[1]
    return {path.relative_to(root).as_posix(): path.read_text() for path in sorted(root.glob("*/*.cu*"))}


def cached_cubin(file: str, macros: Mapping[str, object], architecture: str, text: str = "") -> bytes:
    """The machine code of a kernel file, or of the generated `text` that goes by that name."""
    recipe = (
        file,
        sorted(macros.items()),
        architecture,
        nvrtc.getVersion(),
        _with_headers(text or sources()[file]),
    )
    path = cache_folder() / f"{Path(file).stem}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]}"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == hashlib.sha256(stored[_DIGEST_BYTES:]).digest():
            return stored[_DIGEST_BYTES:]
    cubin = compile_cubin(file, macros, architecture, text)
    # A cache that cannot be written only costs time.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(hashlib.sha256(cubin).digest() + cubin)
        os.replace(partial.name, path)
    return cubin


def _with_headers(text: str) -> list[str]:
    texts = [text]
    for including in texts:
        included = (sources().get(name, "") for name in re.findall(r'#include "(.+?)"', including))
        texts += [header for header in included if header not in texts]
    return texts


def cache_folder() -> Path:
    if chosen := os.environ.get("ARROWGPU_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "arrowgpu")


def compile_cubin(file: str, macros: Mapping[str, object], architecture: str, text: str = "") -> bytes:
    headers = {name.encode(): code.encode() for name, code in sources().items() if name.endswith(".cuh")}
    flags = [f"-arch={architecture}", "-std=c++17", "-default-device", "-lineinfo"]
    flags += [f"-D{name}={value}" for name, value in macros.items()]
    if text:
        # An expression rounds after each operation, as NumPy does, however it is fused.
        flags.append("--fmad=false")
    program = nvrtc.createProgram(text or sources()[file], file, list(headers.values()), list(headers))
    try:
        nvrtc.compileProgram(program, flags)
        if architecture.startswith("compute_"):
            return nvrtc.getPTX(program) + b"\0"
        # CuPy takes the last byte for a string's terminator and drops it.
        return nvrtc.getCUBIN(program) + b"\0"
    except nvrtc.NVRTCError:
        major, minor = nvrtc.getVersion()
        raise DeviceError(
            f"NVRTC {major}.{minor} could not compile {file} for {architecture}; update CuPy and its CUDA "
            f"libraries, or work with device='cpu'.\n{nvrtc.getProgramLog(program)}"
        ) from None
    finally:
        nvrtc.destroyProgram(program)
