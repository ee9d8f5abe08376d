"""Replace a short branch on data by selections, which cannot be mispredicted.

if odd:                               c = where(odd, c >> 1 ^ p, c >> 1)
    c = c >> 1 ^ p
else:
    c >>= 1
"""

from finchlite.algebra import ops
from finchlite.assembly.nodes import Assign, Function
from finchlite.assembly.queries import reads_memory
from finchlite.symbolic.expressions import Call, If, call
from finchlite.symbolic.node import Node, find, rewrite

#: Both sides are computed, so they may have only so many operations, none of them slow.
MAX_OPERATIONS = 6
_SLOW = ops.divide, ops.floor_divide, ops.remainder, ops.fmod, ops.sqrt


def select_values(function: Function) -> Function:
    return rewrite(function, _rule)


def _rule(node: Node) -> Node | None:
    match node:
        case If(test, (Assign(target, a),), (Assign(other, b),)) if target == other:
            calls = find((a, b), Call)
            is_cheap = all(x.op.cost == "instruction" and x.op not in _SLOW for x in calls)
            is_safe = not (reads_memory(a) or reads_memory(b)) and target.type.lanes == 1
            if is_cheap and is_safe and len(calls) <= MAX_OPERATIONS:
                return Assign(target, call(ops.where, test, a, b), position=node.position)
    return None
