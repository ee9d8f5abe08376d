"""The derivatives of the operator table, as terms or as expressions of notation."""

import ast
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import NumberFType, number
from finchlite.algebra.operator import Operator
from finchlite.errors import GradientError
from finchlite.symbolic.syntax import BY_SYNTAX


def is_inexact(ftype: NumberFType) -> bool:
    return ftype.kind in "fc"


def gradient_type(ftype: NumberFType) -> NumberFType:
    """Gradients of narrow floats are summed in float32."""
    return ftype.widened.strong


def no_derivative(name: str) -> GradientError:
    return GradientError(
        f"finchlite has no derivative for {name}, but the result depends on the arguments through "
        "it. Write it with NumPy's elementwise functions, reductions and loops"
    )


@cache
def _formulas(op: Operator) -> list[ast.expr]:
    if op.derivative is None:
        raise no_derivative(op.name)
    return ast.parse(f"[{op.derivative}]", mode="eval").body.elts  # type: ignore[attr-defined]


def is_flat(op: Operator, nth: int) -> bool:
    """Whether the derivative by an operand is zero everywhere, as that of `floor` is."""
    return op.derivative is not None and isinstance(_formulas(op)[nth], ast.Constant)


def share(
    op: Operator,
    nth: int,
    values: Sequence[Any],
    types: Sequence[NumberFType],
    apply: Callable[..., Any],
    constant: Callable[[Any], Any],
) -> Any:
    """The gradient of one operand. `values` has that of the result, the result and the operands.

    A value is a NumPy scalar if it is known. `types` has those of the result and of that operand.
    `apply` and `constant` build the nodes of an IR.
    """
    scope = dict(zip("gzxyw", values, strict=False))
    real = np.finfo(gradient_type(types[0]).dtype).dtype

    def built(op: Operator, *operands: Any) -> Any:
        known = [isinstance(x, np.generic) for x in operands]
        if all(known):
            with np.errstate(all="ignore"):
                return op(*operands)
        if op is ops.where and known[0]:
            return operands[1] if operands[0] else operands[2]
        if op in (ops.multiply, ops.pow) and known[1] and operands[1] == 1:
            return operands[0]
        if op is ops.multiply and known[0] and operands[0] == 1:
            return operands[1]
        return apply(op, *map(node_of, operands))

    def node_of(value: Any) -> Any:
        return constant(value) if isinstance(value, np.generic) else value

    def evaluated(node: ast.AST) -> Any:
        match node:
            case ast.Name(name):
                return scope[name]
            case ast.Constant(value):
                return (np.result_type(real, 1j) if type(value) is complex else real).type(value)
            case ast.IfExp(_, if_complex, if_real):
                return evaluated(if_complex if types[1].kind == "c" else if_real)
            case ast.Call(ast.Name("wins"), sides):
                a, b = map(evaluated, sides)
                tie = built(ops.where, built(ops.equal, a, b), real.type(0.5), real.type(0))
                return built(ops.where, built(ops.greater, a, b), real.type(1), tie)
            case ast.Call(ast.Name(name), operands):
                return built(ops.TABLE[name], *map(evaluated, operands))
            case ast.BinOp(a, symbol, b) | ast.Compare(a, [symbol], [b]):
                return built(BY_SYNTAX[type(symbol)].op, evaluated(a), evaluated(b))
        assert isinstance(node, ast.UnaryOp)
        return built(BY_SYNTAX[type(node.op)].op, evaluated(node.operand))

    return node_of(evaluated(_formulas(op)[nth]))


def known_value(value: Any, result: NumberFType) -> np.generic:
    """A constant operand as `share` takes it, in the precision of the result."""
    ftype = gradient_type(result)
    is_real = not np.iscomplexobj(value)
    return (number(np.finfo(ftype.dtype).dtype) if is_real else ftype).dtype.type(value)
