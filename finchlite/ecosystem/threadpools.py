"""Sharing the cores: threadpoolctl can limit the threads, and those of Dask start no others."""

import sys
import traceback
from typing import Any

from finchlite import config


class _Controller:
    user_api = internal_api = "finchlite"
    # threadpoolctl finds a pool by its shared library. This one has none but the one that loads it.
    filename_prefixes = ("libllvmlite", "llvmlite")

    def get_num_threads(self) -> int:
        return config.current().threads

    def set_num_threads(self, num_threads: int) -> None:
        config.set_threads(num_threads)

    def get_version(self) -> str:
        return sys.modules["finchlite"].__version__


def register_controller(threadpoolctl: Any) -> None:
    if hasattr(threadpoolctl, "register"):  # since version 3.2
        bases = _Controller, threadpoolctl.LibController
        threadpoolctl.register(type(threadpoolctl.LibController)("FinchliteController", bases, {}))


def runs_dask_tasks() -> bool:
    """Whether this thread is in the pool of a Dask scheduler or worker. Dask has no way to ask."""
    calls = {(x.f_globals.get("__name__"), x.f_code.co_name) for x, _ in traceback.walk_stack(None)}
    if ("dask.local", "get_async") in calls:  # the synchronous scheduler, in the user's thread
        return False
    pools = {("dask.local", "execute_task"), ("distributed.threadpoolexecutor", "_worker")}
    return not pools.isdisjoint(calls)
