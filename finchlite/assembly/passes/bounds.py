"""Check every access, for assembly that the compiler did not write.

y[i] = 0.0                            assert within(i, len(y)), BoundsError(...)
                                      y[i] = 0.0
"""

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64
from finchlite.assembly.balance import spelled_out
from finchlite.assembly.nodes import Break, Check, For, Function, Lanes, Length, Load, Store, While
from finchlite.assembly.queries import operands
from finchlite.symbolic.expressions import (
    TRUE,
    Body,
    Expression,
    If,
    Literal,
    Statement,
    call,
    constant,
)
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, fold, splice
from finchlite.symbolic.statements import map_blocks


def add_bounds_checks(function: Function) -> Function:
    function = spelled_out(function)
    lane = Namespace(function.names).variable("lane", INT64)

    def block(body: Body) -> Body:
        return splice(map(statement, body))

    def statement(node: Statement) -> Body:
        checks: list[Statement] = []

        def inside(index: Expression, length: Expression, name: str) -> Check:
            message = f"position {{}} is outside {name}, of length {{}}"
            test = call(ops.within, index, length)
            return Check(test, "BoundsError", message, (index, length), position=node.position)

        def visit(access: Node, _: list[None]) -> None:
            match access:
                case Lanes(vector, start) if not isinstance(start, Literal):
                    checks.append(inside(start, constant(vector.type.lanes), "a vector"))
                case Load(buffer, index) if access.type.lanes == 1:
                    checks.append(inside(index, Length(buffer), buffer.name))
                case Load(buffer, index, lanes, mask):
                    at = index + lane if lanes > 1 else Lanes(index, lane)
                    test: Statement = inside(at, Length(buffer), buffer.name)
                    test = test if mask is None else If(Lanes(mask, lane), (test,))
                    checks.append(For(lane, constant(0), constant(access.type.lanes), (test,)))

        for part in operands(node):
            fold(part, visit)  # inner loads first, since the outer checks repeat them
        if isinstance(node, Store):
            visit(node.target, [])
        node = map_blocks(node, block)
        if isinstance(node, While) and checks:
            leave = If(call(ops.logical_not, node.condition), (Break(),))
            return (node.replace(condition=TRUE, body=(*checks, leave, *node.body)),)
        return (*checks, node)

    return function.replace(body=block(function.body))
