"""The elementary functions of real floats, as arithmetic that vectorizes.

Each is within 4 ulp, and `tan` 5, with or without a fused multiply-add. A polynomial is listed from
its constant term up. It is the minimax fit, by the Remez exchange, for the relative error of the
whole function. An operator whose cost is "polynomial" has a function of its name in one of these
modules.
"""

from collections.abc import Callable

from finchlite.algebra import ops
from finchlite.algebra.operator import Operator
from finchlite.codegen.elementary import angles, exponentials, logarithms, powers
from finchlite.symbolic.expressions import Call, Expression

_FUNCTIONS: dict[Operator, Callable[..., Expression | None]] = {
    op: function
    for module in (angles, exponentials, logarithms, powers)
    for name, op in ops.TABLE.items()
    if op.cost == "polynomial" and (function := getattr(module, name, None))
}


def expand(node: Call) -> Expression | None:
    """The arithmetic for a call on scalars, if it is one of these functions."""
    function = _FUNCTIONS.get(node.op)
    return function(*node.operands) if function and node.type.kind == "f" else None
