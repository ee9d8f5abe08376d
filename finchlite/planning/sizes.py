"""Sizes as symbols. A plan holds for all sizes that pass the comparisons which planning made."""

import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import CodeType
from typing import Any

#: In the text of a plan, these enclose each size.
OPEN, CLOSE = "\x02", "\x03"
_SIGNS = {"+": operator.add, "*": operator.mul, "//": operator.floordiv}


def _arithmetic(sign: str, is_reflected: bool = False) -> Callable[["Symbol", Any], Any]:
    def method(self: "Symbol", other: Any) -> Any:
        if type(other) is int and other == (sign != "+") and not (sign == "//" and is_reflected):
            return self
        a, b = (other, self) if is_reflected else (self, other)
        text, example = f"{_text(a)} {sign} {_text(b)}", _SIGNS[sign](_example(a), _example(b))
        if sign == "//":
            text = f"{_text(a)} // ({_text(b)})"
        return type(self)(text if sign == "*" else f"({text})", example, self.guards)

    return method


def _comparison(sign: str, opposite: str, name: str) -> Callable[["Symbol", Any], Any]:
    def method(self: "Symbol", other: Any) -> Any:
        if not isinstance(other, Symbol | int):
            return NotImplemented
        holds = getattr(self.example, name)(_example(other))
        if self is not other:
            self.guards[f"{self.text} {sign if holds else opposite} {_text(other)}"] = None
        return holds

    return method


class Symbol:
    """An expression in sizes. A comparison is decided by its example, and noted as a guard.

    It does not convert to `int`, so a plan cannot depend on a size without a guard.
    """

    __slots__ = ("example", "guards", "text")

    def __init__(self, text: str, example: int, guards: dict[str, None]) -> None:
        self.text, self.example, self.guards = text, example, guards

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __eq__, __ne__ = _comparison("==", "!=", "__eq__"), _comparison("!=", "==", "__ne__")
    __lt__, __ge__ = _comparison("<", ">=", "__lt__"), _comparison(">=", "<", "__ge__")
    __gt__, __le__ = _comparison(">", "<=", "__gt__"), _comparison("<=", ">", "__le__")

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(self.example)

    def __repr__(self) -> str:
        return f"{OPEN}{self.text}{CLOSE}"

    def __reduce__(self) -> Any:
        return Symbol, (self.text, self.example, {})


class Extent(Symbol):
    """A size inside a compiled loop. Its example is only a guess, so it equals only itself."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Extent) and self.text == other.text

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.text)


def _text(size: Any) -> str:
    return size.text if isinstance(size, Symbol) else str(size)


def _example(size: Any) -> int:
    return size.example if isinstance(size, Symbol) else size


def _rounded(size: int, digits: int) -> int:
    spare = max(size.bit_length() - digits, 0)
    return size >> spare << spare


def approximate(size: Any, digits: int = 3) -> int:
    """For costs: the size, rounded down to a few binary digits, which is all that is guarded."""
    rounded = _rounded(_example(size), digits)
    if isinstance(size, Symbol):
        size.guards[f"rounded({size.text}, {digits}) == {rounded}"] = None
    return rounded


@lru_cache(maxsize=4096)
def _compiled(text: str) -> CodeType:
    return compile(text, "<finchlite sizes>", "eval")


def value_of(text: str, sizes: Mapping[str, int]) -> Any:
    """Evaluate a guard or a size. The planner wrote its text."""
    return eval(_compiled(text), {"rounded": _rounded}, sizes)


def concrete(value: Any, sizes: Mapping[str, Any]) -> Any:
    """With an integer for each symbol, in nested tuples too."""
    if type(value) is tuple:
        return tuple(concrete(item, sizes) for item in value)
    return value_of(value.text, sizes) if isinstance(value, Symbol) else value
