"""Keep a slot equal to the array that it may stand for. `slots.py` says when that is.

b = a if c else a + 1                 b[0] = 5
b[0] = 5                              if b_is_alias: a[0] = b[0]
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from finchlite.arrays import links
from finchlite.arrays.array import link
from finchlite.capture.arrays import Traced
from finchlite.logic import elementwise
from finchlite.notation.nodes import If
from finchlite.symbolic.expressions import TRUE, Statement


def through(part: Traced, view: Traced) -> Traced:
    """The same part of a view, which its base mirrors."""
    if not part._link:
        return view
    result = part._tape.memory.array(links.derived(view._held, part._steps))._as(part._kind)
    link(result, view, *part._steps)
    return result


def after_store(part: Any) -> None:
    """Repeat a store to a view in the arrays that may share memory with its base."""
    tape, name = part._tape, part._base._name
    _refresh_slots(tape, name, name)
    for flag, view in tape.scope.mirrors.get(name, ()):
        real = tape.values.get(view._base._name)
        if flag is not False and (not isinstance(real, np.ndarray) or real.flags.writeable):
            with _copying(flag, through(part, view), part):
                _refresh_slots(tape, view._base._name, name)


def _refresh_slots(tape: Any, written: Any, first: Any) -> None:
    """Those that mirror a buffer which was written, except the one that was written first."""
    for name, mirrors in tape.scope.mirrors.items():
        for flag, view in mirrors if name != first else ():
            if flag is not False and _may_overlap(tape, view._base._name, written):
                tape.memory.place(slot := tape.memory.array(view._held), name, tape.sources[name])
                with _copying(flag, slot, view):
                    pass


@contextmanager
def _copying(flag: Any, target: Traced, source: Traced) -> Iterator[None]:
    """A block that runs if the flag holds, and begins with the copy."""
    tape: Any = target._tape
    tape.memory.before_store([target._base])
    with tape.region.writing(block := list[Statement]()):
        tape.memory.emit((), (target._held, elementwise.convert(source._held, target._held.type)))
        yield
    tape.region.emit(If(TRUE if flag is True else flag._expression, tuple(block)))


def _may_overlap(tape: Any, a: str, b: str) -> bool:
    """For two arrays from outside, a guard settles it."""
    if a == b or tape.sources[a].memory != tape.sources[b].memory:
        return a == b
    is_known = a in tape.values and b in tape.values
    return not is_known or tape.test(tape.call_text(np.may_share_memory, a, b))
