"""What all stand-ins have in common: they pass for the type that they stand for."""

import sys
from typing import Any

from finchlite.capture.tape import Tape, is_own_code, is_traced_code


class Proxy:
    __slots__ = ()
    _tape: Tape
    #: The type of the real value.
    _kind: type

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` and `match` ask for this. Only finchlite is told what it really is."""
        return type(self) if is_internal_caller() else self._kind


class Maybe:
    """A value that is there only where a flag holds. Elsewhere it is None, or unbound."""

    def __init__(self, value: Any, flag: Any, absent: Any) -> None:
        self.value, self.flag, self.absent = value, flag, absent


class Fixed:
    """Any object as a constant of the replay."""

    def __init__(self, value: Any) -> None:
        self.value = value


class ClassProxy(type):
    """The type of the stand-in for a class."""


def is_internal_caller() -> bool:
    """Whether finchlite called the function that asks."""
    frame = sys._getframe(2)
    return is_own_code(frame) and not is_traced_code(frame)


def kind_of(value: Any) -> type:
    return value._kind if isinstance(value, Proxy) else type(value)
