"""Bounds on indices and on the lengths of loops, for the arguments of one call."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.notation.nests import length_of
from finchlite.notation.nodes import Loop, Size
from finchlite.symbolic.expressions import Call, Cast, Expression, Literal, Variable

Interval = tuple[float, float]
_ANY: Interval = (-math.inf, math.inf)
#: These take their extremes at the ends of their operands' intervals.
_ON_ENDS: dict[Any, Callable[[float, float], float]] = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.floor_divide: operator.truediv,
    ops.negative: lambda a, _: -a,
    ops.minimum: min,
    ops.maximum: max,
}


class Intervals:
    def __init__(
        self, arguments: Mapping[str, Any], definitions: Mapping[Expression, Expression | None]
    ) -> None:
        """A definition of None stands for a value that is not known."""
        self._arguments, self._definitions = arguments, definitions
        self._indices: dict[Expression, Interval] = {}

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
            case Size(Variable(name), axis):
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
