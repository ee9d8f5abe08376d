"""Assembly's expressions in C."""

from collections.abc import Callable

from finchlite.algebra.ftypes import BufferFType
from finchlite.assembly.nodes import Broadcast, Join, Lanes, Load, Ramp, Shuffle, ThreadCount
from finchlite.codegen.c_backend import memory, operators, vectors
from finchlite.codegen.c_backend.types import Code, CType, stored
from finchlite.codegen.c_backend.unit import Unit
from finchlite.codegen.frame import THREADS
from finchlite.errors import InternalError
from finchlite.symbolic.expressions import Call, Cast, Expression, Literal, Variable, integer_value
from finchlite.symbolic.node import Node, fold


def spelled(unit: Unit, expression: Expression, type_of: Callable[[Variable], CType]) -> Code:
    def combine(node: Node, parts: list[Code]) -> Code:
        match node:
            case Variable(name, BufferFType(element)):
                return Code(name, stored(element))
            case Variable(name):
                return Code(name, type_of(node))
            case Literal(value):
                return operators.literal(unit, value)
            case Call(op):
                return operators.apply(unit, op, parts)
            case Cast(_, ftype):
                return operators.convert(unit, parts[0], ftype)
            case Load(buffer, _, _, mask):
                return memory.load(
                    unit, node.type, buffer.name, parts[1], parts[2] if mask else None
                )
            case ThreadCount():
                return Code(f"frame[{THREADS}]", vectors.INDEX)
            case Broadcast(_, lanes):
                return vectors.broadcast(unit, parts[0], lanes)
            case Ramp(_, _, lanes):
                return vectors.ramp(unit, parts[0], parts[1], lanes)
            case Join(pieces):
                count = pieces[0].type.lanes
                return vectors.picked(unit, parts, count, range(count * len(parts)))
            case Shuffle(vector, _, picks):
                return vectors.picked(unit, parts, vector.type.lanes, picks)
            case Lanes(_, start, count):
                first = integer_value(start)
                if count > 1:
                    return vectors.some_lanes(unit, parts[0], first or 0, count)
                return vectors.lane(unit, parts[0], parts[1] if first is None else first)
        raise InternalError(f"cannot write a {type(node).__name__} in C", node.position)

    return fold(operators.selected(expression), combine)
