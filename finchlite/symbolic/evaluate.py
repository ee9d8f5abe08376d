"""The part that the interpreters share: each node becomes a closure over an environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import convert
from finchlite.errors import FinchError, InternalError
from finchlite.symbolic.expressions import Body, Call, Cast, If, Literal, Statement, Variable
from finchlite.symbolic.node import Node

Environment = dict[str, Any]
Closure = Callable[[Environment], Any]
#: Where a function's results go in its environment. No variable can have this name.
RESULT = "return"


class Evaluator(ABC):
    """Runs typed programs on NumPy values. A subclass adds the nodes of its IR."""

    def run(self, node: Node | Body, environment: Environment) -> Any:
        closure = self.closure(node) if isinstance(node, Node) else self.block(node)
        with np.errstate(all="ignore"):
            return closure(environment)

    def block(self, body: Body) -> Closure:
        closures = [self.closure(statement) for statement in body]

        def run(environment: Environment) -> None:
            for closure in closures:
                closure(environment)

        return run

    def several(self, expressions: Sequence[Node]) -> Closure:
        parts = [self.closure(expression) for expression in expressions]
        return lambda environment: tuple([part(environment) for part in parts])

    def closure(self, node: Node) -> Closure:
        if not isinstance(node, Statement):
            return self.expression(node) or self._shared(node)
        inner = self.statement(node) or self._shared(node)

        def located(environment: Environment) -> None:
            try:
                inner(environment)
            except FinchError as error:
                error.position = error.position or node.position
                raise

        return located

    @abstractmethod
    def expression(self, node: Node) -> Closure | None: ...

    @abstractmethod
    def statement(self, node: Statement) -> Closure | None: ...

    def _shared(self, node: Node) -> Closure:
        match node:
            case Literal(value):
                return lambda _: value
            case Variable(name):
                return lambda environment: environment[name]
            case Cast(value, ftype):
                inner = self.closure(value)
                return lambda environment: convert(inner(environment), ftype.dtype)
            case Call(op, operands):
                function, parts = op.function, [self.closure(operand) for operand in operands]
                function = _power if op is ops.pow else function
                dtype = node.type.dtype
                if len(parts) == 2:
                    a, b = parts
                    return lambda environment: _as(function(a(environment), b(environment)), dtype)
                return lambda environment: _as(function(*[x(environment) for x in parts]), dtype)
            case If(condition, then, otherwise):
                test, yes, no = self.closure(condition), self.block(then), self.block(otherwise)
                return lambda environment: (
                    yes(environment) if test(environment) else no(environment)
                )
        raise InternalError(f"cannot interpret a {type(node).__name__}", node.position)


def _power(base: Any, exponent: Any) -> Any:
    """On arrays, since NumPy takes a square root for the scalar exponent 0.5 only."""
    return np.power(np.stack([base, base]), np.stack([exponent, exponent]))[0]


def _as(value: Any, dtype: np.dtype) -> Any:
    if value.dtype != dtype:
        raise InternalError(f"NumPy gave {value.dtype} where the type rule says {dtype}")
    return value
