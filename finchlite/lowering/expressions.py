"""Lower expressions. What needs a statement, such as a range check, is emitted before its use."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT64, UINT64, NumberFType, limits
from finchlite.algebra.operator import Operator
from finchlite.assembly.nodes import Assign
from finchlite.assembly.queries import reads_memory
from finchlite.errors import BoundsError, DomainError, InternalError, RangeError
from finchlite.lowering import affine
from finchlite.lowering.builder import Builder
from finchlite.lowering.looplets import Fiber, Leaf, Probe, Run, Switch, Thunk
from finchlite.lowering.places import OUTSIDE, Place, Unstored
from finchlite.notation import messages
from finchlite.notation.nodes import Conditional, Function, Narrow, Wrapped
from finchlite.notation.queries import assigned_scalars, mutable_scalars
from finchlite.notation.user_operator import UserOperator
from finchlite.symbolic.expressions import (
    FALSE,
    Body,
    Call,
    Expression,
    Literal,
    Variable,
    call,
    cast,
    constant,
    substitute,
)
from finchlite.symbolic.node import Node, contains, find, walk


class ExpressionLowering(ABC):
    code: Builder

    @abstractmethod
    def block(self, body: Body) -> None: ...

    def expression(self, node: Expression) -> Expression:
        match node:
            case Place():
                return self.read(node)
            case Unstored(value):
                return Literal(value)
            case Conditional():
                return self.conditional(node)
            case Wrapped():
                return self.wrapped(
                    *(self.steady("index", self.expression(x)) for x in node.children)
                )
            case Narrow(Call(op, operands) as value, ftype) if value.type == ftype:
                return self.exact(
                    op, [self.steady("integer", self.expression(x)) for x in operands]
                )
            case Narrow(value, ftype):
                return self.narrowed(self.steady("integer", self.expression(value)), ftype)
            case Call(UserOperator(definition=definition), operands):
                return self.inlined(definition, [self.expression(x) for x in operands])
            case Call(ops.pow, (base, exponent)) if exponent.type.kind == "i":
                base = self.expression(base)
                exponent = self.steady("exponent", self.expression(exponent))
                self.code.check(
                    call(ops.greater_equal, exponent, 0),
                    DomainError,
                    messages.NEGATIVE_POWER,
                    exponent,
                )
                return Call(ops.pow, (base, exponent))
        return node.with_children([self.expression(child) for child in node.children])

    def wrapped(self, index: Expression, size: Expression) -> Expression:
        code = self.code
        from_start = call(ops.where, call(ops.less, index, 0), index + size, index)
        result = code.bind("index", code.simplify(from_start))
        code.check(call(ops.within, result, size), BoundsError, messages.OUTSIDE, index, size)
        return result

    def steady(self, hint: str, value: Expression) -> Expression:
        """A value that is cheap to repeat in a check."""
        return self.code.bind(hint, value) if reads_memory(value) else self.code.simplify(value)

    def read(self, place: Expression, is_stored: Variable | None = None) -> Expression:
        """The value of an access. If that is an unstored fill, `is_stored` is set to false."""
        if isinstance(place, Unstored) and is_stored:
            self.code.emit(Assign(is_stored, FALSE))
        if not isinstance(place, Place):
            return self.expression(place)
        match place.part:
            case Leaf(value):
                return cast(self.expression(value), place.type)
            case Probe(_, Expression() as value) if not is_stored:
                return cast(self.code.bind(f"{place.base.name}_value", value), place.type)
            case Switch(condition, then, otherwise):
                sides = [
                    partial(self.read, place.at(side), is_stored) for side in (then, otherwise)
                ]
                return self.choose(f"{place.base.name}_value", place.type, condition, *sides)
        return self.read(self.descend(place), is_stored)

    def descend(self, place: Place) -> Expression:
        """One step of random access."""
        code, name = self.code, place.base.name
        if isinstance(place.part, Run):
            return place.at(place.part.child)
        if isinstance(place.part, Thunk):
            return place.at(place.part.make(code))
        if isinstance(place.part, Probe):
            return place.at(place.part.find(code))
        if not isinstance(place.part, Fiber):
            raise InternalError(f"cannot step into a {type(place.part).__name__}", code.position)
        index = self.steady(f"{name}_index", self.expression(place.indices[0]))
        if place.padding is None:
            message = messages.out_of_range(name, place.axis)
            if not place.is_in_range:
                code.check(
                    call(ops.within, index, place.size), BoundsError, message, index, place.size
                )
            looplet = affine.unfurled(code, place.part, 0, index)
        else:
            looplet = affine.bounded(code, place.part, place.size, 0, index, OUTSIDE)
        return place.replace(part=looplet, indices=place.indices[1:])

    def conditional(self, node: Conditional) -> Expression:
        condition = self.expression(node.condition)
        if all(map(self.is_harmless, walk((node.then, node.otherwise)))):
            return call(
                ops.where, condition, self.expression(node.then), self.expression(node.otherwise)
            )
        sides = [lambda side=side: self.expression(side) for side in (node.then, node.otherwise)]
        return self.choose("chosen", node.type, condition, *sides)

    def is_harmless(self, node: Node) -> bool:
        """Whether a node can be evaluated where the program does not ask for it."""
        match node:
            case Place(_, indices):
                if not (node.view.is_dense or isinstance(node.part, Leaf)):
                    return False
                sizes = [node.view.shape[axis] for axis in node.axes]
                return not contains(indices, Place) and all(
                    map(self.code.facts.within, indices, sizes)
                )
            case Call(op):
                return not isinstance(op, UserOperator) and not (
                    op is ops.pow and node.operands[1].type.kind == "i"
                )
        return not isinstance(node, Narrow | Wrapped)

    def choose(
        self, hint: str, ftype: NumberFType, condition: Expression, *sides: Callable[[], Expression]
    ) -> Expression:
        code = self.code
        if isinstance(condition := code.simplify(condition), Literal):
            return sides[not condition.value]()
        result = code.names.variable(hint, ftype)
        then, otherwise = (lambda side=side: code.emit(Assign(result, side())) for side in sides)
        code.branch(condition, then, otherwise, changing=set())
        return result

    def exact(self, op: Operator, operands: list[Expression]) -> Expression:
        """An int64 result that has wrapped around is far from the same result in floats."""
        result = self.code.bind("integer", self.expression(Call(op, tuple(operands))))
        if op in ops.GROWING:
            a, b = (cast(x, FLOAT64) for x in operands)
            if op is ops.bitwise_left_shift:
                op, b = ops.multiply, call(ops.exp2, call(ops.minimum, b, constant(64, FLOAT64)))
            error = call(ops.abs, call(ops.subtract, call(op, a, b), cast(result, FLOAT64)))
            self.code.check(
                call(ops.less, error, constant(2**62, FLOAT64)), RangeError, messages.TOO_LARGE
            )
        return result

    def narrowed(self, value: Expression, ftype: NumberFType) -> Expression:
        least, greatest = limits(ftype.dtype)
        if value.type.kind == "f":
            size = call(ops.abs, cast(value, FLOAT64))
            self.code.check(
                call(ops.less, size, constant(2**63, FLOAT64)), RangeError, messages.TOO_LARGE
            )
            return cast(value, ftype)
        if value.type == ftype:
            return value
        if value.type == UINT64:
            fits = call(ops.less_equal, value, greatest)
        elif ftype == UINT64:
            fits = call(ops.greater_equal, value, 0)
        else:
            fits = call(
                ops.within, self.code.simplify(value - least), constant(greatest - least + 1)
            )
        self.code.check(fits, RangeError, messages.does_not_fit(ftype), value)
        return cast(value, ftype)

    def inlined(self, definition: Function, arguments: list[Expression]) -> Expression:
        """The body of a user's operator, under new names."""
        code = self.code
        assigned, mutable = assigned_scalars(definition.body), mutable_scalars(definition)
        values: dict[str, Expression] = {}
        for parameter, argument in zip(definition.parameters, arguments, strict=True):
            hold = code.variable if parameter.name in assigned else code.bind
            values[parameter.name] = hold(parameter.name, argument)
        for variable in find(definition, Variable):
            if variable.name not in values:
                values[variable.name] = fresh = code.names.variable(variable.name, variable.type)
                code.mutable |= fresh.names if variable.name in mutable else set()
        *body, result = substitute(definition.body, values)
        with code.scope():
            self.block(tuple(body))
            value = self.expression(result.children[0])
        return value if isinstance(value, Variable) else code.bind("result", value)
