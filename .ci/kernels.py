"""`compile_all`, with less optimisation, which halves its time."""

import os
import sys

from cupy.cuda import nvrtc

from arrowgpu.backends.cuda import compile_all

_compile_program = nvrtc.compileProgram


def _compile_quickly(program: int, flags: list[str]) -> None:
    _compile_program(program, [*flags, "--Ofast-compile=mid"])


if __name__ == "__main__":
    # A search must never find these slower kernels in its cache.
    os.environ["ARROWGPU_CACHE_DIR"] = os.path.join(sys.prefix, "kernels")
    nvrtc.compileProgram = _compile_quickly
    compile_all.main()
