"""Make the loop that sums a register tile a function of its own, which kernels share.

    tile_0 = broadcast(0.0, 8); ...               microkernel_1(count, A_panels, ..., tile)
    for k in range(count):
        tile_0 = multiply_add(..., tile_0); ...
    tile[0:][:8] = tile_0; ...

Its variables are renamed in order. So it has the same text in every kernel with the same types,
semiring and panel layout, and is compiled once.
"""

from finchlite.algebra.ftypes import BufferFType
from finchlite.assembly.nodes import Allocate, Assign, Check, For, Function, Store, While
from finchlite.assembly.queries import assigned, exposed, stored
from finchlite.codegen.polls import Poll
from finchlite.symbolic.expressions import Body, Statement, Variable
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import contains, find, names_in, rewrite
from finchlite.symbolic.statements import map_blocks

PREFIX = "microkernel_"
#: A loop with fewer vector accumulators compiles so quickly that a call would save nothing.
MIN_ACCUMULATORS = 8


class Invoke(Statement):
    microkernel: str
    arguments: tuple[Variable, ...]


def with_microkernels(function: Function, found: dict[Function, str]) -> Function:
    """`found` gets each microkernel that the function now calls, with its name."""

    def block(body: Body) -> Body:
        body = tuple(map_blocks(node, block) for node in body)
        for loop in (x for x in body if isinstance(x, For)):
            if parts := _parts(loop, body):
                renamed = _renamed(parts, loop)
                arguments = tuple(x for x in renamed if x.name in exposed(parts))
                parameters = tuple(map(renamed.__getitem__, arguments))
                shared = Function(PREFIX, parameters, rewrite(parts, before=renamed.get))
                name = found.setdefault(shared, f"{PREFIX}{len(found) + 1}")
                call = Invoke(name, arguments, position=loop.position)
                body = tuple(call if x is loop else x for x in body if x is loop or x not in parts)
        return body

    return function.replace(body=block(function.body))


def _parts(loop: For, body: Body) -> Body:
    """The loop, with the statements that start and store its sums, if nothing else uses those."""
    if loop.grain is not None or contains(loop.body, For, While, Store, Check, Allocate, Poll):
        return ()
    sums = assigned(loop.body) & exposed(loop.body)
    if len(sums) < MIN_ACCUMULATORS:
        return ()
    number = body.index(loop)
    starts = [x for x in body[:number] if isinstance(x, Assign) and x.names <= sums]
    ends = body[number + 1 : number + 1 + len(sums)]
    others = names_in(x for x in body if x not in (*starts, loop, *ends))
    is_closed = len(starts) == len(sums) and others.isdisjoint(assigned(loop.body))
    is_stored = all(isinstance(x, Store) for x in ends) and names_in(ends) >= sums
    return (*starts, loop, *ends) if is_closed and is_stored and len(stored(ends)) == 1 else ()


def _renamed(parts: Body, loop: For) -> dict[Variable, Variable]:
    sums, names = assigned(loop.body) & exposed(loop.body), Namespace()

    def hint(x: Variable) -> str:
        if isinstance(x.type, BufferFType):
            return "tile" if x.name in stored(parts) else "panel"
        if x.name in assigned(loop.body):
            return "total" if x.name in sums else "row" if x.type.lanes > 1 else "value"
        return "k" if x == loop.index else "depth" if x == loop.stop else "offset"

    return {x: names.variable(hint(x), x.type) for x in dict.fromkeys(find(parts, Variable))}
