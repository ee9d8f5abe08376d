"""Options of the current context, and the environment variables behind their defaults."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import Any

import platformdirs

from finchlite.cores import available_cores
from finchlite.errors import DomainError, UnsupportedError

NATIVE_BACKENDS = ("numba", "llvm", "c")
BACKENDS = (*NATIVE_BACKENDS, "assembly", "notation")
MAX_THREADS = 1024
# Read now, as OpenMP would: starting a Dask cluster sets it in the client's process too.
_OPENMP_THREADS = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()


@dataclass(eq=False, slots=True)
class Options:
    backend: Any  # a name from BACKENDS, or an object that follows `codegen.Backend`
    threads: int
    #: The options that took their thread count from these, and so follow `set_threads`.
    followers: list["Options"] = field(default_factory=list, repr=False)
    leader: "Options | None" = field(default=None, repr=False)


_options: ContextVar[Options | None] = ContextVar("finchlite_options", default=None)


def current() -> Options:
    return _options.get() or _defaults()


def chosen_backend() -> Any:
    """The backend of the `options` that are in force, or None outside of any."""
    return None if (chosen := _options.get()) is None else chosen.backend


def set_threads(count: int) -> None:
    """Change the count that is in force: that of `options(threads=...)`, or else the default."""
    leader = current().leader or current()
    for member in (leader, *leader.followers):
        member.threads = max(1, min(int(count), MAX_THREADS))


def limit_pooled_threads(is_pooled: Callable[[], bool]) -> None:
    """Default to one thread in those that say, when first asked, that they are one of a pool."""
    global _defaults

    class Thread(threading.local):
        @cached_property
        def defaults(self) -> Options:
            return Options("numba", 1) if not _requested() and is_pooled() else _process_defaults()

    _defaults = partial(getattr, Thread(), "defaults")


@contextmanager
def options(*, backend: Any = None, threads: int | None = None) -> Iterator[None]:
    """Set the backend and the thread count for the current context.

    `backend` is "numba", "llvm", "c", one of the interpreters "assembly" and "notation", or an
    object that follows `finchlite.codegen.Backend`. An option that is left out keeps its value.
    """
    outer = current()
    inner = Options(
        outer.backend if backend is None else _checked_backend(backend),
        outer.threads if threads is None else _checked_threads(threads, "threads"),
        leader=(outer.leader or outer) if threads is None else None,
    )
    if inner.leader:
        inner.leader.followers.append(inner)
    token = _options.set(inner)
    try:
        yield
    finally:
        _options.reset(token)
        if inner.leader:
            inner.leader.followers.remove(inner)


def cache_folder() -> Path | None:
    """Where machine code is kept between processes, if this user has such a place."""
    if folder := os.environ.get("FINCHLITE_CACHE_DIR"):
        return Path(os.path.expanduser(folder))
    try:
        path = platformdirs.user_cache_path("finchlite")
    except RuntimeError:  # the user has no home folder
        return None
    return path if path.is_absolute() else None  # older platformdirs leave "~" in that case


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
def _process_defaults() -> Options:
    return Options("numba", _requested() or _cores())


_defaults: Callable[[], Options] = _process_defaults


@cache
def _requested() -> int | None:
    """The thread count that the environment asks for."""
    if text := os.environ.get("FINCHLITE_NUM_THREADS", "").strip():
        return _checked_threads(int(text) if text.isdecimal() else text, "FINCHLITE_NUM_THREADS")
    return min(int(_OPENMP_THREADS), _cores()) if _OPENMP_THREADS.isdecimal() else None


def _cores() -> int:
    return min(available_cores(), MAX_THREADS)


def _checked_backend(backend: Any) -> Any:
    if backend in BACKENDS if isinstance(backend, str) else hasattr(backend, "compile"):
        return backend
    raise UnsupportedError(f"there is no backend {backend!r}; choose from {', '.join(BACKENDS)}")


def _checked_threads(count: object, name: str) -> int:
    if isinstance(count, Integral) and 1 <= int(count) <= MAX_THREADS:
        return int(count)
    raise DomainError(f"{name} must be an integer from 1 to {MAX_THREADS}, not {count!r}")
