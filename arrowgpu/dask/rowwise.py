"""Verbs that work within each row: the local verb on each partition, lazily."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from dask import is_dask_collection

from arrowgpu.accessor import gpuvec
from arrowgpu.dask import metadata
from arrowgpu.dask.partitions import is_blank
from arrowgpu.dask.task_function import TaskFunction
from arrowgpu.errors import ArrowGpuError, InvalidTypeError, InvalidValueError, about
from arrowgpu.frames.libraries import adapt
from arrowgpu.frames.partitioned import is_partitioned
from arrowgpu.ops.parsing import parse


def series_verb(series: Any, verb: str, *arguments: Any, out: Any = None) -> Any:
    _refuse_out(out)
    metadata.vector_name(series, None)
    if verb == "matmul" and is_dask_collection(arguments[0]):
        raise InvalidTypeError(
            "matrix: every partition needs all of it, so it must be local; compute it first"
        )
    return mapped(verb, _verb, series, verb, *arguments)


def evaluated(frame: Any, expression: Any, values: Any, out: Any) -> Any:
    _refuse_out(out)
    leaves = parse(expression).leaves
    values = {} if values is None else values
    given = {name: values[name] for name in leaves if name in values} if isinstance(values, Mapping) else {}
    read = [name for name in frame.columns if name in leaves and name not in given]
    if not isinstance(values, Mapping) or {*read, *given} != {
        leaf for leaf in leaves if isinstance(leaf, str)
    }:
        # The error for a mistyped name suggests one of all the others.
        for value in given.values():
            _check_operand(value)
        with metadata.rehearsal():
            samples = {name: _sample(value) for name, value in given.items()}
            everything = {**values, **samples} if isinstance(values, Mapping) else values
            gpuvec(metadata.sample_of(frame, read)).eval(expression, everything)
    return mapped("eval", _eval, frame[read], expression, list(given), *given.values())


def mapped(label: str, function: Callable[..., Any], data: Any, *arguments: Any) -> Any:
    """The series that `function(data, *arguments)` gives, with a partition in place of each Dask argument."""
    for value in arguments:
        _check_operand(value)
    inputs = [data, *filter(is_partitioned, arguments)]
    for other in inputs[1:]:
        check_beside(data, other, "an operand")
    samples = [_sample(value) for value in (data, *arguments)]
    try:
        with metadata.rehearsal():
            meta = metadata.meta_of(function(*samples), data)
    except ArrowGpuError as error:
        if any(map(_may_have_rows, arguments)):
            error.args = (f"{error}. On Dask, an operand with a value for each row must be a Dask series",)
        raise
    task = TaskFunction(
        _on_partitions,
        function=function,
        constants={at: deepcopy(value) for at, value in enumerate(arguments, 1) if not is_partitioned(value)},
        vector_columns=[metadata.possible_vectors(adapt(part._meta)) for part in inputs],
        meta=meta,
    )
    return data.map_partitions(task, *inputs[1:], meta=meta, enforce_metadata=False, token=f"gpuvec-{label}")


def check_beside(data: Any, other: Any, argument: str) -> None:
    """Rows are paired by position, so the partitions must be the same."""
    if other.divisions != data.divisions:
        raise InvalidValueError(
            f"{argument}: expected the {data.npartitions:,} partition(s) and the divisions of the vectors, "
            f"and found {other.npartitions:,} with others; make both columns of one Dask frame"
        )


def _on_partitions(
    *partitions: Any,
    function: Callable[..., Any],
    constants: dict[int, Any],
    vector_columns: list[list[int]],
    meta: Any,
) -> Any:
    frames = zip(map(adapt, partitions), vector_columns, strict=True)
    if not len(partitions[0]) or any(is_blank(frame, at) for frame, own in frames for at in own):
        return metadata.null_series(meta, partitions[0])
    arguments = list(partitions)
    for at, value in constants.items():
        arguments.insert(at, value)
    with about("in one partition"):
        result = function(*arguments)
        return result if result.dtype == meta.dtype else result.astype(meta.dtype)


def _verb(series: Any, verb: str, *arguments: Any) -> Any:
    return getattr(gpuvec(series), verb)(*arguments)


def _eval(frame: Any, expression: str, names: Sequence[str], *values: Any) -> Any:
    return gpuvec(frame).eval(expression, dict(zip(names, values, strict=True)))


def _check_operand(value: Any) -> None:
    if is_dask_collection(value) and not (is_partitioned(value) and value.ndim == 1):
        raise InvalidTypeError(
            f"an operand must be local or a Dask series, and found Dask's {type(value).__name__}; "
            "compute it first, or select one column"
        )


def _sample(value: Any) -> Any:
    if not is_partitioned(value):
        return value
    meta = adapt(value._meta)
    names: Sequence[Hashable] = meta.names()
    for at in range(len(names)):
        metadata.refuse_text(meta, at)
    return metadata.sample_of(value, names)


def _may_have_rows(value: Any) -> bool:
    is_column = hasattr(value, "isna") or hasattr(value, "to_arrow")
    return not is_partitioned(value) and (is_column or getattr(value, "ndim", 0) > 1)


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise InvalidTypeError(
            "out= cannot be filled from other processes; leave it out, and compute the series"
        )
