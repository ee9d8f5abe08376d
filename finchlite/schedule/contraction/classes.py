"""Which size class suits a call of a kernel that is one contraction. The planner does its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import length_of, perfect_nest
from finchlite.notation.nodes import Function, Loop, Size
from finchlite.schedule.analysis.bounds import in_bounds
from finchlite.schedule.analysis.context import Context
from finchlite.schedule.analysis.strides import stride_cost
from finchlite.schedule.contraction.blocking import LEAST_CLASSED, SizeClass
from finchlite.schedule.contraction.recognize import find_contraction
from finchlite.schedule.contraction.spelling import respelled
from finchlite.schedule.sparse.formats import sparse_accesses
from finchlite.symbolic.node import find

#: So few rows would not read a packed panel often enough to pay for it.
FEW_ROWS = 2


@dataclass(frozen=True)
class Extents:
    #: The argument and the axis that give the rows, the depth, the columns, and any batch loops.
    axes: tuple[tuple[int, int], ...]
    right_runs_deep: bool

    def size_class(self, arguments: Sequence[Any]) -> SizeClass:
        rows, depth, columns, *batch = (arguments[place].shape[axis] for place, axis in self.axes)
        if rows <= FEW_ROWS and rows * depth * columns >= LEAST_CLASSED and columns > 64:
            return SizeClass("columns", is_plain=True)
        dtypes = (arguments[place].element_type for place, _ in self.axes)
        return SizeClass.of(math.prod(batch), rows, depth, columns, self.right_runs_deep, dtypes)


def contraction_extents(function: Function, typing: Typing) -> Extents | None:
    """Of an elaborated function whose only nest is a dense contraction over whole axes."""
    statements = Context.of(function, typing).along(function.body)
    nests = [(x, context) for x, context in statements if isinstance(x, Loop)]
    if len(nests) != 1 or sparse_accesses(function.body, typing):
        return None
    ((loop, context),) = nests
    _, loop = respelled(loop, context)
    _, context = in_bounds(loop, context)
    if (found := find_contraction(perfect_nest(loop), context, False)) is None:
        return None
    if any(x.index.name not in found.results[0].names for x in found.outer):
        return None  # threads could not share a batch that is summed over
    sizes = [x for x in find(function, Size) if x.tensor in function.parameters]
    axes = []
    for x in (found.m, found.k, found.n, *found.outer):
        own = sorted(sizes, key=lambda size: size != length_of(x))
        if not (size := next((y for y in own if context.facts.equal(y, length_of(x))), None)):
            return None
        axes.append((function.parameters.index(size.tensor), size.axis))
    along_k, along_n = (stride_cost(x.index, found.right, typing) for x in (found.k, found.n))
    return Extents(tuple(axes), along_k < along_n)
