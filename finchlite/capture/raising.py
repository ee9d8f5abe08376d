"""An exception in traced code: either the function's own, or a sign that it cannot be traced."""

import dis
import traceback
from types import FrameType
from typing import Any

from finchlite.capture.containers import leaves
from finchlite.capture.objects import Instance
from finchlite.capture.outputs import Outputs
from finchlite.capture.proxy import Proxy
from finchlite.capture.tape import Tape, is_traced_code, user_position
from finchlite.errors import FinchError, TraceError, UnsupportedError


def raising(tape: Tape, error: Exception, outputs: Outputs) -> str:
    """An expression that raises the function's own exception, with real values in it.

    Any other is raised now, so that nothing has been changed.
    """
    if tape.refusal:
        raise tape.refusal from None
    frames = [*traceback.walk_tb(error.__traceback__)][::-1]
    if isinstance(error, FinchError):
        error.position = error.position or user_position(frames)
    if not _is_at_raise(frames[0][0]):
        if isinstance(error, UnsupportedError | AttributeError):
            raise error
        if isinstance(error, TypeError) and not isinstance(error, FinchError):
            message = f"fl.jit cannot trace this line: {error}"
            raise TraceError(message, user_position(frames)) from error
    changes, seen = [], set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        for name, value in {"args": cause.args, **vars(cause)}.items():
            parts = leaves(value)
            if any(isinstance(x, Proxy | Instance) or outputs.has_placeholder(x) for x in parts):
                real = outputs.real(value)
                changes.append(f"({tape.constant(cause)}, {tape.constant(name)}, {real})")
        cause = cause.__cause__ or cause.__context__
    return tape.call_text(_raise, tape.constant(error), *changes)


def _is_at_raise(frame: FrameType) -> bool:
    """Whether the traced code has stopped at a `raise` of its own."""
    opcode = frame.f_code.co_code[frame.f_lasti]
    return is_traced_code(frame) and dis.opname[opcode] in ("RAISE_VARARGS", "RERAISE")


def is_inside_try() -> bool:
    """Whether traced code would handle an exception that is raised now, other than in `with`."""
    for frame, _ in traceback.walk_stack(None):
        code, at = frame.f_code, frame.f_lasti
        entries: Any = dis.Bytecode(code).exception_entries if is_traced_code(frame) else ()  # type: ignore[attr-defined]
        while entry := next((x for x in entries if x.start <= at < x.end), None):
            at = entry.target
            first, second = (dis.opname[x] for x in code.co_code[at : at + 4 : 2])
            if first == "PUSH_EXC_INFO" and second != "WITH_EXCEPT_START":
                return True
    return False


def _raise(error: Exception, *changes: tuple[BaseException, str, Any]) -> None:
    for change in changes:
        setattr(*change)
    raise error
