"""What a kernel can loop over beside a plain range: tensors, `enumerate`, `zip` and `reversed`."""

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from finchlite.algebra import ops
from finchlite.algebra.ftypes import WEAK_INT
from finchlite.notation.nodes import ZERO, Access, Assert, Conditional, Size, assign
from finchlite.notation.parse_expressions import ExpressionParser, notation_of
from finchlite.notation.queries import ranks
from finchlite.symbolic.expressions import Cast, Expression, Literal, Variable, call, chain
from finchlite.symbolic.linear import tidy


class Items(NamedTuple):
    length: Expression
    #: The item at a position: an expression, or a tuple of items.
    at: Callable[[Expression], Any]


def items_of(parser: ExpressionParser, node: ast.expr) -> Items:
    callee = parser.scope.value(node.func, called=True) if isinstance(node, ast.Call) else None
    arguments = node.args if isinstance(node, ast.Call) else []
    options = {x.arg: x.value for x in getattr(node, "keywords", ())}
    if callee is range and 1 <= len(arguments) <= 3 and not options:
        return _range(parser, arguments)
    if callee is reversed and len(arguments) == 1:
        count, at = items_of(parser, arguments[0])
        return Items(count, lambda k: at(tidy(count - 1 - k)))
    if callee is enumerate and arguments and options.keys() <= {"start"}:
        (count, at), given = items_of(parser, arguments[0]), [*arguments[1:], *options.values()]
        start = _held(parser, given[0]) if given else ZERO
        return Items(count, lambda k: (tidy(start + k), at(k)))
    if callee is zip and arguments and options.keys() <= {"strict"}:
        parts = [items_of(parser, x) for x in arguments]
        for part in parts[1:] if options and parser.scope.value(options["strict"]) else ():
            test = call(ops.equal, part.length, parts[0].length)
            _require(parser, test, "SizeError", "the arguments of zip differ in length", node)
        count = chain(ops.minimum, [x.length for x in parts])
        return Items(count, lambda k: tuple(x.at(k) for x in parts))
    match None if isinstance(node, ast.Call) and not notation_of(callee) else parser.operand(node):
        case Variable() as tensor:
            return Items(Size(tensor, 0), lambda k: Access(tensor, (k,)))
        case Access(Variable() as tensor, indices):
            return Items(Size(tensor, len(indices)), lambda k: Access(tensor, (*indices, k)))
    raise parser.fail(
        "a kernel loops over fl.loops(), range(...), a tensor, zip, enumerate or reversed",
        node,
    )


def _held(parser: ExpressionParser, node: ast.expr) -> Expression:
    """An integer as it is when the loop begins."""
    if isinstance(value := parser.operand(node), Literal | Size):
        return value
    assert parser.before is not None
    variable, position = parser.names.variable("bound"), parser.scope.source.position(node)
    parser.before.append(
        assign(variable, Cast(call(ops.bitwise_or, value, 0), WEAK_INT), position=position)
    )
    return variable


def _require(
    parser: ExpressionParser, test: Expression, error: str, text: str, at: ast.AST
) -> None:
    assert parser.before is not None
    parser.before.append(Assert(test, error, text, position=parser.scope.source.position(at)))


def _range(parser: ExpressionParser, arguments: list[ast.expr]) -> Items:
    bounds = [_held(parser, x) for x in arguments]
    start, stop, step = [*[ZERO] * (len(bounds) == 1), *bounds, Literal(1)][:3]
    if step == Literal(1):
        return Items(tidy(stop - start), lambda k: tidy(start + k))
    test = call(ops.not_equal, step, 0)
    _require(parser, test, "DomainError", "the step of a range cannot be zero", arguments[2])
    last = stop - Conditional(call(ops.greater, step, 0), Literal(1), Literal(-1))
    return Items(tidy(last - start) // step + 1, lambda k: tidy(start + k * step))


def is_used_as_tensor(parser: ExpressionParser, name: str, body: list[ast.stmt]) -> bool:
    """Whether a loop's item is a row, and not a number."""
    uses: list[ast.AST] = []
    for node in (x for statement in body for x in ast.walk(statement)):
        match node:
            case ast.Subscript(owner) | ast.Attribute(owner, "shape") | ast.For(iter=owner):
                uses.append(owner)
            case ast.Call(function, arguments):
                callee = parser.scope.value(function, called=True)
                if any(callee is x for x in (len, enumerate, zip, reversed)):
                    uses += arguments
                elif kernel := notation_of(callee):
                    pairs = zip(kernel.parameters, arguments, strict=False)
                    uses += [x for p, x in pairs if p.name in ranks(kernel)]
    return any(isinstance(x, ast.Name) and x.id == name for x in uses)
