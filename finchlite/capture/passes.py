"""Find a function that passes over one large matrix twice, as in `A @ x` and `y @ A`.

A plan has a kernel for each product. As one region, their loops fuse, and the matrix is read once.
"""

from collections import defaultdict
from collections.abc import Sequence

from finchlite.logic.graph import along, ordered
from finchlite.logic.sizes import estimate, is_late
from finchlite.logic.terms import POINTWISE, Input, Reduce, Routine, Term

#: A smaller matrix stays in the cache from one pass to the next.
MIN_ELEMENTS = 2**20


def reads_both_ways(outputs: Sequence[Term]) -> bool:
    """Whether these terms sum a matrix along both axes, and a region could hold them all."""
    terms = ordered(outputs)
    sums = [x for x in terms if isinstance(x, Reduce)]
    if any(isinstance(x, Routine) or x.has_sparse or x.ndim > 2 for x in terms):
        return False
    axes = defaultdict(set)
    for total in sums:
        (x,), summed = total.operands, total.detail.axes
        reached = {(x, tuple(a in summed for a in range(x.ndim))): None}
        for term, marks in (waiting := list(reached)):
            if isinstance(term, Input) and term.ndim == 2 and _is_large(term):
                axes[term.token].add(marks)
            for operand in along(term, marks) if isinstance(term, POINTWISE) else ():
                waiting += [operand] * (operand not in reached)  # type: ignore[list-item]
                reached[operand] = None  # type: ignore[index]
    return any(x >= {(False, True), (True, False)} for x in axes.values())


def _is_large(term: Term) -> bool:
    return not is_late(*term.shape) and estimate(term.size) >= MIN_ELEMENTS
