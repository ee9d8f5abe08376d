"""Split a loop at the one iteration that the others depend on, as in Floyd-Warshall.

    for j in range(n):                    for j in range(min(k, n)): ...
        d[j] = min(d[j], d[k] + w[j])     for j in range(max(k, 0), min(k + 1, n)): ...
                                          for j in range(max(k + 1, 0), n): ...

The iterations before it, and those after it, are then independent.
"""

from finchlite.algebra import ops
from finchlite.notation.nodes import Access, Loop, Range, Update
from finchlite.notation.queries import bound_names
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.dense.tags import is_independent
from finchlite.symbolic.expressions import Expression, call
from finchlite.symbolic.linear import affine_in, tidy
from finchlite.symbolic.node import find, walk

#: Each split makes three copies of a body, so it has to be small.
MAX_NODES = 120


def split_at_pivot(loop: Loop, context: Context) -> list[Loop] | None:
    """The loops before, at and after that iteration."""
    extent, is_small = loop.extent, context.facts.is_small
    assert extent is not None
    is_simple = (
        extent.step == 1 and context.is_stable(extent) and all(map(is_small, extent.children))
    )
    if not is_simple or loop.is_while or sum(1 for _ in walk(loop)) > MAX_NODES:
        return None
    pivots = [x for x in _pivots(loop) if context.is_stable(x) and is_small(x)]
    if not pivots or is_independent(loop, context):
        return None
    for pivot in pivots:
        start, stop, after = extent.start, extent.stop, tidy(pivot + 1)
        ranges = (
            Range(start, call(ops.minimum, pivot, stop)),
            Range(call(ops.maximum, pivot, start), call(ops.minimum, after, stop)),
            Range(call(ops.maximum, after, start), stop),
        )
        pieces = [loop.replace(extent=x) for x in ranges]
        if all(is_independent(x, context) for x in pieces[::2]):
            return [pieces[0], *map(context.copy_of, pieces[1:])]
    return None


def _pivots(loop: Loop) -> list[Expression]:
    """The iterations that write what a read finds at a fixed index."""
    varying, found = bound_names((loop,)), []
    for target in (x.target for x in find(loop, Update) if isinstance(x.target, Access)):
        for read in (x for x in find(loop, Access) if x.base == target.base):
            for moving, fixed in zip(target.from_start(), read.from_start(), strict=True):
                step, offset = affine_in(moving, loop.index, varying) or (0, None)
                if offset and step == 1 and varying.isdisjoint(fixed.names):
                    found.append(tidy(fixed - offset.expression(None)))
    return list(dict.fromkeys(found))
