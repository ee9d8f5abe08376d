"""Errors in the user's program show the user's lines, and none of the compiler's."""

import functools
import linecache
import sys
from collections.abc import Callable
from types import FrameType, FunctionType, TracebackType
from typing import ParamSpec, TypeVar

from finchlite.errors import FinchError, InternalError, Position

P = ParamSpec("P")
T = TypeVar("T")


def shorten(error: FinchError) -> None:
    """Call this before a bare `raise`. The traceback then ends at the line that is to blame."""
    if isinstance(error, InternalError):
        return
    frames, entry = [], error.__traceback__
    while entry:
        module = entry.tb_frame.f_globals.get("__name__") or "finchlite"
        if module.partition(".")[0] not in ("finchlite", "contextlib"):
            frames.append((entry.tb_frame, entry.tb_lasti, entry.tb_lineno))
        entry = entry.tb_next
    at, shown = error.position, [(x.f_code.co_filename, line) for x, _, line in frames]
    is_in_a_file = at and at.text and linecache.getline(at.filename, at.line).strip() == at.text
    if at and is_in_a_file and (at.filename, at.line) not in shown:
        frames.append((_frame_at(at), -1, at.line))
    for frame, instruction, line in reversed(frames):
        entry = TracebackType(entry, frame, instruction, line)
    error.__traceback__ = entry


def _frame_at(position: Position) -> FrameType:
    code = (lambda: sys._getframe()).__code__.replace(
        co_filename=position.filename, co_firstlineno=position.line, co_name="<kernel>"
    )
    return FunctionType(code, {"sys": sys, "__name__": "kernel"})()


def with_short_tracebacks(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except FinchError as error:
            shorten(error)
            raise

    return wrapper
