"""Simplify notation while it is lowered, as looplets put constants in place of accesses."""

from finchlite.notation.nodes import Conditional, Loop
from finchlite.symbolic.expressions import Body, Literal
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.node import Node, rewrite
from finchlite.symbolic.simplify import simplify_node


def simplify_body(body: Body, facts: Facts, inner: set[str]) -> Body:
    """`inner` holds the names that the body itself binds. The facts say nothing of those."""

    def rule(node: Node) -> Node | tuple[Node, ...] | None:
        match node:
            case Conditional(Literal(value), then, otherwise):
                return then if value else otherwise
            case Conditional(_, Literal() as then, otherwise) if then == otherwise:
                return then
            case Loop(body=()):
                return ()
        return simplify_node(node, facts if inner.isdisjoint(node.names) else None)

    return rewrite(body, rule)
