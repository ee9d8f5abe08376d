"""Options of the current context, and the environment variables behind their defaults."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

from finchlite.errors import DomainError, UnsupportedError

BACKENDS = ("numba", "c", "assembly", "notation")
MAX_THREADS = 1024


@dataclass(frozen=True, slots=True)
class Options:
    backend: Any  # a name from BACKENDS, or an object that follows `codegen.Backend`
    threads: int


_options: ContextVar[Options | None] = ContextVar("finchlite_options", default=None)


def current() -> Options:
    return _options.get() or _defaults()


@contextmanager
def options(*, backend: Any = None, threads: int | None = None) -> Iterator[None]:
    """Set the backend and the thread count for the current context.

    `backend` is "numba", "c", one of the interpreters "assembly" and "notation", or an object that
    follows `finchlite.codegen.Backend`. An option that is left out keeps its value.
    """
    outer = current()
    token = _options.set(
        Options(
            outer.backend if backend is None else _checked_backend(backend),
            outer.threads if threads is None else _checked_threads(threads, "threads"),
        )
    )
    try:
        yield
    finally:
        _options.reset(token)


def cache_folder() -> Path | None:
    """Where machine code is kept between processes, if this user has such a place."""
    if folder := os.environ.get("FINCHLITE_CACHE_DIR"):
        return Path(os.path.expanduser(folder))
    if folder := os.environ.get("XDG_CACHE_HOME"):
        return Path(folder) / "finchlite"
    try:
        home = Path.home()
    except RuntimeError:
        return None
    return home / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "finchlite"


def cache_bytes() -> int:
    """The most that the cache folder may hold."""
    text = os.environ.get("FINCHLITE_CACHE_BYTES", "").strip()
    if text and not text.isdecimal():
        raise DomainError(f"FINCHLITE_CACHE_BYTES must be a number of bytes, not {text!r}")
    return int(text) if text else 512 * 2**20


def c_compiler() -> str:
    """The command of the C backend's compiler, as the user wrote it."""
    return os.environ.get("CC", "").strip() or "cc"


@cache
def _defaults() -> Options:
    if text := os.environ.get("FINCHLITE_NUM_THREADS", "").strip():
        count = int(text) if text.isdecimal() else text
        return Options("numba", _checked_threads(count, "FINCHLITE_NUM_THREADS"))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return Options("numba", min(cores or 1, MAX_THREADS))


def _checked_backend(backend: Any) -> Any:
    if backend in BACKENDS if isinstance(backend, str) else hasattr(backend, "compile"):
        return backend
    raise UnsupportedError(f"there is no backend {backend!r}; choose from {', '.join(BACKENDS)}")


def _checked_threads(count: object, name: str) -> int:
    if isinstance(count, Integral) and 1 <= int(count) <= MAX_THREADS:
        return int(count)
    raise DomainError(f"{name} must be an integer from 1 to {MAX_THREADS}, not {count!r}")
