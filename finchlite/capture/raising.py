"""An exception in traced code: either the function's own, or a sign that it cannot be traced."""

import dis
import traceback
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from finchlite.capture.containers import leaves
from finchlite.capture.objects import Instance
from finchlite.capture.proxy import Fixed, Proxy
from finchlite.capture.tape import Tape, is_traced_code, user_position
from finchlite.errors import (
    FinchError,
    InternalError,
    TraceAttributeError,
    TraceError,
    UnsupportedError,
)


def require_own(tape: Tape, error: Exception) -> None:
    """Raise an error now, before anything is changed, unless the function itself would have it."""
    if tape.refusal:
        raise tape.refusal from None
    frames = [*traceback.walk_tb(error.__traceback__)][::-1]
    if isinstance(error, FinchError):
        error.position = error.position or user_position(frames)
    if _is_at_raise(frames[0][0]) or (tape.region and "'NoneType'" in str(error)):
        return
    if isinstance(error, RecursionError):
        message = "fl.jit cannot trace a recursion that ends on a computed value; write a loop"
        raise TraceError(message, user_position(frames)) from None
    if isinstance(error, UnsupportedError | InternalError):
        raise error
    if isinstance(error, TypeError | AttributeError) and not isinstance(error, FinchError):
        kind = TraceError if isinstance(error, TypeError) else TraceAttributeError
        raise kind(f"fl.jit cannot trace this line: {error}", user_position(frames)) from error


def raising(error: Exception, has_placeholder: Callable[[Any], bool]) -> list[Any]:
    """The arguments with which `raise_again` raises an exception with real values in it."""
    changes, seen = [], set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        for name, value in {"args": cause.args, **vars(cause)}.items():
            if any(isinstance(x, Proxy | Instance) or has_placeholder(x) for x in leaves(value)):
                changes.append((Fixed(cause), name, value))
        cause = cause.__cause__ or cause.__context__
    return [Fixed(error), Fixed(error.__traceback__), *changes]


def _is_at_raise(frame: FrameType) -> bool:
    """Whether the traced code has stopped at a `raise` of its own."""
    opcode = frame.f_code.co_code[frame.f_lasti]
    return is_traced_code(frame) and dis.opname[opcode] in ("RAISE_VARARGS", "RERAISE")


def is_inside_try() -> bool:
    """Whether traced code would handle an exception that is raised now, other than in `with`."""
    frames = (frame for frame, _ in traceback.walk_stack(None) if is_traced_code(frame))
    return any(_is_handled(frame.f_code, frame.f_lasti) for frame in frames)


@lru_cache(maxsize=4096)
def _is_handled(code: CodeType, at: int) -> bool:
    bytecode: Any = dis.Bytecode(code) if code.co_exceptiontable else None
    while entry := next(
        (x for x in getattr(bytecode, "exception_entries", ()) if x.start <= at < x.end), None
    ):
        at = entry.target
        first, second, *rest = islice((x for x in bytecode if x.offset >= at), 8)
        is_own = any(x.argval == "__caught__" for x in rest)  # the rewriter's, around a `with`
        if first.opname == "PUSH_EXC_INFO" and second.opname != "WITH_EXCEPT_START" and not is_own:
            return True
    return False


def raise_again(error: Exception, trail: Any, *changes: tuple[BaseException, str, Any]) -> None:
    for change in changes:
        setattr(*change)
    raise error.with_traceback(trail)
