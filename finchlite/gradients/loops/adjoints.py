"""Which variables need a gradient, and the statements that pass one back through an update.

y[i] = a * sin(x[i])                  a_grad += y_grad[i] * sin(x[i])
                                      x_grad[i] += a * y_grad[i] * cos(x[i])
                                      y_grad[i] = 0
"""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import NumberFType
from finchlite.gradients.formulas import gradient_type, is_flat, is_inexact, known_value, share
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import (
    Access,
    Conditional,
    Declare,
    Function,
    Invoke,
    Padded,
    Reset,
    Size,
    Swap,
    Update,
    assign,
)
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    call,
    chain,
    constant,
)
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import names_in, splice
from finchlite.symbolic.statements import statements

#: A deeper gradient gets a variable, so that it is not written out for each operand.
MAX_SHARED_DEPTH = 6


class Adjoints:
    """A variable is *active* if it depends on a source, and the objective depends on it.

    `numbers` has, for each sparse source, a tensor that numbers its entries from 1. The gradient
    of such a source is a vector, with an element for each number.
    """

    def __init__(
        self,
        function: Function,
        typing: Typing,
        names: Namespace,
        sources: Collection[str],
        objective: str,
        numbers: Mapping[str, Variable],
    ) -> None:
        self.typing, self.names, self.numbers = typing, names, numbers
        self.type_of, self.flows_from = cache(typing.type_of), cache(self._flows_from)
        edges: set[tuple[str, str]] = set()
        for node in statements(function.body):
            if isinstance(node, Update):
                edges |= {(x, node.variable.name) for x in self.flows_from(node.value)}
            elif isinstance(node, Swap):
                edges |= {(a, b) for a in node.names for b in node.names}
            elif isinstance(node, Invoke):
                edges |= {
                    (x.name, y.name)
                    for x in node.reads
                    for y in node.writes
                    if isinstance(x, Variable)
                }
        edges = {pair for pair in edges if all(is_inexact(typing.types[x]) for x in pair)}
        active = _reached(sources, edges) & _reached([objective], {(b, a) for a, b in edges})
        #: The gradient of each active variable. A source always has one.
        self.of = {x: names.variable(f"{x}_grad") for x in sorted({*active, *sources, objective})}
        for name, own in self.of.items():
            typing.types[own.name] = gradient_type(typing.types[name])
            if name in typing.ranks:
                typing.add_tensor(
                    own, typing.types[own.name], 1 if name in numbers else typing.ranks[name]
                )

    def _flows_from(self, node: Expression) -> frozenset[str]:
        """The variables on which an expression depends smoothly."""
        if not node.names or not is_inexact(self.type_of(node)):
            return frozenset()
        parts: Any = ()
        match node:
            case Variable():
                return node.names
            case Access(tensor):
                padding = self.flows_from(tensor.value) if isinstance(tensor, Padded) else ()
                return node.base.names.union(padding)
            case Call(op, operands):
                parts = (x for nth, x in enumerate(operands) if not is_flat(op, nth))
            case Conditional(_, then, otherwise):
                parts = then, otherwise
            case Cast(value):
                parts = [value]
        return frozenset().union(*map(self.flows_from, parts))

    def is_active(self, node: Expression) -> bool:
        return not self.of.keys().isdisjoint(self.flows_from(node))

    def zero(self, name: str) -> Literal:
        return constant(0, gradient_type(self.typing.types[name]))

    def cell(self, node: Access | Variable) -> Any:
        if isinstance(node, Variable):
            return self.of[node.name]
        return Access(self.of[node.base.name], node.indices, is_in_range=node.is_in_range)

    def of_update(self, node: Update) -> Body:
        target, name, value = node.target, node.variable.name, node.value
        if name not in self.of:
            return ()
        gradient, held = self.cell(target), tuple[Any, ...]()
        is_sum = node.op in (ops.add, ops.subtract)
        if not is_sum and node.op is not ops.overwrite:
            value = Call(node.op, (target, value))
        cleared = () if is_sum else (assign(gradient, self.zero(name)),)
        if name in self.flows_from(value):
            gradient, first = self.named(gradient)
            held, cleared = (first, *cleared), ()
        gradient = call(ops.negative, gradient) if node.op is ops.subtract else gradient
        return *held, *self.through(value, gradient), *cleared

    def of_routine(self, node: Invoke) -> Body:
        """Another routine gets the operands and the results' gradients, and adds to the others."""
        scratch: list[Statement] = []

        def gradient(tensor: Any) -> Variable:
            if tensor.name in self.of:
                return self.of[tensor.name]
            rank, zero = self.typing.ranks[tensor.name], self.zero(tensor.name)
            shape = tuple(Size(tensor, axis) for axis in range(rank))
            scratch.append(
                Declare(own := self.names.variable("unused"), zero, shape, zero.type, "dense")
            )
            return own

        reads, writes = (*node.reads, *map(gradient, node.writes)), tuple(map(gradient, node.reads))
        cleared = (
            Reset(self.of[x], self.zero(x)) for x in sorted(names_in(node.writes) & self.of.keys())
        )
        return *scratch, node.replace(number=node.number + 1, reads=reads, writes=writes), *cleared

    def named(self, gradient: Expression) -> tuple[Variable, Update]:
        name = self.names.variable("grad")
        self.typing.types[name.name] = self.type_of(gradient)
        return name, assign(name, gradient)

    def through(self, node: Expression, gradient: Expression) -> Body:
        """Add the gradient of an expression to those of its variables."""
        if not self.is_active(node):
            return ()
        gradient = self.converted(gradient, gradient_type(self.type_of(node)))
        match node:
            case Conditional(condition, then, otherwise):
                return (
                    If(condition, self.through(then, gradient), self.through(otherwise, gradient)),
                )
            case Cast(value):
                return self.through(value, gradient)
            case Access(Padded(tensor, padding), indices):
                tests = [call(ops.within, x, Size(tensor, a)) for a, x in enumerate(indices)]
                inside = self.through(Access(tensor, indices), gradient)
                return (If(chain(ops.bitwise_and, tests), inside, self.through(padding, gradient)),)
            case Access(Variable(name), indices) if name in self.numbers:
                number = Access(self.numbers[name], indices)
                cell = Access(self.of[name], (number,), is_in_range=True)
                return (If(call(ops.not_equal, number, 0), (Update(cell, ops.add, gradient),)),)
            case Call():
                return self.through_call(node, gradient)
        return (Update(self.cell(node), ops.add, gradient),)  # type: ignore[arg-type]

    def through_call(self, node: Call, gradient: Expression) -> Body:
        op, result = node.op, self.type_of(node)
        own = [n for n, x in enumerate(node.operands) if self.is_active(x) and not is_flat(op, n)]
        held: Body = ()
        if own[1:] and gradient.depth > MAX_SHARED_DEPTH:
            gradient, *held = self.named(gradient)  # type: ignore[assignment]
        operands = (
            known_value(x.value, result) if isinstance(x, Literal) else x for x in node.operands
        )
        values = gradient, node, *operands

        def passed(nth: int) -> Body:
            types = result, self.type_of(node.operands[nth])
            return self.through(node.operands[nth], share(op, nth, values, types, call, Literal))

        return *held, *splice(map(passed, own))

    def converted(self, value: Expression, ftype: NumberFType) -> Expression:
        if self.type_of(value).kind == "c" and ftype.kind != "c":
            value = call(ops.real, value)
        return value if self.type_of(value) == ftype else Cast(value, ftype)


def _reached(start: Collection[str], edges: set[tuple[str, str]]) -> set[str]:
    found = {*start}
    while new := {b for a, b in edges if a in found} - found:
        found |= new
    return found
