"""The assembly interpreter, as a backend."""

from dataclasses import dataclass
from typing import Any

from finchlite.assembly.interpreter import interpret
from finchlite.assembly.nodes import Function


@dataclass(frozen=True)
class Interpreted:
    function: Function

    @property
    def source(self) -> str:
        return str(self.function)

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        return interpret(self.function, *arguments)


class InterpreterBackend:
    def source_of(self, function: Function) -> str:
        return str(function)

    def compile(self, function: Function) -> Interpreted:
        return Interpreted(function)
