"""Infer the extent of each `fl.loops()` index and the shape of each declared tensor.

    y = fl.declare(0)                     assert A.shape[1] == x.shape[0], 'j'
    for i, j in fl.loops():               y = fl.declare(0, shape=(A.shape[0],))
        y[i] += A[i, j] * x[j]            for i in range(A.shape[0]):
                                              for j in range(A.shape[1]): ...

Only a bare index on an unpadded tensor ties a loop to an axis.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from finchlite.algebra import ops
from finchlite.errors import NotationError, Position
from finchlite.notation.nodes import (
    ZERO,
    Access,
    Agree,
    Declare,
    Function,
    Loop,
    Range,
    Size,
    Update,
)
from finchlite.notation.queries import bound_names, defined_after, is_stable, mutable_scalars, ranks
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    chain,
)
from finchlite.symbolic.facts import Facts
from finchlite.symbolic.linear import Linear, linearize, tidy
from finchlite.symbolic.node import Node, find, rewrite, splice
from finchlite.symbolic.statements import own_parts


@dataclass(eq=False)
class _Index:
    """A loop, with the axes that its index stands on."""

    loop: Loop
    outer: dict[str, "_Index"]
    visible: frozenset[str]
    #: Each with the line of its first access.
    axes: dict[Size, Position | None] = field(default_factory=dict)
    stop: Expression | None = None


def infer_extents(function: Function) -> Function:
    inference = _Inference(function)
    inference.solve()
    return function.replace(body=_raise_agreements(inference.rebuild(function.body)))


class _Inference:
    def __init__(self, function: Function) -> None:
        self.mutable = mutable_scalars(function)
        self.ranks = ranks(function)
        self.indices: list[_Index] = []
        self.declarations: dict[str, tuple[Declare, frozenset[str]]] = {}
        self.writers: dict[Size, list[_Index]] = {}
        #: The axes of declared tensors that are known so far.
        self.sizes: dict[Size, Expression] = {}
        self.survey(function.body, {}, frozenset(p.name for p in function.parameters))
        self.pending = iter(self.indices)

    def survey(self, body: Body, outer: dict[str, _Index], visible: frozenset[str]) -> None:
        for statement in body:
            parts = own_parts(statement)
            target = statement.target if isinstance(statement, Update) else None
            for access in find(parts, Access):
                for axis, index in enumerate(access.indices):
                    if (
                        access.tensor is access.base
                        and isinstance(index, Variable)
                        and index.name in outer
                    ):
                        size = Size(access.base, axis)
                        outer[index.name].axes.setdefault(size, statement.position)
                        if access is target:
                            self.writers.setdefault(size, []).append(outer[index.name])
            match statement:
                case Declare(tensor):
                    self.declarations[tensor.name] = statement, visible
                case If(_, then, otherwise):
                    self.survey(then, outer, visible)
                    self.survey(otherwise, outer, visible)
                case Loop(Variable(name), _, inner):
                    self.indices.append(_Index(statement, outer, visible))
                    self.survey(inner, outer | {name: self.indices[-1]}, visible | {name})
            visible = defined_after(statement, visible)

    def size(self, size: Size) -> Expression | None:
        return self.sizes.get(size) if size.tensor.name in self.declarations else size

    def closed(self, expression: Expression) -> Expression:
        """With the sizes of declared tensors replaced by what they are."""
        return rewrite(
            expression, lambda node: self.sizes.get(node) if isinstance(node, Size) else None
        )

    def open_axes(self) -> list[Size]:
        axes = (
            Size(declare.tensor, axis)
            for name, (declare, _) in self.declarations.items()
            for axis in range(self.ranks.get(name, 0))
        )
        return [axis for axis in axes if axis not in self.sizes]

    def solve(self) -> None:
        for axis in self.open_axes():
            if isinstance(shape := self.declarations[axis.tensor.name][0].shape, tuple):
                given = shape[axis.axis]
                self.sizes[axis] = self.closed(given) if is_stable(given, self.mutable) else axis
        while self.spread() or self.cover():
            pass
        for index in self.indices:
            if index.loop.extent is None and index.stop is None:
                raise NotationError(
                    f"cannot infer the extent of {index.loop.index.name}: use it alone as an index "
                    "of an unpadded tensor of known shape, or loop over range(...)",
                    index.loop.position,
                )
        for axis in self.open_axes():
            raise NotationError(
                f"cannot infer the size of {axis.tensor.name} on axis {axis.axis}: "
                "write to it with a loop index alone on that axis, or declare it with shape=",
                self.declarations[axis.tensor.name][0].position,
            )

    def spread(self) -> bool:
        """Pass known sizes on from axes to inferred indices, and from those to axes."""
        progress = False
        for index in self.indices:
            if index.loop.extent is None and index.stop is None:
                index.stop = _first([self.size(axis) for axis in index.axes], index.visible)
                progress |= index.stop is not None
        for axis in self.open_axes():
            visible = self.declarations[axis.tensor.name][1]
            if size := _first([index.stop for index in self.writers.get(axis, [])], visible):
                self.sizes[axis], progress = size, True
        return progress

    def cover(self) -> bool:
        """Size one axis that only `range` loops write, so that it reaches their last index."""
        for axis in self.open_axes():
            visible = self.declarations[axis.tensor.name][1]
            writers = [index for index in self.writers.get(axis, []) if index.loop.extent]
            ends = [
                self.greatest(w.loop.index + 1, w.outer | {w.loop.index.name: w}, visible)
                for w in writers
            ]
            if ends and None not in ends:
                size = chain(ops.maximum, list(dict.fromkeys(filter(None, ends))))
                if all(end and not linearize(end).terms for end in ends):
                    size = Literal(max(0, *(linearize(end).constant for end in ends if end)))
                elif not Facts().with_sizes(*find(size, Size)).ordered(ZERO, size):
                    size = Call(ops.maximum, (size, ZERO))
                self.sizes[axis] = size
                return True
        return False

    def greatest(
        self, value: Expression, loops: dict[str, _Index], visible: frozenset[str]
    ) -> Expression | None:
        """The greatest value over the loops that are not `visible`, in terms of names that are."""
        value = tidy(self.closed(value))
        if value.names <= visible:
            return value if is_stable(value, self.mutable) else None
        if isinstance(value, Call) and value.op is ops.minimum:
            return _first([self.greatest(x, loops, visible) for x in value.operands[::-1]], visible)
        form = linearize(value)
        for name, index in reversed(loops.items()):
            if name not in visible and (c := form.terms.get(index.loop.index)):
                extent = index.loop.extent or (Range(ZERO, index.stop) if index.stop else None)
                if extent is None:
                    return None
                last = linearize(extent.stop) - (1 if extent.step > 0 else -1)
                end: Linear = last if c * extent.step > 0 else linearize(extent.start)
                if end is last and abs(extent.step) > 1 and value != index.loop.index + 1:
                    return None  # the loop may stop short of its bound
                form = form.without(index.loop.index) + end * c
                return self.greatest(form.expression(None), loops, visible)
        return None

    def rebuild(self, body: Body) -> Body:
        return splice(map(self.explicit, body))

    def explicit(self, statement: Statement) -> Node | Body:
        match statement:
            case Declare(tensor, _, None):
                axes = range(self.ranks.get(tensor.name, 0))
                return statement.replace(shape=tuple(self.sizes[Size(tensor, a)] for a in axes))
            case If(_, then, otherwise):
                return statement.replace(then=self.rebuild(then), otherwise=self.rebuild(otherwise))
            case Loop():
                index = next(self.pending)
                body = self.rebuild(statement.body)
                if index.stop is None:
                    return statement.replace(body=body)
                return (
                    *self.agreements(index, index.stop),
                    statement.replace(extent=Range(ZERO, index.stop), body=body),
                )
        return statement

    def agreements(self, index: _Index, stop: Expression) -> Iterator[Agree]:
        name = index.loop.index.name
        source = next(axis for axis in index.axes if self.size(axis) == stop)
        for axis, position in index.axes.items():
            if (size := self.size(axis)) is None or size == stop:
                continue
            if not size.names <= index.visible:
                raise NotationError(f"{axis} changes inside the loop over {name}", position)
            # The size of a declared tensor is spelled without its name, so the label adds that.
            hidden = dict.fromkeys(a.tensor.name for a in (source, axis) if self.size(a) != a)
            label = f"{name} of {' and '.join(hidden)}" if hidden else name
            yield Agree(stop, size, label, position=position)


def _first(sizes: list[Expression | None], visible: frozenset[str]) -> Expression | None:
    return next((size for size in sizes if size is not None and size.names <= visible), None)


def _raise_agreements(body: Body) -> Body:
    """Move each agreement as early as it can go, so that nothing is written before it fails."""
    result: list[Statement] = []

    def insert(agree: Agree) -> None:
        place = len(result)
        while place and agree.names.isdisjoint(bound_names((result[place - 1],))):
            place -= 1
        while place < len(result) and isinstance(other := result[place], Agree):
            if {other.left, other.right} == {agree.left, agree.right}:
                return
            place += 1
        result.insert(place, agree)

    def lifted(inner: Body, bound: set[str]) -> Body:
        kept = []
        for statement in _raise_agreements(inner):
            if _is_inferred(statement) and statement.names.isdisjoint(bound):
                insert(statement)  # type: ignore[arg-type]
            else:
                kept.append(statement)
        return tuple(kept)

    for statement in body:
        if isinstance(statement, Loop):
            statement = statement.replace(body=lifted(statement.body, bound_names((statement,))))
        elif isinstance(statement, If):
            bound = bound_names((statement,))
            statement = statement.replace(
                then=lifted(statement.then, bound), otherwise=lifted(statement.otherwise, bound)
            )
        if isinstance(statement, Agree) and not find(statement, Access):
            insert(statement)
        else:
            result.append(statement)
    return tuple(result)


def _is_inferred(statement: Statement) -> bool:
    return isinstance(statement, Agree) and bool(statement.index) and not find(statement, Access)
