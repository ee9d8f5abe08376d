"""Python's infix operators: how each is parsed, how it is printed, and how tightly it binds."""

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from finchlite.algebra import ops
from finchlite.algebra.operator import Operator

CONDITIONAL, OR, AND, NOT, COMPARE, BIT_OR, BIT_XOR, BIT_AND = range(8)
SHIFT, SUM, PRODUCT, UNARY, POWER, ATOM = range(8, 14)


class Infix(NamedTuple):
    op: Operator
    symbol: str
    precedence: int
    python: Callable[..., Any]


BY_SYNTAX: dict[type[ast.AST], Infix] = {
    ast.Or: Infix(ops.lazy_or, "or", OR, ops.lazy_or),
    ast.And: Infix(ops.lazy_and, "and", AND, ops.lazy_and),
    ast.Not: Infix(ops.logical_not, "not ", NOT, operator.not_),
    ast.Eq: Infix(ops.equal, "==", COMPARE, operator.eq),
    ast.NotEq: Infix(ops.not_equal, "!=", COMPARE, operator.ne),
    ast.Lt: Infix(ops.less, "<", COMPARE, operator.lt),
    ast.LtE: Infix(ops.less_equal, "<=", COMPARE, operator.le),
    ast.Gt: Infix(ops.greater, ">", COMPARE, operator.gt),
    ast.GtE: Infix(ops.greater_equal, ">=", COMPARE, operator.ge),
    ast.BitOr: Infix(ops.bitwise_or, "|", BIT_OR, operator.or_),
    ast.BitXor: Infix(ops.bitwise_xor, "^", BIT_XOR, operator.xor),
    ast.BitAnd: Infix(ops.bitwise_and, "&", BIT_AND, operator.and_),
    ast.LShift: Infix(ops.bitwise_left_shift, "<<", SHIFT, operator.lshift),
    ast.RShift: Infix(ops.bitwise_right_shift, ">>", SHIFT, operator.rshift),
    ast.Add: Infix(ops.add, "+", SUM, operator.add),
    ast.Sub: Infix(ops.subtract, "-", SUM, operator.sub),
    ast.Mult: Infix(ops.multiply, "*", PRODUCT, operator.mul),
    ast.Div: Infix(ops.divide, "/", PRODUCT, operator.truediv),
    ast.FloorDiv: Infix(ops.floor_divide, "//", PRODUCT, operator.floordiv),
    ast.Mod: Infix(ops.remainder, "%", PRODUCT, operator.mod),
    ast.USub: Infix(ops.negative, "-", UNARY, operator.neg),
    ast.UAdd: Infix(ops.positive, "+", UNARY, operator.pos),
    ast.Invert: Infix(ops.bitwise_invert, "~", UNARY, operator.invert),
    ast.Pow: Infix(ops.pow, "**", POWER, operator.pow),
}
BY_OPERATOR = {infix.op: infix for infix in BY_SYNTAX.values()}
#: Operators that print under the name of a Python built-in.
BUILTIN_NAMES = {ops.minimum: "min", ops.maximum: "max", ops.abs: "abs"}


def augmented_symbol(op: Operator) -> str | None:
    """`+=` for add, and so on."""
    infix = BY_OPERATOR.get(op)
    return f"{infix.symbol}=" if infix and op.arity == 2 and infix.precedence > COMPARE else None
