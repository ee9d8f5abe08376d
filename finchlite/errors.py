"""The exception tree, and the source positions that its messages show."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Position:
    """A line of the user's program."""

    filename: str
    line: int
    text: str

    def __str__(self) -> str:
        text = self.text if len(self.text) <= 200 else self.text[:200] + " ..."
        return f'  File "{self.filename}", line {self.line}\n    {text}'


class FinchError(Exception):
    """The base of every error that finchlite raises. It shows the user's line when it has one."""

    def __init__(self, message: str, position: Position | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.position = position

    def __reduce__(self) -> tuple[object, ...]:
        """By the constructor. Dask's way for other errors fails on a `MemoryError` of two bases."""
        return type(self), (self.message,), vars(self)

    def __str__(self) -> str:
        return f"{self.message}\n{self.position}" if self.position else self.message


class ShapeError(FinchError, ValueError):
    """Sizes or numbers of axes disagree."""


class BoundsError(FinchError, IndexError):
    """An index is out of range."""


class DTypeError(FinchError, TypeError):
    """An operation does not support this element type."""


class FormatError(FinchError, ValueError):
    """An array's storage or a file is inconsistent, or cannot be written."""


class NotationError(FinchError):
    """A kernel, or assembly text, is not a valid program."""


class ScheduleError(FinchError):
    """A schedule cannot be applied, for example because it could change the result."""


class UnsupportedError(FinchError):
    """A request is valid, but finchlite cannot do it, or it is beyond a limit."""


# The classes below are internal. Each is also the built-in that Python or NumPy would raise.


class AssemblyError(NotationError):
    """An assembly program does not parse, or is ill-typed."""


class AxisError(ShapeError, IndexError):
    """An array has no such axis."""


class SubscriptError(ShapeError):
    """The labels of an einsum are malformed, or do not fit its operands."""


class SizeError(ShapeError, AssertionError):
    """An `assert a == b` in a kernel fails."""


class AssertError(FinchError, AssertionError):
    """An `assert` of a kernel fails."""


class DivisionError(FinchError, ZeroDivisionError):
    """A Python number is divided by zero."""


class UnboundError(FinchError, UnboundLocalError):
    """A variable is read before it has a value."""


class ParameterError(ShapeError, KeyError):
    """A layer lacks one of its parameters."""


class DisagreementError(FinchError, ValueError):
    """The functions given to `fl.benchmark` return different results.

    The attribute `comparison` has their timings.
    """

    #: Their timings, as `fl.benchmark` would have given them.
    comparison: Any = None


class TraceError(UnsupportedError, TypeError):
    """Python asked for the value of an array that is being traced."""


class GradientError(UnsupportedError):
    """A gradient would have to pass through something that has no derivative."""


class TraceAttributeError(TraceError, AttributeError):
    """A value in a traced function has no such attribute."""


class DeviceError(UnsupportedError, ValueError):
    """There is no such device."""


class ExportError(UnsupportedError, BufferError):
    """DLPack cannot describe an array."""


class ArgumentError(FinchError, TypeError):
    """The arguments of a call do not match the parameters."""


class DomainError(FinchError, ValueError):
    """A value is outside the domain of an operation or an option."""


class RangeError(DTypeError, OverflowError):
    """A Python integer does not fit the type that it has to take."""


class AllocationError(FinchError, MemoryError):
    """A tensor is too large for memory."""


class IndexOverflowError(FinchError):
    """A sparse result outgrew its int32 indices. The call is made again with int64."""


class InternalError(FinchError):
    """A bug in the compiler, not a mistake in the user's program."""


#: The errors that generated code can raise, by the name that assembly gives them.
RUNTIME_ERRORS: dict[str, type[FinchError]] = {
    error.__name__: error
    for error in (
        ShapeError,
        BoundsError,
        FormatError,
        DomainError,
        RangeError,
        AllocationError,
        IndexOverflowError,
        SizeError,
        AssertError,
        DivisionError,
        UnboundError,
        DTypeError,
    )
}


def filled(template: str, values: Iterable[object]) -> str:
    """A message with each `{}` replaced by the next value."""
    for value in values:
        template = template.replace("{}", str(value), 1)
    return template


def too_large(tensor: str, rank: int) -> str:
    """The message of an `AllocationError`, to be filled with a shape."""
    return f"no memory for {tensor}, of shape ({', '.join(['{}'] * rank)})"


@contextmanager
def located(position: Position | None) -> Iterator[None]:
    """Give this line to the errors that are raised without one."""
    try:
        yield
    except FinchError as error:
        error.position = error.position or position
        raise
