"""Keep what a step of compilation gives on disk, keyed on its input, for the next process."""

import dataclasses
import io
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from finchlite.algebra.operator import Operator
from finchlite.codegen import cache
from finchlite.config import NATIVE_BACKENDS
from finchlite.notation.user_operator import UserOperator
from finchlite.pickling import digest
from finchlite.symbolic.node import Node, fold

T = TypeVar("T")
#: The fields of nodes that equality ignores, but that compiled code depends on.
_UNCOMPARED = "position", "keyword_only", "doc", "is_in_range", "is_local"


def persistent(key: Any, backend: Any, make: Callable[[], T]) -> T:
    """`make()`, which depends on nothing but the key. Only the native backends use the disk."""
    operators: list[Operator] = []
    if backend not in NATIVE_BACKENDS:
        return make()
    try:
        path = cache.entry_path(_text(key, operators).encode(), "result")
    except pickle.PicklingError:
        return make()
    if data := cache.read(path):
        return _Reader(io.BytesIO(data), operators).load()
    result = make()
    with suppress(pickle.PicklingError, RecursionError):
        _Writer(file := io.BytesIO(), operators).dump(result)
        cache.write(path, file.getvalue())
    return result


def _text(value: Any, operators: list[Operator]) -> str:
    """The same in every process for equal keys. It collects the user's operators among them."""

    def several(*items: Any) -> str:
        return f"({','.join(_text(item, operators) for item in items)})"

    def combine(node: Node, children: list[str]) -> str:
        own = (getattr(node, x) for x in _UNCOMPARED if hasattr(node, x))
        return digest(f"{several(*node._label, *own)}{children}".encode())

    match value:
        case None | int() | float() | str() | bytes() | np.dtype() | np.generic():
            return ascii(value)
        case tuple() | list():
            return several(*value)
        case frozenset():
            return several(*sorted(value))
        case dict():
            return several(*value.items())
        case Node():
            return fold(value, combine)
        case UserOperator():
            operators.append(value)
            return several(value.name, value.definition, value.stated)
        case Operator():
            return value.name
        case partial():
            return several(value.func, value.args, value.keywords)
        # The cache's identity covers this package's code. Other code may change between processes.
        case type() | FunctionType() if value.__module__.startswith("finchlite."):
            return f"{value.__module__}.{value.__qualname__}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return several(type(value), *(getattr(value, x.name) for x in dataclasses.fields(value)))
    raise pickle.PicklingError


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
