"""Remove assignments, buffers and loops that no result depends on.

t = x[i] * 2.0                        y[i] = x[i]
y[i] = x[i]
"""

from finchlite.algebra.ftypes import BufferFType
from finchlite.assembly.nodes import Allocate, Assign, Break, For, Function, Resize, Store, While
from finchlite.assembly.passes.simplify import simplify
from finchlite.assembly.queries import exposed, operands
from finchlite.symbolic.expressions import Body, If, Statement
from finchlite.symbolic.node import Node, names_in, rewrite
from finchlite.symbolic.statements import blocks

Names = frozenset[str]


def remove_dead_code(function: Function) -> Function:
    needed = {p.name for p in function.parameters if isinstance(p.type, BufferFType)}
    count = -1
    while count != (count := len(needed)):
        _mark(function.body, needed)

    def rule(node: Node) -> Body | None:
        return () if isinstance(node, Statement) and not _matters(node, needed) else None

    body, _ = _live(rewrite(function.body, rule), frozenset(), frozenset())
    return simplify(function.replace(body=body))


def _matters(node: Statement, needed: set[str]) -> bool:
    if isinstance(node, Assign | Allocate | Resize | Store):
        return not needed.isdisjoint(node.children[0].names)
    if isinstance(node, For | If):
        return any(_matters(inner, needed) for body in blocks(node) for inner in body)
    return True


def _mark(body: Body, needed: set[str]) -> None:
    """Add the variables that feed anything needed. This finds a dead accumulator too."""
    for node in reversed(body):
        for inner in blocks(node):
            _mark(inner, needed)
        if _matters(node, needed):
            needed |= names_in(operands(node))


def _live(body: Body, live: Names, after_loop: Names) -> tuple[Body, Names]:
    """Drop each assignment that is overwritten unread. Also gives what is live before the body."""
    result: list[Statement] = []
    for node in reversed(body):
        match node:
            case Assign(variable) | Allocate(variable):
                if variable.name not in live:
                    continue
                live -= variable.names
            case Break():
                live |= after_loop
            case For() | While():
                live |= exposed((node,))
                node = node.replace(body=_live(node.body, live, live)[0])
            case If(_, then, otherwise):
                then, first = _live(then, live, after_loop)
                otherwise, second = _live(otherwise, live, after_loop)
                node, live = node.replace(then=then, otherwise=otherwise), first | second
        live |= names_in(operands(node))
        result.append(node)
    return tuple(reversed(result)), live
