"""`fl.jit`, and the cache of its traces."""

import copy
import functools
import io
import os
import pickle
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from finchlite import config, pickling
from finchlite.arrays.tracer import tracer
from finchlite.capture import sources
from finchlite.capture.origins import is_library
from finchlite.capture.tape import MISS, Hints, Replay, Restart
from finchlite.capture.trace import Trace
from finchlite.driver.watch import unwatched
from finchlite.errors import ArgumentError, TraceError
from finchlite.tracebacks import shorten

#: How many traces a function keeps. The one that was longest unused is dropped.
MAX_TRACES = 256
#: How often a call traces again if another thread changes what it has just read.
MAX_ATTEMPTS = 10


def jit(function: Callable[..., Any], /) -> "Jitted":
    """Compile a NumPy function, with its loops and branches. It behaves as it does in Python.

    Each call reads the arguments, globals and attributes that the function uses, and makes its
    updates. It is traced again for new types, but not for new sizes or trip counts.
    """
    if not callable(function):
        raise ArgumentError(f"fl.jit takes a function, not a {type(function).__name__}")
    return Jitted(function)


class _Cached(NamedTuple):
    replay: Replay
    #: It is dropped once one of these is dead.
    needs: list[weakref.ref[Any]]


class Jitted:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        #: The most recently used first. Threads share it, so it is replaced and never changed.
        self._traces: list[_Cached] = []
        #: The copies that have this in common, and equal contents, share their traces.
        self._origin = os.urandom(16)
        #: For an unpickled copy that has no state of its own yet: the first copy, and its pickle.
        self._shared: tuple[Jitted, bytes] | None = None
        #: The class that it is a method of.
        self._owner: type | None = None

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner = owner

    def _unshare(self) -> None:
        """Take a copy of the function, before anything may update what it has captured."""
        if self._shared:
            self._function, self._traces = pickle.loads(self._shared[1])._function, []
            self._shared, vars(self)["__wrapped__"] = None, self._function

    @property
    def _traced_function(self) -> Callable[..., Any]:
        """What another trace goes through in place of this."""
        self._unshare()
        return self._function

    def __reduce__(self) -> Any:
        """By name if it can be imported. Otherwise by value, whatever the pickler."""
        if _is_importable(self):
            return self.__qualname__
        owner = getattr(self._function, "__self__", None)
        if isinstance(self._function, MethodType) and not is_library(type(owner)):
            # So it is bound to the copy of its object.
            return _received, (sources.packed(_methods(type(owner))), Jitted, self._function)
        (pickler := _Pickler(file := io.BytesIO())).dump(self)
        texts, payload = sources.packed(pickler.functions + _methods(self._owner)), file.getvalue()
        return _received, (texts, _unpickled, self._origin, pickling.digest(payload), payload)

    def __setstate__(self, state: tuple[Callable[..., Any]]) -> None:
        Jitted.__init__(self, *state)

    def __copy__(self) -> "Jitted":
        return self  # as with any function

    def __deepcopy__(self, memo: dict[int, Any]) -> "Jitted":
        function = copy.deepcopy(self._function, memo)  # a method gets a copy of its object
        return self if function is self._function else Jitted(function)

    def __getattr__(self, name: str) -> Any:
        """Public attributes are the function's, as they would be without the decorator."""
        if name.startswith("_"):
            raise AttributeError(f"a jit function has no attribute {name!r}")
        return getattr(self._traced_function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            setattr(self._traced_function, name, value)

    def __dask_tokenize__(self) -> Any:
        return "finchlite.jit", pickling.digest(_Describer.dumps(self))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<jit {getattr(self, '__name__', self._function)}>"

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if tracer.get():
            return self._traced_function(*arguments, **keywords)
        options, traces = config.current(), self._traces
        try:
            for cached in traces:
                if (result := cached[0](arguments, keywords, options)) is not MISS:
                    if cached is not traces[0]:
                        self._keep(cached)
                    return result
            return self._first_call(arguments, keywords, options)
        except Exception as error:
            shorten(error)
            raise

    def _first_call(self, arguments: Any, keywords: Any, options: config.Options) -> Any:
        hints = Hints()
        for _ in range(MAX_ATTEMPTS):
            trace, replay = self._traced(hints, arguments, keywords)
            try:
                if self._shared and trace.has_changed_state():
                    self._unshare()
                    continue
                trace.require_text_is_opaque(self._function, arguments, keywords)
                if trace.has_returned:
                    self._keep(cached := _Cached(replay, trace.weak_references))
                    if self._shared:
                        self._shared[0]._keep(cached)
            finally:
                trace.release()
            if (result := replay(arguments, keywords, options)) is not MISS:
                return result
        raise TraceError(f"{self!r} depends on a value that changes each time it is read")

    @unwatched()
    def _traced(self, hints: Hints, arguments: Any, keywords: Any) -> tuple[Trace, Replay]:
        """A loop or a branch that cannot be compiled is tried again, unrolled or with a guard."""
        first = None
        while True:
            trace = Trace(hints)
            try:
                replay = trace.record(self._function, arguments, keywords)
                if trace.gains_as_one_region:
                    hints.is_one_region = True
                    raise Restart
                return trace, replay
            except Restart:
                trace.release()
            except BaseException as error:
                suspects = trace.flow.suspects or [x.site.key for x in trace.flow.open[::-1]]
                suspects = [x for x in suspects if x not in hints.static]
                trace.release()
                if not isinstance(error, TraceError):
                    raise
                if not suspects:
                    raise first or error from (first or error).__cause__
                first = first or error
                hints.static.add(suspects[0])

    def _keep(self, first: _Cached) -> None:
        others = [x for x in self._traces if x is not first]
        self._traces = [first, *(x for x in others if all(y() is not None for y in x.needs))][
            :MAX_TRACES
        ]


class _Pickler(cloudpickle.Pickler):
    """Takes a jit function and those that it calls, which may call it in turn, without traces."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        #: Those that it has taken by value.
        self.functions: list[FunctionType] = []

    @classmethod
    def dumps(cls, function: Jitted) -> bytes:
        cls(file := io.BytesIO()).dump(function)
        return file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Jitted and not _is_importable(value):
            return object.__new__, (Jitted,), (value._function,)
        reduced = super().reducer_override(value)
        if type(value) is FunctionType and reduced is not NotImplemented:
            self.functions.append(value)
        return reduced


class _Describer(_Pickler):
    """Writes the same bytes for a function and its copy, in which fewer equal values are shared."""

    def persistent_id(self, value: Any) -> bytes | None:
        if isinstance(value, str | np.dtype):
            return repr(value).encode()
        is_known = type(value) is np.ndarray or hasattr(type(value), "__dask_tokenize__")
        if is_known and type(value) is not Jitted:
            return repr(pickling.token(value)).encode()
        return None


def _is_importable(function: Any) -> bool:
    module = function.__module__ or "__main__"
    by_value = ("__main__", "__mp_main__", *cloudpickle.list_registry_pickle_by_value())
    if any(f"{module}.".startswith(f"{name}.") for name in by_value):
        return False
    try:
        return attrgetter(function.__qualname__)(sys.modules.get(module)) is function
    except AttributeError:
        return False


def _methods(cls: type | None) -> list[FunctionType]:
    """The functions that go by value with a class. Another pickler sends it, with its object."""
    pickler = _Pickler(io.BytesIO())
    with suppress(pickle.PicklingError, TypeError):  # a method may be pickled without its class
        pickler.dump(cls)
    return pickler.functions


def _received(texts: bytes, build: Callable[..., Jitted], *arguments: Any) -> Jitted:
    sources.receive(texts)
    return build(*arguments)


def _unpickled(origin: bytes, digest: str, payload: bytes) -> Jitted:
    if "first" not in (common := pickling.shared((origin, digest), len(payload))):
        common.setdefault("first", pickle.loads(payload))
    result = Jitted((first := common["first"])._function)
    result._origin, result._traces, result._shared = origin, first._traces, (first, payload)
    return result
