"""The arrays inside a jit function's arguments and results: in dicts, lists, tuples and records."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import is_scalar
from finchlite.frontend.array import Array, plain, term_of
from finchlite.frontend.values import signature
from finchlite.logic.elementwise import stored
from finchlite.logic.terms import Input, Term
from finchlite.tensors.interchange import is_scipy


class Call:
    """The traced values among a call's arguments, and a key to all the rest."""

    __slots__ = ("has_array", "is_pending", "key", "values")

    def __init__(self) -> None:
        self.key: list[Any] = []
        self.values: list[Any] = []
        self.has_array = self.is_pending = False

    def flatten(self, x: Any) -> None:
        if type(x) is np.ndarray or _is_traced(x):
            x, is_array = plain(x)
            self.has_array |= is_array
            self.is_pending |= isinstance(x, Term)
            self.key.append(signature(x))
            self.values.append(x)
        elif isinstance(x, dict):
            self.key.append((dict, *x))
            for item in x.values():
                self.flatten(item)
        elif _is_container(x):
            self.key.append((type(x), len(items := _items(x))))
            for item in items:
                self.flatten(item)
        else:
            # 2 equals 2.0, so the fields' types count too.
            self.key.append((None, type(x), x, *map(type, _items(x) if _is_record(x) else ())))


def is_array_like(x: Any) -> bool:
    if isinstance(x, np.ndarray | Array):
        return True
    return not isinstance(x, type | np.generic) and (
        is_scipy(x) or any(hasattr(x, name) for name in ("__array__", "__dlpack__", "ftype"))
    )


def _is_traced(x: Any) -> bool:
    if isinstance(x, list):
        return bool(x) and all(
            is_scalar(item) or (isinstance(item, list) and _is_traced(item)) for item in x
        )
    if isinstance(x, int):
        return type(x) is int and -(2**63) <= x < 2**63
    return is_scalar(x) or is_array_like(x)


def _is_record(x: Any) -> bool:
    return dataclasses.is_dataclass(x) and not isinstance(x, type)


def _items(x: Any) -> list[Any]:
    if _is_record(x):
        return [getattr(x, field.name, None) for field in dataclasses.fields(x)]
    return list(x.values() if isinstance(x, dict) else x)


def _has_array(x: Any) -> bool:
    return is_array_like(x) or (
        (_is_record(x) or isinstance(x, dict | list | tuple)) and any(map(_has_array, _items(x)))
    )


def _is_container(x: Any) -> bool:
    if _is_record(x):
        return _has_array(x)
    return isinstance(x, list) or (
        isinstance(x, tuple) and not all(type(item) is int for item in x)
    )


def _like(container: Any, items: list[Any]) -> Any:
    if isinstance(container, dict):
        return dict(zip(container, items, strict=True))
    if _is_record(container):
        record = copy.copy(container)
        for field, item in zip(dataclasses.fields(record), items, strict=True):
            object.__setattr__(record, field.name, item)
        return record
    return type(container)(*items) if hasattr(container, "_fields") else type(container)(items)


def replaced(x: Any, leaves: Iterator[Any]) -> Any:
    if _is_traced(x):
        return next(leaves)
    if isinstance(x, dict) or _is_container(x):
        return _like(x, [replaced(item, leaves) for item in _items(x)])
    return x


def collected(result: Any, terms: list[Term]) -> Callable[[Iterator[Any]], Any]:
    """Add the terms of a result's arrays to a list, and give what builds it again."""
    if is_array_like(result):
        term = term_of(plain(result)[0])
        terms.append(stored(term) if isinstance(term, Input) and not term.is_traced else term)
        return next
    if not (isinstance(result, dict | tuple) or _is_container(result)):
        return lambda _: result
    parts = [collected(item, terms) for item in _items(result)]
    empty = _like(result, [None] * len(parts))
    return lambda values: _like(empty, [part(values) for part in parts])
