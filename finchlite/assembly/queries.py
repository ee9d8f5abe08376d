"""Questions about assembly, and ways through it, that several passes share."""

from collections.abc import Callable, Iterable

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BufferFType
from finchlite.assembly.nodes import (
    Allocate,
    Assign,
    Balance,
    Callback,
    Exchange,
    For,
    Function,
    Length,
    Load,
    Resize,
    Store,
)
from finchlite.symbolic.expressions import Body, Expression, If, Statement, call
from finchlite.symbolic.linear import difference
from finchlite.symbolic.node import Node, contains, names_in
from finchlite.symbolic.simplify import simplify
from finchlite.symbolic.statements import blocks, map_blocks, own_parts, statements


def operands(statement: Statement) -> list[Node]:
    """What a statement reads itself, apart from the statements inside it."""
    parts = own_parts(statement)
    return parts[1:] if isinstance(statement, Assign | Allocate | For) else parts


def map_operands(statement: Statement, change: Callable[[Node], Node]) -> Statement:
    defines = isinstance(statement, Assign | Allocate | For)
    return statement.with_children(
        [
            child if isinstance(child, Statement) or (defines and not place) else change(child)
            for place, child in enumerate(statement.children)
        ]
    )


def assigned(body: Iterable[Statement]) -> set[str]:
    """The variables that get a value, loop indices and reallocated buffers among them."""
    return set().union(*map(_assigned, body))


def _remembered(
    query: Callable[[Statement], frozenset[str]],
) -> Callable[[Statement], frozenset[str]]:
    """Passes ask this of a statement at each level around it, so the node keeps the answer."""

    def known(node: Statement) -> frozenset[str]:
        if query.__name__ not in node.__dict__:
            node.__dict__[query.__name__] = query(node)
        return node.__dict__[query.__name__]

    return known


@_remembered
def _assigned(node: Statement) -> frozenset[str]:
    own = (
        node.children[0].names
        if isinstance(node, Assign | Allocate | Resize | For)
        else node.names
        if isinstance(node, Exchange)
        else frozenset()
    )
    return own.union(*map(assigned, blocks(node)))


def stored(body: Iterable[Statement]) -> set[str]:
    """The buffers whose elements may change."""
    names: set[str] = set()
    for node in statements(body):
        if isinstance(node, Store | Allocate | Resize | Balance):
            names.add(node.buffer.name)
        elif isinstance(node, Exchange | Callback):
            names |= {str(x) for x in node.children if isinstance(x.type, BufferFType)}
    return names


def reads_memory(node: Node) -> bool:
    return contains(node, Load, Length)


def defined_after(statement: Statement, defined: frozenset[str]) -> frozenset[str]:
    """The variables that surely have a value after a statement."""
    new = _defines(statement)
    return defined if new <= defined else defined | new


@_remembered
def _defines(node: Statement) -> frozenset[str]:
    if isinstance(node, If):
        then, otherwise = (frozenset().union(*map(_defines, body)) for body in blocks(node))
        return then & otherwise
    return node.children[0].names if isinstance(node, Assign | Allocate) else frozenset()


def exposed(body: Body) -> frozenset[str]:
    """The variables that a block may read before it assigns them."""
    names: set[str] = set()
    for node in reversed(body):
        names -= _defines(node)
        names |= _exposes(node)
    return frozenset(names)


@_remembered
def _exposes(node: Statement) -> frozenset[str]:
    inner = frozenset().union(*map(exposed, blocks(node)))
    return names_in(operands(node)) | (inner - node.index.names if isinstance(node, For) else inner)


def rewrite_loops(
    function: Function, rule: Callable[[For, frozenset[str]], Body | None]
) -> Function:
    """Rewrite each `for`, inner ones first. The rule also gets the variables defined before it."""

    def block(body: Body, defined: frozenset[str]) -> Body:
        result: list[Statement] = []
        for statement in body:
            inside = defined | statement.index.names if isinstance(statement, For) else defined
            statement = map_blocks(statement, lambda inner, known=inside: block(inner, known))  # type: ignore[misc]
            changed = rule(statement, defined) if isinstance(statement, For) else None
            result += (statement,) if changed is None else changed
            defined = defined_after(statement, defined)
        return tuple(result)

    return function.replace(
        body=block(function.body, frozenset(p.name for p in function.parameters))
    )


def trip_count(loop: For) -> int | None:
    span = difference(loop.stop, loop.start)
    return None if span is None else len(range(0, span, loop.step))


def iterations(loop: For) -> Expression:
    sign = 1 if loop.step > 0 else -1
    span = (loop.stop - loop.start) * sign + (abs(loop.step) - 1)
    return simplify(call(ops.maximum, span, 0) // abs(loop.step))
