"""Lets `fl.explain` see the plans and programs that a call runs, those that are cached too."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_seen: ContextVar[list[object] | None] = ContextVar("finchlite_seen", default=None)
#: An item for each context that is watching, so that a call which nobody watches tests only this.
watchers: list[None] = []


def note(event: object) -> None:
    if (seen := _seen.get()) is not None:
        seen.append(event)


@contextmanager
def watching() -> Iterator[list[object]]:
    seen: list[object] = []
    token = _seen.set(seen)
    watchers.append(None)
    try:
        yield seen
    finally:
        watchers.pop()
        _seen.reset(token)
