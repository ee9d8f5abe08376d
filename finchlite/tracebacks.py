"""Errors in the user's program show the user's lines, and none of the compiler's."""

import ast
import functools
import linecache
import sys
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, ParamSpec, TypeVar

from finchlite.errors import FinchError, InternalError, Position

P = ParamSpec("P")
T = TypeVar("T")


def shorten(error: Exception) -> None:
    """Call this before a bare `raise`. The traceback then ends at the line that is to blame."""
    frames, entry, is_own = [], error.__traceback__, False
    while entry:
        module = entry.tb_frame.f_globals.get("__name__") or "finchlite"
        if not (is_own := module.partition(".")[0] in ("finchlite", "contextlib")):
            frames.append((entry.tb_frame, entry.tb_lasti, entry.tb_lineno))
        entry = entry.tb_next
    # Any other error that finchlite itself raises may be its own fault.
    if isinstance(error, InternalError) or (is_own and not isinstance(error, FinchError)):
        return
    at, shown = (
        getattr(error, "position", None),
        [(x.f_code.co_filename, line) for x, _, line in frames],
    )
    is_in_a_file = (
        isinstance(at, Position)
        and at.text
        and linecache.getline(at.filename, at.line).strip() == at.text
    )
    if at and is_in_a_file and (at.filename, at.line) not in shown:
        frames.append(_frame_at(at))
    for frame, instruction, line in reversed(frames):
        entry = TracebackType(entry, frame, instruction, line)
    error.__traceback__ = entry


def _frame_at(position: Position) -> tuple[FrameType, int, int]:
    """A kernel's line never runs, so a stand-in runs in its place."""
    tree, line = ast.parse("frame = current()"), linecache.getline(position.filename, position.line)
    for node in ast.walk(tree):
        start, end = len(line) - len(line.lstrip()), len(line.rstrip().encode())
        vars(node).update(
            lineno=position.line, end_lineno=position.line, col_offset=start, end_col_offset=end
        )
    scope: dict[str, Any] = {"__name__": "kernel", "current": sys._getframe}
    exec(compile(tree, position.filename, "exec"), scope)
    return scope["frame"], scope["frame"].f_lasti, position.line


def with_short_tracebacks(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except FinchError as error:
            shorten(error)
            raise

    return wrapper
