"""What a user's function takes and returns: arrays, in any nest of tuples, lists and dicts."""

import copy
from typing import Any

import numpy as np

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


def is_mutable(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.flags.writeable


def copies_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """An array that is passed twice is still one array."""
    copies = {id(x): _with_same_strides(x) for x in arguments if is_mutable(x)}
    return tuple(copies.get(id(x), x) for x in arguments)


def _with_same_strides(x: np.ndarray) -> np.ndarray:
    if x.flags.forc or x.dtype.hasobject:
        return x.copy("K")
    reaches = [(size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True)]
    memory = np.empty(sum(map(abs, reaches)) + x.itemsize, np.uint8)
    offset = -sum(reach for reach in reaches if reach < 0)
    copy = np.ndarray(x.shape, x.dtype, memory, offset, x.strides)
    copy[...] = x
    return copy
