"""Lets `fl.explain` see and time the plans, programs and routines that a call runs.

A watched call takes no replay or other short cut, so each kernel runs alone, through `Call.run`.
"""

import linecache
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from finchlite import config
from finchlite.errors import Position

#: So many runs of a program keep their buffers of indices, from which their work is estimated.
DETAILED_RUNS = 4
#: The packages between the user's line and a kernel.
_PASSED_THROUGH = "finchlite", "numpy", "contextlib", "functools", "opt_einsum", "wrapt"


@dataclass(eq=False)
class Run:
    """One call of a program, or of the routine of some name."""

    subject: Any
    #: The user's line that led to it. There is none if the user called a kernel itself.
    position: Position | None
    threads: int
    #: Its scalars and buffers. Most buffers are kept only as a range of their length.
    fields: Sequence[Any] = ()
    #: The bound plan that it belongs to, and its number there.
    step: tuple[Any, int] | None = None
    #: Without the time of the runs inside it, such as the routines in a compiled loop.
    seconds: float = 0.0


@dataclass
class _Watch:
    seen: list[Any] = field(default_factory=list)
    calls: Counter[Any] = field(default_factory=Counter)
    running: Run | None = None
    position: Position | None = None
    step: tuple[Any, int] | None = None


_watch: ContextVar[_Watch | None] = ContextVar("finchlite_watch", default=None)
#: An item for each context that is watching, so that a call which nobody watches tests only this.
watchers: list[None] = []


def is_watched() -> bool:
    return _watch.get() is not None


def note(event: object) -> None:
    if watch := _watch.get():
        watch.seen.append(event)


def at_step(plan: Any, number: int, position: Position | None) -> None:
    """The runs that follow belong to this step of a plan."""
    if watch := _watch.get():
        watch.step, watch.position = plan and (plan, number), position


@contextmanager
def timed(
    subject: Any, fields: Sequence[Any] = (), position: Position | None = None
) -> Iterator[None]:
    if not (watch := _watch.get()):
        yield
        return
    position, outer = position or watch.position or _caller(), watch.running
    watch.calls[subject] += 1
    whole = (np.int32, np.int64) if watch.calls[subject] <= DETAILED_RUNS else ()
    kept = [
        range(len(x)) if isinstance(x, np.ndarray) and x.dtype not in whole else x for x in fields
    ]
    run = Run(subject, position, config.current().threads, kept, watch.step)
    watch.seen.append(run)
    watch.running, start = run, time.perf_counter()
    try:
        yield
    finally:
        seconds, watch.running = time.perf_counter() - start, outer
        run.seconds += seconds
        if outer:
            outer.seconds -= seconds


def _caller() -> Position | None:
    called = ""
    for frame, line in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__") or "finchlite"
        if module.partition(".")[0] not in _PASSED_THROUGH:
            name = frame.f_code.co_filename
            is_kernel = called.startswith("finchlite.kernels.")
            return (
                None if is_kernel else Position(name, line, linecache.getline(name, line).strip())
            )
        if not module.startswith(("finchlite.inspection.", "finchlite.tracebacks")):
            called = module
    return None


def as_callback(function: Callable[..., None]) -> Callable[..., None]:
    """The time that it takes around a routine counts for that, and not for the calling kernel."""

    def call(*operands: Any) -> None:
        watch, start = _watch.get(), time.perf_counter()
        assert watch and watch.running
        kernel, count, before = watch.running, len(watch.seen), watch.running.seconds
        function(*operands)
        if inner := [x for x in watch.seen[count:] if isinstance(x, Run)]:
            rest = time.perf_counter() - start - (before - kernel.seconds)
            inner[0].seconds += rest
            kernel.seconds -= rest

    return call


@contextmanager
def unwatched() -> Iterator[None]:
    """For what runs only in order to compile."""
    token = _watch.set(None)
    try:
        yield
    finally:
        _watch.reset(token)


@contextmanager
def watching() -> Iterator[list[Any]]:
    token = _watch.set(watch := _Watch())
    watchers.append(None)
    try:
        yield watch.seen
    finally:
        watchers.pop()
        _watch.reset(token)
