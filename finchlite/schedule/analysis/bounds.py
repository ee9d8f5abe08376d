"""Test once, before a nest, the sizes that keep its subscripts in range.

    for k in range(A.shape[1]):           if A.shape[1] <= B.shape[0]:
        ... B[k, j] ...                       the nest, which may now run in any order
                                          else:
                                              the nest as it was, which raises or is empty

Loops over `fl.loops()` need none of this, since their sizes are checked to be equal.
"""

from collections.abc import Sequence
from dataclasses import replace

from finchlite.algebra import ops
from finchlite.notation.nodes import ZERO, Access, Conditional, Loop, Size
from finchlite.schedule.analysis.context import Context
from finchlite.symbolic.expressions import Expression, call
from finchlite.symbolic.linear import difference, tidy
from finchlite.symbolic.node import contains, find


def in_bounds(nest: Loop, context: Context) -> tuple[list[Expression], Context]:
    """The conditions that cannot be proved, and what is known where they hold."""
    conditions, facts = [], context.facts
    if contains(nest, Conditional):  # a subscript may be out of range on a branch that is not taken
        return [], context
    for loop in find(nest, Loop):
        if loop.extent is None or loop.is_while or not _is_fixed(stop := loop.extent.stop, context):
            continue
        for access in find(loop.body, Access):
            for axis, index in enumerate(
                access.indices if access.tensor is access.base and not access.is_in_range else ()
            ):
                offset, size = difference(index, loop.index), Size(access.base, axis)
                if offset is None or not _is_fixed(size, context):
                    continue
                if not facts.ordered(end := tidy(stop + offset), size):
                    conditions.append(call(ops.less_equal, end, size))
                    facts = facts.with_order(end, size)
    return conditions, replace(context, facts=facts)


def _is_fixed(size: Expression, context: Context) -> bool:
    is_known = size.names <= context.defined and context.is_stable(size)
    return is_known and context.facts.is_small(size)


def covered_axis(loop: Loop, accesses: Sequence[Access], context: Context) -> int | None:
    """An axis that the loop runs over in full, and on which every access has its bare index."""
    extent = loop.extent
    if (
        extent is None
        or extent.start != ZERO
        or extent.step != 1
        or not context.is_stable(extent.stop)
    ):
        return None
    for axis in range(len(accesses[0].indices)):
        bare = all(
            access.tensor is access.base and access.indices[axis] == loop.index
            for access in accesses
        )
        if bare and context.facts.equal(extent.stop, Size(accesses[0].base, axis)):
            return axis
    return None
