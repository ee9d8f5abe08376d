"""Expand the `unrolled` tag.

for i in unrolled(range(n), 2):       i_rest = max(n, 0) // 2 * 2
    y[i] = x[i]                       for i in range(0, i_rest, 2):
                                          y[i] = x[i]
                                          y[i + 1] = x[i + 1]
                                      for i in range(i_rest, n):
                                          y[i] = x[i]
"""

from typing import NamedTuple

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64
from finchlite.assembly.nodes import Allocate, Assign, For, Function, TaggedFor
from finchlite.assembly.queries import iterations, rewrite_loops, trip_count
from finchlite.symbolic.expressions import Body, Expression, Variable, call, constant, substitute
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import splice
from finchlite.symbolic.simplify import simplify
from finchlite.symbolic.statements import statements


def unroll(function: Function) -> Function:
    names = Namespace(function.names)

    def rule(loop: For, defined: frozenset[str]) -> Body | None:
        if not isinstance(loop, TaggedFor):
            return None
        if loop.unroll == 1:
            return (plain(loop),)
        defining = (
            s.children[0] for s in statements(loop.body) if isinstance(s, Assign | Allocate)
        )
        private = [
            v for v in dict.fromkeys(defining) if isinstance(v, Variable) and v.name not in defined
        ]

        def copies(first: Expression, count: int) -> Body:
            return splice(
                substitute(
                    loop.body,
                    {loop.index.name: first + n * loop.step}
                    | {v.name: names.variable(v.name, v.type) for v in private if n},
                )
                for n in range(count)
            )

        count = trip_count(loop)
        if count is not None and count <= loop.unroll:
            return copies(loop.start, count)
        setup, main, rest = split(loop, loop.unroll, names)
        return (*setup, main.replace(body=copies(loop.index, loop.unroll)), rest)

    return rewrite_loops(function, rule)


def plain(loop: For) -> For:
    return For(
        loop.index, loop.start, loop.stop, loop.body, loop.step, loop.grain, position=loop.position
    )


class Split(NamedTuple):
    setup: Body
    main: For
    rest: For


def split(loop: For, factor: int, names: Namespace) -> Split:
    """A loop that takes `factor` iterations at a step, and one over those that are left."""
    setup: Body = ()
    middle = simplify(loop.start + iterations(loop) // factor * (factor * loop.step))
    if trip_count(loop) is None:
        variable = names.variable(f"{loop.index.name}_rest", INT64)
        setup, middle = (Assign(variable, middle, position=loop.position),), variable
    grain = loop.grain and simplify(call(ops.maximum, loop.grain // factor, constant(1)))
    main = plain(loop).replace(stop=middle, step=loop.step * factor, grain=grain)
    return Split(setup, main, plain(loop).replace(start=middle, grain=None))
