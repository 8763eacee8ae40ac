"""Under `cudf.pandas`, users hold proxies that stand for a cuDF or a pandas object."""

import sys
from typing import Any


def is_proxy(data: Any) -> bool:
    return hasattr(type(data), "_fsproxy_fast_type")


def unwrap(data: Any) -> Any:
    """The object that a proxy holds at present, or `data` itself.

    `as_gpu_object` and `as_cpu_object` would copy the whole frame whenever it is on the other side.
    """
    return data._fsproxy_wrapped if is_proxy(data) else data


def in_pandas(data: Any) -> Any:
    """The real pandas object for what another library's `to_pandas` gave."""
    return data.as_cpu_object() if is_proxy(data) else data


def wrap_like(original: Any, result: Any) -> Any:
    """`result`, as a proxy if `original` is one."""
    return sys.modules["cudf.pandas"].as_proxy_object(result) if is_proxy(original) else result
