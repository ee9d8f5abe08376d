"""Declare a bytemap before its loops and reset it in them, which clears only what was touched.

A parallel loop is first cut into a few parts, so that each has a bytemap of its own.
"""

import os

from finchlite.algebra import ops
from finchlite.algebra.formats import Format
from finchlite.notation.nodes import ZERO, Declare, Function, Loop, Range, Reset
from finchlite.notation.queries import bound_names, is_stable, map_blocks, mutable_scalars
from finchlite.symbolic.expressions import Body, Literal, Statement, Variable, call
from finchlite.symbolic.names import Namespace

#: More parts balance the threads better, but each has to set up its workspace.
PARTS_PER_CORE = 4
LEAST_PART = 16


def reuse_workspaces(function: Function) -> Function:
    names, mutable = Namespace(function.names), mutable_scalars(function)
    is_reset: set[Variable] = set()

    def block(body: Body) -> Body:
        return tuple(x for node in body for x in statement(map_blocks(node, block)))

    def statement(node: Statement) -> Body:
        changing, lifted = mutable | bound_names((node,)), []

        def without_bytemaps(inner: Body) -> Body:
            kept: list[Statement] = []
            for part in inner:
                match part:
                    case Declare(tensor, Literal() as init, (size,), _, format) if format == Format(
                        "bytemap"
                    ) and is_stable(size, changing):
                        lifted.append(part)
                        kept += [Reset(tensor, init, position=part.position)] * (
                            tensor not in is_reset
                        )
                        is_reset.add(tensor)
                    case _:
                        kept.append(part)
            return tuple(kept)

        node = map_blocks(node, without_bytemaps)
        if lifted and isinstance(node, Loop) and node.grain is not None:
            return (_in_parts(node, tuple(lifted), names),)
        return (*lifted, node)

    return function.replace(body=block(function.body))


def _in_parts(loop: Loop, setup: Body, names: Namespace) -> Loop:
    assert loop.extent is not None and loop.grain is not None
    start, stop, part = (
        loop.extent.start,
        loop.extent.stop,
        names.variable(f"{loop.index.name}_part"),
    )
    if loop.extent.step != 1 or start != ZERO:
        return Loop(
            part,
            Range(ZERO, Literal(1)),
            (*setup, loop.replace(grain=None)),
            position=loop.position,
        )
    count = call(ops.minimum, stop // LEAST_PART + 1, PARTS_PER_CORE * (os.cpu_count() or 1))
    grain = count * loop.grain // (stop + 1)
    first, last = (edge * (stop // count + 1) for edge in (part, part + 1))
    inner = loop.replace(
        extent=Range(call(ops.maximum, first, 0), call(ops.minimum, last, stop)), grain=None
    )
    return Loop(part, Range(ZERO, count), (*setup, inner), grain, position=loop.position)
