"""Makes finchlite known to Dask and threadpoolctl in any order of imports, and imports neither."""

from types import ModuleType

from finchlite import config
from finchlite.ecosystem.imports import when_imported
from finchlite.ecosystem.threadpools import register_controller, runs_dask_tasks
from finchlite.frontend.array import Array


def _register_chunk_type(chunk_types: ModuleType) -> None:
    chunk_types.register_chunk_type(Array)


when_imported("dask.local", lambda _: config.limit_pooled_threads(runs_dask_tasks))
when_imported("dask.array.chunk_types", _register_chunk_type)
when_imported("threadpoolctl", register_controller)
