"""Fold constants, and drop the control flow that they decide.

for i in range(k, k + 1):             y[k] = x[k]
    y[i] = x[i + 0] * 1.0
"""

from finchlite.assembly.nodes import Break, Check, For, Function, While
from finchlite.assembly.queries import assigned, reads_memory, trip_count
from finchlite.symbolic import simplify as algebra
from finchlite.symbolic.expressions import FALSE, TRUE, substitute
from finchlite.symbolic.node import Node, contains, rewrite

#: Marks a tree in which no rule applies. The pass runs several times, and skips those.
_DONE = "is_simplified"


def simplify(function: Function) -> Function:
    return rewrite(function, _marking, before=lambda node: node if _DONE in vars(node) else None)


def _marking(node: Node) -> Node | tuple[Node, ...] | None:
    if (result := _rule(node)) is None and all(_DONE in vars(x) for x in node.children):
        vars(node)[_DONE] = True
    return result


def _rule(node: Node) -> Node | tuple[Node, ...] | None:
    match node:
        case Check(condition) if condition == TRUE:
            return ()
        case While(condition) if condition == FALSE:
            return ()
        case For(index, start, _, body):
            count = trip_count(node)
            if not body or count == 0:
                return ()
            steady = not reads_memory(start) and start.names.isdisjoint(assigned(body))
            if count == 1 and steady and not contains(body, Break):
                return rewrite(substitute(body, {index.name: start}), _rule)
    return algebra.simplify_node(node)
