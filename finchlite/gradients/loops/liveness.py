"""Which values a block of notation needs, and the block without the statements that are dead.

A tensor's shape has a name of its own, since a backward pass often needs only that.
"""

from collections.abc import Iterable
from functools import lru_cache

from finchlite.algebra import ops
from finchlite.notation.nodes import Access, Declare, Invoke, Loop, Reset, Size, Swap, Update
from finchlite.notation.queries import assigned_scalars, written_tensors
from finchlite.symbolic.expressions import Body, If, Statement, Variable
from finchlite.symbolic.node import Node
from finchlite.symbolic.statements import blocks, own_parts, statements

Names = frozenset[str]
NOTHING = Names()


def shape_name(name: str) -> str:
    return f"{name}.shape"


def reads(nodes: Iterable[Node]) -> Names:
    return Names().union(*map(_reads, nodes))


@lru_cache(maxsize=16384)
def _reads(node: Node) -> Names:
    match node:
        case Size(tensor):
            return Names([shape_name(tensor.name)])
        case Access():
            return reads(node.children) | {shape_name(node.base.name)}
    return node.names if isinstance(node, Variable) else reads(node.children)


def changed(body: Body) -> set[str]:
    """The values and the shapes that it may change."""
    resized = (x for x in statements(body) if isinstance(x, Declare | Swap))
    shapes = {shape_name(name) for x in resized for name in written_tensors((x,))}
    return {*assigned_scalars(body), *written_tensors(body), *shapes}


def pruned(body: Body, live: Names, *, keeps_all: bool = False) -> tuple[Body, Names]:
    """Given what is live after a block: the statements that matter, and what is live before."""
    kept: list[Statement] = []
    for node in reversed(body):
        if found := _pruned(node, live, keeps_all):
            kept.append(found[0])
            live = found[1]
    return tuple(reversed(kept)), live


def live_before(body: Body, live: Names = NOTHING) -> Names:
    """As if every statement mattered."""
    return pruned(body, live, keeps_all=True)[1]


def _pruned(node: Statement, live: Names, keeps_all: bool) -> tuple[Statement, Names] | None:
    match node:
        case Loop(index, extent, body):
            known = None
            while known != live:
                known, (inside, before) = live, pruned(body, live, keeps_all=keeps_all)
                live |= before - index.names
            assert extent is not None
            return (node.replace(body=inside), live | _reads(extent)) if inside else None
        case If(condition):
            (then, first), (otherwise, second) = (
                pruned(x, live, keeps_all=keeps_all) for x in blocks(node)
            )
            own = node.replace(then=then, otherwise=otherwise), first | second | _reads(condition)
            return own if then or otherwise else None
    if not keeps_all and (names := changed((node,))) and names.isdisjoint(live):
        return None
    match node:
        case Update(Variable(name), ops.overwrite, value):
            return node, live - {name} | _reads(value)
        case Update(Access() as target, ops.overwrite, value):
            return node, live | reads([*target.indices, value]) | {shape_name(target.base.name)}
        case Reset(Variable(name), value):
            return node, live - {name} | _reads(value) | {shape_name(name)}
        case Declare(Variable(name)):
            node = node if keeps_all or name in live else node.replace(init=None)
            return node, live - {name, shape_name(name)} | reads(node.children[1:])
        case Swap(Variable(a), Variable(b)):
            values = {y for x, y in ((a, b), (b, a)) if x in live}
            return node, live - {a, b} | values | {shape_name(a), shape_name(b)}
        case Invoke():
            live |= {*map(shape_name, node.names)}
    return node, live | reads(own_parts(node))
