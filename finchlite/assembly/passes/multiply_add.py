"""Contract the products that accumulate, as BLAS does. Other arithmetic keeps its roundings.

y[i] += a * b                         y[i] = multiply_add(a, b, y[i])
"""

from finchlite.algebra import ops
from finchlite.assembly.nodes import Assign, Function, Store
from finchlite.symbolic.expressions import Call
from finchlite.symbolic.node import Node, rewrite

#: Each product, and the operator that also adds it to a sum.
FUSED = {ops.multiply: ops.multiply_add, **ops.DOTS}


def contract_multiply_adds(function: Function) -> Function:
    return rewrite(function, _rule)


def _rule(node: Node) -> Node | None:
    # A scalar sum waits on itself, and the addition alone is the shorter wait.
    if isinstance(node, Assign) and node.value.type.lanes == 1:
        return None
    if isinstance(node, Assign | Store):
        target = node.variable if isinstance(node, Assign) else node.target
        match node.value:
            case Call(ops.add, (total, Call(op, factors))) if total == target and (
                op in ops.DOTS or (op is ops.multiply and total.type.kind in "fc")
            ):
                return node.replace(value=Call(FUSED[op], (*factors, total)))
    return None
