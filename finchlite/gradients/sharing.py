"""Functions with the same code share their traces, so `fl.grad(f)(x)` is quick inside a loop."""

import inspect
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any

from finchlite.capture.jit import Jitted, jit
from finchlite.errors import ArgumentError


@lru_cache(maxsize=256)
def compiled(transform: Callable[..., Any], code: Hashable) -> Jitted:
    """The transform takes the user's function as an argument, which its traces guard."""
    return jit(transform)


def code_of(function: Any) -> Any:
    if isinstance(function, partial):
        return code_of(function.func), *map(code_of, filter(callable, function.args))
    if (inner := getattr(function, "_traced_function", None)) is not None:
        return code_of(inner)
    return getattr(inspect.unwrap(function), "__code__", type(function))


def require_callable(function: Any) -> None:
    if not callable(function):
        raise ArgumentError(f"only a function has a gradient, not a {type(function).__name__}")
