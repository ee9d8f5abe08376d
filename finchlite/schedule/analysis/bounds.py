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
from finchlite.notation.nodes import ZERO, Access, Conditional, Loop, Range, Size
from finchlite.schedule.analysis.context import Context
from finchlite.symbolic.expressions import Expression, call, substitute
from finchlite.symbolic.linear import linearize, tidy
from finchlite.symbolic.node import Node, contains


def in_bounds(nest: Loop, context: Context) -> tuple[list[Expression], Context]:
    """The conditions that cannot be proved, and what is known where they hold."""
    conditions, facts = [], context.facts
    if contains(nest, Conditional):  # a subscript may be out of range on a branch that is not taken
        return [], context

    def visit(node: Node, ranges: dict[Node, Range]) -> None:
        nonlocal facts
        if isinstance(node, Loop) and node.extent and not node.is_while:
            ranges = ranges | {node.index: node.extent}
        if isinstance(node, Access) and node.tensor is node.base and not node.is_in_range:
            for axis, index in enumerate(node.indices):
                end, size = _end(index, ranges), Size(node.base, axis)
                if (
                    end
                    and all(_is_fixed(x, context) for x in (end, size))
                    and not facts.ordered(end, size)
                ):
                    conditions.append(call(ops.less_equal, end, size))
                    facts = facts.with_order(end, size)
        for child in node.children:
            visit(child, ranges)

    visit(nest, {})
    return conditions, replace(context, facts=facts)


def _end(index: Expression, ranges: dict[Node, Range]) -> Expression | None:
    """One more than the greatest value of a subscript that grows with some loops' indices."""
    form = linearize(index)
    if not form.terms or any(x not in ranges or step < 0 for x, step in form.terms.items()):
        return None
    return tidy(substitute(index, {str(x): ranges[x].stop - 1 for x in form.terms}) + 1)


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
