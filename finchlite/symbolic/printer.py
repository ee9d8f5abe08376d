"""Printing in Python's syntax. Each IR, and the Numba backend, adds its own nodes to this."""

import math
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from finchlite.algebra.ftypes import NumberFType, convert
from finchlite.algebra.operator import Operator
from finchlite.symbolic import syntax
from finchlite.symbolic.expressions import Body, Call, Cast, Expression, If, Literal, Variable
from finchlite.symbolic.node import PRINTERS, Node, fold
from finchlite.symbolic.wrap import INDENT, wrap

_MARK = "\0"
_is_marking = ContextVar("finchlite_is_marking", default=False)


class Text(NamedTuple):
    """A printed expression, and how tightly it holds together."""

    text: str
    precedence: int = syntax.ATOM

    def __str__(self) -> str:
        return self.text

    def at(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def applied(name: object, *arguments: object) -> Text:
    return Text(f"{name}({', '.join(map(str, arguments))})")


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line for line in lines] or [INDENT + "pass"]


def range_text(start: str, stop: str, step: int) -> str:
    bounds = [start, stop, step] if step != 1 else [stop] if start == "0" else [start, stop]
    return applied("range", *bounds).text


def marked(show: Callable[[], str]) -> list[tuple[str, int]]:
    """The lines that a printer gives, each with the line of its statement's position, or 0."""
    token = _is_marking.set(True)
    try:
        lines = [line.partition(_MARK) for line in show().split("\n")]
    finally:
        _is_marking.reset(token)
    return [(text, int(number or 0)) for text, _, number in lines]


def with_marks(lines: list[str], node: Node) -> list[str]:
    """A statement's lines, marked if that is asked for."""
    if not (_is_marking.get() and node.position):
        return lines
    return [line if _MARK in line else f"{line}{_MARK}{node.position.line}" for line in lines]


def wrapped(lines: Iterable[str], broken: Callable[[str], Iterable[str]]) -> str:
    """Text in which each part of a long line keeps the line's mark."""
    parts = (line.partition(_MARK) for line in lines)
    return "\n".join(part + mark + number for line, mark, number in parts for part in broken(line))


class Printer:
    #: Put before the names of functions, and of special numbers.
    function_prefix = number_prefix = ""

    def __call__(self, node: Node) -> str:
        if isinstance(node, Expression):
            return self.text(node)
        return self.joined(self.statement(node))

    def joined(self, lines: list[str]) -> str:
        return wrapped(lines, wrap)

    def lines(self, node: Node) -> list[str]:
        return with_marks(self.statement(node), node)

    def tuple_text(self, items: tuple[Expression, ...]) -> str:
        return f"({', '.join(map(self.text, items))}{',' * (len(items) == 1)})"

    def text(self, node: Expression) -> str:
        return fold(node, self.expression).text

    def expression(self, node: Node, parts: list[Text]) -> Text:
        match node:
            case Variable(name):
                return Text(name)
            case Literal():
                return self.literal(node)
            case Cast(_, ftype):
                return self.cast(parts[0], ftype)
            case Call(op) if self.is_infix(node):
                return _infix(syntax.BY_OPERATOR[op], parts)
            case Call(op):
                return applied(self.function_name(op), *parts)
        return applied(type(node).__name__, *parts)

    def is_infix(self, node: Call) -> bool:
        return node.op in syntax.BY_OPERATOR and len(node.operands) == node.op.arity

    def function_name(self, op: Operator) -> str:
        return syntax.BUILTIN_NAMES.get(op, self.function_prefix + op.name)

    def cast(self, value: Text, ftype: NumberFType) -> Text:
        return applied(self.dtype_name(ftype), value)

    def dtype_name(self, ftype: NumberFType) -> str:
        return str(ftype)

    def is_bare(self, ftype: NumberFType) -> bool:
        """Whether a literal of this type is written without its type."""
        return ftype.weak or ftype.kind == "b"

    def literal(self, node: Literal) -> Text:
        value, kind = node.value, node.type.kind
        if node.type.is_narrow:
            value = convert(value, node.type.widened.dtype)
        if kind == "c":
            text = applied("complex", self._real(value.real), self._real(value.imag)).text
        else:
            text = self._real(value) if kind == "f" else str(value)
        if not self.is_bare(node.type):
            return applied(self.dtype_name(node.type), text)
        return Text(text, syntax.UNARY if text.startswith("-") else syntax.ATOM)

    def _real(self, value: Any) -> str:
        if not math.isfinite(value):
            sign = "-" if math.copysign(1, value) < 0 else ""
            return f"{sign}{self.number_prefix}{'nan' if math.isnan(value) else 'inf'}"
        short = float(str(value))  # float32's own shortest digits, if they survive a float64
        with np.errstate(over="ignore"):
            return repr(short if type(value)(short) == value else float(value))

    def block(self, body: Body) -> list[str]:
        return indented(line for statement in body for line in self.lines(statement))

    def statement(self, node: Node) -> list[str]:
        if not isinstance(node, If):
            return [applied(type(node).__name__, *node.children).text]
        lines = [f"if {self.text(node.condition)}:", *self.block(node.then)]
        match node.otherwise:
            case (If() as chained,):
                first, *rest = self.lines(chained)
                lines += ["el" + first, *rest]
            case (_, *_):
                lines += ["else:", *self.block(node.otherwise)]
        return lines


def _infix(infix: syntax.Infix, parts: list[Text]) -> Text:
    level = infix.precedence
    if len(parts) == 1:
        return Text(infix.symbol + parts[0].at(level), level)
    left = level + (level in (syntax.COMPARE, syntax.POWER))
    right = syntax.UNARY if level == syntax.POWER else level + 1
    return Text(f"{parts[0].at(left)} {infix.symbol} {parts[1].at(right)}", level)


PRINTERS[Expression.__module__] = Printer()
