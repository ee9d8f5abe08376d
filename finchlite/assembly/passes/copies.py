"""Propagate copies and constants, and reuse arithmetic. Dead-code removal then drops the copies.

a = i * n                             a = i * n
b = i * n                             b = a
y[b] = x[b]                           y[a] = x[a]
"""

from functools import partial

from finchlite.algebra.ftypes import INT64
from finchlite.assembly.nodes import Assign, For, Function, While
from finchlite.assembly.queries import assigned, map_operands, reads_memory
from finchlite.symbolic.expressions import Body, Call, Expression, Literal, Statement, Variable
from finchlite.symbolic.node import Node, rewrite
from finchlite.symbolic.simplify import simplify
from finchlite.symbolic.statements import map_blocks

#: Each variable or piece of arithmetic, with a literal or a variable that is known to equal it.
Known = dict[Node, Expression]


def propagate_copies(function: Function) -> Function:
    return function.replace(body=_block(function.body, {}))


def _block(body: Body, known: Known) -> Body:
    result: list[Statement] = []
    for node in body:
        changed = assigned((node,))
        after = {
            a: b
            for a, b in known.items()
            if changed.isdisjoint(a.names) and changed.isdisjoint(b.names)
        }
        # A loop's body, and the condition of a `while`, also run after the loop's own assignments.
        node = map_operands(
            node, partial(_replaced, known=after if isinstance(node, While) else known)
        )
        node = map_blocks(
            node, partial(_block, known=after if isinstance(node, For | While) else known)
        )
        known = after
        match node:
            case Assign(variable, value) if value == variable:
                continue
            case Assign(variable, Literal() | Variable() as value):
                known[variable] = value
            case Assign(variable, Call() as value) if value.type == INT64 and not reads_memory(
                value
            ):
                known |= {} if variable.name in value.names else {value: variable}
        result.append(node)
    return tuple(result)


def _replaced(expression: Node, known: Known) -> Node:
    result = rewrite(expression, known.get) if known else expression
    return result if result is expression else simplify(result)
