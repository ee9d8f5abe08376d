"""What a kernel or an operator reads from its enclosing scope. Each call reads that again.

An array becomes a parameter. So does a number that is a factor, or that has been seen to change.
Anything else is a constant of the program, which is parsed again if the constant changes.
"""

import ast
import operator
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from finchlite.algebra.ftypes import is_scalar


class Closure:
    def __init__(
        self,
        function: FunctionType,
        parameters: dict[str, ast.expr],
        constants: Sequence[ast.expr],
        operators: Sequence["Closure"],
        parse: Callable[[Collection[str]], Any],
        varying: Collection[str],
    ) -> None:
        """`parse` reads the function anew. It takes the texts of the values that have changed."""
        self.names = tuple(parameters)
        #: Gives the present value of each parameter.
        self.arguments = _reader(function, list(parameters.values()))
        self._texts, self._constants = (
            list(map(ast.unparse, constants)),
            _reader(function, constants),
        )
        self._operators, self._parse, self._varying = operators, parse, varying
        self._values = self._constants()

    def __reduce__(self) -> Any:
        return type(None), ()  # a copy keeps the values that it was made with

    def is_current(self) -> bool:
        """Whether the constants are as they were."""
        try:
            values = self._constants()
        except Exception:  # parsing again says what is wrong
            return False
        is_same = all(map(operator.is_, values, self._values)) or not self._changed(values)
        return is_same and (not self._operators or all(x.is_current() for x in self._operators))

    def _changed(self, values: Sequence[Any]) -> set[str]:
        rows = zip(self._texts, values, self._values, strict=True)
        return {text for text, new, old in rows if not _is_same(new, old)}

    def parsed_again(self) -> Any:
        changed: set[str] = set()
        with suppress(Exception):
            changed = self._changed(self._constants())
        return self._parse({*self._varying, *changed})


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    # By their text, NaN equals itself, and -0.0 is not 0.0.
    return repr(a) == repr(b) if is_scalar(a) or isinstance(a, tuple | list) else (a == b) is True


def _reader(function: FunctionType, expressions: Sequence[ast.expr]) -> Callable[[], Any]:
    """Evaluates these expressions with the function's globals and closure cells."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    items = "".join(f"({ast.unparse(x)}), " for x in expressions)
    code = compile(f"lambda {', '.join(cells)}: lambda: ({items})", "<closure>", "eval")
    for _ in range(2):
        code = next(x for x in code.co_consts if isinstance(x, CodeType))
    return FunctionType(
        code, function.__globals__, closure=tuple(cells[x] for x in code.co_freevars)
    )
