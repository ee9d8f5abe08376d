"""Take several rows in each pass of the loop inside, which then shares or joins their accesses.

for i in range(m):                    for i in range(0, m - 3, 4):
    for j in range(n):                    for j in range(n):
        y[j] += A[i, j]                       y[j] += A[i, j]; y[j] += A[i + 1, j]; ...
                                      for i in range(m - m % 4, m): ...
"""

from finchlite.algebra import ops
from finchlite.assembly.passes.gathers import BLOCK
from finchlite.notation.nodes import Loop, Range, Update
from finchlite.schedule.analysis.context import Context
from finchlite.symbolic.expressions import Body, call, substitute
from finchlite.symbolic.linear import tidy
from finchlite.symbolic.node import splice, walk

#: A larger update would compile slowly, and has enough work to hide its accesses.
MAX_NODES = 40


def can_jam(outer: Loop, body: Body, context: Context) -> bool:
    """Whether unroll-and-jam pays. The caller must know that the loops can be interchanged."""
    assert outer.extent is not None
    return (
        outer.extent.step == 1
        and all(map(context.facts.is_small, outer.extent.children))
        and len(body) == 1
        and isinstance(body[0], Update)
        and len(list(walk(body))) < MAX_NODES
    )


def jammed(outer: Loop, inner: Loop, count: int = BLOCK) -> tuple[Loop, Loop]:
    """Unroll and jam: gives the nest over full blocks of rows, and the remainder nest."""
    extent, index = outer.extent, outer.index
    assert extent is not None
    rows = splice(
        substitute(inner.body, {index.name: index + n}) if n else inner.body for n in range(count)
    )
    rest = extent.stop - call(ops.remainder, tidy(extent.stop - extent.start), count)
    whole = Range(extent.start, extent.stop - (count - 1), count)
    last = Range(call(ops.maximum, rest, extent.start), extent.stop)
    return (
        outer.replace(extent=whole, body=(inner.replace(body=rows),)),
        outer.replace(extent=last, body=(inner,)),
    )
