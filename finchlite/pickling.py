"""What pickles have in common: a process that unpickles one again and again works on it once."""

import hashlib
import importlib
import pickle
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle
import numpy as np

#: Functions whose captured arrays take more bytes than this are remembered only a few at a time.
_LARGE = 1 << 22
_small: Any = lru_cache(128)(lambda key: {})
_large: Any = lru_cache(4)(lambda key: {})


def shared(key: Hashable, nbytes: int = 0) -> dict[str, Any]:
    """Room for what the copies of one object share. Dask unpickles a function for every task."""
    return (_large if nbytes > _LARGE else _small)(key)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def token(value: Any) -> Any:
    """What Dask knows a value by. Only Dask asks."""
    if isinstance(value, dict):
        return [(name, token(item)) for name, item in value.items()]
    if isinstance(value, np.ndarray):
        # Dask hashes memory as it lies, in which a square matrix is the same as its transpose.
        value = value.dtype.name, value.shape, np.ascontiguousarray(value)
    return importlib.import_module("dask.base").normalize_token(value)


def aligned(array: np.ndarray) -> np.ndarray:
    """A buffer that travels out of band may land at any address."""
    return array if array.flags.aligned else array.copy("K")


class PickledFunction:
    """A function that any pickler can carry to a process that lacks its definition."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "PickledFunction":
        return function if isinstance(function, cls) else cls(cloudpickle.dumps(function))

    def __reduce__(self) -> Any:
        return PickledFunction, (self._payload,)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return pickle.loads(self._payload)

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)
