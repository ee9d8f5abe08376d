"""Hooks for Dask, threadpoolctl and xarray. Each runs when that library is imported."""

from types import ModuleType

from wrapt import register_post_import_hook

from finchlite import config
from finchlite.arrays.array import Array
from finchlite.ecosystem.groupby import keep_groups_sparse
from finchlite.ecosystem.threadpools import register_controller, runs_dask_tasks


def _register_chunk_type(chunk_types: ModuleType) -> None:
    chunk_types.register_chunk_type(Array)


register_post_import_hook(lambda _: config.limit_pooled_threads(runs_dask_tasks), "dask.local")
register_post_import_hook(_register_chunk_type, "dask.array.chunk_types")
register_post_import_hook(register_controller, "threadpoolctl")
register_post_import_hook(keep_groups_sparse, "xarray.core.groupby")
