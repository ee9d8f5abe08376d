"""What a user's function returns: arrays, in any nest of tuples, lists and dicts."""

import copy
from typing import Any

from finchlite.arrays.array import Array, held


def is_nest(x: Any) -> bool:
    """A list of plain numbers counts as an array."""
    if isinstance(x, list):
        return not (x and isinstance(x[0], int | float | complex))
    return isinstance(x, tuple | dict)


def finished(result: Any) -> Any:
    """The result, once the work that a lazy or asynchronous library has put off is done."""
    for item in _leaves(result):
        if isinstance(item, Array):
            held(item)
        elif hasattr(item, "block_until_ready"):
            item.block_until_ready()
    return result


def _leaves(result: Any) -> list[Any]:
    if not is_nest(result):
        return [result]
    items = result.values() if isinstance(result, dict) else result
    return [leaf for item in items for leaf in _leaves(item)]


def snapshot(result: Any) -> Any:
    """A copy that no later write can change. Only dense arrays are updated in place."""
    if isinstance(result, dict):
        return {key: snapshot(x) for key, x in result.items()}
    if is_nest(result):
        return tuple(map(snapshot, result))
    if isinstance(result, Array):
        return result.to_numpy().copy() if result.format.is_dense else result
    return result.detach().clone() if hasattr(result, "detach") else copy.deepcopy(result)
