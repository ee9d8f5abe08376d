"""Infer the type of every scalar and tensor, and write out every conversion.

    s = 0.0                               s = np.float32(0.0)
    s += x[i] * n      # x: float32       s += x[i] * fl.astype(n, np.float32)

A variable's type is the promotion of all that is assigned to it. In the typed program each
variable carries its FType, nothing is weak, and each operator gets exactly its operand types.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import (
    BOOL,
    INT64,
    UINT64,
    WEAK_BOOL,
    WEAK_FLOAT,
    WEAK_INT,
    FType,
    NumberFType,
    TensorFType,
    can_store,
    number,
    promote,
)
from finchlite.algebra.operator import Operator, Signature, Types
from finchlite.errors import DTypeError, located
from finchlite.notation.nodes import (
    Access,
    Agree,
    Assert,
    CastLike,
    Conditional,
    Declare,
    Freeze,
    Function,
    Loop,
    MathCall,
    Narrow,
    Padded,
    Range,
    Reset,
    Size,
    Stored,
    Swap,
    Thaw,
    Ufunc,
    Unset,
    Update,
    Wrapped,
    assign,
)
from finchlite.notation.normalize import split_deep_expressions
from finchlite.notation.promotion import Typed, apply_builtin, choice
from finchlite.notation.user_operator import UserOperator
from finchlite.notation.variables import split_variables
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    If,
    Literal,
    Statement,
    Variable,
    cast,
    constant,
)
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import names_in
from finchlite.symbolic.statements import statements

#: Chooses the storage of a declared tensor from its element type, its rank, its declaration, and
#: whether it is returned.
Storage = Callable[[np.dtype, int, Declare | None, bool], TensorFType]


def _any_storage(dtype: np.dtype, rank: int, *_: object) -> TensorFType:
    return TensorFType(dtype, rank)


class Typing:
    """The types in a program whose extents are explicit, for given arguments."""

    def __init__(
        self, function: Function, ftypes: Sequence[FType], storage: Storage = _any_storage
    ):
        self.function = function
        self.storage = storage
        self.declarations = {
            d.tensor.name: d for d in statements(function.body) if isinstance(d, Declare)
        }
        self.returned = {
            v.name
            for v in (function.result.values if function.result else ())
            if isinstance(v, Variable)
        }
        self.given = dict(zip((p.name for p in function.parameters), ftypes, strict=True))
        #: The type of each scalar, and of each tensor's elements.
        self.types: dict[str, NumberFType] = {}
        self.ranks: dict[str, int] = {}
        self.fixed: set[str] = set()
        self._inferred: dict[object, NumberFType] = {}
        for name, ftype in self.given.items():
            if isinstance(ftype, TensorFType):
                self.types[name], self.ranks[name] = number(ftype.element_type), ftype.ndim
                self.fixed.add(name)
            elif isinstance(ftype, NumberFType):
                self.types[name] = ftype
        everything = list(statements(function.body))
        for statement in filter(_is_unset, everything):  # the weakest type, until it has another
            self.types.setdefault(statement.children[0].name, WEAK_BOOL)
        self._settle(everything)
        self._tighten(everything)
        self._settle(everything)

    def _settle(self, sources: list[Statement]) -> None:
        """Widen types until these statements need no more."""
        self._widened = True
        while self._widened:
            self._widened = False
            for statement in sources:
                with located(statement.position):
                    self._learn(statement)

    def _tighten(self, everything: list[Statement]) -> None:
        """Infer each type afresh, now that the others are known.

        A type that was read while still weak may have given too wide a result: a Python float
        times int8 is float64, but is float32 once that float has become a float32.
        """
        sources: dict[str, list[Statement]] = {}
        for statement in everything:
            if isinstance(statement, Declare | Reset | Update) and not _is_unset(statement):
                variable = statement.variable if isinstance(statement, Update) else statement.tensor
                sources.setdefault(variable.name, []).append(statement)
        unset = names_in([x for x in everything if _is_unset(x)])
        for name in [*sources, *sources]:
            if name in self.given and name not in self.fixed:
                self.types[name] = self.given[name]  # type: ignore[assignment]
            elif name in unset:
                self.types[name] = WEAK_BOOL
            elif name not in self.fixed:
                del self.types[name]
            self._settle(sources[name])
            if name in self.ranks:
                # If only Python numbers were written, it takes their default type.
                self.types[name] = self.types[name].strong

    def _learn(self, statement: Statement) -> None:
        match statement:
            case Loop(Variable(name)):
                self.types[name] = WEAK_INT
            case Declare(Variable(name), init, tuple(shape), dtype):
                self.ranks[name] = len(shape)
                if dtype is not None:
                    self._set(
                        name,
                        (self.types[dtype.name] if isinstance(dtype, Variable) else dtype).strong,
                    )
                    self.fixed.add(name)
                elif init is None:
                    raise DTypeError(f"{name} is declared without a value, so it needs dtype=")
                else:
                    self._widen(name, init)
            case Reset(Variable(name), value):
                self._widen(name, value)
            case Update(_, _, Unset()):
                pass
            case Update(target, op, value):
                self._widen(
                    statement.variable.name,
                    value if op is ops.overwrite else Call(op, (target, value)),
                )

    def _widen(self, name: str, value: Expression) -> None:
        if name not in self.fixed:
            key = value, frozenset((n, self.types.get(n), n in self.fixed) for n in value.names)
            if key not in self._inferred:
                self._inferred[key] = self.type_of(value)
            ftype = self._inferred[key]
            self._set(name, promote(self.types.get(name, ftype), ftype))

    def _set(self, name: str, ftype: NumberFType) -> None:
        self._widened |= self.types.get(name) != ftype
        self.types[name] = ftype

    def add_like(self, name: str, other: str) -> None:
        """Take in the copy of a scalar or a workspace."""
        self.types[name] = self.types[other]
        if other in self.ranks:
            self.add_tensor(Variable(name), self.types[other], self.ranks[other])
        if other in self.declarations:
            self.declarations[name] = self.declarations[other]

    def add_indices(self, *indices: Variable) -> None:
        """Take in loop indices that a schedule has made."""
        self.types |= {index.name: WEAK_INT for index in indices}

    def add_tensor(self, tensor: Variable, ftype: NumberFType, rank: int) -> None:
        """Take in a workspace that a schedule has made."""
        self.types[tensor.name], self.ranks[tensor.name] = ftype.strong, rank
        self.fixed.add(tensor.name)

    def type_of(self, expression: Expression) -> NumberFType:
        return self.expression(expression).type

    def variable(self, variable: Variable) -> Variable:
        name = variable.name
        if name not in self.ranks:
            return Variable(name, self.types[name].strong)
        return Variable(
            name,
            self.given.get(name)
            or self.storage(
                self.types[name].dtype,
                self.ranks[name],
                self.declarations.get(name),
                name in self.returned,
            ),
        )

    def expression(self, node: Expression) -> Typed:
        match node:
            case Literal():
                return Typed(node, node.type)
            case Variable(name):
                return Typed(self.variable(node), self.types[name])
            case Size(tensor, axis):
                return Typed(Size(self.variable(tensor), axis), WEAK_INT)
            case Stored(tensor):
                return Typed(node.replace(tensor=self.variable(tensor)), WEAK_INT)
            case Access(tensor):
                indices = tuple(self.integer(index, "an index") for index in node.from_start())
                ftype, base = self.types[node.base.name], self.variable(node.base)
                if not isinstance(tensor, Padded):
                    return Typed(node.replace(tensor=base, indices=indices), ftype)
                padding = self.expression(tensor.value)
                if not (ftype == BOOL and _is_zero_or_one(padding.node)):
                    ftype = promote(ftype, padding.type)
                return Typed(Access(Padded(base, padding.to(ftype)), indices, node.gallop), ftype)
            case Wrapped(index, size):
                parts = self.integer(index, "an index"), self.integer(size, "a size")
                return Typed(Wrapped(*parts), WEAK_INT)
            case Cast(value, ftype):
                typed = self.expression(value)
                if ftype == WEAK_INT and _may_overflow(typed):
                    return Typed(Narrow(typed.node, INT64), ftype)
                return Typed(cast(typed.node, ftype.strong), ftype)
            case CastLike(value, Variable(name)):
                ftype = self.types[name]
                return Typed(
                    cast(self.expression(value).node, ftype.strong),
                    ftype.strong if name in self.fixed else ftype,
                )
            case Conditional(condition, then, otherwise):
                return choice(*map(self.expression, (condition, then, otherwise)))
            case Ufunc() | MathCall():
                return self.expression(self.explicit(node))
            case Call(op, operands):
                return applied(op, [self.expression(operand) for operand in operands])
        raise DTypeError(f"`{node}` is not a scalar")

    def explicit(self, node: Ufunc | MathCall) -> Expression:
        """The same as an ordinary call, with the conversions that its spelling implies."""
        call, types = Call(node.op, node.operands), list(map(self.type_of, node.operands))
        if isinstance(node, MathCall):
            pairs = zip(node.operands, types, strict=True)
            return call.with_children(
                [Cast(x, WEAK_FLOAT) if t.kind in "biu" else x for x, t in pairs]
            )
        if not all(x.weak for x in types):
            return call
        return Cast(call, applied(node.op, list(map(self.expression, node.operands))).type.strong)

    def integer(self, node: Expression, what: str) -> Expression:
        typed = self.expression(node)
        if typed.type.kind not in "iu":
            raise DTypeError(
                f"{what} must be an integer, but `{node}` is {typed.type}; convert it with int()"
            )
        return typed.to(INT64)

    def typed(self) -> Function:
        """The typed program."""
        parameters, prologue = [], []
        names = Namespace(self.function.names)
        for parameter in map(self.variable, self.function.parameters):
            given = self.given[parameter.name]
            if isinstance(given, NumberFType) and given.strong != parameter.type:
                outer = names.variable(f"{parameter.name}_given", given.strong)
                prologue.append(
                    assign(
                        parameter,
                        Typed(outer, given).to(parameter.type),
                        position=self.function.position,
                    )
                )
                parameter = outer
            parameters.append(parameter)
        return self.function.replace(
            parameters=parameters, body=(*prologue, *self.block(self.function.body))
        )

    def block(self, body: Body) -> Body:
        return tuple(map(self.statement, body))

    def statement(self, node: Statement) -> Statement:
        with located(node.position):
            match node:
                case Declare(tensor, init, tuple(shape)):
                    return node.replace(
                        tensor=self.variable(tensor),
                        init=init and self._stored(self.expression(init), tensor.name),
                        shape=tuple(self.integer(size, "a size") for size in shape),
                        dtype=self.types[tensor.name],
                    )
                case Update(Variable() as scalar, _, Unset()):
                    zero = constant(0, self.types[scalar.name].strong)
                    return node.replace(target=self.variable(scalar), value=zero)
                case Update():
                    return self._update(node)
                case Assert(condition, _, _, values):
                    details = tuple(self.integer(x, "a value in a message") for x in values)
                    test = self.expression(condition).to(BOOL)
                    return node.replace(condition=test, values=details)
                case Swap():
                    first, second = map(self.variable, node.children)
                    is_alike = first.type == second.type and first.name in self.ranks
                    if not is_alike or (first.name in self.given) != (second.name in self.given):
                        raise DTypeError(
                            f"{first} and {second} can be swapped only if they are tensors of one "
                            "type, and both or neither are arguments"
                        )
                case Reset(tensor, value):
                    return node.replace(
                        tensor=self.variable(tensor),
                        value=self._stored(self.expression(value), tensor.name),
                    )
                case Loop(index, Range(start, stop, step), body, grain):
                    return node.replace(
                        index=self.variable(index),
                        extent=Range(
                            self.integer(start, "a bound"), self.integer(stop, "a bound"), step
                        ),
                        body=self.block(body),
                        grain=grain and self.integer(grain, "a grain"),
                    )
                case If(condition, then, otherwise):
                    test = self.expression(condition).to(BOOL)
                    return node.replace(
                        condition=test, then=self.block(then), otherwise=self.block(otherwise)
                    )
                case Agree(left, right):
                    return node.replace(
                        left=self.integer(left, "a size"), right=self.integer(right, "a size")
                    )
                case Freeze(tensor) | Thaw(tensor):
                    return node.replace(tensor=self.variable(tensor))
            return node.with_children([self._result(value) for value in node.children])

    def _result(self, value: Expression) -> Expression:
        return (
            self.variable(value) if isinstance(value, Variable) else self.expression(value).strong
        )

    def _update(self, node: Update) -> Update:
        target, value = self.expression(node.target), self.expression(node.value)
        if node.op is not ops.overwrite:
            value = applied(node.op, [target, value])
            match value.node:
                case Call(op, (first, rest)) if (
                    first is target.node and value.type.strong == first.type
                ):
                    return node.replace(target=first, op=op, value=rest)
        # An update that converts its target is no reduction, so it is spelled as an assignment.
        return assign(target.node, self._stored(value, node.variable.name), position=node.position)  # type: ignore[arg-type]

    def _stored(self, value: Typed, name: str) -> Expression:
        ftype = self.types[name]
        if name in self.fixed and not (
            can_store(value.type, ftype.dtype) or _is_zero_or_one(value.node)
        ):
            raise DTypeError(
                f"cannot store {value.type} in {name}, which holds {ftype}; use fl.astype"
            )
        return value.to(ftype)

    def update_operator(self, update: Update) -> Operator | None:
        """The typed operator of an update, unless each application converts its result."""
        typed = self._update(update)
        return None if typed.op is ops.overwrite else typed.op


def applied(op: Operator, operands: list[Typed]) -> Typed:
    if not isinstance(op, UserOperator):
        return apply_builtin(op, operands)
    typed, result = specialize(op, tuple(operand.type for operand in operands))
    return Typed(Call(typed, tuple(operand.strong for operand in operands)), result)


@lru_cache(maxsize=1024)
def specialize(op: UserOperator, types: Types) -> tuple[UserOperator, NumberFType]:
    """A user's operator with a typed definition, and its result type."""
    definition = split_deep_expressions(op.definition)
    definition = split_variables(definition, lambda x: Typing(x, types).types)
    typing = Typing(definition, types)
    ftype = typing.type_of(definition.body[-1].children[0])
    signature = Signature(tuple(t.strong for t in types), ftype.strong)
    return replace(op, definition=typing.typed(), rule=lambda _: signature, untyped=op), ftype


def merge_operator(op: Operator, ftype: NumberFType) -> Operator | None:
    """The typed operator that joins two partial results of a typed one, if it keeps their type."""
    merge = op.untyped if isinstance(op, UserOperator) and op.untyped else op.merge
    partial = Typed(Variable("partial", ftype), ftype)
    match applied(merge, [partial, partial]):
        case Typed(Call(typed, (first, _)), result) if result == ftype and first is partial.node:
            return typed
    return None


def _may_overflow(value: Typed) -> bool:
    """Whether `int(value)` could be a Python integer that int64 does not hold."""
    is_arithmetic = value.type == WEAK_INT and getattr(value.node, "op", None) in ops.GROWING
    is_wide = value.type.kind == "f" or value.type == UINT64
    return is_arithmetic or is_wide


def _is_zero_or_one(value: Expression) -> bool:
    """Every element type holds these two Python constants exactly."""
    return isinstance(value, Literal) and value.type.weak and value.value in (0, 1)


def _is_unset(node: Statement) -> bool:
    return isinstance(node, Update) and isinstance(node.value, Unset)
