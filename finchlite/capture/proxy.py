"""What all stand-ins have in common: they pass for the type that they stand for."""

import sys
from typing import Any

from finchlite.capture.tape import Tape


class Proxy:
    __slots__ = ()
    _tape: Tape
    #: The type of the real value.
    _kind: type

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` and `match` ask for this. Only finchlite is told what it really is."""
        return type(self) if is_internal_caller() else self._kind


class ClassProxy(type):
    """The type of the stand-in for a class."""


def is_internal_caller() -> bool:
    """Whether finchlite called the function that asks."""
    return sys._getframe(2).f_globals.get("__name__", "").startswith("finchlite.")


def kind_of(value: Any) -> type:
    return value._kind if isinstance(value, Proxy) else type(value)
