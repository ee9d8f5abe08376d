"""What surrounds every compilation: a lock, and a sign of life if it takes long."""

import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from finchlite import display
from finchlite.symbolic.limits import refusing_deep_programs

#: Progress is shown after this many seconds. A pause as long as `_PAUSE` starts the count again.
PATIENCE, _PAUSE, _TICK = 2.0, 0.5, 0.1

_lock = threading.RLock()
# A child must not inherit this lock, or those of Numba and LLVM under it, from a thread it lacks.
if sys.platform != "win32":
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@contextmanager
def compiling() -> Iterator[None]:
    """One thread compiles at a time, so that none repeats another's work."""
    with _lock, refusing_deep_programs():
        collects = gc.isenabled()
        gc.disable()  # compiling makes many objects and few cycles
        try:
            yield
        finally:
            if collects:
                gc.enable()


class _Progress:
    """One line for a run of compilations, which is erased after each."""

    def __init__(self) -> None:
        self._started = self._ended = -_PAUSE
        self._count = 0

    @contextmanager
    def of(self, name: str) -> Iterator[None]:
        if not _is_watched():
            yield
            return
        if time.monotonic() - self._ended > _PAUSE:
            self._started, self._count = time.monotonic(), 0
        self._count += 1
        done = threading.Event()
        thread = threading.Thread(target=self._show, args=(name, done), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._ended = time.monotonic()

    def _show(self, name: str, done: threading.Event) -> None:
        text, line = "", display.status_line if display.is_notebook() else _terminal_line
        with suppress(OSError, ValueError), line() as show:  # the terminal may have gone
            while not done.wait(_TICK if text else self._started + PATIENCE - time.monotonic()):
                seconds = time.monotonic() - self._started
                show(text := f"finchlite: compiling {name} (kernel {self._count}, {seconds:.1f} s)")


@contextmanager
def _terminal_line() -> Iterator[Callable[[str], None]]:
    widths = []

    def show(text: str) -> None:
        widths.append(len(text))
        print(f"\r{text}", end="", file=sys.stderr, flush=True)

    yield show
    if widths:
        print(f"\r{' ' * max(widths)}\r", end="", file=sys.stderr, flush=True)


def _is_watched() -> bool:
    """Whether stderr is a terminal or a notebook, and not a log."""
    with suppress(AttributeError, ValueError):  # there is none, or it is closed
        return display.is_notebook() or sys.stderr.isatty()
    return False


progress = _Progress().of
