"""Stand-ins for the functions and objects of libraries, which are called, not traced through.

A call is one of four things. An array function builds terms. A routine has no effects, and runs in
the prologue. An effect or a random draw runs in the body. Anything else is refused.
"""

import inspect
import random
import time
import warnings
from contextlib import suppress
from datetime import timedelta
from types import MethodType
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import ELEMENT_NAMES
from finchlite.arrays.array import Array, as_array
from finchlite.arrays.operations import apply
from finchlite.capture.arrays import Traced
from finchlite.capture.containers import List, leaves, mapped, pinned
from finchlite.capture.numbers import Number, computed, is_integer, is_number
from finchlite.capture.objects import Instance, real_class
from finchlite.capture.opaque import Opaque
from finchlite.capture.origins import (
    IMPURE,
    LOGGING,
    NUMERIC,
    PURE,
    is_fortran,
    is_library,
    module_of,
    package_of,
)
from finchlite.capture.proxy import Proxy, kind_of
from finchlite.capture.tape import Tape
from finchlite.capture.variants import Matrix, SciPyArray
from finchlite.functions.numpy_functions import FUNCTIONS
from finchlite.logic.elementwise import stored
from finchlite.tensors.interchange import is_scipy_class

#: Functions that are called for their effect, and give nothing that matters.
_EFFECTS = print, warnings.warn, time.sleep, random.seed, np.random.seed
#: The same by name, in `logging`, NumPy and finchlite.
_EFFECT_NAMES = {*LOGGING, "save", "savez", "savez_compressed", "savetxt", "set_printoptions"}
_CLOCKS = time.time, time.perf_counter, time.monotonic, time.process_time
#: NumPy's functions that update their first argument.
UPDATING = np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal
#: NumPy's functions that are cheap on numbers, and those that may take a list of them.
_OF_NUMBERS = "where", "clip", "round", "around", "real", "imag"
_OF_ONE_ARRAY = (
    "sum",
    "prod",
    "min",
    "max",
    "amin",
    "amax",
    "mean",
    "argmin",
    "argmax",
    "norm",
    "any",
    "all",
)
#: These look only at the types of numbers.
_OF_TYPES = "ndim", "shape", "size", "result_type", "iscomplexobj", "isrealobj"
#: finchlite's functions that take a shape.
_OF_SHAPES = "zeros", "ones", "empty", "full"
#: Pure modules whose functions need real numbers, lists and dicts.
_BY_VALUE = {"math", "cmath", "json", "statistics", "struct", "heapq", "bisect"}


def is_transparent(real: Any) -> bool:
    """Whether a library's function or class can be given to the traced code as it is."""
    if isinstance(real, np.ufunc) or module_of(real).startswith("finchlite.gradients."):
        return True
    package = package_of(real)
    if isinstance(real, type):
        is_numeric = package in NUMERIC and "random" not in module_of(real)
        is_pure = (package in PURE or is_numeric) and real.__name__ not in IMPURE
        return is_pure or real is timedelta or issubclass(real, BaseException)
    is_listed = getattr(real, "__name__", "") in IMPURE or real is print or is_fortran(real)
    return package in PURE - _BY_VALUE and not is_listed and not hasattr(real, "cache_info")


class LibraryFunction(Proxy):
    def __init__(self, tape: Tape, real: Any) -> None:
        self._tape, self._real, self._kind = tape, real, type(real)

    def __getattr__(self, name: str) -> Any:
        return self._tape.stand_in(self._tape.constant(getattr(self._real, name)))

    def __get__(self, instance: Any, owner: Any = None) -> Any:  # as for a cached method
        is_bound = instance is not None and hasattr(self._real, "cache_info")
        return MethodType(self, instance) if is_bound else self

    def __getitem__(self, key: Any) -> Any:  # as in np.r_[a, b]
        return numeric(self._tape, self._real.__getitem__, (key,), {})

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        tape, real = self._tape, self._real
        package, name = package_of(real), getattr(real, "__name__", type(real).__name__)
        is_logged = package in ("logging", "numpy", "finchlite") and name in _EFFECT_NAMES
        if is_logged or any(real is x for x in _EFFECTS):
            tape.effect(real, arguments, options, retains=False)
            return None
        if any(real is x for x in _CLOCKS):
            return tape.late(tape.effect(real, arguments, options), real())
        if "random" in module_of(real) and (isinstance(real, type) or name == "default_rng"):
            example = real(*tape.example(arguments), **tape.example(options))
            return tape.late(tape.effect(real, arguments, options), example)
        if package in ("math", "cmath"):
            arguments = tuple(
                tape.scalar(x) if isinstance(x, Traced) and not x.ndim else x for x in arguments
            )
            if any(isinstance(x, Number | Traced) for x in leaves(arguments)):
                return computed(tape, real, *arguments, **options)
            return real(*arguments, **options)
        if package == "heapq":
            tape.flow.leave_to_python(arguments[0])
        if package in ("heapq", "bisect") and isinstance(arguments[0], Opaque):
            return arguments[0]._update(name, real, *arguments[1:], **options)
        if package in ("heapq", "bisect"):
            return real(*(x._all() if isinstance(x, List) else x for x in arguments), **options)
        if package in _BY_VALUE and name not in IMPURE:
            return real(*pinned(arguments), **options)
        if (
            hasattr(real, "cache_info")
            and _reads_state(real, arguments)
            and tape.has_changed_state()
        ):
            raise tape.refuse(
                f"fl.jit cannot call the cached function {name} after an update that it might "
                "read; call it first, or pass it the values that it needs"
            )
        if hasattr(real, "cache_info") or package == "numba" or is_fortran(real):
            return tape.routine(real, arguments, options)
        if package in NUMERIC and name not in IMPURE and not _is_random(real):
            return numeric(tape, real, arguments, options)
        raise tape.refuse_effect(name)


def _reads_state(cached: Any, arguments: Any) -> bool:
    """Whether a cached function can reach more than libraries and immutable arguments."""
    function = cached.__wrapped__
    records = [getattr(real_class(type(x)), "__dataclass_params__", None) for x in arguments]
    objects = [
        record for x, record in zip(arguments, records, strict=True) if isinstance(x, Instance)
    ]
    if not inspect.isfunction(function) or not all(x and x.frozen and x.eq for x in objects):
        return True
    codes, names = [function.__code__], set[str]()
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
        names.update(code.co_names)
    reached = [function.__globals__[x] for x in names & function.__globals__.keys()]
    reached += inspect.getclosurevars(function).nonlocals.values()
    others = [x for x in reached if x is not cached]
    return not all((inspect.ismodule(x) or callable(x)) and is_library(x) for x in others)


def _is_random(function: Any) -> bool:
    names: Any = ()
    with suppress(TypeError, ValueError):
        names = inspect.signature(function).parameters
    return "random" in module_of(function) or not {"rng", "random_state", "seed"}.isdisjoint(names)


def numeric(tape: Any, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """Call a function of NumPy, SciPy or finchlite."""
    name, package = getattr(function, "__name__", ""), package_of(function)
    if name in ("isscalar", "iterable"):  # a stand-in gives the right answer
        return function(*arguments, **options)
    if name.startswith(("issparse", "isspmatrix")) and len(arguments) == 1:
        is_sparse = is_scipy_class(kind_of(arguments[0])) and isinstance(arguments[0], Proxy)
        return function(object.__new__(kind_of(arguments[0])) if is_sparse else arguments[0])
    if name in _OF_TYPES and not any(isinstance(x, Traced | List) for x in leaves(arguments)):
        examples = mapped(lambda x: x._example if isinstance(x, Number) else x, arguments)
        return function(*examples, **options)
    arguments = tuple(type(x).__array__(x) if _is_users_array(x) else x for x in arguments)
    converts = package == "numpy" and name in (
        "asarray",
        "asanyarray",
        "array",
        "ascontiguousarray",
    )
    first = arguments[0] if arguments else None
    # With a dtype, NumPy checks that each number fits, which a cast of an array does not.
    is_cast = len(arguments) > 1 or "dtype" in options
    takes_list = package == "finchlite" or (converts and not is_cast)
    if takes_list and isinstance(first, List) and first._is_numeric():
        arguments = as_array(first), *arguments[1:]
    elif (
        (tape.region or tape.history.is_recording)
        and (converts or name in _OF_ONE_ARRAY)
        and (made := tape.from_items(first)) is not None
    ):
        arguments = made, *arguments[1:]
    elif _needs_array_form(tape, function, arguments):
        arguments = as_array(first)._as(np.dtype(kind_of(first)).type), *arguments[1:]
    if converts and arguments and (result := _converted(name, *arguments, **options)) is not None:
        return result
    if (result := tape.native(function, arguments, options)) is not NotImplemented:
        return result
    arguments, options = (
        mapped(lambda x: x._real if isinstance(x, LibraryFunction) else x, (arguments, options))
        if any(isinstance(x, LibraryFunction) for x in leaves((arguments, options)))
        else (arguments, options)
    )
    found = leaves((arguments, options))
    if (
        hasattr(function, "_implementation")
        and any(isinstance(x, Number) for x in found)
        and all(map(is_number, found))
        and len(found) == len(arguments) + len(options)
        and name in _OF_NUMBERS
    ):
        return computed(tape, function, *arguments, **options)
    arrays = [x for x in found if isinstance(x, Traced)]
    if package in ("finchlite", "einops") and not any(isinstance(x, Opaque) for x in found):
        given, named = mapped(
            lambda x: x._as_size() if is_integer(x) and name in _OF_SHAPES else x,
            (arguments, options),
        )
        result = tape.attempt(
            lambda: (
                function(*given, **named)
                if arrays or name in _OF_SHAPES
                else function(*pinned(given), **pinned(named))
            )
        )
    elif (
        arrays
        and hasattr(function, "_implementation")
        and not any(isinstance(x, Opaque) for x in found)
    ):
        sequences = [[*x] if isinstance(x, List) else x for x in arguments]
        first = next((x for x in arrays if isinstance(x, Matrix)), arrays[0])
        result = first.__array_function__(function, (Traced,), sequences, options)
    elif not any(isinstance(x, Proxy) for x in found):
        result = _constant(tape, function(*pinned(arguments), **pinned(options)))
    return tape.routine(function, arguments, options) if result is NotImplemented else result


def _needs_array_form(tape: Tape, function: Any, arguments: Any) -> bool:
    """Whether a function of computed numbers should take the first as an array with no axes.

    It would otherwise be a routine, which runs in Python and has no derivative.
    """
    if not any(isinstance(x, Number) and x._is_late for x in arguments):
        return False
    if not (function in FUNCTIONS and is_number(arguments[0])):
        return False
    if function.__name__ not in _OF_NUMBERS:
        return tape.history.is_recording
    is_operator = function in (np.real, np.imag, np.clip) and all(map(is_number, arguments))
    return bool(tape.region or tape.history.is_recording) and not is_operator


def _constant(tape: Any, value: Any) -> Any:
    """The stand-in for what a call on constants gives, or NotImplemented if it has state."""
    if type(value) is np.ndarray and value.dtype.name in ELEMENT_NAMES:
        return tape.constant_array(value)
    if isinstance(value, tuple | list):
        items = [_constant(tape, x) for x in value]
        if any(x is NotImplemented for x in items):
            return NotImplemented
        return tuple.__new__(type(value), items) if isinstance(value, tuple) else items
    return (
        NotImplemented if package_of(type(value)) == "scipy" or type(value) is np.poly1d else value
    )


def _is_users_array(x: Any) -> bool:
    return isinstance(x, Instance) and hasattr(x, "__array__")


def _converted(name: str, x: Any, dtype: Any = None, *, copy: Any = ..., **rest: Any) -> Any:
    """`np.asarray` or `np.array` of a traced array, since they do not dispatch. Or else None."""
    if not isinstance(x, Traced) or isinstance(x, SciPyArray) or rest or copy is False:
        return None
    if name == "ascontiguousarray" and not x._is_contiguous():
        result = Array.copy(x if dtype is None else x.astype(dtype))
    elif dtype is not None and np.dtype(dtype) != x.dtype:
        result = Array.astype(x, dtype)
    elif copy is True or (copy is ... and name == "array"):
        result = apply(stored, x)
    elif kind_of(x) is np.ndarray or name == "asanyarray":
        return x
    else:
        result = Array.__getitem__(x, ...)
    return result._as(np.ndarray)
