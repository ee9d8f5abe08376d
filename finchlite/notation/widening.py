"""Compute in float32 what NumPy would in a narrower float, and round only where a value is stored.

    y = fl.declare(0)                     y_sum = fl.declare(0, dtype=np.float32)
    for i, j in fl.loops():               for i, j in ...:
        y[i] += A[i, j] * 2                   y_sum[i] += fl.astype(A[i, j], np.float32) * 2
                                          y = fl.declare(0, dtype=fl.bfloat16)
                                          for i in ...: y[i] = y_sum[i]

The program is typed first as NumPy would type it, so its results keep those types.
"""

from finchlite.algebra import ops
from finchlite.algebra.ftypes import FLOAT32, NumberFType, is_narrow_float
from finchlite.notation.dtypes import Typing
from finchlite.notation.nests import loops_over
from finchlite.notation.nodes import (
    Access,
    CastLike,
    Conditional,
    Declare,
    Function,
    Padded,
    Range,
    Reset,
    Return,
    Size,
    Stored,
    Update,
    assign,
)
from finchlite.notation.queries import written_tensors
from finchlite.symbolic.expressions import (
    Body,
    Call,
    Cast,
    Expression,
    Literal,
    Statement,
    Variable,
    cast,
)
from finchlite.symbolic.names import Namespace
from finchlite.symbolic.node import Node, rewrite, walk
from finchlite.symbolic.statements import map_blocks, statements

#: With these, a narrow integer that wraps around only at the end is the same.
_RING = (ops.overwrite, ops.add, ops.subtract, ops.multiply)


def widen(function: Function, typing: Typing) -> Function:
    """The function is elaborated, and `typing` is its own."""
    typed = typing.typed()  # type errors are reported in the program as it was written
    if not any(getattr(getattr(node, "type", None), "is_narrow", False) for node in walk(typed)):
        return function
    widening = _Widening(typing, Namespace(function.names))
    body = widening.block(function.body)
    for parameter in function.parameters:
        body = widening.accumulated(parameter, body, None)
    return function.replace(body=body)


class _Widening:
    def __init__(self, typing: Typing, names: Namespace) -> None:
        self.typing, self.names = typing, names

    def block(self, body: Body) -> Body:
        body = tuple(self.statement(map_blocks(node, self.block)) for node in body)
        for node in body:
            if isinstance(node, Declare):
                place = body.index(node)
                body = (*body[:place], *self.accumulated(node.tensor, body[place + 1 :], node))
        return body

    def statement(self, node: Statement) -> Statement:
        types = self.typing.types
        match node:
            case Declare(tensor, init):
                return node.replace(init=init and self.value(init), dtype=types[tensor.name].strong)
            case Update(Variable(name), _, value) if is_narrow_float(types[name]):
                return node.replace(value=self.as_float32(value))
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
            case Return():
                return node.with_children([self.result(value) for value in node.values])
        index = getattr(node, "index", None)
        return node.with_children(
            [x if isinstance(x, Statement) or x is index else self.value(x) for x in node.children]
        )

    def stored(self, value: Expression, tensor: Variable) -> Expression:
        """`same_kind` lets a narrow float into some types that it would not let float32 into."""
        ftype = self.typing.types[tensor.name]
        return (
            self.value(value)
            if ftype.kind in "fc" or not is_narrow_float(self.typing.type_of(value))
            else Cast(self.value(value), ftype)
        )

    def result(self, value: Expression) -> Expression:
        if isinstance(value, Variable) and value.name in self.typing.ranks:
            return value
        ftype = self.typing.type_of(value)
        return Cast(self.value(value), ftype) if is_narrow_float(ftype) else self.value(value)

    def as_float32(self, node: Expression) -> Expression:
        ftype, value = self.typing.type_of(node), self.value(node)
        if is_narrow_float(ftype) or ftype == FLOAT32:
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
            case Cast(value) | CastLike(value):
                inner = self.value(value)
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
        compares = isinstance(node, Call) and node.op in ops.COMPARISONS
        rounds = narrow and compares and not any(map(self.is_computed, node.children))
        chooses = isinstance(node, Conditional) or node.op is ops.where
        operands: list[Expression] = []
        for place, (operand, own) in enumerate(zip(node.children, types, strict=True)):
            if narrow and rounds and own.weak and own.kind != "c":  # so that abs(x) == 0.1 can hold
                operands.append(Cast(Cast(operand, narrow), FLOAT32))
            elif rounds and is_narrow_float(own) and isinstance(operand, Call | Conditional):
                operands.append(Cast(Cast(self.value(operand), own), FLOAT32))
            elif is_narrow_float(ftype) and not (chooses and not place) and operand != Literal(0.5):
                operands.append(self.as_float32(operand))
            else:
                operands.append(self.value(operand))
        result = node.with_children(operands)
        return (
            Cast(result, ftype)
            if narrow and ftype.kind != "b" and not is_narrow_float(ftype)
            else result
        )

    def is_computed(self, node: Node) -> bool:
        """Whether it takes arithmetic, rather than a choice among stored values and numbers."""
        if not isinstance(node, Call | Conditional) or self.typing.type_of(node).weak:
            return False
        if isinstance(node, Conditional) or node.op is ops.where:
            return any(map(self.is_computed, node.children[1:]))
        return node.op not in ops.SELECTIONS or any(map(self.is_computed, node.children))

    def accumulated(self, tensor: Variable, body: Body, declare: Declare | None) -> Body:
        """A block, after any declaration, with a wider tensor to take the updates of this one."""
        name, before = tensor.name, (declare,) if declare else ()
        updates = [x for x in statements(body) if isinstance(x, Update) and x.variable == tensor]
        if (
            name not in self.typing.ranks
            or not (ftype := self.typing.types[name]).is_narrow
            or (ftype.kind != "f" and not all(x.op in _RING for x in updates))
            or all(x.op is ops.overwrite for x in updates)
        ):
            return (*before, *body)
        writers = [place for place, node in enumerate(body) if name in written_tensors((node,))]
        first, last, at = writers[0], writers[-1] + 1, updates[0].position
        total = self.names.variable(f"{name}_sum")
        shape = tuple(Size(tensor, axis) for axis in range(self.typing.ranks[name]))

        def copy(source: Variable, target: Variable) -> Body:
            indices = tuple(self.names.variable(f"{name}_{axis}") for axis in range(len(shape)))
            copying = assign(Access(target, indices), Access(source, indices), position=at)
            return loops_over(zip(indices, shape, strict=True), copying)

        def redirected(node: Node) -> Node | None:
            match node:
                case Access(Padded() as padded) if node.base == tensor:
                    return Cast(node.replace(tensor=padded.replace(tensor=total)), ftype)
                case Access() if node.base == tensor:
                    return Cast(node.replace(tensor=total), ftype)
                case Reset() if node.tensor == tensor:
                    return node.replace(tensor=total)
            return None

        def statement(node: Node) -> Node | None:
            if (
                isinstance(node, Update)
                and node.variable == tensor
                and isinstance(node.target, Access)
            ):
                indices = rewrite(node.target.indices, redirected)
                value = rewrite(node.value, redirected)
                return node.replace(target=Access(total, indices), value=value)
            return rewrite(node, redirected) if isinstance(node, Reset | Access) else None

        if declare:
            start: Body = (declare.replace(tensor=total, shape=shape, dtype=ftype.widened),)
        else:
            start = (Declare(total, None, shape, ftype.widened, position=at), *copy(tensor, total))
        return (
            *before,
            *body[:first],
            *start,
            *rewrite(body[first:last], before=statement),
            *copy(total, tensor),
            *body[last:],
        )
