"""Keeping each shard on its worker.

Left to itself, Dask copies a partition to an idle worker whenever that looks sooner. It cannot see that the
copy fills a second GPU and must build its screen again. A dataframe's tasks cannot carry restrictions, so a
plugin sets them.
"""

from typing import Any
from weakref import WeakSet

from distributed import SchedulerPlugin, default_client
from distributed.stealing import fast_tasks

_PREFIXES = frozenset(f"gpuvec-{stage}" for stage in ("scan", "fetch", "hold", "join", "duplicates"))
"""The tasks whose first input is a partition."""

_served: "WeakSet[Any]" = WeakSet()


class KeepShards(SchedulerPlugin):
    name = "arrowgpu-keep-shards"
    idempotent = True

    def start(self, scheduler: Any) -> None:
        self._tasks = scheduler.tasks
        fast_tasks.update(_PREFIXES)

    def transition(self, key: Any, start: str, finish: str, *arguments: Any, **options: Any) -> None:
        if finish == "waiting":
            self._restrict(self._tasks[key])
        elif finish == "memory":
            for task in self._tasks[key].waiters or ():
                self._restrict(task)

    def _restrict(self, task: Any) -> None:
        if task.prefix.name in _PREFIXES:
            holders = self._tasks[task.run_spec.args[0].key].who_has
            # Loose, so that the task goes elsewhere when the worker has gone.
            task.worker_restrictions = {worker.address for worker in holders} if holders else None
            task.loose_restrictions = True


def keep_shards() -> None:
    """Give the plugin to the current client's scheduler, if there is one."""
    try:
        client = default_client()
    except ValueError:
        return
    if client not in _served and not client.asynchronous:
        client.register_plugin(KeepShards())
        _served.add(client)
