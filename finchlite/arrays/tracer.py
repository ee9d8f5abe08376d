"""What the array functions ask of `fl.jit` while it traces. `finchlite.capture` provides it."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from finchlite.logic.terms import Term


class StandIn:
    """What a traced function sees in place of a number or a list."""

    __slots__ = ()

    @abstractmethod
    def _as_operand(self) -> Any:
        """Itself as the operand of an array function: a term, or a number."""

    def _as_index(self) -> Any:
        """Itself as an item of a subscript."""
        return self


class Tracer(Protocol):
    def array(self, value: Any, operands: Sequence[Any] = ()) -> Any:
        """The stand-in for a constant, or for a term that was made from these operands."""

    def prepared(
        self, build: Callable[..., Term], values: list[Any], options: dict[str, Any]
    ) -> tuple[list[Term], dict[str, Any]]:
        """The terms and options to give to `build`."""

    def value(self, term: Term) -> Any:
        """The present value of a term. The trace is then reused only while it stays the same."""

    def routine(self, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        """Call a function that finchlite cannot compile, on real arrays, at each call."""

    def from_items(self, items: Any) -> Any:
        """The array of a list that holds stand-ins, or else None."""

    def check_index(self, index: Any, axis: int, size: int) -> None:
        """Check an array of indices now, in order with the function's effects and handlers."""

    def write(self, array: Any, key: tuple[Any, ...] | None, value: Any) -> bool:
        """Record `array[key] = value` as a store to memory. False if it has no dense memory."""

    def replace(self, base: Any, term: Term) -> None:
        """Give new contents to an array that is not a view, and has no dense memory."""


#: Set while a jit function is traced. Every operation is then left pending.
tracer: ContextVar[Tracer | None] = ContextVar("finchlite_tracer", default=None)


@contextmanager
def tracing(trace: Tracer | None) -> Iterator[None]:
    token = tracer.set(trace)
    try:
        yield
    finally:
        tracer.reset(token)
