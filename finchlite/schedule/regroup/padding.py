"""The kernel that copies an array with margins of one value, as `np.pad` does."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from finchlite.algebra.ftypes import number
from finchlite.notation.nests import loops_over
from finchlite.notation.nodes import ZERO, Access, Declare, Function, Padded, Return, Size, assign
from finchlite.symbolic.expressions import Expression, Literal, Variable


class Padding(NamedTuple):
    widths: tuple[tuple[int, int], ...]
    #: A NumPy scalar of the array's type.
    value: Any

    def function(self, shape: Sequence[int]) -> tuple[Function, tuple[int, ...]]:
        """For an array of this shape. It takes the array, and then the extents that are given."""
        x, result = Variable("x"), Variable("out")
        margins: dict[Variable, int] = {}
        loops: dict[Variable, Expression] = {}
        sizes, targets, sources = (list[Expression]() for _ in range(3))
        for axis, (low, high) in enumerate(self.widths):
            index, before, after = (Variable(f"{name}{axis}") for name in ("i", "before", "after"))
            if low or high:
                margins |= {before: low, after: high}
            sizes.append(before + Size(x, axis) + after if low or high else Size(x, axis))
            if low or high or shape[axis] != 1:  # threads share the outermost loop
                loops[index] = sizes[-1]
            targets.append(index if index in loops else ZERO)
            sources.append(targets[-1] - before if low or high else targets[-1])
        element = Access(Padded(x, Literal(self.value)), tuple(sources))
        body = (
            Declare(result, None, tuple(sizes), number(self.value.dtype)),
            *loops_over(loops.items(), assign(Access(result, tuple(targets)), element)),
            Return(result),
        )
        return Function("pad", (x, *margins), body, extent_count=len(margins)), (*margins.values(),)
