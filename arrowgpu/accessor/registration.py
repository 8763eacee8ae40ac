"""Putting an attribute on each library's frames and series, whichever is imported first."""

import logging
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# Each has a DataFrame and a Series. The last two are `cudf.pandas`' name for pandas itself, and its proxies.
_MODULES = ("pandas", "polars", "cudf", "_slow_lib_pandas", "cudf.pandas._wrappers.pandas")


def register(name: str, accessors: Mapping[str, type]) -> None:
    """`accessors` has one for each of the libraries' classes, by its name."""

    def attach(module: ModuleType) -> None:
        for class_name, accessor in accessors.items():
            if hasattr(module, class_name):
                setattr(getattr(module, class_name), name, _Attribute(accessor))

    when_imported(_MODULES, attach)


def when_imported(module_names: Sequence[str], attach: Callable[[ModuleType], None]) -> None:
    """Call `attach` with each module, now or once it is imported. Its failure never stops an import."""

    def attempt(module: ModuleType) -> None:
        try:
            attach(module)
        except Exception as error:
            # Not a warning, which a filter could turn into an error.
            logging.getLogger("arrowgpu").warning(
                "arrowgpu could not add .gpuvec to %s (%r); use ag.gpuvec(data)", module.__name__, error
            )

    for module_name in module_names:
        if sys.modules.get(module_name) is not None:
            attempt(sys.modules[module_name])
    # These libraries have no plug-in hook, and importing them here would be slow and unasked for.
    late = [module_name for module_name in module_names if module_name not in sys.modules]
    sys.meta_path.insert(0, _ImportWatcher(late, attempt))


class _Attribute:
    """Makes a new accessor at each use.

    The libraries' own descriptors store it on the frame, a reference cycle that would hold gigabytes of
    device memory until the garbage collector runs.
    """

    def __init__(self, accessor: type) -> None:
        self._accessor = accessor

    def __get__(self, data: Any, owner: type | None = None) -> Any:
        return self._accessor if data is None else self._accessor(data)


class _ImportWatcher(MetaPathFinder):
    """Lets the usual finders find the watched modules, and reports each once it has been run."""

    def __init__(self, watched: Sequence[str], report: Callable[[ModuleType], None]) -> None:
        self._watched, self._report = watched, report
        self._asking = threading.local()

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in self._watched or getattr(self._asking, fullname, False):
            return None
        setattr(self._asking, fullname, True)
        try:
            spec = find_spec(fullname)
        finally:
            setattr(self._asking, fullname, False)
        if spec is not None and spec.loader is not None:
            spec.loader = _ReportingLoader(spec.loader, self._report)
        return spec


class _ReportingLoader(Loader):
    def __init__(self, loader: Loader, report: Callable[[ModuleType], None]) -> None:
        self._loader, self._report = loader, report

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        # From here on the module is as it would have been without us.
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._report(module)
