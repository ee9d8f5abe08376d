"""Which stand-in each kind of real value gets, and the guards that this takes."""

import inspect
import re
import weakref
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property, partial
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from finchlite.algebra.formats import Format
from finchlite.algebra.ftypes import ELEMENT_NAMES, is_scalar
from finchlite.arrays.wrapping import neighbour_operand
from finchlite.capture import library, objects
from finchlite.capture.containers import Dict, List, constant_items
from finchlite.capture.functions import Module, stand_in_function
from finchlite.capture.inputs import outside_array
from finchlite.capture.kernels import call_kernel
from finchlite.capture.memory import Memory
from finchlite.capture.numbers import variable
from finchlite.capture.opaque import Opaque
from finchlite.capture.origins import PURE, is_fortran, is_library, package_of
from finchlite.capture.proxy import kind_of
from finchlite.capture.tape import MISS, Tape
from finchlite.kernels.compiled import CompiledKernel
from finchlite.kernels.kernel import Kernel
from finchlite.notation.user_operator import UserOperator
from finchlite.tensors.interchange import is_scipy
from finchlite.tensors.neighbours import is_neighbour

#: Values of these types are constants of a trace. It is reused for those that are equal.
_VALUES = (
    *(str, bytes, bool, np.bool, np.dtype, range, Format, Fraction, Decimal, PurePath, re.Pattern),
    *(timedelta, date, np.timedelta64, np.datetime64),
)
#: A class with no other methods than these is only a way to pass an array.
_ARRAY_PROTOCOL = "__init__", "__array__", "__dlpack__", "__dlpack_device__", "shape", "dtype"
_DICTS = dict, OrderedDict, defaultdict, Counter, MappingProxyType


def stand_in(tape: Tape, memory: Memory, name: str, is_argument: bool) -> Any:
    real = tape.values[name]
    kind = type(real)
    if (
        real is None
        or real is Ellipsis
        or real is NotImplemented
        or kind is object
        or (isinstance(real, Enum) and not _has_code(kind))
    ):
        tape.guard_identity(name)
        return real
    if (known := tape.known(name)) is not MISS:
        return known
    if isinstance(real, type | ModuleType) or _is_library_function(real):
        tape.guard_identity(name)
        return _fixed(tape, real)
    tape.guard_type(name)
    if isinstance(real, _VALUES) and not _has_code(kind):
        tape.guard(f"{name} == {tape.constant(real)}")
        return real
    if (
        is_scalar(real)
        and not _has_code(kind)
        and (not isinstance(real, np.generic) or _has_numbers(real))
    ):
        return variable(tape, name)
    if is_neighbour(real):
        tape.guard_type(copy := tape.read(tape.call_text(neighbour_operand, name)))
        return tape.remember(name, outside_array(memory, copy, is_argument), distinct_as=kind)
    if _is_array(real):
        return tape.remember(name, outside_array(memory, name, is_argument), distinct_as=kind)
    if kind in _DICTS:
        items = Dict(tape, name, kind, is_argument=is_argument)
        return tape.remember(name, items, distinct_as=dict)
    if kind is list and id(real) in tape.hints.late_lists:
        tape.values[own := tape.assign(name)] = real[-2:]
        return tape.remember(name, Opaque(tape, own, is_late=True, is_own=True), distinct_as=list)
    if kind is list:
        return tape.remember(name, List(tape, name, is_argument=is_argument), distinct_as=list)
    if isinstance(real, tuple):
        tape.guard(f"len({name}) == {len(real)}")
        reads = (tape.read(f"{name}[{n}]") for n in range(len(real)))
        parts = constant_items(tape, name) or (tape.stand_in(x, is_argument) for x in reads)
        return tuple.__new__(kind if is_library(kind) else _fixed(tape, kind), parts)
    if (made := _rebuilt(tape, name)) is not MISS:
        return made
    if package_of(kind) == "finchlite":
        return _held_weakly(tape, name)
    is_pure = package_of(kind) in PURE and (
        kind.__module__ != "builtins" or hasattr(real, "__dict__")
    )
    if objects.is_plain_class(kind) and (not is_library(kind) or is_pure):
        return objects.stand_in_instance(tape, name, is_argument)
    return tape.remember(name, Opaque(tape, name), distinct_as=kind)


def _has_numbers(array: np.ndarray | np.generic) -> bool:
    return array.dtype.name in ELEMENT_NAMES


def _has_code(kind: type, but: Collection[str] = ()) -> bool:
    """Whether the user has given a class methods, which have to be traced or else refused."""
    own = (x for base in kind.__mro__ if not is_library(base) for x in vars(base).items())
    functions = (
        getattr(x, "fget", getattr(x, "__func__", x)) for name, x in own if name not in but
    )
    return any(isinstance(x, FunctionType) and not is_library(x) for x in functions)


def _is_array(real: Any) -> bool:
    kind = type(real)
    if inspect.getattr_static(real, "ftype", None) or is_scipy(real):
        return True
    if _has_code(kind, but=_ARRAY_PROTOCOL) or package_of(kind) in ("pandas", "xarray"):
        return False
    if issubclass(kind, np.ndarray):
        return _has_numbers(real)
    if issubclass(kind, np.generic) or callable(real):
        return False
    return hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")


def _is_library_function(real: Any) -> bool:
    """One that is not bound to an object, and does not wrap a function of the user's."""
    kind = type(real)
    if kind is FunctionType:
        return is_library(real) and is_library(getattr(real, "__wrapped__", real))
    if is_fortran(real) or kind.__module__ == "uarray":  # the latter are SciPy's transforms
        return True
    if kind.__module__ == "numpy.lib._index_tricks_impl":  # np.r_, np.mgrid and their kin
        return hasattr(kind, "__getitem__")
    if not (callable(real) and is_library(kind)) or package_of(kind) == "finchlite":
        return False
    is_function = inspect.isroutine(real) or kind is np.ufunc
    is_unbound = isinstance(getattr(real, "__self__", None), ModuleType | None)
    return is_function and is_unbound and kind not in (staticmethod, partial)


def _fixed(tape: Tape, real: Any) -> Any:
    """The stand-in for a class, a module or a library's function, which is a constant."""
    if (known := tape.known(name := tape.constant(real))) is not MISS:
        return known
    if isinstance(real, ModuleType):
        return tape.remember(name, Module(tape, real))
    if not isinstance(real, type) or is_library(real):
        is_transparent = library.is_transparent(real)
        return real if is_transparent else tape.remember(name, library.LibraryFunction(tape, real))
    if issubclass(real, BaseException):  # `raise` and `except` need the real class
        tape.mutables += [_Unchanged(tape, x) for x in real.__mro__ if not is_library(x)]
        return tape.remember(name, real)
    if issubclass(real, Enum) and not _has_code(real):
        return real
    if not issubclass(real, tuple):
        return objects.stand_in_class(tape, real)
    # A named tuple has to be a real tuple, so it gets a subclass with stand-ins for its methods.
    cls = tape.remember(name, type(real.__name__, (real,), {"__slots__": ()}))
    for base in reversed(real.__mro__):
        for key, member in vars(base).items() if not is_library(base) else ():
            function = getattr(member, "fget", getattr(member, "__func__", member))
            if isinstance(function, FunctionType) and not is_library(function) and key != "__new__":
                setattr(cls, key, tape.stand_in(tape.constant(member)))
    return cls


class _Unchanged:
    """A class that the function sees as it is. Its attributes are constants of the trace."""

    def __init__(self, tape: Tape, cls: type) -> None:
        self.tape, self.cls, self.attributes = tape, cls, dict(vars(cls))
        tape.guard(tape.call_text(self.holds))

    def holds(self) -> bool:
        now = vars(self.cls)
        return len(now) == len(self.attributes) and all(
            now.get(name, MISS) is value for name, value in self.attributes.items()
        )

    def _stores(self, real: Any) -> list[str]:
        if self.holds():
            return []
        for name in vars(self.cls).keys() - self.attributes.keys():
            delattr(self.cls, name)
        for name, value in self.attributes.items():
            if vars(self.cls).get(name, MISS) is not value:
                setattr(self.cls, name, value)
        raise self.tape.refuse_effect(f"a change to the class {self.cls.__name__}")


def _rebuilt(tape: Tape, name: str) -> Any:
    """A function, or an object that only puts others together, made again from stand-ins."""
    real = tape.values[name]

    def part(attribute: str) -> Any:
        return tape.stand_in(tape.read(f"{name}.{attribute}"))

    match real:
        case FunctionType() if hasattr(real, "registry"):  # of functools.singledispatch
            dispatch = partial(tape.call_text, real.dispatch)  # type: ignore[attr-defined]
            tape.guard_identity(name)

            def dispatched(first: Any, *rest: Any, **options: Any) -> Any:
                kind = tape.constant(objects.real_class(kind_of(first)))
                return tape.stand_in(tape.read(dispatch(kind)))(first, *rest, **options)

            return dispatched
        case FunctionType():
            return stand_in_function(tape, name)
        case MethodType() if isinstance(real.__func__, FunctionType):
            owner = part("__self__")
            if isinstance(owner, Opaque | library.LibraryFunction):
                tape.guard(f"{name}.__func__ is {tape.constant(real.__func__)}")
                return getattr(owner, real.__name__)
            function = part("__func__")
            return MethodType(getattr(function, "_real", function), owner)
        case MethodType() | BuiltinMethodType() | MethodWrapperType():
            return getattr(part("__self__"), part("__name__"))
        case partial():
            return partial(part("func"), *part("args"), **part("keywords"))
        case property():
            return property(part("fget"), part("fset"), part("fdel"))
        case staticmethod() | classmethod():
            return type(real)(part("__func__"))
        case cached_property():
            made = cached_property(part("func"))
            made.attrname = real.attrname
            return made
        case slice():
            return slice(part("start"), part("stop"), part("step"))
        case _ if hasattr(type(real), "_traced_function"):
            return part("_traced_function")
    return MISS


def _held_weakly(tape: Tape, name: str) -> Any:
    """One of finchlite's own objects, such as a layer or a kernel. They do not change."""
    real = tape.values[name]
    if not hasattr(real, "__weakref__"):
        tape.guard(f"{name} == {tape.constant(real)}")
        return real
    tape.weak_references.append(reference := weakref.ref(real))
    tape.guard(f"{name} is {tape.constant(reference)}()")
    if isinstance(real, UserOperator):  # its own constants may change
        tape.guard_identity(tape.read(f"{name}.current()"))
    is_kernel = isinstance(real, Kernel | CompiledKernel)
    return tape.remember(name, partial(call_kernel, tape, name) if is_kernel else real)
