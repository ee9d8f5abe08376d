"""Save what a statement is about to overwrite, and put it back.

For a tensor that is a box around the elements which the statement may write:

    for j in range(1, n):                 old[:] = A[i, 1:n]
        A[i, j] *= x[j]                   ...
                                          A[i, 1:n] = old[:]
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import INT64, WEAK_INT
from finchlite.gradients.loops.liveness import changed, reads
from finchlite.gradients.loops.preparing import fixed_shapes
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import loops_over
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Conditional,
    Declare,
    Function,
    Invoke,
    Loop,
    Size,
    Swap,
    Update,
    Wrapped,
    assign,
)
from finchlite.notation.queries import assigned_scalars, written_tensors
from finchlite.symbolic.expressions import (
    Body,
    Cast,
    Expression,
    If,
    Literal,
    Variable,
    call,
    chain,
    substitute,
)
from finchlite.symbolic.linear import affine_in, difference, tidy
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, contains, find, names_in, rewrite, splice
from finchlite.symbolic.statements import blocks

#: The first and the last index on an axis. None stands for the whole axis.
Span = tuple[Expression, Expression] | None
#: The name of a backward pass ends in this.
BACKWARD = "_backward"
#: It stands for a value that cannot be computed before the block runs.
_UNKNOWN = Variable("?")


@dataclass(frozen=True)
class Box:
    """Some elements of a tensor. A scalar has no spans."""

    name: str
    spans: tuple[Span, ...] | None = None
    #: The shape of the tensor, and whether a swap may change that, so that it is saved too.
    sizes: tuple[Expression, ...] = ()
    is_resized: bool = False

    @property
    def points(self) -> dict[int, Expression]:
        """Its index on each axis where it has only one."""
        return {a: x[0] for a, x in enumerate(self.spans or ()) if x and difference(*x) == 0}

    @property
    def ranges(self) -> dict[int, tuple[Expression, Expression]]:
        """On each other axis, the first index and how many there are."""
        found: dict[int, tuple[Expression, Expression]] = {}
        for axis, (span, size) in enumerate(zip(self.spans or (), self.sizes, strict=True)):
            if span is None:
                found[axis] = ZERO, size
            elif axis not in self.points:
                low, high = call(ops.maximum, span[0], 0), call(ops.minimum, span[1] + 1, size)
                found[axis] = low, call(ops.maximum, high - low, 0)
        return found

    @property
    def shape(self) -> tuple[Expression, ...]:
        return tuple(width for _, width in self.ranges.values())

    @property
    def whole(self) -> "Box":
        return replace(self, spans=self.spans and (None,) * len(self.spans))


class Saver:
    def __init__(self, function: Function, typing: Typing, names: Namespace) -> None:
        self.typing, self.names, self.shapes = typing, names, fixed_shapes(function)
        #: A backward pass that is differentiated in turn has its segments already.
        self.has_checkpoints = not function.name.endswith(BACKWARD)
        self.resized = names_in(find(function, Swap)) - self.shapes.keys()

    def whole(self, name: str) -> Box:
        if (rank := self.typing.ranks.get(name)) is None:
            return Box(name)
        sizes = self.shapes.get(name) or tuple(Size(Variable(name), a) for a in range(rank))
        return Box(name, (None,) * rank, sizes)

    def boxes(self, body: Body) -> list[Box]:
        """All that a block may overwrite. Scalars come first: the others may depend on them."""
        tensors = written_tensors(body) - {x.tensor.name for x in find(body, Declare)}
        scalars = sorted(assigned_scalars(body))
        stale: dict[str, Expression] = dict.fromkeys(changed(body) - {*scalars}, _UNKNOWN)
        written = _written(body, stale, [], True, self.typing)
        resized = self.resized & names_in(find(body, Swap))
        found = dict.fromkeys(
            replace(self.whole(x), spans=at, is_resized=x in resized)
            for x, at in written
            if x in tensors
        )
        parts = (x for x in found if x == x.whole or x.whole not in found)
        return [*map(Box, scalars), *parts]

    def saved(self, boxes: Sequence[Box]) -> tuple[Body, Body]:
        """The statements that save them, and those that restore them."""
        own = [Saved(self, x) for x in boxes]
        return splice(x.copying() for x in own), splice(x.restoring() for x in own)


def _written(
    body: Body, known: dict[str, Expression], loops: list[Loop], is_sure: bool, typing: Typing
) -> Iterator[tuple[str, tuple[Span, ...]]]:
    """The tensors that a block writes, and where.

    `known` has what has changed since the start, in terms of the values there.
    """

    def at_start(value: Expression) -> Expression:
        may_fail = not is_sure and contains(value, Access, Wrapped)
        is_lost = any(known.get(x) == _UNKNOWN for x in reads([value]))
        own = {name: x for name, x in known.items() if x != _UNKNOWN}
        return _UNKNOWN if may_fail or is_lost else substitute(value, own)

    def span(index: Expression) -> Span:
        ends = [at_start(index)] * 2
        for loop in reversed(loops):
            assert loop.extent is not None
            direction = 1 if loop.extent.step > 0 else -1
            bounds = loop.extent.start, loop.extent.stop - direction
            for side, end in enumerate(ends):
                if (form := affine_in(end, loop.index)) is None:
                    return None
                bound = bounds[side != (form[0] * direction < 0)]
                ends[side] = tidy(substitute(end, {loop.index.name: bound}))
        return None if _UNKNOWN.name in names_in(ends) else (ends[0], ends[1])

    for node in body:
        after = known | dict.fromkeys(changed((node,)), _UNKNOWN)
        match node:
            case Loop(_, extent, inner) if extent:
                loop = node.replace(extent=extent.with_children([*map(at_start, extent.children)]))
                yield from _written(inner, after, [*loops, loop], False, typing)
            case If():
                for side in blocks(node):
                    yield from _written(side, known, loops, False, typing)
            case Update(Access(_, indices)):
                yield node.variable.name, tuple(map(span, indices))
            case Update(Variable(name), ops.overwrite, value) if typing.types[name].kind in "iu":
                after[name] = at_start(value)
            case _:
                for name in sorted(written_tensors((node,))):
                    yield name, (None,) * typing.ranks[name]
        known = after


class Saved:
    """The statements that keep one box. With a `slot`, there is a copy for each iteration."""

    def __init__(self, saver: Saver, box: Box, *slot: Expression) -> None:
        self.box, self.names, self.slot = box, saver.names, slot
        self.ftype = saver.typing.types[box.name]
        self.copy, self.shapes = (self.names.variable(f"{box.name}_{x}") for x in ("old", "shapes"))

    def copying(self) -> Body:
        return *self.declarations(self.box.shape), *self.saving()

    def declarations(self, shape: Sequence[Expression]) -> Body:
        """The shape begins with the number of slots, if there are any."""
        slots, rank = shape[: len(self.slot)], Literal(len(self.box.shape))
        return (
            *[Declare(self.copy, None, tuple(shape), self.ftype.strong, "dense")] * self._is_tensor,
            *[Declare(self.shapes, None, (*slots, rank), INT64, "dense")] * self.box.is_resized,
        )

    def saving(self) -> Body:
        sizes = enumerate(self.box.shape if self.box.is_resized else ())
        loops, cell, element, test = self._parts(self.box)
        value = element if test is None else Conditional(test, element, Cast(ZERO, self.ftype))
        return (
            *(assign(self._size(axis), x) for axis, x in sizes),
            *loops_over(loops, assign(cell, value)),
        )

    def restoring(self) -> Body:
        box, new = self.box, self.names.variable(f"{self.box.name}_then")
        if box.is_resized:
            box = Box(new.name, box.spans, tuple(Size(new, axis) for axis in box.ranges))
        loops, cell, element, test = self._parts(box)
        body = loops_over(
            loops, assign(element, Cast(cell, self.ftype) if self.ftype.weak else cell)
        )
        if not self.box.is_resized:
            return body if test is None else (If(test, body),)
        shape = tuple(Cast(self._size(axis), WEAK_INT) for axis in box.ranges)
        return (
            Declare(new, None, shape, self.ftype.strong, "dense"),
            *body,
            Swap(Variable(self.box.name), new),
        )

    def read_in_place(self, body: Body) -> Body | None:
        """The block, reading the copy of a whole tensor that it does not write. Or else None."""
        box, own = self.box, [x for x in find(body, Access) if x.base.name == self.box.name]
        is_whole = box.spans is not None and not any(box.spans) and not box.is_resized
        if not (is_whole and own) or box.name in changed(body) or contains(body, Invoke):
            return None
        if not all(x.is_in_range and x.tensor == x.base for x in own):
            return None
        cells: dict[Node, Node] = {x: self._cell(*x.indices) for x in own}
        return rewrite(body, before=cells.get)

    @property
    def _is_tensor(self) -> bool:
        return bool(self.slot or self.box.shape or self.box.spans == ())

    def _size(self, axis: int) -> Access:
        return Access(self.shapes, (*self.slot, Literal(axis)), is_in_range=True)

    def _cell(self, *at: Expression) -> Access | Variable:
        cell = Access(self.copy, (*self.slot, *at), is_in_range=True)
        return cell if self._is_tensor else self.copy

    def _parts(
        self, box: Box
    ) -> tuple[Any, Access | Variable, Access | Variable, Expression | None]:
        """Loops over a box, the saved cell, the element, and whether that is in range."""
        if box.spans is None:
            return [], self._cell(), Variable(box.name), None
        own = {axis: self.names.variable("i") for axis in box.ranges}
        at = box.points | {axis: tidy(box.ranges[axis][0] + x) for axis, x in own.items()}
        tests = [call(ops.within, x, box.sizes[axis]) for axis, x in box.points.items()]
        element = Access(
            Variable(box.name), tuple(at[a] for a in sorted(at)), is_in_range=not tests
        )
        loops = list(zip(own.values(), box.shape, strict=True))
        return (
            loops,
            self._cell(*own.values()),
            element,
            chain(ops.bitwise_and, tests) if tests else None,
        )
