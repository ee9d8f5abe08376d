"""Which reductions are worth the packed recipe, however they were written."""

import math
from typing import NamedTuple

from finchlite.logic.graph import along
from finchlite.logic.terms import POINTWISE, Count, Term

#: Products with no longer side, or with fewer terms, reuse too little to pay for packing.
LEAST_SIDE, LEAST_TERMS = 6, 1024
#: Fewer terms than this in all are not worth compiling the recipe for.
LEAST_WORK = 4096
#: The recipe takes one expression, in which each use of a shared term is spelled out.
MAX_SPELLED = 160


class Sides(NamedTuple):
    """Axes of the result. No array that the terms are computed from has both a row and a column."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]


def sides(reduction: Term) -> Sides | None:
    (x,), summed = reduction.operands, reduction.detail.axes
    spans: list[set[int]] = []
    stack, spelled = [(x, tuple(a if size != 1 else None for a, size in enumerate(x.shape)))], 0
    while stack:
        term, axes = stack.pop()
        if (spelled := spelled + 1) > MAX_SPELLED or isinstance(term, Count):
            return None
        if isinstance(term, POINTWISE):
            stack += along(term, axes)
        else:
            spans.append({a for a in axes if a is not None})

    def volume(axes: set[int]) -> int:
        return math.prod(x.shape[a] for a in axes)

    deep = [span for span in spans if span.intersection(summed)]
    if not deep or x.size < LEAST_WORK:
        return None
    largest = max(deep, key=volume)
    columns = set().union(*deep) - largest - set(summed)
    rows = largest - set(summed) - set().union(*(span for span in spans if span & columns))
    if (
        not (rows and columns)
        or max(volume(rows), volume(columns)) < LEAST_SIDE
        or volume({*rows, *columns, *summed}) < LEAST_TERMS
    ):
        return None
    kept = [a for a in range(x.ndim) if a not in summed]
    return Sides(*(tuple(map(kept.index, sorted(side))) for side in (rows, columns)))
