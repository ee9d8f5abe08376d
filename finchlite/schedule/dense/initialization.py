"""Give a tensor its first values inside the nest that updates it, while they are in cache.

y = fl.declare(0)                     y = fl.declare(None, ...)
for i, j in fl.loops():               for i in ...:
    y[i] += A[i, j]                       y[i] = 0
                                          for j in ...: y[i] += A[i, j]
"""

from collections.abc import Sequence
from typing import NamedTuple

from finchlite.algebra import ops
from finchlite.notation.nests import loops_over, nest_of, perfect_nest
from finchlite.notation.nodes import Access, Declare, Loop, Reset, Size, Update, assign
from finchlite.notation.queries import used_whole
from finchlite.schedule.analysis.bounds import covered_axis
from finchlite.schedule.analysis.context import Context
from finchlite.symbolic.expressions import Body, Expression, If, Statement, Variable
from finchlite.symbolic.node import find


class Pending(NamedTuple):
    """A tensor that has just been declared or reset, and that nothing has touched since."""

    #: The number of the initializing statement in its block.
    number: int
    tensor: Variable
    value: Expression

    @property
    def name(self) -> str:
        return self.tensor.name


def pending(before: Sequence[Statement], loop: Loop, context: Context) -> list[Pending]:
    """The tensors whose initialization, among the statements before a loop, could wait for it."""
    found, touched = [], {reset.tensor.name for reset in find(loop, Reset)}
    touched |= used_whole((loop,))
    for number, statement in reversed(list(enumerate(before))):
        match statement:
            case Declare(tensor, Expression() as value) | Reset(tensor, value):
                if tensor.name in loop.names - touched and context.is_stable(value):
                    found.append(Pending(number, tensor, value))
                touched.add(tensor.name)
        touched |= {access.base.name for access in find(statement, Access)}
        touched |= {reset.tensor.name for reset in find(statement, Reset)} | used_whole(
            (statement,)
        )
    return found


def uninitialized(statement: Statement, context: Context) -> Body:
    """What is left of a declaration or a reset once its loop does the work."""
    if isinstance(statement, Declare):
        assert context.typing is not None
        return (statement.replace(init=None, dtype=context.typing.types[statement.tensor.name]),)
    return ()


def filling(
    tensor: Variable, value: Expression, fixed: dict[int, Expression], context: Context
) -> Body:
    """Loops that set all elements with the given indices on some axes."""
    assert context.typing is not None
    ftype = context.typing.variable(tensor).type
    free = {
        axis: context.names.variable(f"{tensor.name}_{axis}")
        for axis in ftype.axes
        if axis not in fixed
    }
    context.typing.add_indices(*free.values())
    cell = Access(tensor, tuple((fixed | free)[axis] for axis in range(ftype.ndim)))
    return loops_over(((i, Size(tensor, axis)) for axis, i in free.items()), assign(cell, value))


def sink_all(loop: Loop, waiting: list[Pending], context: Context) -> tuple[Loop, list[Pending]]:
    """Move pending initializations into a nest. Gives the new nest, and those that moved."""
    typing, done = context.typing, []
    assert typing is not None
    dense = [first for first in waiting if typing.variable(first.tensor).type.format.is_dense]
    # The deepest goes first, since each one ends the perfect nest for those after it.
    options = [(sunk, first) for first in dense if (sunk := _sink(loop, first, context))]
    for _, first in sorted(options, key=lambda pair: -len(perfect_nest(pair[0]))):
        if changed := _sink(loop, first, context):
            loop = changed
            done.append(first)
    return loop, done


def _sink(loop: Loop, first: Pending, context: Context) -> Loop | None:
    """The nest with the initialization in it, if its outer loops cover axes of the tensor."""
    accesses = [access for access in find(loop, Access) if access.base == first.tensor]
    nest = perfect_nest(loop)
    if not accesses or any(
        first.name in access.names for outer in nest for access in find(outer.extent or (), Access)
    ):
        return None
    if not (fixed := _covered(nest, accesses, context)):
        return None
    body = nest[len(fixed) - 1].body
    if not _sets_all(body, first.tensor, len(accesses[0].indices) - len(fixed), context):
        body = (*filling(first.tensor, first.value, fixed, context), *body)
    return nest_of(nest[: len(fixed)], body)[0]


def _covered(nest: list[Loop], accesses: list[Access], context: Context) -> dict[int, Expression]:
    """The index on each axis that the first loops of a nest run over in full."""
    fixed: dict[int, Expression] = {}
    for loop in nest:
        if (axis := covered_axis(loop, accesses, context)) is None:
            break
        fixed[axis] = loop.index
    return fixed


def _sets_all(body: Body, tensor: Variable, free_axes: int, context: Context) -> bool:
    """Whether the block's first use of a tensor writes all elements along its free axes."""
    if not free_axes:
        return overwrites(body, tensor.name)
    uses = ((x, [y for y in find(x, Access) if y.base == tensor]) for x in body)
    node, accesses = next(pair for pair in uses if pair[1])
    nest = perfect_nest(node) if isinstance(node, Loop) else []
    is_whole = len(nest) == len(_covered(nest, accesses, context)) == free_axes
    return is_whole and overwrites(nest[-1].body, tensor.name)


def overwrites(body: Body, name: str) -> bool:
    """Whether the element is written, on every path, before it is read."""
    for statement in body:
        match statement:
            case Update(Access(Variable(target)), ops.overwrite, value) if target == name:
                return name not in value.names
            case If(condition, then, otherwise) if name in statement.names - condition.names:
                return overwrites(then, name) and overwrites(otherwise, name)
        if name in statement.names:
            return False
    return False
