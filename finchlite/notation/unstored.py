"""Which values of a typed program come from elements that a sparse tensor does not store.

The reference interpreter works on dense arrays, so it follows this beside them. An unstored zero
annihilates, even infinity and NaN.
"""

from collections.abc import Callable
from typing import Any

from finchlite.algebra import ops
from finchlite.algebra.ftypes import same_value
from finchlite.notation.nodes import Access, Conditional
from finchlite.symbolic.evaluate import Environment, Evaluator
from finchlite.symbolic.expressions import Call, Cast, Expression, Literal, Variable
from finchlite.symbolic.node import Node

Test = Callable[[Environment], Any]


def flag_of(scalar: Variable) -> str:
    """Where the environment says whether a scalar was last set to an unstored value."""
    return f"{scalar.name} is unstored"


def is_unstored(node: Node, evaluator: Evaluator) -> Test:
    match node:
        case Variable():
            return lambda environment: environment.get(flag_of(node), False)
        case Access(_, indices):
            where, name = evaluator.several(indices), node.base.name
            return lambda environment: environment[name].lacks(where(environment))
        case Cast(value):
            return is_unstored(value, evaluator)
        case Conditional(condition, then, otherwise) | Call(
            ops.where, (condition, then, otherwise)
        ):
            test, sides = (
                evaluator.closure(condition),
                [is_unstored(x, evaluator) for x in (otherwise, then)],
            )
            return lambda environment: sides[bool(test(environment))](environment)
        case Call(op, operands):
            tests = [is_unstored(x, evaluator) for x in operands if not isinstance(x, Literal)]
            zero = has_unstored(node, 0, evaluator) if op is ops.multiply else lambda _: False
            return lambda environment: (
                zero(environment) or (tests and all(x(environment) for x in tests))
            )
    return lambda _: False


def has_unstored(node: Call, value: Any, evaluator: Evaluator) -> Test:
    """Whether one operand is this value and unstored, while the other is stored."""
    parts = [(is_unstored(x, evaluator), evaluator.closure(x)) for x in node.operands]

    def test(environment: Environment) -> bool:
        found = [read for lacks, read in parts if lacks(environment)]
        return len(found) == 1 and found[0](environment) == value

    return test


def keeps_fill(node: Expression, evaluator: Evaluator) -> Callable[[Environment, Any], bool]:
    """Whether an element's new value is a fill. An unstored zero stays one when it is divided."""
    inner, value = node, evaluator.closure(node)
    while isinstance(inner, Cast):
        inner = inner.value
    if not (isinstance(inner, Call) and inner.op is ops.divide):
        return lambda environment, fill: same_value(value(environment), fill)
    lacks, dividend = (
        is_unstored(inner.operands[0], evaluator),
        evaluator.closure(inner.operands[0]),
    )
    return lambda x, fill: (lacks(x) and dividend(x) == 0) or same_value(value(x), fill)
