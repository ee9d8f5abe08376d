"""Bounds on indices and on the lengths of loops, for the arguments of one call."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.notation.nests import length_of
from finchlite.notation.nodes import Declare, Function, Loop, Size, Update
from finchlite.notation.queries import mutable_scalars
from finchlite.symbolic.expressions import Call, Cast, Expression, Literal, Variable
from finchlite.symbolic.node import Node, find, names_in
from finchlite.symbolic.statements import statements

Interval = tuple[float, float]
_ANY: Interval = (-math.inf, math.inf)
#: These take their extremes at the ends of their operands' intervals.
_ON_ENDS: dict[Any, Callable[[float, float], float]] = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.floor_divide: operator.floordiv,
    ops.negative: lambda a, _: -a,
    ops.minimum: min,
    ops.maximum: max,
}


#: The value of each scalar and of each size of a declared tensor, or None if it changes.
Definitions = Mapping[Expression, Expression | None]


def definitions_of(function: Function) -> Definitions:
    found: dict[Expression, Expression | None] = {
        Variable(name): None for name in sorted(mutable_scalars(function))
    }
    for node in statements(function.body):
        match node:
            case Declare(tensor, _, tuple(shape)):
                found |= {Size(tensor, axis): size for axis, size in enumerate(shape)}
            case Update(Variable() as scalar, ops.overwrite, value):
                found.setdefault(scalar, value)
    return found


def names_behind(nodes: Sequence[Any], definitions: Definitions) -> frozenset[str]:
    """The names that these nodes depend on, directly or through definitions."""
    parts: list[Any] = [*find(nodes, Variable), *find(nodes, Size)]
    inner: list[Node] = list(filter(None, map(definitions.get, parts)))
    return names_in(nodes) | (names_behind(inner, definitions) if inner else frozenset())


class Intervals:
    def __init__(self, arguments: Mapping[str, Any], definitions: Definitions) -> None:
        self._arguments, self._definitions = arguments, definitions
        self._indices: dict[Expression, Interval] = {}

    def exactly(self, node: Expression) -> int | None:
        """The value of an expression, if the arguments determine it."""
        low, high = self.of(node)
        return int(low) if low == high else None

    def enter(self, loop: Loop) -> None:
        assert loop.extent is not None
        ends = *self.of(loop.extent.start), *self.of(loop.extent.stop)
        self._indices[loop.index] = min(ends), max(ends)

    def iterations(self, loop: Loop) -> float:
        assert loop.extent is not None
        return max(map(abs, self.of(length_of(loop)))) / abs(loop.extent.step)

    def of(self, node: Any) -> Interval:
        if node in self._definitions:
            return self.of(self._definitions[node])
        match node:
            case Literal(value) if node.type.kind in "iu":
                return int(value), int(value)
            case Variable(name) if isinstance(value := self._arguments.get(name), int | np.integer):
                return int(value), int(value)
            case Size(Variable(name), axis) if name in self._arguments:
                return (size := self._arguments[name].shape[axis]), size
            case Cast(value):
                return self.of(value)
            case Call(op, operands) if op in _ON_ENDS:
                a, b = self.of(operands[0]), self.of(operands[-1])
                if op is ops.floor_divide and b[0] <= 0:
                    return _ANY
                ends = [_ON_ENDS[op](x, y) for x in a for y in b]
                return _ANY if any(map(math.isnan, ends)) else (min(ends), max(ends))
        return self._indices.get(node, _ANY)
