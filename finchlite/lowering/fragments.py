"""Pieces of assembly, written once as text for every backend, and inlined where they are needed."""

from collections.abc import Callable
from functools import lru_cache

from finchlite.algebra.ftypes import INT64, BufferFType
from finchlite.assembly.nodes import For, Load, Store, While
from finchlite.assembly.parser import parse_fragment
from finchlite.lowering.builder import Builder
from finchlite.symbolic.expressions import (
    Cast,
    Expression,
    Statement,
    Variable,
    cast,
    constant,
    substitute,
)
from finchlite.symbolic.node import Node, contains, find, rewrite

Key = Callable[[Expression], Expression]

_parsed = lru_cache(maxsize=256)(parse_fragment)

# Doubling first makes the cost logarithmic in the distance moved, not in the length of the fiber.
_SEARCH = """
found = first
limit = first
stride = 1
while limit < last:
    if key[limit] > target:
        break
    found = limit + 1
    limit += stride
    stride *= 2
limit = min(limit, last)
while found < limit:
    middle = (found + limit) >> 1
    if key[middle] > target:
        limit = middle
    else:
        found = middle + 1
"""


def _named(code: Builder, name: str, value: Expression | int) -> Expression:
    """A fragment may use a value many times, so a compound one is computed first."""
    if isinstance(value, int):
        return constant(value)
    return code.bind(name, value) if value.children else value


def inline(code: Builder, text: str, /, **given: Expression | int | Key) -> dict[str, Variable]:
    """Emit a fragment, and give its own variables by name.

    Each of `given` stands for the name in the text. A function stands for a buffer of int64.
    An innermost `while` must be short, as a search or a probe is: it does not poll for signals.
    """
    keys = {name: value for name, value in given.items() if callable(value)}
    values = {name: _named(code, name, x) for name, x in given.items() if not callable(x)}
    # A buffer of int32 indices is used as if it were one of int64.
    short = {
        x
        for name, x in values.items()
        if getattr(x.type, "element_type", None) == "int32" and name != "values"
    }
    types = [
        *(
            (name, BufferFType(INT64.dtype) if value in short else value.type)
            for name, value in values.items()
        ),
        *((name, BufferFType(INT64.dtype, False)) for name in keys),
    ]
    body = _parsed(text, tuple(types))
    own = {v.name: v for v in find(body, Variable) if v.name not in given}
    own = {name: code.names.variable(name, variable.type) for name, variable in own.items()}
    code.mutable |= {variable.name for variable in own.values()}
    # The fragment's names are all replaced before a key brings in names from outside.
    marks = {name: Variable(f"{name}'", BufferFType(INT64.dtype, False)) for name in keys}

    def rule(node: Node) -> Node | None:
        if isinstance(node, Load) and node.buffer.name.endswith("'"):
            return keys[node.buffer.name[:-1]](node.index)
        if isinstance(node, Load) and node.buffer in short:
            return Cast(node, INT64)
        if isinstance(node, Store) and node.buffer in short:
            node = node.replace(value=cast(node.value, node.target.type))
        if isinstance(node, While) and not contains(node.body, For, While):
            node = node.replace(kind="search")
        return node.replace(position=code.position) if isinstance(node, Statement) else None

    code.emit(*rewrite(substitute(body, {**values, **own, **marks}), rule))
    return own


def search(
    code: Builder, first: Expression, last: Expression, key: Key, target: Expression
) -> Expression:
    """The first position from `first` whose key is above `target`, or `last`. The keys ascend."""
    found = inline(code, _SEARCH, first=first, last=last, key=key, target=target)["found"]
    return code.index("position", found)
