"""Keeps xarray's `groupby` and `resample` reductions of a sparse array sparse.

xarray reduces each group apart and then stacks the results. A CSR group would reduce to a dense
vector, so the stack would be dense. A group with no dense level reduces to a sparse vector.
"""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from wrapt import wrap_function_wrapper

from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import same_value
from finchlite.arrays.array import Array
from finchlite.arrays.wrapping import asarray


def keep_groups_sparse(groupby: ModuleType) -> None:
    """xarray has no hook for this, but all of its grouped reductions call `reduce`."""
    for name in ("DataArrayGroupByBase.reduce", "DatasetGroupByBase.reduce"):
        wrap_function_wrapper(groupby, name, _reduce)


def _reduce(reduce: Callable[..., Any], _: Any, arguments: Any, options: Any) -> Any:
    def call(func: Callable[..., Any], *rest: Any, **named: Any) -> Any:
        return reduce(_on_entries(func), *rest, **named)

    return call(*arguments, **options)


def _on_entries(reduction: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(reduction)
    def reduce_group(group: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(group, Array) or group.format.is_dense:
            return reduction(group, *arguments, **options)
        if group.format.has_dense_level:
            group = asarray(group, format=Format(*["list"] * group.ndim, order=group.format.order))
        result = reduction(group, *arguments, **options)
        # Any other fill may differ between the groups, as a count does, and could not be stacked.
        if isinstance(result, Array) and not any(
            same_value(result.fill_value, fill) for fill in (0, group.fill_value)
        ):
            return asarray(result, format="dense")
        return result

    return reduce_group
