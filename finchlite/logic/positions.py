"""Which element of an array a view has at given indices."""

from collections.abc import Callable, Sequence
from typing import Any

from finchlite.algebra import ops
from finchlite.logic.terms import Align, Slice, Term, Windows
from finchlite.notation.nodes import ZERO
from finchlite.symbolic.expressions import Expression, call
from finchlite.symbolic.linear import tidy

Indices = tuple[Expression, ...]


def in_operand(
    view: Term, indices: Sequence[Expression], spell: Callable[[Any], Expression]
) -> Indices:
    """For a slice, an alignment, windows or a reshape. `spell` gives the expression of a size."""
    if isinstance(view, Align):
        return tuple(ZERO if a is None else indices[a] for a in view.detail)
    if isinstance(view, Slice):
        pairs = zip(view.detail, indices, strict=True)
        return tuple(tidy(spell(start) + x * spell(step)) for (start, step), x in pairs)
    if isinstance(view, Windows):
        starts = list(indices[: view.operands[0].ndim])
        for axis, offset in zip(view.detail, indices[len(starts) :], strict=True):
            starts[axis] = tidy(starts[axis] + offset)
        return tuple(starts)
    old, new, indices = list(view.operands[0].shape), list(view.shape), list(indices)
    first: list[Expression] = []
    last: list[Expression] = []
    # Axes that the reshape leaves alone, at either end, keep their indices.
    for end, kept in ((0, first), (-1, last)):
        while len(old) > 1 and new and spell(old[end]) == spell(new[end]):
            kept.append(indices.pop(end))
            del old[end], new[end]
    flat: Expression = ZERO
    for index, size in zip(indices, new, strict=True):
        flat = tidy(flat * spell(size) + index)
    for size in old[:0:-1]:
        last.append(ZERO if size == 1 else call(ops.remainder, flat, spell(size)))
        flat = flat if size == 1 else flat // spell(size)
    return (*first, *[flat] * bool(old), *last[::-1])
