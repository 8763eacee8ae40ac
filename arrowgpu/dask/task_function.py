"""Functions as they run in tasks: under the client's options, and with their warnings sent back to it."""

import sys
import warnings
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from arrowgpu import errors, options


class TaskFunction:
    """`function` with keyword arguments, which must not change afterwards.

    Its token is drawn at random, since hashing queries or a model can take longer than using them.
    """

    def __init__(self, function: Callable[..., Any], /, **keywords: Any) -> None:
        self._function, self._keywords = function, keywords
        self._token = uuid4().hex
        chosen = {"device": options.device(), "memory_limit": options.memory_limit()}
        # What the client leaves at its default is each worker's to say.
        self._options = {name: value for name, value in chosen.items() if value not in (None, "auto")}

    def __call__(self, *inputs: Any) -> Any:
        with (
            errors.collecting_warnings() as messages,
            options.option_context(progress=False, **self._options),
        ):
            result = self._function(*inputs, **self._keywords)
        # On a cluster, `distributed.warn` raises the warning in the client too.
        warn = getattr(sys.modules.get("distributed"), "warn", warnings.warn)
        for message in messages:
            warn(str(message), errors.category_of(message))
        return result

    def __dask_tokenize__(self) -> str:
        return self._token

    def __repr__(self) -> str:
        return self._function.__name__.lstrip("_")
