"""The expressions, and the one statement, that every IR has."""

from collections.abc import Mapping
from functools import cached_property, lru_cache, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import (
    INT64,
    NumberFType,
    convert,
    element_type,
    is_scalar,
    number,
    scalar_ftype,
)
from finchlite.algebra.operator import Operator
from finchlite.algebra.spellings import find_operator
from finchlite.errors import DTypeError, NotationError
from finchlite.symbolic.node import Node, Tree, rewrite


def as_operator(op: Any) -> Operator:
    """Nodes built by code may spell an operator as `np.add` or "add" too."""
    if (found := op if isinstance(op, Operator) else find_operator(op)) is None:
        raise NotationError(f"{op!r} is not an operator")
    return found


def as_type(dtype: Any) -> NumberFType:
    return dtype if isinstance(dtype, NumberFType) else number(element_type(dtype))


class Expression(Node):
    """A value. Its `type` is an FType, or None in notation whose types are not inferred yet.

    `+`, `-`, `*` and `//` build calls.
    """

    if TYPE_CHECKING:

        @property
        def type(self) -> Any: ...

    def __add__(self, other: "Expression | int") -> "Expression":
        return call(ops.add, self, other)

    def __radd__(self, other: int) -> "Expression":
        return call(ops.add, other, self)

    def __rmul__(self, other: int) -> "Expression":
        return call(ops.multiply, other, self)

    def __sub__(self, other: "Expression | int") -> "Expression":
        return call(ops.subtract, self, other)

    def __mul__(self, other: "Expression | int") -> "Expression":
        return call(ops.multiply, self, other)

    def __floordiv__(self, other: "Expression | int") -> "Expression":
        return call(ops.floor_divide, self, other)


class Literal(Expression):
    """A number: weak if it is Python's, strong if it is NumPy's."""

    value: Any

    def __post_init__(self) -> None:
        if not is_scalar(self.value):
            raise DTypeError(f"a literal is a number, not {type(self.value).__name__}")
        if isinstance(self.value, bool):
            self.__dict__["value"] = np.bool_(self.value)
        super().__post_init__()

    @staticmethod
    def _key(value: Any) -> Any:
        # By type and bits, since Python holds 0, 0.0, -0.0 and False equal.
        return scalar_ftype(value), value if isinstance(value, int) else np.array(value).tobytes()

    @cached_property
    def type(self) -> NumberFType:
        return scalar_ftype(self.value)


class Variable(Expression):
    """A scalar, an index, a tensor or a buffer, by name."""

    name: str
    type: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.__dict__["names"] = frozenset([self.name])


class Call(Expression):
    """An operator applied to operands."""

    op: Operator
    operands: tuple[Expression, ...]

    def __post_init__(self) -> None:
        self.__dict__["op"] = as_operator(self.op)
        super().__post_init__()

    @cached_property
    def type(self) -> Any:
        types = tuple(operand.type for operand in self.operands)
        return self.op.signature(types).result if all(types) else None


class Cast(Expression):
    """A conversion, as `astype` does it."""

    value: Expression
    type: NumberFType = INT64

    def __post_init__(self) -> None:
        self.__dict__["type"] = as_type(self.type)
        super().__post_init__()


class Statement(Node):
    """An effect."""


Body = tuple[Statement, ...]


class If(Statement):
    """`if condition: ... else: ...`"""

    condition: Expression
    then: Body
    otherwise: Body = ()


TRUE, FALSE = Literal(True), Literal(False)


def constant(value: Any, ftype: NumberFType | None = INT64) -> Literal:
    """A literal of the given type, or a weak one to go with untyped notation."""
    return (_integer if type(value) is int else _constant)(value, ftype)


def _constant(value: Any, ftype: NumberFType | None) -> Literal:
    return Literal(value if ftype is None or ftype.weak else convert(value, ftype.dtype))


_integer = lru_cache(maxsize=1024)(_constant)


def call(op: Operator, *operands: Expression | int) -> Expression:
    """Build a call. Plain integers take the type of the last operand that is an expression."""
    if all(isinstance(operand, Expression) for operand in operands):
        return Call(op, operands)  # type: ignore[arg-type]
    ftype = [operand for operand in operands if isinstance(operand, Expression)][-1].type
    return Call(op, tuple(x if isinstance(x, Expression) else constant(x, ftype) for x in operands))


def chain(op: Operator, operands: list[Expression]) -> Expression:
    return reduce(lambda a, b: Call(op, (a, b)), operands)


def cast(value: Expression, ftype: NumberFType) -> Expression:
    if value.type == ftype:
        return value
    if isinstance(value, Cast) and is_widening(value):
        return cast(value.value, ftype)
    return constant(value.value, ftype) if isinstance(value, Literal) else Cast(value, ftype)


def is_widening(node: Cast) -> bool:
    """Whether a conversion only takes a narrow value to the type that it is computed in."""
    source = node.value.type
    return isinstance(source, NumberFType) and source.is_narrow and node.type == source.widened


def integer_value(expression: Expression) -> int | None:
    if isinstance(expression, Literal) and expression.type.kind in "iu":
        return int(expression.value)
    return None


def substitute(tree: Tree, values: Mapping[str, Expression]) -> Tree:
    """Replace variables, by name."""

    def replacement(node: Node) -> Node | None:
        if values.keys().isdisjoint(node.names):
            return node
        return values[node.name] if isinstance(node, Variable) else None

    return rewrite(tree, before=replacement) if values else tree
