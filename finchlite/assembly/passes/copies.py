"""Copy and constant propagation. Dead-code removal then drops the copies.

a = b                                 a = b
y[i] = a * a                          y[i] = b * b
"""

from finchlite.assembly.nodes import Assign, For, Function, While
from finchlite.assembly.queries import assigned, map_blocks, map_operands
from finchlite.symbolic.expressions import (
    Body,
    Expression,
    Literal,
    Statement,
    Variable,
    substitute,
)
from finchlite.symbolic.simplify import simplify

Copies = dict[str, Expression]


def propagate_copies(function: Function) -> Function:
    return function.replace(body=_block(function.body, {}))


def _block(body: Body, copies: Copies) -> Body:
    result: list[Statement] = []
    for node in body:
        changed = assigned((node,))
        after = {
            name: x
            for name, x in copies.items()
            if name not in changed and changed.isdisjoint(x.names)
        }
        # A loop's body, and the condition of a `while`, also run after the loop's own assignments.
        inside = after if isinstance(node, For | While) else copies
        before = after if isinstance(node, While) else copies
        node = map_operands(node, lambda x, known=before: _replaced(x, known))  # type: ignore[misc]
        node = map_blocks(node, lambda inner, known=inside: _block(inner, known))  # type: ignore[misc]
        copies = after
        if isinstance(node, Assign) and isinstance(node.value, Literal | Variable):
            if node.value == node.variable:
                continue
            copies[node.variable.name] = node.value
        result.append(node)
    return tuple(result)


def _replaced(expression: Expression, copies: Copies) -> Expression:
    result = substitute(expression, copies)
    return result if result is expression else simplify(result)
