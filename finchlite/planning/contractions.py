"""Which reductions the scheduler will pack as contractions. Fusion must leave those their shape."""

import math
from collections.abc import Sequence

from finchlite.logic.graph import along
from finchlite.logic.terms import POINTWISE, Count, Term
from finchlite.schedule.analysis.size_classes import is_too_thin_to_pack
from finchlite.schedule.contraction.groups import Groups, Summand

#: A contraction is one expression, in which each use of a shared term is spelled out.
MAX_SPELLED = 160


def groups_of(reduction: Term) -> Groups[int] | None:
    """By the axes of the reduction's operand."""
    (x,), summed = reduction.operands, reduction.detail.axes
    operands: list[set[int]] = []
    parts: list[set[int]] = []
    budget = [MAX_SPELLED]

    def span(term: Term, axes: Sequence[int | None]) -> set[int]:
        budget[0] -= MAX_SPELLED if isinstance(term, Count) else 1
        if isinstance(term, POINTWISE) and budget[0] >= 0:
            found = set().union(*(span(*pair) for pair in along(term, axes)))
        else:
            operands.append(found := {a for a in axes if a is not None})
        parts.append(found)
        return found

    axes = [a if size != 1 else None for a, size in enumerate(x.shape)]
    moving = [a for a in axes if a is not None]
    span(x, axes)
    groups = budget[0] >= 0 and Summand(operands, parts).groups(
        [a for a in moving if a not in summed], [a for a in moving if a in summed]
    )
    if not groups or is_too_thin_to_pack(*(math.prod(x.shape[a] for a in g) for g in groups)):
        return None
    return groups
