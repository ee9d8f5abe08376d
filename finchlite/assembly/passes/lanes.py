"""For the vectorizer: rewrite statements to run all lanes at once.

What is the same in every lane stays scalar. A branch that differs between lanes runs both ways,
under a mask.
"""

from collections.abc import Callable, Mapping

from finchlite.algebra import ops
from finchlite.algebra.ftypes import BOOL, INT64
from finchlite.assembly.nodes import (
    Assign,
    Break,
    Broadcast,
    Check,
    For,
    Lanes,
    Load,
    Ramp,
    Store,
    While,
)
from finchlite.assembly.queries import operands, reads_memory
from finchlite.errors import ScheduleError
from finchlite.symbolic.expressions import (
    TRUE,
    Body,
    Call,
    Cast,
    Expression,
    If,
    Statement,
    Variable,
    call,
    chain,
    constant,
)
from finchlite.symbolic.linear import affine_in
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import names_in, splice

Mask = Expression | None


class Widener:
    """`given` has the vectors of some scalars, and `loaded` those of some loads."""

    def __init__(
        self,
        lanes: int,
        names: Namespace,
        given: Mapping[str, Expression],
        loop: For | None = None,
        loaded: Mapping[Load, Expression] | None = None,
    ) -> None:
        self.lanes = lanes
        self.names = names
        self.loop = loop
        self.loaded = loaded or {}
        #: The vector that stands for each scalar that differs between lanes.
        self.vectors: dict[str, Expression] = dict(given)
        self.ready = set(given)

    def widen(self, body: Body) -> Body:
        count = -1
        while count != (count := len(self.vectors)):
            self.find_varying(body, False)
        return self.block(body, None)

    def varies(self, names: frozenset[str]) -> bool:
        return any(
            name in self.vectors or (self.loop and name == self.loop.index.name) for name in names
        )

    def find_varying(self, body: Body, masked: bool) -> None:
        for node in body:
            # Under a mask even a load of one element is made lane by lane, as it may be unsafe.
            parts = operands(node)
            varies = self.varies(names_in(parts)) or (masked and any(map(reads_memory, parts)))
            match node:
                case Assign(Variable(name, ftype)) if (
                    varies or masked
                ) and name not in self.vectors:
                    self.vectors[name] = self.names.variable(
                        f"{name}_lanes", ftype.with_lanes(self.lanes)
                    )
                case If(_, then, otherwise):
                    self.find_varying(then + otherwise, masked or varies)
                case For() | While():
                    self.find_varying(node.body, masked or varies)

    def vector(self, node: Expression, mask: Mask) -> Expression:
        return self.spread(self.value(node, mask))

    def spread(self, value: Expression) -> Expression:
        return Broadcast(value, self.lanes) if value.type.lanes == 1 else value

    def stride(self, index: Expression, mask: Mask) -> int | None:
        """The constant difference of an index between one lane and the next, if it has one."""
        if self.loop is None or index.type != INT64 or (mask and reads_memory(index)):
            return None
        affine = affine_in(index, self.loop.index, self.vectors)
        return None if affine is None else affine[0] * self.loop.step

    def value(self, node: Expression, mask: Mask) -> Expression:
        if not self.varies(node.names) and not (mask and reads_memory(node)):
            return node
        if stride := self.stride(node, mask):
            return Ramp(node, constant(stride), self.lanes)
        match node:
            case Variable(name):
                return self.vectors[name]
            case Load() if node in self.loaded:
                return self.loaded[node]
            case Load(buffer, index) if self.stride(index, mask) == 1:
                return Load(buffer, index, self.lanes, mask)
            case Load(buffer, index):
                return Load(buffer, self.vector(index, mask), 1, mask)
            case Cast(value, ftype):
                return Cast(self.vector(value, mask), ftype.with_lanes(self.lanes))
            case Call(op, arguments):
                return Call(op, tuple(self.vector(argument, mask) for argument in arguments))
        return node

    def block(self, body: Body, mask: Mask) -> Body:
        return splice(
            tuple(
                s.replace(position=s.position or node.position) for s in self.statement(node, mask)
            )
            for node in body
        )

    def scoped(self, body: Body, mask: Mask) -> Body:
        """A block that may not run, so what it defines does not count after it."""
        ready = set(self.ready)
        result = self.block(body, mask)
        self.ready = ready
        return result

    def statement(self, node: Statement, mask: Mask) -> Body:
        match node:
            case Assign(Variable(name), value) if isinstance(
                target := self.vectors.get(name), Variable
            ):
                value = self.vector(value, mask)
                if mask and name in self.ready:
                    value = call(ops.where, mask, value, target)
                self.ready.add(name)
                return (Assign(target, value),)
            case Assign():
                return (node,)
            case Store(buffer, index, value):
                place = index if self.stride(index, mask) == 1 else self.vector(index, mask)
                return (Store(buffer, place, self.vector(value, mask), mask),)
            case Check():
                return self.check(node, mask)
            case If(condition, (Break(),), ()):
                return self.leave(node, self.value(condition, mask), mask)
            case While(condition, body) if condition == TRUE:
                return (node.replace(body=self.scoped(body, mask)),)
            case If():
                return self.branch(node, mask)
            case For():
                return self.inner_loop(node, mask)
        raise ScheduleError(
            "cannot vectorize a loop that holds a workspace or a search", node.position
        )

    def held(self, hint: str, value: Expression, body: list[Statement]) -> Expression:
        if isinstance(value, Variable):
            return value
        body.append(Assign(variable := self.names.variable(hint, value.type), value))
        return variable

    def each_lane(self, make: Callable[[Variable], Body]) -> For:
        lane = self.names.variable("lane", INT64)
        return For(lane, constant(0), constant(self.lanes), make(lane))

    def check(self, node: Check, mask: Mask) -> Body:
        if not mask and not self.varies(node.names):
            return (node,)
        body: list[Statement] = []
        passes = self.vector(node.condition, mask)
        passes = self.held(
            "passes",
            call(ops.bitwise_or, passes, call(ops.logical_not, mask)) if mask else passes,
            body,
        )
        details = [self.held("detail", self.value(value, mask), body) for value in node.values]

        def one(lane: Variable) -> Body:
            values = tuple(x if x.type.lanes == 1 else Lanes(x, lane) for x in details)
            return (node.replace(condition=Lanes(passes, lane), values=values),)

        return (*body, self.each_lane(one))

    def leave(self, node: If, ended: Expression, mask: Mask) -> Body:
        """A loop ends once all lanes would leave it. Until then its body does nothing in those."""
        if mask:
            ended = call(ops.bitwise_or, self.spread(ended), call(ops.logical_not, mask))
        if ended.type == BOOL:
            return (node.replace(condition=ended),)
        body: list[Statement] = []
        ended = self.held("ended", ended, body)
        lanes: list[Expression] = [Lanes(ended, constant(n)) for n in range(self.lanes)]
        return *body, node.replace(condition=chain(ops.bitwise_and, lanes))

    def branch(self, node: If, mask: Mask) -> Body:
        condition = self.value(node.condition, mask)
        if condition.type == BOOL:
            before, sides = set(self.ready), []
            bodies = []
            for side in (node.then, node.otherwise):
                self.ready = set(before)
                bodies.append(self.block(side, mask))
                sides.append(self.ready)
            self.ready = sides[0] & sides[1]
            return (If(condition, *bodies),)
        body: list[Statement] = [
            Assign(test := self.names.variable("mask", condition.type), condition)
        ]
        for side, active in ((node.then, test), (node.otherwise, call(ops.logical_not, test))):
            if side:
                active = self.held(
                    "mask", call(ops.bitwise_and, mask, active) if mask else active, body
                )
                body += self.block(side, active)
        return tuple(body)

    def inner_loop(self, node: For, mask: Mask) -> Body:
        start, stop = self.value(node.start, mask), self.value(node.stop, mask)
        if start.type == stop.type == INT64:
            return (node.replace(body=self.scoped(node.body, mask)),)
        # The lanes' extents differ: count through the longest, and mask out those that are done.
        body: list[Statement] = []
        name = node.index.name
        start = self.held(f"{name}_start", self.spread(start), body)
        step = self.spread(constant(node.step))
        counts = (
            self.spread(stop)
            - start
            + self.spread(constant(node.step - (1 if node.step > 0 else -1)))
        ) // step
        counts = self.held(
            f"{name}_counts",
            call(ops.where, mask, counts, self.spread(constant(0))) if mask else counts,
            body,
        )
        longest, turn = (
            self.names.variable(f"{name}_{hint}", INT64) for hint in ("longest", "turn")
        )
        body += [
            Assign(longest, constant(0)),
            self.each_lane(
                lambda lane: (Assign(longest, call(ops.maximum, longest, Lanes(counts, lane))),)
            ),
        ]
        inner: list[Statement] = []
        active = self.held("mask", call(ops.less, self.spread(turn), counts), inner)
        self.vectors[name] = self.held(
            f"{name}_lanes", start + self.spread(turn * node.step), inner
        )
        inner += self.scoped(node.body, active)
        del self.vectors[name]
        return (*body, For(turn, constant(0), longest, tuple(inner)))
