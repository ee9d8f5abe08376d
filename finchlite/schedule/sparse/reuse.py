"""Declare a bytemap before its loops and reset it in them, which clears only what was touched.

It stays inside a parallel loop, where lowering makes one for each share.
"""

from finchlite.algebra.formats import Format
from finchlite.notation.nodes import Access, Declare, Function, Loop, Reset
from finchlite.notation.queries import bound_names, is_stable, mutable_scalars
from finchlite.symbolic.expressions import Body, Literal, Statement, Variable
from finchlite.symbolic.node import find
from finchlite.symbolic.statements import map_blocks


def reuse_workspaces(function: Function) -> Function:
    mutable = mutable_scalars(function)
    is_reset: set[Variable] = set()

    def block(body: Body) -> Body:
        return tuple(x for node in body for x in statement(map_blocks(node, block)))

    def statement(node: Statement) -> Body:
        if isinstance(node, Loop) and node.grain is not None:
            return (node,)
        changing, lifted = mutable | bound_names((node,)), []

        def without_bytemaps(inner: Body) -> Body:
            kept: list[Statement] = []
            for part in inner:
                match part:
                    case Declare(tensor, Literal() as init, (size,), _, format) if format == Format(
                        "bytemap"
                    ) and is_stable(size, changing):
                        lifted.append(part)
                        if tensor not in is_reset:
                            kept.append(Reset(tensor, init, position=part.position))
                        is_reset.add(tensor)
                    case _:
                        kept.append(part)
            return tuple(kept)

        node = map_blocks(node, without_bytemaps)
        return (*lifted, node)

    return _with_local_resets(function.replace(body=block(function.body)))


def _with_local_resets(function: Function) -> Function:
    """Mark each reset of a bytemap that is accessed only in the rest of the same block."""
    bytemaps = {x.tensor for x in find(function, Declare) if x.format == Format("bytemap")}
    bytemaps -= {*(function.result.values if function.result else ())}

    def accesses(tensor: Variable, body: Body) -> int:
        return sum(x.base == tensor for x in find(body, Access))

    def is_local(node: Statement, rest: Body) -> bool:
        if not (isinstance(node, Reset) and node.tensor in bytemaps):
            return False
        return accesses(node.tensor, rest) == accesses(node.tensor, function.body)

    def block(body: Body) -> Body:
        return tuple(
            node.replace(is_local=True) if is_local(node, body[n:]) else map_blocks(node, block)
            for n, node in enumerate(body)
        )

    return function.replace(body=block(function.body)) if bytemaps else function
