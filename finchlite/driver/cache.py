"""Keep what a step of compilation gives on disk, keyed on its input, for the next process."""

import dataclasses
import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, TypeVar

from finchlite.algebra.operator import Operator
from finchlite.codegen import cache
from finchlite.notation.user_operator import UserOperator
from finchlite.symbolic.node import Node

T = TypeVar("T")
#: The cache's identity covers the code of these. Anyone else's class may change between processes.
_KNOWN_PACKAGES = {"finchlite", "numpy", "ml_dtypes", "builtins", "functools", "pkgutil"}


def persistent(key: Any, backend: Any, make: Callable[[], T]) -> T:
    """`make()`, which depends on nothing but the key. Only the native backends use the disk."""
    if backend not in ("numba", "c"):
        return make()
    try:
        _KeyWriter(text := io.BytesIO(), operators := list[Operator]()).dump(key)
    except pickle.PicklingError:
        return make()
    path = cache.entry_path(text.getvalue(), "result")
    if data := cache.read(path):
        return _Reader(io.BytesIO(data), operators).load()
    result = make()
    with suppress(pickle.PicklingError, RecursionError):
        _Writer(file := io.BytesIO(), operators).dump(result)
        cache.write(path, file.getvalue())
    return result


class _KeyWriter(pickle.Pickler):
    """Writes equal bytes for equal keys, and collects the user's operators among them."""

    def __init__(self, file: io.BytesIO, operators: list[Operator]) -> None:
        super().__init__(file)
        self.operators, self.fast = operators, True  # no references to objects seen before

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, UserOperator):
            self.operators.append(value)
            definition = value.definition.replace(defaults={}, closure=None)
            return tuple, ([value.name, definition, value.stated],)
        if isinstance(value, type | FunctionType):
            if value.__module__.partition(".")[0] not in _KNOWN_PACKAGES:
                raise pickle.PicklingError
        elif dataclasses.is_dataclass(value) and not isinstance(value, Node | Operator):
            # Without what its properties have cached.
            fields = (getattr(value, x.name) for x in dataclasses.fields(value))
            return tuple, ([type(value), *fields],)
        return NotImplemented


class _Writer(pickle.Pickler):
    """A user's operator is written as its number in the key."""

    def __init__(self, file: io.BytesIO, operators: list[Operator]) -> None:
        super().__init__(file)
        self.operators = operators

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not UserOperator:
            return None
        if value not in self.operators:
            raise pickle.PicklingError
        return self.operators.index(value)


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, operators: list[Operator]) -> None:
        super().__init__(file)
        self.operators = operators

    def persistent_load(self, number: int) -> Operator:
        return self.operators[number]
