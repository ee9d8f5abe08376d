"""Compute in float32 what NumPy would in a narrower float, and round only where that matters.

    y = fl.declare(0)                     y_sum = fl.declare(0, dtype=np.float32)
    for i, j in fl.loops():               for i, j in ...:
        y[i] += A[i, j] * 2                   y_sum[i] += fl.astype(A[i, j], np.float32) * 2
                                          y = fl.declare(0, dtype=fl.bfloat16)
                                          for i in ...: y[i] = y_sum[i]

A value is rounded where it is stored, and before a comparison, a floor or a cast to an integer.
The program is typed first as NumPy would type it, so its results keep those types.
"""

import functools

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, NumberFType, is_narrow_float, promote
from finchlite.notation.accumulators import with_wider_tensors
from finchlite.notation.dtypes import Typing
from finchlite.notation.nodes import (
    Access,
    CastLike,
    Conditional,
    Declare,
    Function,
    Invoke,
    Padded,
    Range,
    Reset,
    Return,
    Size,
    Stored,
    Swap,
    Unrounded,
    Unset,
    Update,
    assign,
)
from finchlite.notation.queries import used_whole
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
)
from finchlite.symbolic.node import Node, find, walk
from finchlite.symbolic.statements import map_blocks, statements

#: With these, a narrow integer that wraps around only at the end is the same.
_RING = {ops.overwrite, ops.add, ops.subtract, ops.multiply}


def widen(function: Function, typing: Typing) -> Function:
    """The function is elaborated, and `typing` is its own."""
    typed = typing.typed()  # type errors are reported in the program as it was written
    types = (getattr(node, "type", None) for node in walk([typed, *find(function, Cast)]))
    if not any(getattr(ftype, "is_narrow", False) for ftype in types):
        return function
    function = function.replace(body=_Widening(typing).block(function.body))
    wide = {x: typing.types[x].widened for x in typing.ranks if _accumulates(x, function, typing)}
    return with_wider_tensors(function, typing, wide)


def _accumulates(name: str, function: Function, typing: Typing) -> bool:
    updates = (x for x in statements(function.body) if isinstance(x, Update))
    ftype, used = typing.types[name], {x.op for x in updates if x.variable.name == name}
    is_exact = ftype.kind == "f" or used <= _RING
    is_summed = ftype.is_narrow and is_exact and not used <= {ops.overwrite}
    return is_summed and name not in used_whole(function.body)


class _Widening:
    def __init__(self, typing: Typing) -> None:
        self.typing = typing

    def block(self, body: Body) -> Body:
        return tuple(self.statement(map_blocks(node, self.block)) for node in body)

    def statement(self, node: Statement) -> Statement:
        types = self.typing.types
        match node:
            case Update(_, _, Unset()) | Swap():
                return node
            case Declare(tensor, init):
                init = init and self.beside(init, types[tensor.name])
                return node.replace(init=init, dtype=types[tensor.name].strong)
            case Update(target, op, value) if op in ops.DISCONTINUOUS and is_narrow_float(
                types[node.variable.name]
            ):
                return self.statement(
                    assign(target, Call(op, (target, value)), position=node.position)
                )
            case Update(Variable(name), _, value) if is_narrow_float(types[name]):
                return node.replace(value=self.as_float32(value, types[name]))
            case If(condition):
                return node.replace(condition=self.rounded(condition))
            case Update(Access(_, indices) as target, op, value):
                match value := self.stored(value, node.variable):
                    case Cast(Cast(_, rounded) as exact, wide) if op is ops.overwrite and (
                        rounded == types[node.variable.name] and wide == rounded.widened
                    ):
                        value = exact
                target = target.replace(indices=list(map(self.value, indices)))
                return node.replace(target=target, value=value)
            case Reset(tensor, value):
                return node.replace(value=self.stored(value, tensor))
            case Return() | Invoke():
                return node.with_children([self.result(value) for value in node.children])
        index = getattr(node, "index", None)
        return node.with_children(
            [x if isinstance(x, Statement) or x is index else self.value(x) for x in node.children]
        )

    def stored(self, value: Expression, tensor: Variable) -> Expression:
        """`same_kind` lets a narrow float into some types that it would not let float32 into."""
        ftype = self.typing.types[tensor.name]
        if ftype.kind in "fc" or not is_narrow_float(self.typing.type_of(value)):
            return self.beside(value, ftype)
        return Cast(self.rounded(value), ftype)

    def beside(self, node: Expression, ftype: NumberFType) -> Expression:
        """A Python number takes the narrow type that it meets, as in NumPy."""
        own = self.typing.type_of(node)
        if not (own.weak and own.kind != "c" and is_narrow_float(ftype)):
            return self.value(node)
        if isinstance(node, Literal):
            return cast(cast(node, ftype), FLOAT32)
        return Cast(Cast(self.value(node), ftype), FLOAT32)

    def result(self, value: Expression) -> Expression:
        if isinstance(value, Variable) and value.name in self.typing.ranks:
            return value
        ftype = self.typing.type_of(value)
        return Cast(self.value(value), ftype) if is_narrow_float(ftype) else self.value(value)

    def as_float32(self, node: Expression, narrow: NumberFType) -> Expression:
        ftype, value = self.typing.type_of(node), self.beside(node, narrow)
        if is_narrow_float(ftype) or ftype == FLOAT32 or ftype.weak:
            return value
        return cast(value, FLOAT32) if isinstance(value, Literal) else Cast(value, FLOAT32)

    def value(self, node: Node) -> Expression:
        """With float32 in place of a narrow type."""
        if isinstance(node, Size | Stored):
            return node
        if isinstance(node, Range):
            return node.with_children(list(map(self.value, node.children)))  # type: ignore[return-value]
        assert isinstance(node, Expression)
        ftype = self.typing.type_of(node)
        match node:
            case Access(tensor, indices):
                if isinstance(tensor, Padded):
                    tensor = tensor.replace(value=self.value(tensor.value))
                node = node.replace(tensor=tensor, indices=list(map(self.value, indices)))
            case Unrounded(value) if is_narrow_float(ftype):
                own = self.value(value)
                return own if self.typing.type_of(value) == FLOAT32 else Cast(own, FLOAT32)
            case Cast(value) | CastLike(value):
                inner = self.rounded(value) if ftype.kind in "biu" else self.value(value)
                node = (
                    inner if isinstance(inner, Cast) and inner.type == ftype else Cast(inner, ftype)
                )
            case Variable(name) if name not in self.typing.given:
                return node
            case Literal() if is_narrow_float(ftype):
                return cast(node, FLOAT32)
            case Call() | Conditional():
                return self.operation(node, ftype)
        return Cast(node, FLOAT32) if is_narrow_float(ftype) else node

    def operation(self, node: Call | Conditional, ftype: NumberFType) -> Expression:
        types = list(map(self.typing.type_of, node.children))
        narrow = next(filter(is_narrow_float, types), None)
        if is_narrow_float(ftype) and getattr(node, "op", None) is ops.nextafter:
            return Cast(
                node.with_children([Cast(self.value(x), ftype) for x in node.children]), FLOAT32
            )
        chooses = isinstance(node, Conditional) or node.op is ops.where
        jumps = isinstance(node, Call) and node.op in ops.DISCONTINUOUS
        meets = functools.reduce(promote, types) if jumps and narrow else ftype
        operands: list[Expression] = []
        for place, (operand, own) in enumerate(zip(node.children, types, strict=True)):
            if (chooses and not place) or (jumps and is_narrow_float(own)):
                operands.append(self.rounded(operand))
            elif (
                is_narrow_float(meets) and operand != Literal(0.5) and (own.weak or meets == ftype)
            ):
                operands.append(self.as_float32(operand, meets))
            else:
                operands.append(self.value(operand))
        result = node.with_children(operands)
        return (
            Cast(result, ftype)
            if narrow and ftype.kind != "b" and not is_narrow_float(ftype)
            else result
        )

    def rounded(self, node: Expression) -> Expression:
        """A narrow float as NumPy has it, for an operation that would magnify the difference."""
        ftype, value = self.typing.type_of(node), self.value(node)
        is_held_wider = isinstance(node, Call | Conditional | Variable | Unrounded)
        return (
            Cast(Cast(value, ftype), FLOAT32) if is_held_wider and is_narrow_float(ftype) else value
        )
