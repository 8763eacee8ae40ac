"""The `arrowgpu` command."""

import argparse
import platform
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import pandas as pd

import arrowgpu as ag
from arrowgpu import options
from arrowgpu.backends.cuda.runtime import availability
from arrowgpu.backends.placement import work_device
from arrowgpu.errors import ArrowGpuError, InvalidValueError, OutOfRangeError
from arrowgpu.frames.columns import vector_column, vector_columns
from arrowgpu.frames.libraries import adapt
from arrowgpu.metrics import Metric

# Each with the names under which it is distributed.
_PACKAGES = {
    "numpy": ["numpy"],
    "pandas": ["pandas"],
    "pyarrow": ["pyarrow"],
    "scipy": ["scipy"],
    "scikit-learn": ["scikit-learn"],
    "polars": ["polars"],
    "cupy": ["cupy-cuda13x", "cupy-cuda12x", "cupy"],
    "cudf": ["cudf-cu13", "cudf-cu12", "cudf"],
}


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", ag.VectorWarning)
            warnings.showwarning = _show_warning
            given.command(given)
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants. Python would fail again, flushing at exit.
        sys.stdout = None
    except (ArrowGpuError, OSError) as error:
        print(f"arrowgpu: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="arrowgpu", description=ag.__doc__)
    parser.add_argument("--version", action="version", version=f"arrowgpu {ag.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("demo", help="search scikit-learn's handwritten digits").set_defaults(command=_demo)
    info = commands.add_parser("info", help="show versions, the device, and why a GPU is not usable")
    info.set_defaults(command=_info)

    search = commands.add_parser("search", help="list the rows of a file that are nearest to one of them")
    search.set_defaults(command=_search)
    search.add_argument("file", metavar="FILE", help="any file that arrowgpu.read opens")
    search.add_argument("--like", metavar="ROW", type=int, required=True, help="the query's row, from 0")
    search.add_argument("-k", type=int, default=10, help="how many rows to list, ROW included (default 10)")
    search.add_argument("--on", metavar="COLUMN", help="the vector column, if there are several")
    search.add_argument("--metric", choices=list(map(str, Metric)), default="euclidean")
    search.add_argument("--dim", type=int, help="the width of sparse vectors, if the file does not state it")
    search.add_argument("--index-base", type=int, choices=[0, 1], help="the first index of sparse vectors")
    search.add_argument("--encoding", help="the encoding of a text file that is not Unicode, such as cp1252")
    _add_serve(commands.add_parser("serve", help="keep tables on the GPU, and search them over Arrow Flight"))
    return parser


def _add_serve(serve: argparse.ArgumentParser) -> None:
    serve.set_defaults(command=_serve)
    serve.add_argument("tables", metavar="NAME=FILE", nargs="*", help="a file to serve, and its table's name")
    serve.add_argument("--data", metavar="DIR", help="the folder in which tables outlive the server")
    serve.add_argument("--host", default="127.0.0.1", help="any but a loopback address needs --token-file")
    serve.add_argument("--port", type=_between(0, 65535), default=8815, help="0 picks one (default 8815)")
    serve.add_argument("--token-file", metavar="FILE", help="holds the token that every call must carry")
    serve.add_argument("--tls-cert", metavar="FILE", help="the server's certificate chain, in PEM form")
    serve.add_argument("--tls-key", metavar="FILE", help="the certificate's private key, in PEM form")
    limits = {
        "--max-table-bytes": "on one table (default a quarter of the host's memory)",
        "--max-total-bytes": "on all tables together (default half of the host's memory)",
        "--max-result-bytes": "on one result, or one batch of a stream (default 1 GiB)",
        "--max-k": "on k (default 10,000)",
    }
    for flag, meaning in limits.items():
        serve.add_argument(flag, metavar="N", type=_between(1, 2**63), help=f"the limit {meaning}")
    grace = "how long SIGTERM waits for the calls in flight (default 30)"
    serve.add_argument("--grace", metavar="SECONDS", type=_between(0, 2**31), default=30, help=grace)


def _between(least: int, most: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"expected {least:,} to {most:,} and found {text}")
        return int(text)

    whole_number.__name__ = "whole number"
    return whole_number


def _serve(given: argparse.Namespace) -> None:
    from arrowgpu.flight.server.process import serve

    serve(given)


def _demo(_: argparse.Namespace) -> None:
    from arrowgpu import demo

    demo.run()


def _info(_: argparse.Namespace) -> None:
    lines = {"arrowgpu": ag.__version__, "python": platform.python_version()}
    lines |= {package: _version(names) for package, names in _PACKAGES.items()}
    driver = availability.driver_version()
    lines["driver"] = "none" if driver is None else f"supports CUDA {driver[0]}.{driver[1]}"
    if reason := availability.why_unusable():
        lines["gpu"] = f"not usable: {reason}"
    else:
        lines |= {gpu: availability.describe(gpu) for gpu in _gpus()}
    for name, value in lines.items():
        print(f"{name:<14}{value}")
    # Last, because it fails if ARROWGPU_DEVICE asks for a GPU that is not usable.
    print(f"{'device':<14}{work_device('cpu')} (the device option is {options.device()!r})")


def _search(given: argparse.Namespace) -> None:
    named = None if given.on is None else [given.on]
    frame = ag.read(
        given.file, vectors=named, dim=given.dim, index_base=given.index_base, encoding=given.encoding
    )
    table = adapt(frame)
    if given.on is None and len(found := vector_columns(table)) > 1:
        names = ", ".join(repr(table.names()[at]) for at in found)
        raise InvalidValueError(f"{given.file} has the vector columns {names}; choose one with --on")
    at = vector_column(table, given.on)
    if not 0 <= given.like < len(frame):
        raise OutOfRangeError(
            f"--like {given.like}: {given.file} has {len(frame):,} rows, numbered from 0; give one of them"
        )
    if frame.iat[given.like, at] is pd.NA:
        raise InvalidValueError(
            f"--like {given.like}: that row of {table.describe(at)} is null; give another"
        )

    hidden = {at, *vector_columns(table)}
    hits = frame.gpuvec.search(
        frame.iat[given.like, at],
        given.k,
        on=table.names()[at],
        metric=given.metric,
        columns=[name for position, name in enumerate(table.names()) if position not in hidden],
    )
    print(hits.to_string(max_colwidth=60) if len(hits) else "no rows match")


def _version(names: Sequence[str]) -> str:
    for name in names:
        for installed in metadata.distributions(name=name):
            return installed.version if name == names[-1] else f"{installed.version} ({name})"
    return "not installed"


def _gpus() -> list[str]:
    from cupy.cuda import runtime

    return [f"cuda:{index}" for index in range(runtime.getDeviceCount())]


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"arrowgpu: warning: {message}", file=sys.stderr)
