"""Count the quotient and the remainder of an index, which a reshape would divide for.

for i in range(n):                    for i_quotient in range((n + m - 1) // m):
    y[i] = x[i // m, i % m]               for i in range(min(m, n - i_quotient * m)):
                                              y[i_quotient * m + i] = x[i_quotient, i]
"""

from finchlite.algebra import ops
from finchlite.notation.nodes import ZERO, Access, Loop, Range
from finchlite.notation.queries import bound_names
from finchlite.schedule.analysis.context import Context
from finchlite.symbolic.expressions import Call, Expression, call
from finchlite.symbolic.node import Node, find, rewrite


def without_division(loop: Loop, context: Context) -> Loop | None:
    extent, index, typing = loop.extent, loop.index, context.typing
    assert extent is not None and typing is not None
    # Only a reshape's divisor is known to be positive if the loop runs.
    divisors = [
        x.operands[1]
        for access in find(loop.body, Access)
        if access.is_in_range
        for x in find(access.indices, Call)
        if x.op is ops.floor_divide and x.operands[0] == index
    ]
    if not divisors or loop.guard or (extent.start, extent.step) != (ZERO, 1):
        return None
    size = divisors[0]
    if not (context.is_stable(extent) and context.is_stable(size)) or size.names & bound_names(
        (loop,)
    ):
        return None
    quotient = context.names.variable(f"{index.name}_quotient")
    typing.add_indices(quotient)
    parts: dict[Node, Expression] = {
        index // size: quotient,
        call(ops.remainder, index, size): index,
        index: quotient * size + index,
    }
    row = Range(ZERO, call(ops.minimum, size, extent.stop - quotient * size))
    rows = Range(ZERO, (extent.stop + size - 1) // call(ops.maximum, size, 1))
    inner = loop.replace(extent=row, body=rewrite(loop.body, before=parts.get))
    return Loop(quotient, rows, (inner,), position=loop.position)
