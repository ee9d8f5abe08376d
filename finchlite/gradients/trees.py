"""Arguments and results that are nested in tuples, lists, dicts and dataclasses."""

import copy
import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from finchlite.capture.containers import List
from finchlite.capture.objects import Instance, contents_of, fields_of, real_class
from finchlite.capture.proxy import kind_of


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """New containers, with a function applied to all else but None. It takes stand-ins too."""
    kind = real_class(kind_of(tree))
    if tree is None:
        return None
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), [mapped(function, x) for x in tree])
    if type(tree) in (list, List):
        return [mapped(function, x) for x in tree]
    if dataclasses.is_dataclass(kind):
        is_traced = isinstance(tree, Instance)
        result = object.__new__(type(tree)) if is_traced else copy.copy(tree)
        for field in dataclasses.fields(kind):
            value = mapped(function, getattr(tree, field.name))
            if is_traced:
                fields_of(result)[field.name] = value
            else:
                object.__setattr__(result, field.name, value)
        return result
    if issubclass(kind, Mapping) and not (isinstance(tree, Instance) and contents_of(tree) is None):
        items = {key: mapped(function, x) for key, x in tree.items()}
        return OrderedDict(items) if kind is OrderedDict else items
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def filled(tree: Any, values: Iterable[Any]) -> Any:
    """With other leaves."""
    rest = iter(values)
    return mapped(lambda _: next(rest), tree)


def matching(tree: Any, other: Any) -> list[Any] | None:
    """The leaves of another tree, in the order of the first. None if their structures differ."""
    if tree is None:
        return []
    kind = real_class(kind_of(tree))
    if dataclasses.is_dataclass(kind):
        names = [x.name for x in dataclasses.fields(kind)]
        pairs = [(getattr(tree, x), getattr(other, x, None)) for x in names]
    elif issubclass(kind, Mapping):
        if not issubclass(real_class(kind_of(other)), Mapping) or {*tree} != {*other}:
            return None
        pairs = [(x, other[key]) for key, x in tree.items()]
    elif issubclass(kind, tuple | list):
        if not issubclass(kind_of(other), tuple | list) or len(tree) != len(other):
            return None
        pairs = list(zip(tree, other, strict=True))
    else:
        return None if other is None else [other]
    parts = [matching(*pair) for pair in pairs]
    return None if any(x is None for x in parts) else [x for part in parts for x in part or ()]
